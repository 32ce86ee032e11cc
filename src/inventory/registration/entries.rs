//! The entry sections, in which the new driver lists the kernels and variables to register.

use std::collections::BTreeMap;

use super::registrar::RegisteredSizes;
use super::view::{SymbolName, View};
use crate::format::elf::Section;
use crate::format::elf::pointer::Pointee;
use crate::inventory::entries::{OffloadEntry, entries};
use crate::naming::{BOUNDS, EntryLayout, EntrySection};
use crate::{Kind, Result};

/// The kernels and variables of one language and layout in one entry section.
pub(crate) struct Entries<'a> {
    pub section: SymbolName<'a>,
    pub layout: EntryLayout,
    pub kind: Kind,
    pub names: Vec<&'a [u8]>,
    pub sizes: RegisteredSizes<'a>,
}

pub(super) fn read<'a>(view: &View<'_, 'a>) -> Result<Vec<Entries<'a>>> {
    let mut tables = BTreeMap::new();
    for entry in entries(view.elf)? {
        let Some(name) = registered_name(view, &entry) else { continue };
        let OffloadEntry { kind, layout, address, size, .. } = entry;
        let table = tables.entry((address.section, kind, layout)).or_insert_with(|| Entries {
            section: view.elf.sections[address.section].name.clone(),
            layout,
            kind,
            names: Vec::new(),
            sizes: RegisteredSizes::new(),
        });
        table.names.push(name);
        if size != 0 {
            table.sizes.push((name, size));
        }
    }
    Ok(tables.into_values().collect())
}

fn registered_name<'a>(view: &View<'_, 'a>, entry: &OffloadEntry) -> Option<&'a [u8]> {
    // An entry without an address carries OpenMP's `requires` flags.
    if view.pointee(entry.address) == Pointee::Nowhere {
        return None;
    }
    let Pointee::Here(name) = view.pointee(entry.name) else { return None };
    view.string(name).filter(|name| !name.is_empty())
}

pub(super) fn is_entry_section(section: &Section<'_>) -> bool {
    EntrySection::of(&section.name).is_some()
}

/// Returns `NAME` for the linker's symbol `__start_NAME`.
pub(super) fn section_started_by<'a>(symbol: &[u8]) -> Option<SymbolName<'a>> {
    let [start_prefix, _] = BOUNDS;
    Some(symbol.strip_prefix(start_prefix)?.to_vec().into())
}
