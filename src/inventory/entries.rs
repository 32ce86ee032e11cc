//! The entries in which the new driver lists the kernels and variables of a host object.
//!
//! Only an entry's own bytes tell its layout. Clang 20 writes the long layout under the section
//! names that earlier versions use for the short layout, and `ld -r` may join both layouts in one
//! section.

use std::collections::HashSet;

use object::Endian;

use crate::Kind;
use crate::Result;
use crate::format::elf::Elf;
use crate::format::elf::pointer::Spot;
use crate::naming::{EntryLayout, EntrySection};

/// The size of the fields before a long entry's address: u64 0, u16 version, u16 kind, u32 flags.
const LONG_HEADER_SIZE: u64 = 16;
const LONG_VERSION: u16 = 1;

pub(crate) struct OffloadEntry {
    pub layout: EntryLayout,
    pub kind: Kind,
    /// The place of the entry's pointer to the host's kernel handle or variable.
    pub address: Spot,
    /// The place of the entry's pointer to the device symbol's name.
    pub name: Spot,
    /// The size of the variable in bytes. It is 0 for a kernel.
    pub size: u64,
}

/// Returns the entries of all entry sections, in order.
pub(crate) fn entries(elf: &Elf<'_>) -> Result<Vec<OffloadEntry>> {
    let pointers = elf.pointers(|section| EntrySection::of(&section.name).is_some())?;
    let relocated: HashSet<Spot> = pointers.iter().map(|pointer| pointer.at).collect();

    let mut entries = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if let Some(known) = EntrySection::of(&section.name)
            && !section.is_relocations()
        {
            read_section(elf, index, known, &relocated, &mut entries);
        }
    }
    Ok(entries)
}

fn read_section(
    elf: &Elf<'_>,
    section: usize,
    known: &EntrySection,
    relocated: &HashSet<Spot>,
    entries: &mut Vec<OffloadEntry>,
) {
    let data = &*elf.sections[section].data;
    let word = elf.word_size();
    let mut offset = 0;
    while let Some(bytes) = data.get(offset as usize..) {
        // A short entry starts with two pointers, whose bytes may be zero until they are relocated.
        let starts_with_pointer = [offset, offset + word]
            .iter()
            .any(|&offset| relocated.contains(&Spot { section, offset }));
        let (layout, kind, header_size, size) = match kind_of_long_entry(elf, bytes) {
            Some(kind) if !starts_with_pointer => {
                (EntryLayout::Long, kind, LONG_HEADER_SIZE, LONG_HEADER_SIZE + 3 * word + 16)
            }
            _ => (EntryLayout::Short, known.kind.unwrap_or(Kind::None), 0, 3 * word + 8),
        };
        if size > bytes.len() as u64 {
            return;
        }

        let address = Spot { section, offset: offset + header_size };
        let name = Spot { section, offset: address.offset + word };
        let variable_size = elf.word(Spot { section, offset: name.offset + word }).unwrap_or(0);
        entries.push(OffloadEntry { layout, kind, address, name, size: variable_size });
        offset += size;
    }
}

/// Returns the language of the long entry that `bytes` start with, or `None` if they do not start
/// like a long entry.
fn kind_of_long_entry(elf: &Elf<'_>, bytes: &[u8]) -> Option<Kind> {
    let (reserved, rest) = bytes.split_first_chunk::<8>()?;
    let (version, rest) = rest.split_first_chunk()?;
    let kind = Kind::of_offload_binary(elf.endian.read_u16(*rest.first_chunk()?));
    (*reserved == [0; 8] && elf.endian.read_u16(*version) == LONG_VERSION).then_some(kind)
}
