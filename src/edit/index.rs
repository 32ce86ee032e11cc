//! The names under which an archive's index must list a member.

use std::borrow::Cow;

use super::plan::Edited;
use crate::Result;
use crate::error::bail;
use crate::format::archive::{NewMember, Stamp};
use crate::format::binding::gcc_lto_symbols;
use crate::format::elf::{Elf, Symbol};
use crate::format::{Magic, bitcode};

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
