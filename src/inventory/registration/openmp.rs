//! The descriptors that OpenMP code passes to `__tgt_register_lib`.
//!
//! A descriptor has an array of `__tgt_device_image`. No symbol need name that array, so we find
//! its elements by their pointers to the images.

use std::collections::HashMap;

use super::entries::{is_entry_section, section_started_by};
use super::registrar::{FatBinaryRoute, Registrar};
use super::view::{SymbolName, View};
use crate::Kind;
use crate::format::elf::pointer::{Pointee, Spot};
use crate::format::elf::{Section, abi};
use crate::inventory::Inventory;

/// The pointer fields of `__tgt_device_image`, by their positions.
mod field {
    pub const IMAGE_START: u64 = 0;
    pub const IMAGE_END: u64 = 1;
    pub const ENTRIES_BEGIN: u64 = 2;
    pub const ENTRIES_END: u64 = 3;
    pub const COUNT: u64 = 4;
}

/// One `__tgt_device_image`.
struct DeviceImage<'a> {
    /// The position of the fat binary in its member.
    fat_binary: usize,
    /// The section of the image's offload entries, or `None` if there are no entries.
    entry_section: Option<SymbolName<'a>>,
}

pub(super) fn may_hold_descriptors(section: &Section<'_>) -> bool {
    [&b".data"[..], b".rodata", b".ldata"].iter().any(|start| section.name.starts_with(start))
}

/// Returns a registrar for each array of images.
pub(super) fn registrars<'a>(view: &View<'_, 'a>, inventory: &Inventory<'a>) -> Vec<Registrar<'a>> {
    let fat_binary_at = fat_binaries_by_start(inventory);
    if fat_binary_at.is_empty() {
        return Vec::new();
    }

    let mut registrars: Vec<Registrar<'a>> = Vec::new();
    let mut previous = None;
    for at in candidates(view, &fat_binary_at) {
        // The end of one image may be the start of the next, so an `IMAGE_END` field can look like
        // an `IMAGE_START` field.
        if previous.is_some_and(|it| field_at(view, it, field::IMAGE_END) == at) {
            continue;
        }
        let Some(image) = read_device_image(view, at, &fat_binary_at) else { continue };

        let continues_array = previous.is_some_and(|it| field_at(view, it, field::COUNT) == at);
        if continues_array
            && let Some(registrar) = registrars.last_mut()
            && registrar.walks == image.entry_section
            && let FatBinaryRoute::Here(fat_binaries) = &mut registrar.route
        {
            fat_binaries.push(image.fat_binary);
        } else {
            registrars.push(Registrar {
                walks: image.entry_section,
                is_understood: true,
                is_device_link: true,
                ..Registrar::new(Kind::OpenMp, FatBinaryRoute::Here(vec![image.fat_binary]))
            });
        }
        previous = Some(at);
    }
    registrars
}

/// Returns the position of the fat binary at each place that a descriptor may name. Up to LLVM 16
/// a descriptor points to the container, and later to the image in the container.
fn fat_binaries_by_start(inventory: &Inventory<'_>) -> HashMap<Spot, usize> {
    let mut by_start = HashMap::new();
    for (position, fat_binary) in inventory.fat_binaries.iter().enumerate() {
        let Some(start) = inventory.start_of(position) else { continue };
        for image in fat_binary.images.iter().filter(|image| image.kind == Kind::OpenMp) {
            let image_start = Spot { offset: start.offset + image.range.start as u64, ..start };
            by_start.insert(start, position);
            by_start.insert(image_start, position);
        }
    }
    by_start
}

/// Returns the places where a `__tgt_device_image` may start, in order.
fn candidates(view: &View<'_, '_>, fat_binary_at: &HashMap<Spot, usize>) -> Vec<Spot> {
    let mut candidates: Vec<Spot> = view.pointers.keys().copied().collect();

    // An executable at a fixed address has no relocations, so any word may be a pointer.
    if view.elf.header.e_type == abi::ET_EXEC {
        let sections = view.elf.sections.iter().enumerate();
        for (index, section) in sections.filter(|(_, section)| may_hold_descriptors(section)) {
            for offset in (0..section.data.len() as u64).step_by(view.elf.word_size() as usize) {
                let at = Spot { section: index, offset };
                if matches!(view.pointee(at), Pointee::Here(to) if fat_binary_at.contains_key(&to))
                {
                    candidates.push(at);
                }
            }
        }
    }

    candidates.sort_unstable();
    candidates.dedup();
    candidates
}

/// Reads the `__tgt_device_image` at `at`, or returns `None` if the words there do not form one.
fn read_device_image<'a>(
    view: &View<'_, 'a>,
    at: Spot,
    fat_binary_at: &HashMap<Spot, usize>,
) -> Option<DeviceImage<'a>> {
    let Pointee::Here(start) = read_field(view, at, field::IMAGE_START) else { return None };
    let Pointee::Here(end) = read_field(view, at, field::IMAGE_END) else { return None };
    let fat_binary = *fat_binary_at.get(&start)?;

    // The end of a section's last image may have the address of the next section.
    let entries = read_field(view, at, field::ENTRIES_BEGIN);
    let ends_with_section = end.offset == 0 && entries != Pointee::Here(end);
    if end.section != start.section && !ends_with_section {
        return None;
    }

    if entries == read_field(view, at, field::ENTRIES_END) {
        return Some(DeviceImage { fat_binary, entry_section: None });
    }
    let entry_section = match entries {
        Pointee::Undefined(symbol) => section_started_by(&symbol),
        Pointee::Here(spot) if is_entry_section(&view.elf.sections[spot.section]) => {
            Some(view.elf.sections[spot.section].name.clone())
        }
        _ => return None,
    };
    Some(DeviceImage { fat_binary, entry_section })
}

fn field_at(view: &View<'_, '_>, start: Spot, field: u64) -> Spot {
    Spot { offset: start.offset.wrapping_add(field * view.elf.word_size()), ..start }
}

fn read_field<'a>(view: &View<'_, 'a>, start: Spot, field: u64) -> Pointee<'a> {
    view.pointee(field_at(view, start, field))
}
