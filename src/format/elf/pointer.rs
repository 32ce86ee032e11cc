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
pub enum Source {
    /// Entry `index` of the relocation section `table`. It adds to the value of `symbol`, unless
    /// that is 0.
    Relocation { table: usize, index: usize, symbol: usize },
    /// The word itself: RELR, or a file that is loaded at a fixed address.
    Word,
}

#[derive(Debug, Clone)]
pub struct Pointer<'a> {
    pub at: Spot,
    pub to: Pointee<'a>,
    pub source: Source,
    /// It is a whole address. An operand of an instruction may be a few bytes off what `to` says.
    pub is_exact: bool,
}

/// The relocation types that store a symbol's address, and the load address, in a word.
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
pub struct AddressMap(Vec<(u64, u64, usize)>);

impl AddressMap {
    pub fn of(elf: &Elf<'_>) -> Self {
        let takes_room = |section: &Section<'_>| {
            let is_template =
                section.has_flag(abi::SHF_TLS) && section.header.sh_type == abi::SHT_NOBITS;
            section.has_flag(abi::SHF_ALLOC) && section.header.sh_size > 0 && !is_template
        };
        let loaded = elf.sections.iter().enumerate().filter(|(_, section)| takes_room(section));
        let mut ranges: Vec<_> = loaded
            .map(|(index, section)| (section.header.sh_addr, section.header.sh_size, index))
            .collect();
        ranges.sort_unstable();
        Self(ranges)
    }

    /// The end of a section counts as part of it, unless another starts there.
    pub fn find(&self, address: u64) -> Option<Spot> {
        let &(start, size, section) =
            self.0[..self.0.partition_point(|range| range.0 <= address)].last()?;
        (address - start <= size).then_some(Spot { section, offset: address - start })
    }

    pub fn pointee(&self, address: u64) -> Pointee<'static> {
        self.find(address).map_or(Pointee::Nowhere, Pointee::Here)
    }
}

impl<'a> Elf<'a> {
    pub fn word_size(&self) -> u64 {
        self.encoder().address_size()
    }

    /// The address-sized number at `spot`.
    pub fn word(&self, spot: Spot) -> Option<u64> {
        let bytes =
            self.sections.get(spot.section)?.data.get(usize::try_from(spot.offset).ok()?..)?;
        Some(match self.is_64 {
            true => self.endian.read_u64(*bytes.first_chunk()?),
            false => self.endian.read_u32(*bytes.first_chunk()?).into(),
        })
    }

    /// The relocated places in those loaded sections that are `wanted`.
    pub fn pointers(&self, wanted: impl Fn(&Section<'a>) -> bool) -> Result<Vec<Pointer<'a>>> {
        let is_wanted: Vec<bool> = self
            .sections
            .iter()
            .map(|section| section.has_flag(abi::SHF_ALLOC) && wanted(section))
            .collect();
        if !is_wanted.contains(&true) {
            return Ok(Vec::new());
        }
        let is_object = self.is_relocatable();
        let symbols = if is_object { self.symbols() } else { self.dynamic_symbols() }?;
        let (map, word_types) = (AddressMap::of(self), word_relocations(self.header.e_machine));
        let mut pointers = Vec::new();
        for (table, section) in self.sections.iter().enumerate() {
            let owner = section.header.sh_info as usize;
            if !if is_object {
                is_wanted.get(owner) == Some(&true)
            } else {
                section.has_flag(abi::SHF_ALLOC)
            } {
                continue;
            }
            let place = |offset| match is_object {
                true => Some(Spot { section: owner, offset }),
                false => map.find(offset).filter(|spot| is_wanted[spot.section]),
            };
            match section.header.sh_type {
                abi::SHT_RELR | abi::SHT_ANDROID_RELR => pointers.extend(
                    self.relr_addresses(table).into_iter().filter_map(place).filter_map(|at| {
                        Some(Pointer {
                            at,
                            to: map.pointee(self.word(at)?),
                            source: Source::Word,
                            is_exact: true,
                        })
                    }),
                ),
                abi::SHT_ANDROID_REL | abi::SHT_ANDROID_RELA => {
                    bail!(
                        "{} holds relocations in Android's packed form, which fatsaw does not read",
                        section.place()
                    )
                }
                _ if section.is_relocations() => {
                    for (index, relocation) in self.relocations(section)?.into_iter().enumerate() {
                        let Some(at) = place(relocation.r_offset) else { continue };
                        let is_exact =
                            word_types.is_some_and(|types| types.contains(&relocation.r_type));
                        let addend = match self.has_addends(section) {
                            true => relocation.r_addend as u64,
                            false => self.word(at).unwrap_or(0),
                        };
                        let symbol = relocation.r_sym as usize;
                        let to = match symbols.get(symbol).filter(|_| symbol != 0) {
                            None if is_object => Pointee::Nowhere,
                            None => map.pointee(addend),
                            Some(Symbol { home: Home::Undefined, name, .. }) => {
                                Pointee::Undefined(name.clone())
                            }
                            Some(&Symbol { home: Home::Section(section), value, .. })
                                if is_object =>
                            {
                                Pointee::Here(Spot { section, offset: value.wrapping_add(addend) })
                            }
                            Some(Symbol { home: Home::Section(_), value, kind, .. })
                                if *kind != abi::STT_TLS =>
                            {
                                map.pointee(value.wrapping_add(addend))
                            }
                            Some(_) => Pointee::Nowhere,
                        };
                        pointers.push(Pointer {
                            at,
                            to,
                            source: Source::Relocation { table, index, symbol },
                            is_exact,
                        });
                    }
                }
                _ => {}
            }
        }
        Ok(pointers)
    }

    /// The new contents of each section that changes when every pointer in `moves` goes its
    /// distance.
    pub fn repointed(&self, moves: &[(&Pointer<'_>, i64)]) -> Result<BTreeMap<usize, Vec<u8>>> {
        let (mut contents, mut tables) = (BTreeMap::new(), BTreeMap::new());
        for &(pointer, distance) in moves {
            let word = self.word(pointer.at);
            let mut is_in_word = true;
            if let Source::Relocation { table, index, symbol } = pointer.source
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
            if let Some(word) = word.filter(|_| is_in_word) {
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
        self.put_word(
            &mut table
                [index * self.encoder().sym_size() as usize + 2 * self.word_size() as usize..],
            size,
        );
    }

    pub(super) fn put_word(&self, place: &mut [u8], word: u64) {
        match self.is_64 {
            true => place[..8].copy_from_slice(&self.endian.write_u64(word)),
            false => place[..4].copy_from_slice(&self.endian.write_u32(word as u32)),
        }
    }

    /// An even entry is an address. An odd one is a bitmap of the words that follow.
    fn relr_addresses(&self, section: usize) -> Vec<u64> {
        let size = self.word_size();
        let (mut addresses, mut next) = (Vec::new(), 0u64);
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
