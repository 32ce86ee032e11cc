//! What a code object or a cubin lacks that its loader needs.
//!
//! ROCm reads an image through its section table. HIP demands a section named `.strtab`, comgr
//! reads the metadata note and `.dynsym`, and ROCr takes kernel descriptors and variables from
//! `.symtab`.

use std::collections::HashSet;

use crate::format::device_elf::EM_CUDA;
use crate::format::elf::{Elf, Home, Symbol, abi};
use crate::format::kernels::DESCRIPTOR_SUFFIX;
use crate::format::{code_object_notes, cubin_symbols, kernels};
use crate::{Format, Image, Result};

const ELFOSABI_AMDGPU_HSA: u8 = 64;
const ABI_OF_CODE_OBJECT_V2: u8 = 0;
/// The bits of a cubin code section's `sh_info` that number its function's symbol.
const CUDA_SYMBOL_INDEX: u32 = 0xff_ffff;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::check) enum Loss {
    SectionTable,
    /// The image's code sections are empty, as in a file of debug information.
    Code,
    StaticSymbols,
    StringTable,
    DynamicSymbols,
    Metadata,
    /// The kernels whose descriptors are not in both symbol tables.
    Descriptors(Vec<Vec<u8>>),
    /// The variables that are in `.dynsym` only.
    Variables(Vec<Vec<u8>>),
    /// A cubin's symbols were renumbered. A cubin refers to its symbols by number in places that
    /// only NVIDIA's tools know.
    SymbolNumbers,
    /// The kernels of a cubin that have no `.nv.info` section.
    KernelAttributes(Vec<Vec<u8>>),
}

#[derive(Default)]
pub(in crate::check) struct Losses {
    pub found: Vec<Loss>,
    /// Why the image could not be checked in full, and so may lack more.
    pub obstacle: Option<&'static str>,
}

impl Losses {
    /// Whether the table in which a runtime or a linker looks for the symbols of `image` is gone.
    pub fn hide_symbols(&self, image: &Image) -> bool {
        self.found.iter().any(|loss| match loss {
            Loss::SectionTable | Loss::Code | Loss::DynamicSymbols => true,
            Loss::StaticSymbols => image.format == Format::Cubin || !image.linked,
            _ => false,
        })
    }
}

/// Returns what the image in `data` lacks. Only code objects and cubins have a loader that needs
/// more than the code.
pub(super) fn read(format: Format, data: &[u8]) -> Result<Losses> {
    let mut losses = Losses::default();
    if !matches!(format, Format::CodeObject | Format::Cubin) {
        return Ok(losses);
    }

    let elf = Elf::parse(data)?;
    if elf.sections.is_empty() {
        losses.found.push(Loss::SectionTable);
    } else if has_lost_code(&elf) {
        losses.found.push(Loss::Code);
    } else if elf.header.e_machine == EM_CUDA {
        losses.found = of_cubin(&elf)?;
    } else if elf.header.os_abi.0 != ELFOSABI_AMDGPU_HSA {
        losses.obstacle = Some("one of its code objects is for another loader than ROCm's");
    } else if elf.header.abi_version == ABI_OF_CODE_OBJECT_V2 {
        losses.obstacle = Some("one of its code objects is of version 2 or older");
    } else {
        losses.found = of_code_object(&elf)?;
    }
    Ok(losses)
}

fn has_lost_code(elf: &Elf<'_>) -> bool {
    let mut code = elf.sections.iter().filter(|section| section.has_flag(abi::SHF_EXECINSTR));
    code.any(|section| section.header.sh_type == abi::SHT_NOBITS && section.header.sh_size > 0)
}

fn of_code_object(elf: &Elf<'_>) -> Result<Vec<Loss>> {
    let statics = elf.symbols()?;
    let dynamics = elf.dynamic_symbols()?;
    let is_finished = !elf.is_relocatable();
    let mut losses = Vec::new();
    if statics.is_empty() {
        losses.push(Loss::StaticSymbols);
    }
    if is_finished && elf.section_named(b".strtab").is_none() {
        losses.push(Loss::StringTable);
    }
    if is_finished && dynamics.is_empty() {
        losses.push(Loss::DynamicSymbols);
    }

    // An object that is still to be linked needs a note only for its kernels.
    let in_statics = variables_among(&statics);
    let in_dynamics = variables_among(&dynamics);
    let needs_metadata =
        in_statics.iter().any(|name| name.ends_with(DESCRIPTOR_SUFFIX)) || !in_dynamics.is_empty();
    if needs_metadata && !has_metadata(elf)? {
        losses.push(Loss::Metadata);
    }
    if !losses.is_empty() {
        return Ok(losses);
    }

    // Clang makes a local kernel of each file's constructors.
    let locals = statics.iter().filter(|symbol| symbol.is_local());
    let local_names: HashSet<&[u8]> = locals.map(|symbol| &*symbol.name).collect();
    let mut without_descriptor = Vec::new();
    for kernel in kernels::described_by_metadata(elf)? {
        let descriptor = [&kernel.name, DESCRIPTOR_SUFFIX].concat();
        let must_be_exported = is_finished && !local_names.contains(&*descriptor);
        let is_exported = in_dynamics.contains(&*descriptor);
        if !in_statics.contains(&*descriptor) || (must_be_exported && !is_exported) {
            without_descriptor.push(kernel.name);
        }
    }
    if !without_descriptor.is_empty() {
        losses.push(Loss::Descriptors(without_descriptor));
    }

    let mut variables = Vec::from_iter(in_dynamics.difference(&in_statics).map(|it| it.to_vec()));
    variables.retain(|name| !name.ends_with(DESCRIPTOR_SUFFIX));
    variables.sort_unstable();
    if !variables.is_empty() {
        losses.push(Loss::Variables(variables));
    }
    Ok(losses)
}

/// Returns the names of the defined variables, including kernel descriptors. The `__hip_cuid_`
/// marker of a compilation unit is left out, since nothing looks it up.
fn variables_among<'s>(symbols: &'s [Symbol<'_>]) -> HashSet<&'s [u8]> {
    let variables = symbols.iter().filter(|it| it.kind == abi::STT_OBJECT && it.is_defined());
    variables.map(|it| &*it.name).filter(|name| !name.starts_with(b"__hip_cuid_")).collect()
}

fn has_metadata(elf: &Elf<'_>) -> Result<bool> {
    for section in &elf.sections {
        if !code_object_notes::metadata_in(section)?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn of_cubin(elf: &Elf<'_>) -> Result<Vec<Loss>> {
    let symbols = elf.symbols()?;
    if symbols.is_empty() {
        return Ok(vec![Loss::StaticSymbols]);
    }

    let mut described = HashSet::new();
    for (index, section) in elf.sections.iter().enumerate() {
        described.extend(section.name.strip_prefix(b".nv.info."));
        if section.name.starts_with(b".text.") {
            let function = symbols.get((section.header.sh_info & CUDA_SYMBOL_INDEX) as usize);
            if !function
                .is_some_and(|it| it.kind == abi::STT_FUNC && it.home == Home::Section(index))
            {
                return Ok(vec![Loss::SymbolNumbers]);
            }
        }
    }

    let mut undescribed = Vec::new();
    for symbol in symbols.iter().filter(|it| it.kind == abi::STT_FUNC && it.is_defined()) {
        if cubin_symbols::is_kernel(symbol) && !described.contains(&*symbol.name) {
            undescribed.push(symbol.name.to_vec());
        }
    }
    Ok(if undescribed.is_empty() { Vec::new() } else { vec![Loss::KernelAttributes(undescribed)] })
}
