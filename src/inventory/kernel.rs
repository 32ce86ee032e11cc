//! The kernels in a member's machine code.

use serde::{Deserialize, Serialize};

use super::{FatBinary, Format, Image, Inventory, Selection};
use crate::error::Within;
use crate::format::kernels;
use crate::text::raw;
use crate::{Result, Target, parallel};

/// One kernel in one code object or cubin.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Kernel {
    /// The input that holds the kernel.
    pub file: String,
    /// The archive member that holds the kernel.
    pub member: Option<String>,
    /// The position, from 0, of the kernel's container among those of its member.
    pub fat_binary: usize,
    /// The processor that the kernel is for.
    pub target: Target,
    /// The kernel's symbol name.
    pub name: String,
    /// Registers for each thread. On AMD these are the vector registers, the accumulation registers
    /// included.
    pub registers: u64,
    /// Scalar registers for each wave, on AMD.
    pub scalar_registers: Option<u64>,
    /// Bytes of LDS or shared memory for each block, without what a launch adds.
    pub shared: u64,
    /// Bytes of scratch or local memory for each thread, as far as the compiler knew them.
    pub scratch: u64,
    /// Bytes of machine code.
    pub code_size: u64,
    /// A hash of the kernel's machine code. A listing from an earlier release of fatsaw has no
    /// hash.
    #[serde(default)]
    pub code_hash: Option<String>,
    /// A hash of the code of all device functions in the kernel's image, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub functions_hash: Option<String>,
}

impl Image {
    /// Whether [`Inventory::kernels`] reads this image. PTX and bitcode have no registers or code
    /// size yet.
    pub fn has_machine_code(&self) -> bool {
        matches!(self.format, Format::CodeObject | Format::Cubin)
    }
}

impl Inventory<'_> {
    /// Returns the kernels of the selected code objects and cubins, which have to be inflated for
    /// that.
    pub fn kernels(&self, selection: &Selection) -> Result<Vec<Kernel>> {
        let found = parallel::try_map(&self.fat_binaries, |it| kernels_in(it, selection));
        Ok(found.within(|| self.member)?.into_iter().flatten().collect())
    }
}

fn kernels_in(fat_binary: &FatBinary<'_>, selection: &Selection) -> Result<Vec<Kernel>> {
    let mut images = Vec::from_iter(&fat_binary.images);
    images.retain(|image| image.has_machine_code() && selection.has_image(image));
    if images.is_empty() {
        return Ok(Vec::new());
    }

    let opened = fat_binary.open()?;
    let by_image = parallel::try_map(&images, |image| {
        let kernels = opened.image(image).and_then(|data| kernels::read(&data));
        let kernels = kernels.within(|| format!("the image for {}", image.target_name()))?;
        Ok(Vec::from_iter(kernels.into_iter().map(|kernel| row(image, kernel))))
    })?;
    Ok(by_image.into_iter().flatten().collect())
}

fn row(image: &Image, kernel: kernels::KernelRecord) -> Kernel {
    let kernels::KernelRecord {
        name, registers, scalar_registers, shared, scratch, code_size, ..
    } = kernel;
    let file = image.file.clone();
    let member = image.member.clone();
    let target = image.target.clone();
    Kernel {
        file,
        member,
        fat_binary: image.fat_binary,
        target,
        name: raw(name),
        registers,
        scalar_registers,
        shared,
        scratch,
        code_size,
        code_hash: Some(kernel.code_hash),
        functions_hash: kernel.functions_hash,
    }
}
