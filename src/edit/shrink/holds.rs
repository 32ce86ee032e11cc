//! What ties each fat binary to its place.
//!
//! A wrapper can be pointed elsewhere, and its runtime reads the sizes from the fat binary. Of any
//! other user nothing is known, so what it points to keeps its place and its bytes.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use crate::format::elf::pointer::{Pointee, Pointer, Source, Spot};
use crate::format::elf::{Elf, Home, Symbol, abi};
use crate::inventory::holds_containers;
use crate::naming::Role;
use crate::text::{demangle, show};
use crate::{Inventory, Result};

/// How far the place that an instruction's relocation names may lie before the place that it means.
const OPERAND_SLACK: u64 = 8;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    #[default]
    None,
    /// It may change, but not move.
    Address,
    /// It may do neither, because of this user.
    Bytes(String),
}

/// One fat binary in its section.
pub(super) struct Slot {
    pub fat_binary: usize,
    pub stored: Range<u64>,
    /// With the padding around it. The slots of a section cover all of it.
    pub extent: Range<u64>,
    pub hold: Hold,
}

/// The fat binaries of the sections that are to change, and the pointers that have to follow them.
pub(super) struct Holds<'a> {
    pub sections: BTreeMap<usize, Vec<Slot>>,
    /// With the position of its fat binary.
    pub wrappers: Vec<(Pointer<'a>, usize)>,
    /// Sections whose end something points to.
    ends: HashSet<usize>,
}

/// `found` has the position and the place of each fat binary in a run of `total` bytes.
pub(super) fn slots(found: impl Iterator<Item = (usize, Range<u64>)>, total: u64) -> Vec<Slot> {
    let mut slots: Vec<Slot> = Vec::new();
    for (fat_binary, stored) in found {
        let start = slots.last_mut().map_or(0, |last| {
            last.extent.end = stored.start;
            stored.start
        });
        slots.push(Slot { fat_binary, stored, extent: start..total, hold: Hold::None });
    }
    slots
}

/// The position of the slot that has `offset`; the last one for an offset past them all.
pub(super) fn slot_at(slots: &[Slot], offset: u64) -> usize {
    slots.partition_point(|slot| slot.extent.start <= offset).saturating_sub(1)
}

impl<'a> Holds<'a> {
    pub fn find(
        inventory: &Inventory<'a>,
        elf: &Elf<'a>,
        sections: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let mut found: BTreeMap<usize, Vec<_>> =
            sections.map(|section| (section, Vec::new())).collect();
        for (index, fat_binary) in inventory.fat_binaries.iter().enumerate() {
            if let Some((start, found)) = inventory
                .start_of(index)
                .and_then(|at| Some((at.offset, found.get_mut(&at.section)?)))
            {
                found.push((index, start..start + fat_binary.stored.len() as u64));
            }
        }
        let sections = found
            .into_iter()
            .map(|(at, found)| (at, slots(found.into_iter(), elf.sections[at].header.sh_size)));
        let mut holds =
            Self { sections: sections.collect(), wrappers: Vec::new(), ends: HashSet::new() };
        if holds.sections.keys().any(|&section| elf.sections[section].has_flag(abi::SHF_ALLOC)) {
            let symbols = if elf.is_relocatable() { elf.symbols() } else { elf.dynamic_symbols() }?;
            holds.add_pointers(inventory, elf, &symbols)?;
            holds.add_symbols(elf, &symbols);
            if !elf.is_relocatable() {
                holds.add_mentions(inventory, elf);
            }
        }
        // Whoever knows both ends of a section may walk all of it.
        for (_, slots) in
            holds.sections.iter_mut().filter(|(section, _)| holds.ends.contains(section))
        {
            if let Some(first @ Hold::Bytes(_)) = slots.first().map(|slot| slot.hold.clone()) {
                slots.iter_mut().for_each(|slot| slot.hold = first.clone());
            }
        }
        Ok(holds)
    }

    fn hold(&mut self, at: Spot, size: u64, hold: impl Fn() -> Hold) {
        let Some(slots) = self.sections.get_mut(&at.section).filter(|slots| !slots.is_empty())
        else {
            return;
        };
        // In an object, the offset may be a little below zero.
        let [first, last] = [0, size.max(1) - 1]
            .map(|step| at.offset.cast_signed().saturating_add_unsigned(step).max(0) as u64);
        if last >= slots[slots.len() - 1].extent.end {
            self.ends.insert(at.section);
        }
        let held = slot_at(slots, first)..=slot_at(slots, last);
        for slot in slots[held].iter_mut().filter(|slot| !matches!(slot.hold, Hold::Bytes(_))) {
            slot.hold = hold();
        }
    }

    /// In a linked file, the end of one section is also the start of the next, to which it then
    /// belongs.
    fn hold_address(&mut self, elf: &Elf<'_>, address: u64, size: u64, hold: impl Fn() -> Hold) {
        for section in self
            .sections
            .keys()
            .copied()
            .filter(|&section| elf.is_loaded(section))
            .collect::<Vec<_>>()
        {
            let header = &elf.sections[section].header;
            match address.checked_sub(header.sh_addr) {
                Some(offset) if offset < header.sh_size => {
                    self.hold(Spot { section, offset }, size, &hold)
                }
                Some(offset) if offset == header.sh_size => drop(self.ends.insert(section)),
                _ => {}
            }
        }
    }

    fn add_pointers(
        &mut self,
        inventory: &Inventory<'a>,
        elf: &Elf<'a>,
        symbols: &[Symbol<'_>],
    ) -> Result<()> {
        let wrappers = inventory.wrappers()?.into_iter().filter(|wrapper| wrapper.pointer.is_exact);
        self.wrappers =
            wrappers.filter_map(|wrapper| Some((wrapper.pointer, wrapper.fat_binary?))).collect();
        let followers: HashSet<Spot> =
            self.wrappers.iter().map(|(pointer, _)| pointer.at).collect();
        for pointer in
            elf.pointers(|_| true)?.iter().filter(|pointer| !followers.contains(&pointer.at))
        {
            self.hold(pointer.at, elf.word_size(), || Hold::Bytes("a relocation".to_owned()));
            let Pointee::Here(to) = pointer.to else { continue };
            let user = || user(elf, pointer.at);
            if !elf.is_relocatable() {
                self.hold_address(
                    elf,
                    elf.sections[to.section].header.sh_addr.wrapping_add(to.offset),
                    1,
                    user,
                );
                continue;
            }
            self.hold(to, if pointer.is_exact { 1 } else { OPERAND_SLACK + 1 }, user);
            if let Source::Relocation { symbol, .. } = pointer.source
                && let Some(base) =
                    symbols.get(symbol).filter(|symbol| symbol.kind != abi::STT_SECTION)
            {
                self.hold(Spot { offset: base.value, ..to }, 1, user);
            }
        }
        Ok(())
    }

    /// Other files can use a global symbol. In an object, one at either end of a fat binary just
    /// follows it.
    fn add_symbols(&mut self, elf: &Elf<'_>, symbols: &[Symbol<'_>]) {
        for symbol in symbols.iter().filter(|symbol| !symbol.is_local()) {
            let Home::Section(section) = symbol.home else { continue };
            let Some(slots) = self.sections.get(&section) else { continue };
            let base = if elf.is_relocatable() { 0 } else { elf.sections[section].header.sh_addr };
            let offset = symbol.value.wrapping_sub(base);
            let Some(stored) = slots.get(slot_at(slots, offset)).map(|slot| slot.stored.clone())
            else {
                continue;
            };
            let user = || Hold::Bytes(format!("the exported symbol {}", demangle(&symbol.name)));
            match elf.is_relocatable() {
                true if offset <= stored.start || offset >= stored.end => {}
                true => self.hold(Spot { section, offset }, symbol.size, user),
                false
                    if offset == stored.start
                        && Role::of(&symbol.name) == Some(Role::FatBinary) =>
                {
                    self.hold(Spot { section, offset }, 1, || Hold::Address)
                }
                false => self.hold_address(elf, symbol.value, symbol.size, user),
            }
        }
    }

    fn add_mentions(&mut self, inventory: &Inventory<'_>, elf: &Elf<'_>) {
        let (mut ranges, mut starts) = (Vec::new(), HashSet::new());
        for (&section, slots) in
            self.sections.iter_mut().filter(|(section, _)| elf.is_loaded(**section))
        {
            let header = &elf.sections[section].header;
            ranges.push(header.sh_addr..=header.sh_addr.saturating_add(header.sh_size));
            for slot in slots {
                let fat_binary = &inventory.fat_binaries[slot.fat_binary];
                let images = fat_binary
                    .images
                    .iter()
                    .filter(|_| !fat_binary.container.is_compressed_whole());
                let offsets = images.map(|image| image.range.start as u64).chain([0]);
                starts.extend(
                    offsets.map(|offset| header.sh_addr.wrapping_add(slot.stored.start + offset)),
                );
                if !elf.has_readable_code() {
                    slot.hold = slot.hold.clone().max(Hold::Address);
                }
            }
        }
        let followers: HashSet<Spot> =
            self.wrappers.iter().map(|(pointer, _)| pointer.at).collect();
        for mention in elf.mentions(holds_containers, |address| {
            ranges.iter().any(|range| range.contains(&address))
        }) {
            if !followers.contains(&mention.at)
                && (!mention.is_doubtful || starts.contains(&mention.address))
            {
                self.hold_address(elf, mention.address, 1, || user(elf, mention.at));
            }
        }
    }
}

fn user(elf: &Elf<'_>, at: Spot) -> Hold {
    let section = &elf.sections[at.section];
    let what = if section.has_flag(abi::SHF_EXECINSTR) { "the code" } else { "the pointer" };
    Hold::Bytes(format!("{what} at {}+{:#x}", show(&section.name), at.offset))
}
