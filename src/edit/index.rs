//! The names under which an archive's index must list a member.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::Result;
use crate::error::bail;
use crate::format::binding::gcc_lto_symbols;
use crate::format::elf::{Elf, Symbol};
use crate::format::{Magic, bitcode};

/// Returns the global symbols that a member of any format defines.
pub(super) fn definitions(data: &[u8]) -> Result<Vec<Cow<'_, [u8]>>> {
    match Magic::of(data) {
        Magic::Elf => {
            let elf = Elf::parse(data)?;
            elf_definitions(&elf, elf.symbols()?.iter())
        }
        Magic::Bitcode => {
            let symbols = bitcode::BitcodeFile::parse(data)?.linker_symbols()?;
            let defined = symbols.iter().filter(|symbol| symbol.defined);
            Ok(defined.map(|symbol| symbol.name.into()).collect())
        }
        Magic::Foreign(format) => {
            bail!("it is a {format} file, whose symbols fatsaw cannot put in an archive's index")
        }
        _ => Ok(Vec::new()),
    }
}

/// Returns the global definitions among `symbols`, and those in GCC's LTO symbol tables of `elf`.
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
        // A fat LTO object has each name both in its ELF symbol table and in its LTO tables.
        let mut seen: HashSet<_> = names.iter().cloned().collect();
        for (name, binding) in in_lto_tables {
            if binding.is_exported() && seen.insert(name.clone()) {
                names.push(name);
            }
        }
    }

    names.shrink_to_fit();
    Ok(names)
}
