//! Writes the new numbers of sections and symbols into the sections that hold such numbers.

use super::draft::Draft;
use super::relocation::{put_uleb, take_uleb};
use super::{Home, SHT_LLVM_ADDRSIG, SHT_LLVM_CALL_GRAPH_PROFILE, Section, Symbol, abi};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::text::show;

/// Maps the old numbers of sections or symbols to their new ones.
pub(super) struct Numbering {
    /// The old numbers that stay, in their new order.
    pub order: Vec<usize>,
    new: Vec<Option<u32>>,
}

impl Numbering {
    pub fn new(order: Vec<usize>, old_count: usize) -> Self {
        let mut new = vec![None; old_count];
        for (position, &old) in order.iter().enumerate() {
            new[old] = Some(position as u32);
        }
        Self { order, new }
    }

    pub fn get(&self, old: u32) -> Option<u32> {
        self.new.get(old as usize).copied().flatten()
    }

    fn is_identity(&self) -> bool {
        self.order.iter().copied().eq(0..self.new.len())
    }
}

impl Draft<'_> {
    /// Checks that the sections of dynamic symbols keep their numbers. The dynamic symbol table is
    /// loaded, so it is not rewritten.
    pub(super) fn check_dynamic_symbols(&self, sections: &Numbering) -> Result<()> {
        for symbol in self.elf.dynamic_symbols()? {
            if let Home::Section(home) = symbol.home
                && sections.get(home as u32) != Some(home as u32)
            {
                bail!(
                    "this would renumber the section of the dynamic symbol {}",
                    show(&symbol.name)
                );
            }
        }
        Ok(())
    }

    pub(super) fn renumber_contents(
        &mut self,
        sections: &Numbering,
        symbols: &Numbering,
    ) -> Result<()> {
        let table = self.elf.section_of_type(abi::SHT_SYMTAB);
        let symbols_moved = !symbols.is_identity();
        for &index in &sections.order[1..] {
            let header = &self.elf.sections[index].header;
            if header.sh_type == abi::SHT_GROUP {
                self.renumber_group(index, sections, symbols)?;
            } else if symbols_moved && Some(header.sh_link as usize) == table {
                self.renumber_symbols_in(index, symbols)?;
            }
        }
        Ok(())
    }

    /// Renumbers a section group. A group is a word of flags and the numbers of its members. Its
    /// `sh_info` names a symbol.
    fn renumber_group(
        &mut self,
        index: usize,
        sections: &Numbering,
        symbols: &Numbering,
    ) -> Result<()> {
        let group = &self.elf.sections[index];
        let mut words = Vec::new();
        if let Some((&flags, members)) = self.elf.words(&group.data).split_first() {
            words.push(flags);
            words.extend(members.iter().filter_map(|&member| sections.get(member)));
        }

        self.elf.sections[index].header.sh_info =
            self.symbol_for(group, group.header.sh_info, symbols)?;
        self.elf.sections[index].data = self.elf.encode_words(&words).into();
        Ok(())
    }

    fn renumber_symbols_in(&mut self, index: usize, symbols: &Numbering) -> Result<()> {
        let section = &self.elf.sections[index];
        let data = match section.header.sh_type {
            // The extended indices were rebuilt with the symbol table, and the call graph profile
            // holds only weights.
            abi::SHT_SYMTAB_SHNDX | SHT_LLVM_CALL_GRAPH_PROFILE => return Ok(()),
            SHT_LLVM_ADDRSIG => {
                renumbered_addrsig(&section.data, symbols).within(|| section.place())?
            }
            abi::SHT_REL | abi::SHT_RELA | abi::SHT_CREL => {
                let mut relocations = self.elf.relocations(section)?;
                for relocation in &mut relocations {
                    relocation.r_sym = self.symbol_for(section, relocation.r_sym, symbols)?;
                }
                self.elf.encode_relocations(section, &relocations)?
            }
            _ => bail!(
                "{} is of a type that fatsaw does not know and may hold symbol indices, which \
                 this edit would change",
                section.place()
            ),
        };
        self.elf.sections[index].data = data.into();
        Ok(())
    }

    fn symbol_for(&self, user: &Section<'_>, old: u32, symbols: &Numbering) -> Result<u32> {
        symbols.get(old).ok_or_else(|| match self.symbols.get(old as usize) {
            Some(Symbol { name, home: Home::Section(home), .. }) if self.removed[*home] => {
                let symbol =
                    if name.is_empty() { String::new() } else { format!("{} in ", show(name)) };
                error!(
                    "{} would be left dangling: it refers to {symbol}{}, which would be removed",
                    user.place(),
                    self.elf.sections[*home].place()
                )
            }
            Some(_) => error!("{} needs the symbol table, which would be removed", user.place()),
            None => error!(
                "damaged ELF file: {} refers to symbol {old}, which does not exist",
                user.place()
            ),
        })
    }

    pub(super) fn renumber_headers(&mut self, sections: &Numbering) -> Result<()> {
        for &index in &sections.order[1..] {
            let section = &self.elf.sections[index];
            let link = self.section_for(section, section.header.sh_link, sections)?;
            let mut info = section.header.sh_info;
            if section.is_relocations() || section.has_flag(abi::SHF_INFO_LINK) {
                info = self.section_for(section, info, sections)?;
            }

            let header = &mut self.elf.sections[index].header;
            (header.sh_link, header.sh_info) = (link, info);
        }
        Ok(())
    }

    /// Returns the new number of the section `old`, to which `user` refers. A number that names no
    /// section of the input stays as it is.
    fn section_for(&self, user: &Section<'_>, old: u32, sections: &Numbering) -> Result<u32> {
        if let Some(new) = sections.get(old) {
            return Ok(new);
        }
        if let Some(gone) = self.elf.sections.get(old as usize) {
            bail!(
                "{} would be left dangling: it is linked to {}, which would be removed",
                user.place(),
                gone.place()
            );
        }
        Ok(old)
    }
}

/// Renumbers `.llvm_addrsig`, which lists the symbols whose addresses are significant. Removed
/// symbols drop out of the list.
fn renumbered_addrsig(mut old: &[u8], symbols: &Numbering) -> Result<Vec<u8>> {
    let mut new = Vec::new();
    while !old.is_empty() {
        if let Some(symbol) = symbols.get(take_uleb(&mut old)? as u32) {
            put_uleb(&mut new, symbol.into());
        }
    }
    Ok(new)
}
