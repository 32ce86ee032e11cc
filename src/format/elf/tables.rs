//! Builds the symbol table and the string tables of a file that is written.

use object::write::elf::{SectionHeader, Sym};

use super::draft::Draft;
use super::renumber::Numbering;
use super::{Home, Section, Symbol, abi, strings};
use crate::Result;
use crate::error::bail;

impl Draft<'_> {
    pub(super) fn add_missing_tables(&mut self) -> Result<()> {
        let encoder = self.elf.encoder();
        if !self.symbols.is_empty() && self.elf.section_of_type(abi::SHT_SYMTAB).is_none() {
            let names = self.add_table(".strtab", encoder.strtab_section_header());
            self.add_table(".symtab", encoder.symtab_section_header(names, 0));
        }

        if self.elf.layout.shstrtab_index == 0 {
            self.elf.layout.shstrtab_index =
                self.add_table(".shstrtab", encoder.strtab_section_header());
        }
        if self.removed.get(self.elf.layout.shstrtab_index as usize) != Some(&false) {
            bail!("cannot remove the section name table");
        }

        if let Some(table) = self.symbol_table()
            && self.symbols.iter().any(needs_extended_index)
            && self.extension_of(table).is_none()
        {
            self.add_table(".symtab_shndx", encoder.symtab_shndx_section_header(table as u32));
        }
        Ok(())
    }

    fn add_table(&mut self, name: &'static str, header: SectionHeader) -> u32 {
        let table = Section { name: name.as_bytes().into(), header, ..Section::default() };
        self.add_section(table) as u32
    }

    fn symbol_table(&self) -> Option<usize> {
        self.elf.section_of_type(abi::SHT_SYMTAB).filter(|&table| !self.removed[table])
    }

    fn extension_of(&self, table: usize) -> Option<usize> {
        let mut sections = self.elf.sections.iter().zip(&self.removed);
        sections.position(|(section, removed)| !removed && section.extends(table))
    }

    pub(super) fn rebuild_tables(
        &mut self,
        sections: &Numbering,
        symbols: &Numbering,
    ) -> Result<()> {
        let name_offsets = self.rebuild_string_tables(sections, symbols)?;
        let (of_sections, of_symbols) = name_offsets.split_at(sections.order.len());
        for (&index, &offset) in sections.order.iter().zip(of_sections) {
            self.elf.sections[index].header.sh_name = offset;
        }
        self.rebuild_symbol_table(sections, symbols, of_symbols);
        Ok(())
    }

    /// Returns the offsets of the sections' names, followed by those of the symbols' names.
    fn rebuild_string_tables(
        &mut self,
        sections: &Numbering,
        symbols: &Numbering,
    ) -> Result<Vec<u32>> {
        let shstrtab = self.elf.layout.shstrtab_index as usize;
        let strtab = match self.symbol_table() {
            Some(table) => self.elf.sections[table].header.sh_link as usize,
            None => shstrtab,
        };
        for index in [shstrtab, strtab] {
            let section = self.elf.sections.get(index);
            if section.is_none_or(|section| section.header.sh_type != abi::SHT_STRTAB) {
                bail!("damaged ELF file: section {index} should be a string table");
            }
        }

        let section_names = sections.order.iter().map(|&index| &*self.elf.sections[index].name);
        let symbol_names = symbols.order.iter().map(|&index| &*self.symbols[index].name);
        let names = Vec::from_iter(section_names.chain(symbol_names));
        // Clang keeps both kinds of names in one table.
        let split = if strtab == shstrtab { names.len() } else { sections.order.len() };

        let (new_shstrtab, mut offsets) =
            strings::build(self.elf.data, &self.elf.sections[shstrtab].data, &names[..split])?;
        let (new_strtab, more_offsets) =
            strings::build(self.elf.data, &self.elf.sections[strtab].data, &names[split..])?;
        offsets.extend(more_offsets);
        // If `strtab` and `shstrtab` are one section, the second assignment is the one that counts.
        self.elf.sections[strtab].data = new_strtab.into();
        self.elf.sections[shstrtab].data = new_shstrtab.into();
        Ok(offsets)
    }

    fn rebuild_symbol_table(
        &mut self,
        sections: &Numbering,
        symbols: &Numbering,
        name_offsets: &[u32],
    ) {
        let Some(table) = self.symbol_table() else { return };
        let encoder = self.elf.encoder();
        let mut entries = Vec::with_capacity(symbols.order.len() * encoder.sym_size() as usize);
        let mut extended_indices = Vec::new();
        for (&index, &st_name) in symbols.order.iter().zip(name_offsets) {
            let entry = entry_for(&self.symbols[index], st_name, sections);
            extended_indices.push(encoder.symbol(&mut entries, &entry).unwrap_or(0));
        }

        let first_global = symbols.order.partition_point(|&index| self.symbols[index].is_local());
        self.elf.sections[table].data = entries.into();
        self.elf.sections[table].header.sh_info = first_global as u32;
        if let Some(extension) = self.extension_of(table) {
            self.elf.sections[extension].data = self.elf.encode_words(&extended_indices).into();
        }
    }
}

fn needs_extended_index(symbol: &Symbol<'_>) -> bool {
    matches!(symbol.home, Home::Section(home) if home >= abi::SHN_LORESERVE.into())
}

fn entry_for(symbol: &Symbol<'_>, st_name: u32, sections: &Numbering) -> Sym {
    let (section, st_shndx) = match symbol.home {
        Home::Undefined => (None, abi::SHN_UNDEF),
        Home::Section(home) => (sections.get(home as u32), abi::SHN_UNDEF),
        Home::Special(special) => (None, special),
    };
    Sym {
        section,
        st_name,
        st_info: abi::SymbolInfo::new(symbol.bind, symbol.kind),
        st_other: abi::SymbolOther(symbol.other),
        st_shndx,
        st_value: symbol.value,
        st_size: symbol.size,
    }
}
