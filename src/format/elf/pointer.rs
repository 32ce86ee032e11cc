//! What the relocations of an object or a linked file point to.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use object::Endian;

use super::{Elf, Home, Section, Symbol, abi};
use crate::Result;
use crate::error::bail;

/// A byte of a section.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    pub section: usize,
    pub offset: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pointee<'a> {
    Here(Spot),
    /// A symbol that another file defines.
    Undefined(Cow<'a, [u8]>),
    /// A null pointer, or an address in no section.
    Nowhere,
}

/// What decides a pointer's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PointerSource {
    /// Entry `index` of the relocation section `table`. The addend is relative to `symbol`, unless
    /// that index is 0.
    Relocation { table: usize, index: usize, symbol: usize },
    /// The word itself: RELR, or a file that is loaded at a fixed address.
    Word,
}

#[derive(Debug, Clone)]
pub struct Pointer<'a> {
    pub at: Spot,
    pub to: Pointee<'a>,
    pub source: PointerSource,
    /// The relocation stores a whole address, so `to` is exact. An operand of an instruction may be
    /// a few bytes off what `to` says.
    pub is_exact: bool,
}

/// Returns the relocation types that store a symbol's address, and the load address, in a word.
fn word_relocations(machine: abi::Machine) -> Option<[abi::RelocationType; 2]> {
    Some(match machine {
        abi::EM_X86_64 => [abi::R_X86_64_64, abi::R_X86_64_RELATIVE],
        abi::EM_386 => [abi::R_386_32, abi::R_386_RELATIVE],
        abi::EM_AARCH64 => [abi::R_AARCH64_ABS64, abi::R_AARCH64_RELATIVE],
        abi::EM_PPC64 => [abi::R_PPC64_ADDR64, abi::R_PPC64_RELATIVE],
        abi::EM_S390 => [abi::R_390_64, abi::R_390_RELATIVE],
        abi::EM_RISCV => [abi::R_RISCV_64, abi::R_RISCV_RELATIVE],
        abi::EM_LOONGARCH => [abi::R_LARCH_64, abi::R_LARCH_RELATIVE],
        _ => return None,
    })
}

/// Finds the section that a linked file has at an address.
pub struct AddressMap(Vec<MappedSection>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MappedSection {
    address: u64,
    size: u64,
    index: usize,
}

impl AddressMap {
    pub fn of(elf: &Elf<'_>) -> Self {
        let mut sections = Vec::new();
        for (index, section) in elf.sections.iter().enumerate() {
            let header = &section.header;
            // `.tbss` has an address, but takes no room there.
            let is_tbss = section.has_flag(abi::SHF_TLS) && header.sh_type == abi::SHT_NOBITS;
            if section.has_flag(abi::SHF_ALLOC) && header.sh_size > 0 && !is_tbss {
                sections.push(MappedSection {
                    address: header.sh_addr,
                    size: header.sh_size,
                    index,
                });
            }
        }
        sections.sort_unstable();
        Self(sections)
    }

    /// Returns the section and the offset of `address`. The end of a section counts as part of it,
    /// unless another section starts there.
    pub fn find(&self, address: u64) -> Option<Spot> {
        let section = self.0[..self.0.partition_point(|it| it.address <= address)].last()?;
        let offset = address - section.address;
        if offset <= section.size { Some(Spot { section: section.index, offset }) } else { None }
    }

    pub fn pointee(&self, address: u64) -> Pointee<'static> {
        self.find(address).map_or(Pointee::Nowhere, Pointee::Here)
    }
}

impl<'a> Elf<'a> {
    pub fn word_size(&self) -> u64 {
        self.encoder().address_size()
    }

    /// Returns the address-sized number at `spot`.
    pub fn word(&self, spot: Spot) -> Option<u64> {
        let bytes =
            self.sections.get(spot.section)?.data.get(usize::try_from(spot.offset).ok()?..)?;
        if self.is_64 {
            Some(self.endian.read_u64(*bytes.first_chunk()?))
        } else {
            Some(self.endian.read_u32(*bytes.first_chunk()?).into())
        }
    }

    /// Returns the relocated places in those loaded sections that are `wanted`.
    pub fn pointers(&self, wanted: impl Fn(&Section<'a>) -> bool) -> Result<Vec<Pointer<'a>>> {
        let is_wanted: Vec<bool> = self
            .sections
            .iter()
            .map(|section| section.has_flag(abi::SHF_ALLOC) && wanted(section))
            .collect();
        if !is_wanted.contains(&true) {
            return Ok(Vec::new());
        }

        let symbols = if self.is_relocatable() { self.symbols() } else { self.dynamic_symbols() }?;
        let map = AddressMap::of(self);
        let mut reader = PointerReader { elf: self, is_wanted, symbols, map, pointers: Vec::new() };
        for table in 0..self.sections.len() {
            reader.read_table(table)?;
        }
        Ok(reader.pointers)
    }

    /// Returns the new contents of each section that changes when the target of every pointer in
    /// `moves` shifts by the given distance.
    pub fn repointed(&self, moves: &[(&Pointer<'_>, i64)]) -> Result<BTreeMap<usize, Vec<u8>>> {
        let mut contents = BTreeMap::new();
        let mut tables = BTreeMap::new();
        for &(pointer, distance) in moves {
            let word = self.word(pointer.at);
            let mut is_in_word = true;
            if let PointerSource::Relocation { table, index, symbol } = pointer.source
                && self.has_addends(&self.sections[table])
            {
                let relocations = match tables.entry(table) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.relocations(&self.sections[table])?),
                };
                let addend = &mut relocations[index].r_addend;
                // Some linkers also store the address, which the loader then ignores.
                is_in_word = symbol == 0 && word == Some(*addend as u64);
                *addend = addend.wrapping_add(distance);
            }
            if is_in_word && let Some(word) = word {
                let section = &self.sections[pointer.at.section];
                let data =
                    contents.entry(pointer.at.section).or_insert_with(|| section.data.to_vec());
                self.put_word(
                    &mut data[pointer.at.offset as usize..],
                    word.wrapping_add_signed(distance),
                );
            }
        }
        for (table, relocations) in tables {
            contents.insert(table, self.encode_relocations(&self.sections[table], &relocations)?);
        }
        Ok(contents)
    }

    /// Sets the size of the symbol `index` in the bytes of a symbol table.
    pub fn set_symbol_size(&self, table: &mut [u8], index: usize, size: u64) {
        // In both classes, `st_size` lies two words into a symbol.
        let entry_at = index * self.encoder().sym_size() as usize;
        self.put_word(&mut table[entry_at + 2 * self.word_size() as usize..], size);
    }

    pub(super) fn put_word(&self, place: &mut [u8], word: u64) {
        if self.is_64 {
            place[..8].copy_from_slice(&self.endian.write_u64(word));
        } else {
            place[..4].copy_from_slice(&self.endian.write_u32(word as u32));
        }
    }

    /// Decodes a RELR section. An even entry is an address, and an odd entry is a bitmap of the
    /// words that follow.
    fn relr_addresses(&self, section: usize) -> Vec<u64> {
        let size = self.word_size();
        let mut addresses = Vec::new();
        let mut next = 0u64;
        for entry in (0..).map_while(|index| self.word(Spot { section, offset: index * size })) {
            if entry & 1 == 0 {
                addresses.push(entry);
                next = entry.wrapping_add(size);
            } else {
                let set = (1..size * 8).filter(|bit| entry >> bit & 1 != 0);
                addresses.extend(set.map(|bit| next.wrapping_add((bit - 1) * size)));
                next = next.wrapping_add((size * 8 - 1) * size);
            }
        }
        addresses
    }
}

/// Collects the pointers of one file from its relocation sections.
struct PointerReader<'e, 'a> {
    elf: &'e Elf<'a>,
    /// For each section, whether the pointers in it are to be collected.
    is_wanted: Vec<bool>,
    symbols: Vec<Symbol<'a>>,
    map: AddressMap,
    pointers: Vec<Pointer<'a>>,
}

impl<'a> PointerReader<'_, 'a> {
    /// Collects the pointers of the section `table`, if it holds relocations of wanted sections.
    fn read_table(&mut self, table: usize) -> Result<()> {
        let section = &self.elf.sections[table];
        let may_apply = if self.elf.is_relocatable() {
            self.is_wanted.get(section.header.sh_info as usize) == Some(&true)
        } else {
            section.has_flag(abi::SHF_ALLOC)
        };
        if !may_apply {
            return Ok(());
        }

        match section.header.sh_type {
            abi::SHT_REL | abi::SHT_RELA | abi::SHT_CREL => self.read_relocations(table)?,
            abi::SHT_RELR | abi::SHT_ANDROID_RELR => self.read_relr(table),
            abi::SHT_ANDROID_REL | abi::SHT_ANDROID_RELA => bail!(
                "{} holds relocations in Android's packed form, which fatsaw does not read",
                section.place()
            ),
            _ => {}
        }
        Ok(())
    }

    fn read_relr(&mut self, table: usize) {
        for address in self.elf.relr_addresses(table) {
            if let Some(at) = self.place(table, address)
                && let Some(word) = self.elf.word(at)
            {
                let to = self.map.pointee(word);
                self.pointers.push(Pointer { at, to, source: PointerSource::Word, is_exact: true });
            }
        }
    }

    fn read_relocations(&mut self, table: usize) -> Result<()> {
        let section = &self.elf.sections[table];
        let has_addends = self.elf.has_addends(section);
        let word_types = word_relocations(self.elf.header.e_machine);
        for (index, relocation) in self.elf.relocations(section)?.into_iter().enumerate() {
            let Some(at) = self.place(table, relocation.r_offset) else { continue };
            let addend = if has_addends {
                relocation.r_addend as u64
            } else {
                self.elf.word(at).unwrap_or(0)
            };
            let symbol = relocation.r_sym as usize;
            self.pointers.push(Pointer {
                at,
                to: self.pointee(symbol, addend),
                source: PointerSource::Relocation { table, index, symbol },
                is_exact: word_types.is_some_and(|types| types.contains(&relocation.r_type)),
            });
        }
        Ok(())
    }

    /// Returns the place that a relocation patches. In an object, `r_offset` is an offset in the
    /// relocated section. In a linked file it is an address.
    fn place(&self, table: usize, r_offset: u64) -> Option<Spot> {
        if self.elf.is_relocatable() {
            let section = self.elf.sections[table].header.sh_info as usize;
            return Some(Spot { section, offset: r_offset });
        }
        self.map.find(r_offset).filter(|spot| self.is_wanted[spot.section])
    }

    fn pointee(&self, symbol_index: usize, addend: u64) -> Pointee<'a> {
        let is_object = self.elf.is_relocatable();
        if symbol_index == 0 || symbol_index >= self.symbols.len() {
            return if is_object { Pointee::Nowhere } else { self.map.pointee(addend) };
        }

        let symbol = &self.symbols[symbol_index];
        let value = symbol.value.wrapping_add(addend);
        match symbol.home {
            Home::Undefined => Pointee::Undefined(symbol.name.clone()),
            Home::Section(section) if is_object => Pointee::Here(Spot { section, offset: value }),
            Home::Section(_) if symbol.kind != abi::STT_TLS => self.map.pointee(value),
            Home::Section(_) | Home::Special(_) => Pointee::Nowhere,
        }
    }
}
