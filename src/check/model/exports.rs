//! What the dynamic loader sees of one program or shared library.

use std::collections::{HashMap, HashSet};

use super::scope::ObjectDriver;
use super::{Link, LinkInput};
use crate::Result;
use crate::error::{Within, bail};
use crate::format::elf::{Elf, Symbol, abi};
use crate::inventory::registration::SymbolName;

const VISIBILITY_MASK: u8 = 3;

#[derive(Default)]
pub(in crate::check) struct Exports<'p> {
    pub symbols: HashMap<SymbolName<'p>, Export<'p>>,
    pub is_program: bool,
    /// The name by which other files ask for this file, from `DT_SONAME`.
    pub soname: Option<&'p str>,
    /// The libraries in the file's `DT_NEEDED` entries, in order.
    pub needed: Vec<&'p str>,
}

#[derive(Clone, Copy)]
pub(in crate::check) struct Export<'p> {
    /// The file's own references go to the first definition that the loader finds.
    pub is_preemptible: bool,
    pub version: Option<&'p str>,
}

impl<'p> Exports<'p> {
    pub fn of_linked_file(part: &'p LinkInput<'p>) -> Result<Self> {
        let Some(elf) = part.inventory.elf() else { return Ok(Self::default()) };
        let dynamic = goblin::elf::Elf::parse(elf.data).within(|| part.member)?;
        let is_program = elf.header.e_type == abi::ET_EXEC
            || (dynamic.interpreter.is_some() && dynamic.soname.is_none());

        let relocated = relocated_symbols(elf)?;
        let versions = version_names(&dynamic);
        let mut symbols = HashMap::new();
        for (index, symbol) in elf.dynamic_symbols()?.into_iter().enumerate() {
            if is_visible_definition(&symbol) {
                let number = dynamic.versym.as_ref().and_then(|table| table.get_at(index));
                let version = number.and_then(|number| versions.get(&number.version()).copied());
                // The only trace of -Bsymbolic is that the symbol has no relocation.
                let is_preemptible = !is_protected(&symbol) && relocated.contains(&index);
                symbols.insert(symbol.name, Export { is_preemptible, version });
            }
        }
        Ok(Self { symbols, is_program, soname: dynamic.soname, needed: dynamic.libraries })
    }

    /// Predicts the exports of the file that `link` makes. A program is treated like a library,
    /// since only the symbols that a library on the line also has matter here, and linkers export
    /// those from a program.
    pub fn of_objects(link: &Link<'p>) -> Result<Self> {
        let options = &link.line.exports;
        let mut symbols = HashMap::new();
        let mut hidden = HashSet::new();
        for elf in link.scope.parts.iter().filter_map(|part| part.inventory.elf()) {
            for symbol in elf.symbols()?.into_iter().filter(|symbol| !symbol.is_local()) {
                if symbol.is_hidden() {
                    hidden.insert(symbol.name);
                } else if symbol.is_defined() {
                    let is_bound = match symbol.kind {
                        abi::STT_FUNC => options.binds_own_functions,
                        _ => options.binds_own_variables && symbol.bind != abi::STB_GNU_UNIQUE,
                    };
                    let is_preemptible = !is_bound && !is_protected(&symbol);
                    symbols.insert(symbol.name, Export { is_preemptible, version: None });
                }
            }
        }

        if link.command.links_device_code {
            symbols.extend(exports_of_device_link(link));
        }

        symbols.retain(|name, _| !hidden.contains(name));
        Ok(Self { symbols, is_program: link.line.makes_program(), ..Self::default() })
    }
}

/// Predicts the exports that the device link adds. Clang gives protected visibility to one name of
/// its fat binary, and leaves the aliases for other objects preemptible.
fn exports_of_device_link<'p>(link: &Link<'p>) -> Vec<(SymbolName<'p>, Export<'p>)> {
    let waiting = &link.scope.waiting;
    let options = &link.line.exports;
    let has_aliases = waiting.iter().any(|object| object.wants != waiting[0].wants);

    let mut exports = Vec::new();
    for object in waiting {
        let is_preemptible = match object.driver {
            ObjectDriver::Nvcc => !options.binds_own_functions,
            ObjectDriver::Old => has_aliases && !options.binds_own_variables,
            ObjectDriver::New(_) => continue,
        };
        exports.push((object.wants.into(), Export { is_preemptible, version: None }));
    }
    exports
}

fn is_visible_definition(symbol: &Symbol<'_>) -> bool {
    symbol.is_defined() && !symbol.is_local() && !symbol.is_hidden()
}

fn is_protected(symbol: &Symbol<'_>) -> bool {
    symbol.other & VISIBILITY_MASK == abi::STV_PROTECTED.0
}

/// Returns the indexes of the dynamic symbols that the loader looks up.
fn relocated_symbols(elf: &Elf<'_>) -> Result<HashSet<usize>> {
    let mut indexes = HashSet::new();
    for section in elf.sections.iter().filter(|section| section.has_flag(abi::SHF_ALLOC)) {
        if matches!(section.header.sh_type, abi::SHT_ANDROID_REL | abi::SHT_ANDROID_RELA) {
            bail!("{} holds relocations in Android's packed form", section.place());
        }
        if section.is_relocations() {
            indexes.extend(elf.relocations(section)?.iter().map(|it| it.r_sym as usize));
        }
    }
    Ok(indexes)
}

/// Returns the names of the symbol versions by index. The base version is left out, since it only
/// names the file and its symbols count as unversioned.
fn version_names<'p>(dynamic: &goblin::elf::Elf<'p>) -> HashMap<u16, &'p str> {
    let mut names = HashMap::new();
    for version in dynamic.verdef.iter().flatten() {
        if version.vd_flags & goblin::elf::symver::VER_FLG_BASE == 0
            && let Some(first) = version.iter().next()
            && let Some(name) = dynamic.dynstrtab.get_at(first.vda_name)
        {
            names.insert(version.vd_ndx, name);
        }
    }
    names
}
