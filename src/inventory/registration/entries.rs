//! The entry sections of the new driver, and the OpenMP descriptors that point to them.

use std::collections::{BTreeMap, HashMap};

use super::{Name, Registrar, Route, VariableSizes, View};
use crate::format::elf::pointer::{Pointee, Spot};
use crate::format::elf::{Section, abi};
use crate::inventory::Inventory;
use crate::inventory::entries::{Entry, entries};
use crate::naming::{BOUNDS, EntryLayout, EntrySection};
use crate::{Kind, Result};

/// The kernels and variables of one language and layout in one entry section.
pub(crate) struct Entries<'a> {
    pub section: Name<'a>,
    pub layout: EntryLayout,
    pub kind: Kind,
    pub names: Vec<&'a [u8]>,
    pub sizes: VariableSizes<'a>,
}

pub(super) fn tables<'a>(view: &View<'_, 'a>) -> Result<Vec<Entries<'a>>> {
    let mut tables: BTreeMap<(usize, Kind, EntryLayout), Entries<'a>> = BTreeMap::new();
    for entry in entries(view.elf)? {
        // An entry without an address carries OpenMP's `requires` flags.
        if view.pointee(entry.address) != Pointee::Nowhere
            && let Pointee::Here(name) = view.pointee(entry.name)
            && let Some(name) = view.string(name).filter(|name| !name.is_empty())
        {
            let Entry { kind, layout, address, size, .. } = entry;
            let table = tables.entry((address.section, kind, layout)).or_insert_with(|| Entries {
                section: view.elf.sections[address.section].name.clone(),
                layout,
                kind,
                names: Vec::new(),
                sizes: VariableSizes::new(),
            });
            table.names.push(name);
            if size != 0 {
                table.sizes.push((name, size));
            }
        }
    }

    Ok(tables.into_values().collect())
}

pub(super) fn may_hold_descriptors(section: &Section<'_>) -> bool {
    [&b".data"[..], b".rodata", b".ldata"].iter().any(|start| section.name.starts_with(start))
}

/// OpenMP describes each image by four pointers: its start and end, and those of its entries.
pub(super) fn openmp_registrars<'a>(
    view: &View<'_, 'a>,
    inventory: &Inventory<'a>,
) -> Vec<Registrar<'a>> {
    let mut starts = HashMap::new();
    for (index, fat_binary) in inventory.fat_binaries.iter().enumerate() {
        let Some(start) = inventory.start_of(index) else { continue };
        // Up to LLVM 16 they point to the container, and later to the image in it.
        for image in fat_binary.images.iter().filter(|image| image.kind == Kind::OpenMp) {
            starts.extend([
                (start, index),
                (Spot { offset: start.offset + image.range.start as u64, ..start }, index),
            ]);
        }
    }
    if starts.is_empty() {
        return Vec::new();
    }
    let (elf, word) = (view.elf, view.elf.word_size());
    let mut candidates: Vec<Spot> = view.pointers.keys().copied().collect();
    if elf.header.e_type == abi::ET_EXEC {
        for (section, held) in
            elf.sections.iter().enumerate().filter(|(_, section)| may_hold_descriptors(section))
        {
            let words = (0..held.data.len() as u64)
                .step_by(word as usize)
                .map(|offset| Spot { section, offset });
            candidates.extend(words.filter(
                |&at| matches!(view.pointee(at), Pointee::Here(to) if starts.contains_key(&to)),
            ));
        }
    }
    candidates.sort_unstable();
    candidates.dedup();

    let mut described: Vec<(Spot, Option<Name<'a>>, Vec<usize>)> = Vec::new();
    for at in candidates {
        let field = |number: u64| {
            view.pointee(Spot { offset: at.offset.wrapping_add(number * word), ..at })
        };
        let (Pointee::Here(start), Pointee::Here(end)) = (field(0), field(1)) else { continue };
        let is_entry_section =
            |spot: Spot| EntrySection::of(&elf.sections[spot.section].name).is_some();
        let is_image =
            end.section == start.section || (end.offset == 0 && field(2) != Pointee::Here(end));
        let follows_one = described
            .last()
            .is_some_and(|last| (last.0.section, last.0.offset + word) == (at.section, at.offset));
        let Some(&fat_binary) = starts.get(&start).filter(|_| is_image && !follows_one) else {
            continue;
        };
        let entries = match field(2) {
            first if first == field(3) => None,
            Pointee::Undefined(bound) => {
                bound.strip_prefix(BOUNDS[0]).map(|name| name.to_vec().into())
            }
            Pointee::Here(spot) if is_entry_section(spot) => {
                Some(elf.sections[spot.section].name.clone())
            }
            _ => continue,
        };
        // The images of one descriptor are an array.
        match described.last_mut() {
            Some(last)
                if (last.0.section, last.0.offset + 4 * word) == (at.section, at.offset)
                    && last.1 == entries =>
            {
                last.0 = at;
                last.2.push(fat_binary);
            }
            _ => described.push((at, entries, vec![fat_binary])),
        }
    }
    let registrar = |(_, walks, fat_binaries)| Registrar {
        walks,
        is_understood: true,
        is_device_link: true,
        ..Registrar::new(Kind::OpenMp, Route::Here(fat_binaries))
    };
    described.into_iter().map(registrar).collect()
}
