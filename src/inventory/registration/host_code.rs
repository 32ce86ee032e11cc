//! Reads all the registration code of one ELF file.

use std::collections::HashMap;

use super::entries::{self, Entries, is_entry_section};
use super::nvcc_stubs::{self, is_prelinked};
use super::registrar::Registrar;
use super::sizes::SizeReader;
use super::view::{SymbolName, TABLE_OF_CONTENTS, View};
use super::{openmp, routines, wrappers};
use crate::format::elf::{Elf, Section, Symbol};
use crate::inventory::Inventory;
use crate::{Kind, Result};

#[derive(Default)]
pub(crate) struct HostCode<'a> {
    pub registrars: Vec<Registrar<'a>>,
    pub entries: Vec<Entries<'a>>,
    /// The global symbols that stand for the file's fat binaries, each with the fat binary's
    /// position.
    pub fat_binary_names: HashMap<SymbolName<'a>, usize>,
}

impl<'a> HostCode<'a> {
    pub fn read(inventory: &Inventory<'a>, elf: &Elf<'a>, symbols: &[Symbol<'a>]) -> Result<Self> {
        let wrappers = inventory.wrappers()?;
        if wrappers.is_empty()
            && inventory.fat_binaries.is_empty()
            && !elf.sections.iter().any(|it| is_entry_section(it) || is_prelinked(it))
        {
            return Ok(Self::default());
        }

        // Find the functions that the compiler has generated, and what they refer to.
        let has_openmp = inventory.images().any(|image| image.kind == Kind::OpenMp);
        let view = View::new(elf, symbols, |section| has_pointers_to_follow(section, has_openmp))?;
        let routines = routines::read(&view)?;

        // Read what each generated function registers.
        let sizes = SizeReader::new(&view);
        let mut registrars = openmp::registrars(&view, inventory);
        registrars.extend(wrappers::registrars(&view, &wrappers, &routines, &sizes));
        registrars.extend(nvcc_stubs::registrars(&view, &wrappers, &routines, &sizes));

        Ok(Self {
            registrars,
            entries: entries::read(&view)?,
            fat_binary_names: fat_binary_names(&view, inventory),
        })
    }
}

/// Whether the pointers of `section` are read. A large library has millions of pointers, so only a
/// few sections qualify.
fn has_pointers_to_follow(section: &Section<'_>, has_openmp: bool) -> bool {
    is_entry_section(section)
        || *section.name == *TABLE_OF_CONTENTS
        || (has_openmp && openmp::may_hold_descriptors(section))
}

fn fat_binary_names<'a>(
    view: &View<'_, 'a>,
    inventory: &Inventory<'a>,
) -> HashMap<SymbolName<'a>, usize> {
    let mut fat_binary_at = HashMap::new();
    for position in 0..inventory.fat_binaries.len() {
        if let Some(start) = inventory.start_of(position) {
            fat_binary_at.insert(start, position);
        }
    }

    let mut names = HashMap::new();
    for symbol in view.symbols.iter().filter(|symbol| !symbol.is_local()) {
        if let Some(spot) = view.spot_of(symbol)
            && let Some(&position) = fat_binary_at.get(&spot)
        {
            names.insert(symbol.name.clone(), position);
        }
    }
    names
}
