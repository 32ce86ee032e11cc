//! The names under which an archive's index must list a member.

use std::borrow::Cow;

use super::plan::Edited;
use crate::Result;
use crate::error::Within;
use crate::format::archive::{NewMember, Stamp};
use crate::format::bytes::{Fields, c_string};
use crate::format::elf::{Elf, Symbol};
use crate::format::{Magic, bitcode};

const GCC_LTO_SYMBOL_TABLE: &[u8] = b".gnu.lto_.symtab";

pub(crate) fn archive_member<'a>(name: impl Into<Cow<'a, [u8]>>, stamp: Stamp, edited: Edited<'a>) -> NewMember<'a> {
    NewMember { name: name.into(), stamp, data: edited.data, symbols: edited.symbols }
}

/// What a member of any format defines.
pub(super) fn definitions(data: &[u8]) -> Result<Vec<Cow<'_, [u8]>>> {
    match Magic::of(data) {
        Magic::Elf => {
            let elf = Elf::parse(data)?;
            elf_definitions(&elf, elf.symbols()?.iter())
        }
        Magic::Bitcode => {
            let symbols = bitcode::File::parse(data)?.linker_symbols()?;
            Ok(symbols.iter().filter(|symbol| symbol.defined).map(|symbol| symbol.name.into()).collect())
        }
        _ => Ok(Vec::new()),
    }
}

pub(super) fn elf_definitions<'a: 's, 's>(
    elf: &Elf<'a>,
    symbols: impl Iterator<Item = &'s Symbol<'a>>,
) -> Result<Vec<Cow<'a, [u8]>>> {
    let mut names: Vec<_> =
        symbols.filter(|symbol| symbol.is_defined() && !symbol.is_local()).map(|symbol| symbol.name.clone()).collect();
    let mut in_lto_tables = Vec::new();
    for (index, section) in
        elf.sections.iter().enumerate().filter(|(_, section)| section.name.starts_with(GCC_LTO_SYMBOL_TABLE))
    {
        in_lto_tables.extend(gcc_lto_definitions(elf.contents(index)?).within(|| section.place())?);
    }
    if !in_lto_tables.is_empty() {
        // A fat LTO object has each name in both places.
        let mut seen: std::collections::HashSet<_> = names.iter().cloned().collect();
        names.extend(in_lto_tables.into_iter().map(Cow::Borrowed).filter(|name| seen.insert(name.clone())));
    }
    Ok(names)
}

/// GCC keeps an LTO object's symbols in a table of its own. An entry is a name, a COMDAT name,
/// a kind, a visibility, a u64 size and a u32 slot.
fn gcc_lto_definitions(table: &[u8]) -> Result<Vec<&[u8]>> {
    const UNDEFINED_KINDS: [u8; 2] = [2, 3];
    let (mut names, mut offset) = (Vec::new(), 0);
    while offset < table.len() as u64 {
        let name = c_string(table, offset, "a symbol's name")?;
        offset += name.len() as u64 + 1;
        offset += c_string(table, offset, "a symbol's COMDAT")?.len() as u64 + 1;
        let [kind, ..] = Fields::at(table, offset, "a symbol").array::<14>()?;
        offset += 14;
        if !UNDEFINED_KINDS.contains(&kind) {
            names.push(name);
        }
    }
    Ok(names)
}
