//! The one ELF writer. It renumbers sections and symbols, and everything that holds such a number.
//!
//! It uses only the encoder of `object`, whose `Builder` refuses COMDAT groups and
//! address-significance tables, and retargets CREL relocations.

use object::write::elf::SectionHeader;

use super::draft::Draft;
use super::relocation::{R_NONE, Rel};
use super::renumber::Numbering;
use super::{Home, SHT_LLVM_ADDRSIG, Section, abi};
use crate::Result;
use crate::format::bytes::Rope;

impl<'a> Draft<'a> {
    pub fn write(mut self) -> Result<Rope<'a>> {
        // Settle which sections and symbols the file has.
        self.cut_holes()?;
        self.remove_dependents();
        self.remove_empty_groups();
        self.add_missing_tables()?;
        self.refer_to_required_symbols()?;

        // Give the sections and symbols their new numbers.
        let sections = self.number_sections();
        let symbols = self.number_symbols();
        self.check_dynamic_symbols(&sections)?;

        // Write those numbers wherever the old ones stand.
        self.rebuild_tables(&sections, &symbols)?;
        self.renumber_contents(&sections, &symbols)?;
        self.renumber_headers(&sections)?;

        self.lay_out(&sections)
    }

    fn cut_holes(&mut self) -> Result<()> {
        let Some(holes) = self.holes.take() else { return Ok(()) };
        for new in holes.room.moves() {
            let section = &self.elf.sections[new.section];
            for symbol in &mut self.symbols {
                if symbol.home == Home::Section(new.section) && section.has_address(symbol.value) {
                    symbol.value = new.address.wrapping_add(symbol.value - section.header.sh_addr);
                }
            }
        }

        if let Some(filler) = holes.room.filler(self.elf.data) {
            match self.elf.section_named(&filler.name) {
                Some(old) => self.elf.sections[old] = filler,
                None => {
                    self.push_section(filler);
                }
            }
        }

        for (whole, half) in self.loaded.cut(&mut self.elf, holes)? {
            let half_address = half.header.sh_addr;
            let half = self.push_section(half);
            for symbol in &mut self.symbols {
                if symbol.home == Home::Section(whole) && symbol.value >= half_address {
                    symbol.home = Home::Section(half);
                }
            }
        }
        Ok(())
    }

    /// Removes the sections that only describe a removed one.
    fn remove_dependents(&mut self) {
        for (index, section) in self.elf.sections.iter().enumerate() {
            let owner = match section.header.sh_type {
                abi::SHT_SYMTAB_SHNDX | SHT_LLVM_ADDRSIG => section.header.sh_link,
                abi::SHT_REL | abi::SHT_RELA | abi::SHT_CREL => section.header.sh_info,
                _ => continue,
            };
            if self.is_removed(owner) {
                self.removed[index] = true;
            }
        }
    }

    /// Removes the groups that have lost all members, and frees the members of removed groups.
    fn remove_empty_groups(&mut self) {
        for group in 0..self.removed.len() {
            if self.elf.sections[group].header.sh_type != abi::SHT_GROUP {
                continue;
            }
            // The first word holds the group's flags.
            let words = self.elf.words(&self.elf.sections[group].data);
            let members = words.get(1..).unwrap_or_default();
            if !members.is_empty() && members.iter().all(|&member| self.is_removed(member)) {
                self.removed[group] = true;
            }
            if !self.removed[group] {
                continue;
            }

            for &member in members {
                if let Some(member) = self.elf.sections.get_mut(member as usize) {
                    member.header.sh_flags.0 &= !abi::SHF_GROUP.0;
                }
            }
        }
    }

    fn is_removed(&self, section: u32) -> bool {
        self.removed.get(section as usize) == Some(&true)
    }

    /// Gives each required symbol an `R_NONE` relocation, in a section that linkers leave out.
    /// `strip --strip-unneeded` removes an undefined symbol unless a relocation refers to it.
    fn refer_to_required_symbols(&mut self) -> Result<()> {
        const NAME: &str = ".fatsaw.requires";
        let Some(table) = self.elf.section_of_type(abi::SHT_SYMTAB) else { return Ok(()) };
        if self.required.is_empty() {
            return Ok(());
        }

        let place = Section::new(NAME, abi::SHT_PROGBITS, abi::SHF_EXCLUDE, 1);
        let place = self.add_section(place.with_data(&[0; 8]));
        let has_addends = self.elf.header.e_machine != abi::EM_386;
        let header = self.elf.encoder().relocation_section_header(has_addends);
        let prefix = if has_addends { ".rela" } else { ".rel" };
        let mut section = Section {
            name: format!("{prefix}{NAME}").into_bytes().into(),
            header: SectionHeader { sh_link: table as u32, sh_info: place as u32, ..header },
            ..Section::default()
        };
        let relocations = self.required.iter().map(|&symbol| Rel {
            r_offset: 0,
            r_sym: symbol as u32,
            r_type: R_NONE,
            r_addend: 0,
        });
        section.data = self.elf.encode_relocations(&section, &Vec::from_iter(relocations))?.into();
        self.add_section(section);
        Ok(())
    }

    fn number_sections(&self) -> Numbering {
        let kept = (0..self.removed.len()).filter(|&index| !self.removed[index]);
        Numbering::new(kept.collect(), self.removed.len())
    }

    /// Numbers the symbols that stay. ELF requires that local symbols come first.
    fn number_symbols(&self) -> Numbering {
        let live = self.live_symbols().map(|(index, _)| index);
        let (mut order, globals): (Vec<usize>, Vec<usize>) =
            live.partition(|&index| self.symbols[index].is_local());
        order.extend(globals);
        Numbering::new(order, self.symbols.len())
    }
}
