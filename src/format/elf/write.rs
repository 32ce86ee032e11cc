//! The one ELF writer. It renumbers sections and symbols, and everything that holds such a number.

use std::collections::HashMap;

use object::Endian;
use object::write::elf::{FileHeaderLayout, SectionHeader, Sym};

use super::body::Body;
use super::holes::Holes;
use super::loaded::Loaded;
use super::relocation::Rel;
use super::relocation::{put_uleb, take_uleb};
use super::{
    Elf, Home, SHT_LLVM_ADDRSIG, SHT_LLVM_CALL_GRAPH_PROFILE, Section, Symbol, abi, strings,
};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::format::bytes::{Rope, offset_in};
use crate::text::show;

/// File offsets need no more alignment than a page, whatever a section asks of its address.
const MAX_FILE_ALIGNMENT: u64 = 4096;

/// An ELF file being changed. Sections and symbols keep their numbers until it is written.
pub struct Draft<'a> {
    pub elf: Elf<'a>,
    pub symbols: Vec<Symbol<'a>>,
    removed: Vec<bool>,
    loaded: Loaded<'a>,
    holes: Option<Holes>,
    /// The undefined symbols that nothing refers to, and that must stay all the same.
    required: Vec<usize>,
    /// New contents that stay a rope, since fat binaries are too large to copy.
    refilled: HashMap<usize, Rope<'a>>,
}

/// Old numbers to new ones.
struct Numbering {
    /// The old numbers that stay, in their new order.
    order: Vec<usize>,
    new: Vec<Option<u32>>,
}

impl Numbering {
    fn new(order: Vec<usize>, old_count: usize) -> Self {
        let mut new = vec![None; old_count];
        for (position, &old) in order.iter().enumerate() {
            new[old] = Some(position as u32);
        }
        Self { order, new }
    }

    fn get(&self, old: u32) -> Option<u32> {
        self.new.get(old as usize).copied().flatten()
    }

    fn is_identity(&self) -> bool {
        self.order.iter().copied().eq(0..self.new.len())
    }
}

impl<'a> Draft<'a> {
    pub fn new(elf: Elf<'a>) -> Result<Self> {
        if elf.sections.first().is_none_or(|null| null.header.sh_type != abi::SHT_NULL) {
            bail!("it has no section table to edit");
        }
        if elf.sections.iter().filter(|section| section.header.sh_type == abi::SHT_SYMTAB).count()
            > 1
        {
            bail!("damaged ELF file: it has two symbol tables");
        }
        let (symbols, removed) = (elf.symbols()?, vec![false; elf.sections.len()]);
        Ok(Self {
            symbols,
            removed,
            loaded: Loaded::of(&elf),
            holes: None,
            refilled: HashMap::new(),
            required: Vec::new(),
            elf,
        })
    }

    pub fn add_section(&mut self, mut section: Section<'a>) -> usize {
        // Sections are laid out in the order of their old offsets, so this one goes last.
        section.header.sh_offset = u64::MAX;
        self.elf.sections.push(section);
        self.removed.push(false);
        self.removed.len() - 1
    }

    /// Its relocations, its symbols and a group that is left empty go with it.
    pub fn remove_section(&mut self, index: usize) {
        self.removed[index] = index != 0;
    }

    /// Gives a section `parts` at their offsets, and zeros between them. In a linked file they must
    /// fit.
    pub fn refill_section(&mut self, index: usize, parts: Vec<(u64, Rope<'a>)>) -> Result<()> {
        let is_loaded = self.elf.is_loaded(index);
        let section = &mut self.elf.sections[index];
        if is_loaded {
            return self.loaded.refill(section, parts);
        }
        match Rope::placed(parts) {
            // Their symbols may yet be renumbered.
            contents if section.is_relocations() => section.data = contents.to_vec().into(),
            contents => drop(self.refilled.insert(index, contents)),
        }
        Ok(())
    }

    /// Takes bytes that [`Self::refill_section`] left unused out of a linked file.
    pub fn cut(&mut self, holes: Holes) {
        self.holes = Some(holes);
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
                    self.elf.sections.push(filler);
                    self.removed.push(false);
                }
            }
        }

        for (whole, half) in self.loaded.cut(&mut self.elf, holes)? {
            let home = Home::Section(self.elf.sections.len());
            for symbol in
                self.symbols.iter_mut().filter(|symbol| symbol.home == Home::Section(whole))
            {
                symbol.home = if symbol.value >= half.header.sh_addr { home } else { symbol.home };
            }
            self.elf.sections.push(half);
            self.removed.push(false);
        }
        Ok(())
    }

    pub fn add_symbol(&mut self, symbol: Symbol<'a>) {
        if self.symbols.is_empty() {
            self.symbols.push(Symbol::default());
        }
        self.symbols.push(symbol);
    }

    /// Adds an undefined symbol that makes a linker pull in the archive member that defines it.
    pub fn require_symbol(&mut self, symbol: Symbol<'a>) {
        self.add_symbol(symbol);
        self.required.push(self.symbols.len() - 1);
    }

    /// `strip --strip-unneeded` removes an undefined symbol unless a relocation refers to it. So
    /// each required symbol gets one that does nothing, in a section that linkers leave out.
    fn refer_to_required_symbols(&mut self) -> Result<()> {
        const NAME: &str = ".fatsaw.requires";
        // On every machine, the relocation type 0 does nothing.
        let none = abi::RelocationType(0);
        let Some(table) = self.elf.section_of_type(abi::SHT_SYMTAB) else { return Ok(()) };
        if self.required.is_empty() {
            return Ok(());
        }

        let place = Section::new(NAME, abi::SHT_PROGBITS, abi::SHF_EXCLUDE, 1);
        let place = self.add_section(place.with_data(&[0; 8]));
        let has_addends = self.elf.header.e_machine != abi::EM_386;
        let header = self.elf.encoder().relocation_section_header(has_addends);
        let mut section = Section {
            name: format!("{}{NAME}", if has_addends { ".rela" } else { ".rel" })
                .into_bytes()
                .into(),
            header: SectionHeader { sh_link: table as u32, sh_info: place as u32, ..header },
            ..Section::default()
        };
        let relocations = self.required.iter().map(|&symbol| Rel {
            r_offset: 0,
            r_sym: symbol as u32,
            r_type: none,
            r_addend: 0,
        });
        section.data = self.elf.encode_relocations(&section, &Vec::from_iter(relocations))?.into();
        self.add_section(section);
        Ok(())
    }

    /// The symbols that will be written.
    pub fn live_symbols(&self) -> impl Iterator<Item = (usize, &Symbol<'a>)> {
        let has_table =
            self.elf.section_of_type(abi::SHT_SYMTAB).is_none_or(|table| !self.removed[table]);
        let lives = move |symbol: &Symbol<'_>| {
            has_table && !matches!(symbol.home, Home::Section(home) if self.removed[home])
        };
        self.symbols.iter().enumerate().filter(move |(_, symbol)| lives(symbol))
    }

    pub fn write(mut self) -> Result<Rope<'a>> {
        self.cut_holes()?;
        self.remove_dependents();
        self.add_missing_tables()?;
        self.refer_to_required_symbols()?;
        let sections = Numbering::new(
            (0..self.removed.len()).filter(|&index| !self.removed[index]).collect(),
            self.removed.len(),
        );
        let (mut locals, globals): (Vec<usize>, Vec<usize>) = self
            .live_symbols()
            .map(|(index, _)| index)
            .partition(|&index| self.symbols[index].is_local());
        let first_global = locals.len() as u32;
        locals.extend(globals);
        let symbols = Numbering::new(locals, self.symbols.len());

        self.check_dynamic_symbols(&sections)?;
        self.rebuild_tables(&sections, &symbols, first_global)?;
        self.renumber_contents(&sections, &symbols)?;
        self.renumber_headers(&sections)?;
        self.lay_out(&sections)
    }

    fn remove_dependents(&mut self) {
        let is_removed = |removed: &[bool], index: u32| removed.get(index as usize) == Some(&true);
        for (index, section) in self.elf.sections.iter().enumerate() {
            let owner = match section.header.sh_type {
                abi::SHT_SYMTAB_SHNDX | SHT_LLVM_ADDRSIG => section.header.sh_link,
                _ if section.is_relocations() => section.header.sh_info,
                _ => continue,
            };
            self.removed[index] |= is_removed(&self.removed, owner);
        }
        for group in 0..self.removed.len() {
            if self.elf.sections[group].header.sh_type != abi::SHT_GROUP {
                continue;
            }
            let words = self.elf.words(&self.elf.sections[group].data);
            let members = words.get(1..).unwrap_or_default();
            self.removed[group] |= !members.is_empty()
                && members.iter().all(|&member| is_removed(&self.removed, member));
            for &member in members.iter().filter(|_| self.removed[group]) {
                if let Some(member) = self.elf.sections.get_mut(member as usize) {
                    member.header.sh_flags.0 &= !abi::SHF_GROUP.0;
                }
            }
        }
    }

    fn add_missing_tables(&mut self) -> Result<()> {
        let encoder = self.elf.encoder();
        let table = |name: &'static str, header: SectionHeader| Section {
            name: name.as_bytes().into(),
            header,
            ..Section::default()
        };
        if !self.symbols.is_empty() && self.elf.section_of_type(abi::SHT_SYMTAB).is_none() {
            let names = self.add_section(table(".strtab", encoder.strtab_section_header()));
            self.add_section(table(".symtab", encoder.symtab_section_header(names as u32, 0)));
        }
        if self.elf.layout.shstrtab_index == 0 {
            self.elf.layout.shstrtab_index =
                self.add_section(table(".shstrtab", encoder.strtab_section_header())) as u32;
        }
        if self.removed.get(self.elf.layout.shstrtab_index as usize) != Some(&false) {
            bail!("the section that holds the names of all sections cannot go");
        }
        if let Some(symbols) =
            self.elf.section_of_type(abi::SHT_SYMTAB).filter(|&symbols| !self.removed[symbols])
        {
            let needs_extension = self
                .symbols
                .iter()
                .any(|symbol| matches!(symbol.home, Home::Section(home) if home >= abi::SHN_LORESERVE.into()));
            if needs_extension && self.extension_of(symbols).is_none() {
                self.add_section(table(
                    ".symtab_shndx",
                    encoder.symtab_shndx_section_header(symbols as u32),
                ));
            }
        }
        Ok(())
    }

    fn extension_of(&self, symbols: usize) -> Option<usize> {
        self.elf.sections.iter().zip(&self.removed).position(|(section, removed)| {
            !removed
                && section.header.sh_type == abi::SHT_SYMTAB_SHNDX
                && section.header.sh_link as usize == symbols
        })
    }

    /// The dynamic symbol table is loaded, so it stays as it is and its section numbers must hold.
    fn check_dynamic_symbols(&self, sections: &Numbering) -> Result<()> {
        for symbol in self.elf.dynamic_symbols()? {
            if matches!(symbol.home, Home::Section(home) if sections.get(home as u32) != Some(home as u32))
            {
                bail!(
                    "this would renumber the section of the dynamic symbol {}",
                    show(&symbol.name)
                );
            }
        }
        Ok(())
    }

    fn rebuild_tables(
        &mut self,
        sections: &Numbering,
        symbols: &Numbering,
        first_global: u32,
    ) -> Result<()> {
        let section_names_at = self.elf.layout.shstrtab_index as usize;
        let table = self.elf.section_of_type(abi::SHT_SYMTAB).filter(|&table| !self.removed[table]);
        let symbol_names_at = table
            .map_or(section_names_at, |table| self.elf.sections[table].header.sh_link as usize);
        for at in [section_names_at, symbol_names_at] {
            if self
                .elf
                .sections
                .get(at)
                .is_none_or(|section| section.header.sh_type != abi::SHT_STRTAB)
            {
                bail!("damaged ELF file: section {at} should be a string table");
            }
        }
        let section_names = sections.order.iter().map(|&index| &*self.elf.sections[index].name);
        let names: Vec<&[u8]> = section_names
            .chain(symbols.order.iter().map(|&index| &*self.symbols[index].name))
            .collect();
        // Clang keeps both kinds of names in one table.
        let split =
            if symbol_names_at == section_names_at { names.len() } else { sections.order.len() };
        let (first, mut offsets) = strings::build(
            self.elf.data,
            &self.elf.sections[section_names_at].data,
            &names[..split],
        )?;
        let (second, more_offsets) = strings::build(
            self.elf.data,
            &self.elf.sections[symbol_names_at].data,
            &names[split..],
        )?;
        offsets.extend(more_offsets);
        self.elf.sections[symbol_names_at].data = second.into();
        self.elf.sections[section_names_at].data = first.into();
        let (section_offsets, symbol_offsets) = offsets.split_at(sections.order.len());
        for (&index, &offset) in sections.order.iter().zip(section_offsets) {
            self.elf.sections[index].header.sh_name = offset;
        }

        let Some(table) = table else { return Ok(()) };
        let encoder = self.elf.encoder();
        let mut entries = Vec::with_capacity(symbols.order.len() * encoder.sym_size() as usize);
        let mut extended = Vec::new();
        for (&index, &st_name) in symbols.order.iter().zip(symbol_offsets) {
            let symbol = &self.symbols[index];
            let (section, st_shndx) = match symbol.home {
                Home::Undefined => (None, abi::SHN_UNDEF),
                Home::Section(home) => (sections.get(home as u32), abi::SHN_UNDEF),
                Home::Special(special) => (None, special),
            };
            let (st_info, st_other) =
                (abi::SymbolInfo::new(symbol.bind, symbol.kind), abi::SymbolOther(symbol.other));
            let entry = Sym {
                section,
                st_name,
                st_info,
                st_other,
                st_shndx,
                st_value: symbol.value,
                st_size: symbol.size,
            };
            extended.push(encoder.symbol(&mut entries, &entry).unwrap_or(0));
        }
        self.elf.sections[table].data = entries.into();
        self.elf.sections[table].header.sh_info = first_global;
        if let Some(extension) = self.extension_of(table) {
            self.elf.sections[extension].data = self.encode_words(&extended).into();
        }
        Ok(())
    }

    fn encode_words(&self, words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.elf.endian.write_u32(word)).collect()
    }

    fn renumber_contents(&mut self, sections: &Numbering, symbols: &Numbering) -> Result<()> {
        let table = self.elf.section_of_type(abi::SHT_SYMTAB);
        let symbols_moved = !symbols.is_identity();
        for &index in &sections.order[1..] {
            let section = &self.elf.sections[index];
            let names_moved_symbols =
                symbols_moved && Some(section.header.sh_link as usize) == table;
            let data = match section.header.sh_type {
                abi::SHT_GROUP => {
                    let words = self.elf.words(&section.data);
                    let members = words.iter().skip(1).filter_map(|&member| sections.get(member));
                    let data = self.encode_words(
                        &words.first().copied().into_iter().chain(members).collect::<Vec<_>>(),
                    );
                    self.elf.sections[index].header.sh_info =
                        self.symbol_for(section, section.header.sh_info, symbols)?;
                    data
                }
                abi::SHT_SYMTAB_SHNDX | SHT_LLVM_CALL_GRAPH_PROFILE => continue,
                _ if !names_moved_symbols => continue,
                SHT_LLVM_ADDRSIG => {
                    let (mut old, mut new) = (&*section.data, Vec::new());
                    while !old.is_empty() {
                        if let Some(symbol) =
                            symbols.get(take_uleb(&mut old).within(|| section.place())? as u32)
                        {
                            put_uleb(&mut new, symbol.into());
                        }
                    }
                    new
                }
                _ if section.is_relocations() => {
                    let mut relocations = self.elf.relocations(section)?;
                    for relocation in &mut relocations {
                        relocation.r_sym = self.symbol_for(section, relocation.r_sym, symbols)?;
                    }
                    self.elf.encode_relocations(section, &relocations)?
                }
                _ => bail!(
                    "{} is of a type that fatsaw does not know and may number the symbols, which would move",
                    section.place()
                ),
            };
            self.elf.sections[index].data = data.into();
        }
        Ok(())
    }

    fn symbol_for(&self, user: &Section<'_>, old: u32, symbols: &Numbering) -> Result<u32> {
        symbols.get(old).ok_or_else(|| match self.symbols.get(old as usize) {
            Some(Symbol { name, home: Home::Section(home), .. }) if self.removed[*home] => {
                let symbol =
                    if name.is_empty() { String::new() } else { format!("{} in ", show(name)) };
                error!(
                    "{} would be left dangling: it refers to {symbol}{}, which would go",
                    user.place(),
                    self.elf.sections[*home].place()
                )
            }
            Some(_) => error!("{} needs the symbol table, which would go", user.place()),
            None => error!(
                "damaged ELF file: {} refers to symbol {old}, which does not exist",
                user.place()
            ),
        })
    }

    fn renumber_headers(&mut self, sections: &Numbering) -> Result<()> {
        for &index in &sections.order[1..] {
            let section = &self.elf.sections[index];
            let renumber = |old: u32| match (sections.get(old), self.elf.sections.get(old as usize))
            {
                (Some(new), _) => Ok(new),
                (None, Some(gone)) => Err(error!(
                    "{} would be left dangling: it is linked to {}, which would go",
                    section.place(),
                    gone.place()
                )),
                (None, None) => Ok(old),
            };
            let link = renumber(section.header.sh_link)?;
            let info_is_section = section.is_relocations() || section.has_flag(abi::SHF_INFO_LINK);
            let info = if info_is_section {
                renumber(section.header.sh_info)?
            } else {
                section.header.sh_info
            };
            let header = &mut self.elf.sections[index].header;
            (header.sh_link, header.sh_info) = (link, info);
        }
        Ok(())
    }

    /// patchelf leaves the symbol table and its names between segments. A rebuilt table that went
    /// to the end of such a file would be in it twice. Returns the sections that stay.
    fn refill_tables_between_segments(&mut self, sections: &Numbering) -> Vec<usize> {
        let mut refilled = Vec::new();
        for &index in &sections.order[1..] {
            let section = &mut self.elf.sections[index];
            if matches!(section.header.sh_type, abi::SHT_SYMTAB | abi::SHT_STRTAB)
                && !section.has_flag(abi::SHF_ALLOC)
                && section.header.sh_offset < self.loaded.size
                && self.loaded.try_refill(section, Rope::of(section.data.clone()))
            {
                refilled.push(index);
            }
        }
        refilled
    }

    fn lay_out(mut self, sections: &Numbering) -> Result<Rope<'a>> {
        let between_segments = self.refill_tables_between_segments(sections);
        let encoder = self.elf.encoder();
        let (header_size, loaded_size) = (encoder.file_header_size(), self.loaded.size);
        let mut body = Body::new(self.elf.data, header_size);
        for chunk in self.loaded.contents(self.elf.data, header_size)?.into_chunks() {
            body.push(chunk, u64::MAX);
        }
        let mut in_file_order = sections.order[1..].to_vec();
        in_file_order.sort_by_key(|&index| self.elf.sections[index].header.sh_offset);
        let is_linked = !self.elf.segments.is_empty();
        for index in in_file_order {
            let section = &mut self.elf.sections[index];
            let old_end = offset_in(self.elf.data, &section.data)
                .map(|start| (start + section.data.len()) as u64);
            let is_empty = section.header.sh_type == abi::SHT_NOBITS
                || (section.data.is_empty() && section.header.sh_size == 0);
            if is_linked
                && (old_end.is_some_and(|end| end <= loaded_size)
                    || between_segments.contains(&index)
                    || (is_empty && section.has_flag(abi::SHF_ALLOC)))
            {
                section.header.sh_offset = self.loaded.new_offset(section.header.sh_offset);
                continue;
            }
            if is_linked && section.has_flag(abi::SHF_ALLOC) && old_end.is_none() {
                bail!(
                    "{} is loaded at run time, so it cannot change in a linked file",
                    section.place()
                );
            }
            body.align(section.header.sh_addralign.min(MAX_FILE_ALIGNMENT));
            let old_offset = std::mem::replace(&mut section.header.sh_offset, body.offset());
            if let Some(contents) = self.refilled.remove(&index) {
                section.header.sh_size = contents.len();
                contents.into_chunks().into_iter().for_each(|chunk| body.push(chunk, u64::MAX));
            } else if section.header.sh_type != abi::SHT_NOBITS {
                section.header.sh_size = section.data.len() as u64;
                body.push(std::mem::take(&mut section.data), old_offset);
            }
        }
        body.align(encoder.address_size());

        let layout = FileHeaderLayout {
            e_shoff: body.offset(),
            section_num: sections.order.len() as u32,
            shstrtab_index: sections.get(self.elf.layout.shstrtab_index).unwrap_or(0),
            ..self.elf.layout
        };
        if !self.elf.is_64 && layout.e_shoff > u32::MAX.into() {
            bail!("the result is too large for a 32-bit ELF file");
        }
        let (mut header, mut table) = (
            Vec::new(),
            Vec::with_capacity(sections.order.len() * encoder.section_header_size() as usize),
        );
        encoder
            .file_header(&mut header, &self.elf.header, &layout)
            .within(|| "cannot write the ELF header")?;
        encoder.null_section_header(&mut table, &layout);
        for &index in &sections.order[1..] {
            encoder.section_header(&mut table, &self.elf.sections[index].header);
        }
        let mut out = Rope::of(header);
        body.push(table.into(), self.elf.layout.e_shoff);
        out.append(body.finish());
        Ok(out)
    }
}
