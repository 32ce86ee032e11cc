//! The changes to an ELF file, collected until [`Draft::write`] carries them out.

use std::collections::HashMap;

use super::holes::Holes;
use super::loaded::LoadedSections;
use super::{Elf, Home, Section, Symbol, abi};
use crate::Result;
use crate::error::bail;
use crate::format::bytes::Rope;

/// An ELF file being changed. Sections and symbols keep their numbers until the file is written.
pub struct Draft<'a> {
    pub elf: Elf<'a>,
    pub symbols: Vec<Symbol<'a>>,
    pub(super) removed: Vec<bool>,
    pub(super) loaded: LoadedSections<'a>,
    pub(super) holes: Option<Holes>,
    /// The undefined symbols that nothing refers to, and that must stay all the same.
    pub(super) required: Vec<usize>,
    /// The new contents of sections, by index. They stay ropes, since fat binaries are too large to
    /// copy.
    pub(super) refilled: HashMap<usize, Rope<'a>>,
}

impl<'a> Draft<'a> {
    pub fn new(elf: Elf<'a>) -> Result<Self> {
        if elf.sections.first().is_none_or(|null| null.header.sh_type != abi::SHT_NULL) {
            bail!("it has no section table to edit");
        }
        let tables = elf.sections.iter().filter(|it| it.header.sh_type == abi::SHT_SYMTAB);
        if tables.count() > 1 {
            bail!("damaged ELF file: it has two symbol tables");
        }
        let symbols = elf.symbols()?;
        let removed = vec![false; elf.sections.len()];
        Ok(Self {
            symbols,
            removed,
            loaded: LoadedSections::of(&elf),
            holes: None,
            refilled: HashMap::new(),
            required: Vec::new(),
            elf,
        })
    }

    pub fn add_section(&mut self, mut section: Section<'a>) -> usize {
        // Sections are laid out in the order of their old offsets, so this one goes last.
        section.header.sh_offset = u64::MAX;
        self.push_section(section)
    }

    /// Adds a section that already has its place in the file.
    pub(super) fn push_section(&mut self, section: Section<'a>) -> usize {
        self.elf.sections.push(section);
        self.removed.push(false);
        self.removed.len() - 1
    }

    /// Removes a section along with its relocations, its symbols, and its group if that is left
    /// empty.
    pub fn remove_section(&mut self, index: usize) {
        self.removed[index] = index != 0;
    }

    /// Gives a section `parts` at their offsets, and zeros between them. A loaded section of a
    /// linked file cannot grow.
    pub fn refill_section(&mut self, index: usize, parts: Vec<(u64, Rope<'a>)>) -> Result<()> {
        let is_loaded = self.elf.is_loaded(index);
        let section = &mut self.elf.sections[index];
        if is_loaded {
            return self.loaded.refill(section, parts);
        }

        let contents = Rope::placed(parts);
        if section.is_relocations() {
            // The symbols of relocations may yet be renumbered, which needs the bytes in one piece.
            section.data = contents.to_vec().into();
        } else {
            self.refilled.insert(index, contents);
        }
        Ok(())
    }

    /// Takes bytes that [`Self::refill_section`] left unused out of a linked file.
    pub fn cut(&mut self, holes: Holes) {
        self.holes = Some(holes);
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

    /// Returns the symbols that will be written.
    pub fn live_symbols(&self) -> impl Iterator<Item = (usize, &Symbol<'a>)> {
        let has_table =
            self.elf.section_of_type(abi::SHT_SYMTAB).is_none_or(|table| !self.removed[table]);
        self.symbols.iter().enumerate().filter(move |(_, symbol)| {
            has_table && !matches!(symbol.home, Home::Section(home) if self.removed[home])
        })
    }
}
