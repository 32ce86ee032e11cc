//! The version of AMD's code object ABI that each image has, or is compiled for.
//!
//! A code object has the version in its ELF header. Bitcode has it in a module flag, which is too
//! slow to look up for every verb, so the version is not a field of [`Image`].

use super::{FatBinary, Format, Image, Inventory, Selection};
use crate::Result;
use crate::error::Within;
use crate::format::bitcode;

impl Inventory<'_> {
    /// Returns the selected images, each with its AMDGPU code object version if it states one. Of
    /// the compressed containers, only those with selected AMDGPU bitcode are inflated.
    pub fn code_object_versions(
        &self,
        selection: &Selection,
    ) -> Result<Vec<(&Image, Option<u64>)>> {
        let mut all = Vec::new();
        for fat_binary in &self.fat_binaries {
            all.extend(versions_in(fat_binary, selection).within(|| self.member)?);
        }
        Ok(all)
    }
}

fn versions_in<'f>(
    fat_binary: &'f FatBinary<'_>,
    selection: &Selection,
) -> Result<Vec<(&'f Image, Option<u64>)>> {
    let selected = fat_binary.images.iter().filter(|image| selection.has_image(image));
    let mut versions = Vec::from_iter(selected.map(|image| (image, image.version_in_header)));
    if versions.iter().any(|(image, _)| is_amdgpu_bitcode(image)) {
        let opened = fat_binary.open()?;
        for (image, version) in &mut versions {
            if is_amdgpu_bitcode(image) {
                *version = version_in_bitcode(&opened.image(image)?);
            }
        }
    }
    Ok(versions)
}

fn is_amdgpu_bitcode(image: &Image) -> bool {
    image.format == Format::Bitcode && image.triple.starts_with("amdg")
}

/// Returns `None` for a damaged module, so that the module is still listed. `verify` reports the
/// damage.
fn version_in_bitcode(data: &[u8]) -> Option<u64> {
    bitcode::BitcodeFile::parse(data).ok()?.outline_with_flags().ok()?.code_object_version()
}
