//! Which sections of a host file hold device code.

use crate::Container;
use crate::format::bundle;
use crate::format::elf::{Elf, SHT_LLVM_OFFLOADING, Section, abi};
use crate::naming::NV_RELOCATABLE_SECTION;

pub(crate) fn holds_containers(section: &Section<'_>) -> bool {
    match section.header.sh_type {
        SHT_LLVM_OFFLOADING => true,
        abi::SHT_PROGBITS => is_bundle_section(section) || is_container_section(&section.name),
        _ => false,
    }
}

/// Whether a runtime loads the images of `section`, and no device link reads them.
pub(crate) fn holds_finished_code(section: &Section<'_>) -> bool {
    holds_containers(section) && !is_device_link_input(section)
}

/// Whether `section` holds device code for a later device link, which no host code uses.
pub(crate) fn holds_unlinked_code(section: &Section<'_>) -> bool {
    is_bundle_section(section) || (holds_containers(section) && !section.has_flag(abi::SHF_ALLOC))
}

/// Returns the indexes of the sections that hold unlinked code.
pub(crate) fn unlinked_sections(elf: &Elf<'_>) -> Vec<usize> {
    (0..elf.sections.len()).filter(|&index| holds_unlinked_code(&elf.sections[index])).collect()
}

/// Unlike clang's unlinked code, nvcc's relocatable code is loaded, and host code points to it.
pub(super) fn is_device_link_input(section: &Section<'_>) -> bool {
    holds_unlinked_code(section) || section.name.starts_with(NV_RELOCATABLE_SECTION.as_bytes())
}

fn is_bundle_section(section: &Section<'_>) -> bool {
    section.name.starts_with(bundle::MAGIC)
}

/// Whether `name` is that of some container's section, perhaps moved to large data or given a
/// suffix. What `-fdata-sections` makes for a symbol like `__hip_fatbin_wrapper` is not.
fn is_container_section(name: &[u8]) -> bool {
    let name = name.strip_prefix(b".lrodata").unwrap_or(name);
    let punctuation = name.iter().take_while(|byte| b"._".contains(byte)).count();
    let mut known = Container::readers().flat_map(|(_, reader)| reader.sections);
    known.any(|known| name[punctuation..].starts_with(known.as_bytes()))
}
