//! The names under which an archive's index must list a member.

use std::borrow::Cow;

use super::names::{Binding, Named};
use super::plan::Edited;
use crate::Result;
use crate::error::{Within, bail};
use crate::format::archive::{NewMember, Stamp};
use crate::format::bytes::{Fields, c_string};
use crate::format::elf::{Elf, Symbol};
use crate::format::{Magic, bitcode};

const GCC_LTO_SYMBOL_TABLE: &[u8] = b".gnu.lto_.symtab";

pub(crate) fn archive_member<'a>(
    name: impl Into<Cow<'a, [u8]>>,
    stamp: Stamp,
    edited: Edited<'a>,
) -> NewMember<'a> {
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
            Ok(symbols
                .iter()
                .filter(|symbol| symbol.defined)
                .map(|symbol| symbol.name.into())
                .collect())
        }
        Magic::Foreign(format) => {
            bail!("it is a {format} file, whose symbols fatsaw cannot put in an archive's index")
        }
        _ => Ok(Vec::new()),
    }
}

pub(super) fn elf_definitions<'a: 's, 's>(
    elf: &Elf<'a>,
    symbols: impl Iterator<Item = &'s Symbol<'a>>,
) -> Result<Vec<Cow<'a, [u8]>>> {
    let mut names: Vec<_> = symbols
        .filter(|symbol| symbol.is_defined() && !symbol.is_local())
        .map(|symbol| symbol.name.clone())
        .collect();
    let in_lto_tables = gcc_lto_symbols(elf)?;
    if !in_lto_tables.is_empty() {
        // A fat LTO object has each name in both places.
        let mut seen: std::collections::HashSet<_> = names.iter().cloned().collect();
        let defined = in_lto_tables.into_iter().filter(|(_, binding)| binding.is_exported());
        names.extend(defined.map(|(name, _)| name).filter(|name| seen.insert(name.clone())));
    }
    names.shrink_to_fit();
    Ok(names)
}

/// GCC keeps an LTO object's symbols in tables of its own.
pub(crate) fn gcc_lto_symbols<'a>(elf: &Elf<'a>) -> Result<Vec<Named<'a>>> {
    let mut symbols = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if section.name.starts_with(GCC_LTO_SYMBOL_TABLE) {
            symbols.extend(read_gcc_lto_table(elf.contents(index)?).within(|| section.place())?);
        }
    }
    Ok(symbols)
}

/// An entry is a name, a COMDAT name, a kind, a visibility, a u64 size and a u32 slot.
fn read_gcc_lto_table(table: &[u8]) -> Result<Vec<Named<'_>>> {
    let (mut names, mut offset) = (Vec::new(), 0);
    while offset < table.len() as u64 {
        let name = c_string(table, offset, "a symbol's name")?;
        offset += name.len() as u64 + 1;
        offset += c_string(table, offset, "a symbol's COMDAT")?.len() as u64 + 1;
        let [kind, ..] = Fields::at(table, offset, "a symbol").array::<14>()?;
        offset += 14;
        let binding = match kind {
            0 => Binding::Strong,
            2 | 3 => Binding::Undefined,
            _ => Binding::Weak,
        };
        names.push((name.into(), binding));
    }
    Ok(names)
}
