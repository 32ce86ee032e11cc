//! Which sections of a host file hold device code.

use crate::Container;
use crate::format::bundle;
use crate::format::container::sycl_table;
use crate::format::elf::{Elf, SHT_LLVM_OFFLOADING, Section, abi};
use crate::naming::NV_RELOCATABLE_SECTION;

/// The Windows linker truncates section names to this size.
const WINDOWS_NAME_SIZE: usize = 8;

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
    (is_bundle_section(section) && !sycl_table::holds_images(section))
        || (holds_containers(section) && !section.has_flag(abi::SHF_ALLOC))
}

/// Returns the indexes of the sections that hold unlinked code.
pub(crate) fn unlinked_sections(elf: &Elf<'_>) -> Vec<usize> {
    (0..elf.sections.len()).filter(|&index| holds_unlinked_code(&elf.sections[index])).collect()
}

/// Whether a device link reads `section`. Unlike clang's unlinked code, nvcc's relocatable code is
/// loaded, and host code points to it.
pub(super) fn is_device_link_input(section: &Section<'_>) -> bool {
    holds_unlinked_code(section) || is_nvccs_link_input(&section.name)
}

pub(super) fn is_nvccs_link_input(name: &[u8]) -> bool {
    let known = NV_RELOCATABLE_SECTION.as_bytes();
    name.starts_with(known) || name == &known[..WINDOWS_NAME_SIZE]
}

/// Whether the section `name` of a Windows file has containers, under its full or its truncated
/// name.
pub(super) fn holds_containers_on_windows(name: &[u8]) -> bool {
    let stem = without_punctuation(name);
    let is_cut_from = |known: &&str| stem.len() > 4 && known.as_bytes().starts_with(stem);
    name.starts_with(bundle::MAGIC)
        || is_container_section(name)
        || (name.len() == WINDOWS_NAME_SIZE && known_names().any(is_cut_from))
}

fn is_bundle_section(section: &Section<'_>) -> bool {
    section.name.starts_with(bundle::MAGIC)
}

/// Whether `name` is that of some container's section, perhaps moved to large data or given a
/// suffix. What `-fdata-sections` makes for a symbol like `__hip_fatbin_wrapper` does not count.
fn is_container_section(name: &[u8]) -> bool {
    let name = without_punctuation(name.strip_prefix(b".lrodata").unwrap_or(name));
    known_names().any(|known| name.starts_with(known.as_bytes()))
}

fn without_punctuation(name: &[u8]) -> &[u8] {
    &name[name.iter().take_while(|byte| b"._".contains(byte)).count()..]
}

fn known_names() -> impl Iterator<Item = &'static &'static str> {
    Container::embedded_readers().flat_map(|reader| reader.sections)
}
