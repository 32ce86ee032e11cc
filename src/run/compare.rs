//! Compares the code object from pieces with the one that the real linker makes.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::outcome::{FinishedLink, LinkStats};
use crate::error::bail;
use crate::format::device_elf;
use crate::format::elf::{Elf, abi};
use crate::format::kernels::DESCRIPTOR_SUFFIX;
use crate::format::kernels::{self, KernelRecord};
use crate::naming::HOST_REFERENCES;
use crate::text::{demangle, show_path};
use crate::{Format, Input, Inventory, Result};

/// One device link that was done both ways.
#[derive(Debug, Serialize, Deserialize)]
pub struct LinkComparison {
    /// The link's output and its GPU.
    pub title: String,
    /// How many kernels the linker's own code object has.
    pub kernels: usize,
    /// The wall time of the linker's own link.
    pub linker_seconds: f64,
    /// The link in pieces.
    pub in_pieces: LinkStats,
    /// How many OpenMP kernels are in generic mode only in the linker's own link.
    pub better_modes: usize,
    /// The kernels that need more of some resource in pieces.
    pub worse: Vec<WorseKernel>,
    /// The kernels and variables that only the linker's own code object exports.
    pub missing: Vec<String>,
}

/// A kernel that needs more of the GPU in pieces.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorseKernel {
    /// The kernel's demangled name.
    pub name: String,
    /// Each resource of which the kernel needs more.
    pub increases: Vec<Increase>,
}

/// How much of one resource a kernel needs either way.
#[derive(Debug, Serialize, Deserialize)]
pub struct Increase {
    /// The resource's name, such as `VGPRs`.
    pub resource: String,
    /// The amount in the linker's own link.
    pub by_linker: u64,
    /// The amount in the link in pieces.
    pub in_pieces: u64,
}

impl LinkComparison {
    /// Compares the image of `linked` with the output that the real linker has written to the same
    /// path.
    pub(super) fn new(linked: &FinishedLink, linker_seconds: f64) -> Result<Self> {
        let linker_image = &code_object_in(&linked.output, &linked.image)?;
        let pieces_image = &linked.image;
        let by_name = |image: &[u8]| -> Result<BTreeMap<Vec<u8>, KernelRecord>> {
            Ok(kernels::read(image)?.into_iter().map(|it| (it.name.clone(), it)).collect())
        };
        let linker_kernels = by_name(linker_image)?;
        let piece_kernels = by_name(pieces_image)?;

        let linker_elf = Elf::parse(linker_image)?;
        let pieces_elf = Elf::parse(pieces_image)?;
        let generic_by_linker = kernels::in_generic_mode(&linker_elf)?;
        let generic_in_pieces = kernels::in_generic_mode(&pieces_elf)?;

        let mut worse = Vec::new();
        for (name, by_linker) in &linker_kernels {
            let Some(in_pieces) = piece_kernels.get(name) else { continue };
            let increases = increases(
                needs(by_linker, generic_by_linker.contains(name)),
                needs(in_pieces, generic_in_pieces.contains(name)),
            );
            if !increases.is_empty() {
                worse.push(WorseKernel { name: demangle(name), increases });
            }
        }

        let kept: HashSet<_> = exported_data(&pieces_elf)?.into_iter().collect();
        let missing = exported_data(&linker_elf)?.into_iter().filter(|name| !kept.contains(name));
        Ok(Self {
            title: linked.details.title.clone(),
            kernels: linker_kernels.len(),
            linker_seconds,
            in_pieces: linked.stats,
            better_modes: generic_by_linker.difference(&generic_in_pieces).count(),
            worse,
            missing: missing.map(demangle).collect(),
        })
    }
}

/// Returns the code object in the file `path` that is for the same GPU as `other`. A wrapper's
/// output may also hold the code objects of libraries that were linked earlier, so the result must
/// share a kernel with `other`.
fn code_object_in(path: &Path, other: &[u8]) -> Result<Vec<u8>> {
    let target = device_elf::target(&Elf::parse(other)?);
    let names: HashSet<Vec<u8>> = kernels::read(other)?.into_iter().map(|it| it.name).collect();
    let input = Input::open(path)?;
    for member in input.members()? {
        for fat_binary in &Inventory::of(&member)?.fat_binaries {
            for (image, data) in fat_binary.images.iter().zip(fat_binary.image_data()?) {
                if image.format == Format::CodeObject
                    && device_elf::target(&Elf::parse(&data)?) == target
                    && kernels::read(&data)?.first().is_none_or(|it| names.contains(&it.name))
                {
                    return Ok(data.into_owned());
                }
            }
        }
    }
    bail!("{} has no code object for {target} with the same kernels", show_path(path))
}

type NamedAmounts = [(&'static str, u64); 6];

fn needs(kernel: &KernelRecord, is_in_generic_mode: bool) -> NamedAmounts {
    [
        ("generic mode", is_in_generic_mode.into()),
        ("VGPRs", kernel.registers),
        ("SGPRs", kernel.scalar_registers.unwrap_or(0)),
        ("LDS", kernel.shared),
        ("scratch", kernel.scratch),
        ("dynamic stack", kernel.has_dynamic_stack.into()),
    ]
}

fn increases(by_linker: NamedAmounts, in_pieces: NamedAmounts) -> Vec<Increase> {
    let mut increases = Vec::new();
    for ((resource, by_linker), (_, in_pieces)) in by_linker.into_iter().zip(in_pieces) {
        if in_pieces > by_linker {
            increases.push(Increase { resource: resource.to_owned(), by_linker, in_pieces });
        }
    }
    increases
}

/// Returns the names that a runtime can look up: those of variables, and of kernels by their
/// descriptors.
fn exported_data(elf: &Elf<'_>) -> Result<Vec<Vec<u8>>> {
    let symbols = elf.dynamic_symbols()?.into_iter();
    let data = symbols.filter(|symbol| symbol.is_defined() && symbol.kind == abi::STT_OBJECT);
    let names = data.map(|it| it.name.strip_suffix(DESCRIPTOR_SUFFIX).unwrap_or(&it.name).to_vec());
    // Only device code uses vtables and the list of host references.
    Ok(names.filter(|name| !name.starts_with(b"_ZT") && name != HOST_REFERENCES).collect())
}
