//! What ties each fat binary to its place.
//!
//! A wrapper can be pointed elsewhere, and the runtime reads all sizes from the fat binary itself.
//! Nothing is known about any other reference, so a fat binary that has one keeps its place and its
//! bytes.

use std::collections::{BTreeMap, HashSet};

use super::slot::{Hold, Slot, push_slot, slot_at};
use crate::format::elf::pointer::{Pointee, Pointer, PointerSource, Spot};
use crate::format::elf::{Elf, Home, Symbol, abi};
use crate::inventory::holds_containers;
use crate::naming::Role;
use crate::text::{demangle, show};
use crate::{Inventory, Result};

/// How many bytes the target of an instruction's relocation may lie before the address that the
/// instruction really uses.
const OPERAND_SLACK: u64 = 8;

/// The fat binaries of the sections that are to change, and the pointers that have to follow them.
pub(super) struct Holds<'a> {
    /// The slots of each section, by section index.
    pub sections: BTreeMap<usize, Vec<Slot>>,
    /// The pointer of each wrapper, with the position of its fat binary.
    pub wrappers: Vec<(Pointer<'a>, usize)>,
    /// The sections whose end something points to.
    sections_with_known_end: HashSet<usize>,
}

impl<'a> Holds<'a> {
    pub fn find(inventory: &Inventory<'a>, elf: &Elf<'a>, sections: Vec<usize>) -> Result<Self> {
        let mut holds = Self {
            sections: slots_of(inventory, elf, sections),
            wrappers: Vec::new(),
            sections_with_known_end: HashSet::new(),
        };
        // A program cannot use a section that is not in its memory.
        if !holds.sections.keys().any(|&section| elf.sections[section].has_flag(abi::SHF_ALLOC)) {
            return Ok(holds);
        }

        let symbols = if elf.is_relocatable() { elf.symbols()? } else { elf.dynamic_symbols()? };
        holds.add_wrappers(inventory)?;
        holds.add_pointers(elf, &symbols)?;
        holds.add_symbols(elf, &symbols);
        if !elf.is_relocatable() {
            holds.hold_addresses_if_code_is_unreadable(elf);
            holds.add_mentions(inventory, elf);
        }
        holds.freeze_walkable_sections();
        Ok(holds)
    }

    fn add_wrappers(&mut self, inventory: &Inventory<'a>) -> Result<()> {
        for wrapper in inventory.wrappers()? {
            if let Some(fat_binary) = wrapper.fat_binary
                && wrapper.pointer.is_exact
            {
                self.wrappers.push((wrapper.pointer, fat_binary));
            }
        }
        Ok(())
    }

    /// Holds each fat binary that a relocation points to or lies in. The relocations of wrappers do
    /// not count.
    fn add_pointers(&mut self, elf: &Elf<'a>, symbols: &[Symbol<'_>]) -> Result<()> {
        let of_wrappers = self.places_of_wrapper_pointers();
        for pointer in elf.pointers(|_| true)? {
            if of_wrappers.contains(&pointer.at) {
                continue;
            }
            self.hold(pointer.at, elf.word_size(), || Hold::Bytes("a relocation".to_owned()));

            let Pointee::Here(to) = pointer.to else { continue };
            if !elf.is_relocatable() {
                let address = elf.sections[to.section].header.sh_addr.wrapping_add(to.offset);
                self.hold_address(elf, address, 1, || held_by(elf, pointer.at));
                continue;
            }

            let size = if pointer.is_exact { 1 } else { OPERAND_SLACK + 1 };
            self.hold(to, size, || held_by(elf, pointer.at));
            // The pointer would move with the symbol that it is relative to, so that symbol must
            // not move either.
            if let PointerSource::Relocation { symbol, .. } = pointer.source
                && let Some(base) = symbols.get(symbol)
                && base.kind != abi::STT_SECTION
            {
                self.hold(Spot { offset: base.value, ..to }, 1, || held_by(elf, pointer.at));
            }
        }
        Ok(())
    }

    /// Holds the fat binaries that global symbols point into, since other files can use those
    /// symbols.
    fn add_symbols(&mut self, elf: &Elf<'_>, symbols: &[Symbol<'_>]) {
        for symbol in symbols.iter().filter(|symbol| !symbol.is_local()) {
            let Home::Section(section) = symbol.home else { continue };
            let Some(slots) = self.sections.get(&section) else { continue };
            let base = if elf.is_relocatable() { 0 } else { elf.sections[section].header.sh_addr };
            let offset = symbol.value.wrapping_sub(base);
            let Some(slot) = slots.get(slot_at(slots, offset)) else { continue };
            let stored = slot.stored.clone();

            let at = Spot { section, offset };
            if elf.is_relocatable() {
                // In an object, a symbol at either end of a fat binary just moves with the fat
                // binary.
                if stored.start < offset && offset < stored.end {
                    self.hold(at, symbol.size, || held_by_symbol(symbol));
                }
            } else if offset == stored.start && Role::of(&symbol.name) == Some(Role::FatBinary) {
                self.hold(at, 1, || Hold::Address);
            } else {
                self.hold_address(elf, symbol.value, symbol.size, || held_by_symbol(symbol));
            }
        }
    }

    fn hold_addresses_if_code_is_unreadable(&mut self, elf: &Elf<'_>) {
        if elf.has_readable_code() {
            return;
        }
        for (_, slots) in self.sections.iter_mut().filter(|(index, _)| elf.is_loaded(**index)) {
            for slot in slots.iter_mut().filter(|slot| slot.hold == Hold::None) {
                slot.hold = Hold::Address;
            }
        }
    }

    /// Holds what the code and the data of a linked file refer to without a relocation.
    fn add_mentions(&mut self, inventory: &Inventory<'_>, elf: &Elf<'_>) {
        let mut ranges = Vec::new();
        // Bytes that may not be an address count only if they point exactly to the start of a
        // container or an image.
        let mut starts = HashSet::new();
        for (&section, slots) in self.sections.iter().filter(|(index, _)| elf.is_loaded(**index)) {
            let header = &elf.sections[section].header;
            ranges.push(header.sh_addr..=header.sh_addr.saturating_add(header.sh_size));
            for slot in slots {
                let fat_binary = &inventory.fat_binaries[slot.fat_binary];
                let address = header.sh_addr.wrapping_add(slot.stored.start);
                starts.insert(address);
                if !fat_binary.container.is_compressed_whole(&fat_binary.stored) {
                    let offsets = fat_binary.images.iter().map(|image| image.range.start as u64);
                    starts.extend(offsets.map(|offset| address.wrapping_add(offset)));
                }
            }
        }

        let of_wrappers = self.places_of_wrapper_pointers();
        let mentions =
            elf.mentions(holds_containers, |address| ranges.iter().any(|it| it.contains(&address)));
        for mention in mentions {
            let is_credible = !mention.is_doubtful || starts.contains(&mention.address);
            if is_credible && !of_wrappers.contains(&mention.at) {
                self.hold_address(elf, mention.address, 1, || held_by(elf, mention.at));
            }
        }
    }

    /// Freezes each section whose start and end are both referenced, since code may walk the whole
    /// section.
    fn freeze_walkable_sections(&mut self) {
        for (section, slots) in &mut self.sections {
            if let [first, others @ ..] = &mut slots[..]
                && first.is_frozen()
                && self.sections_with_known_end.contains(section)
            {
                for slot in others {
                    slot.hold = first.hold.clone();
                }
            }
        }
    }

    fn places_of_wrapper_pointers(&self) -> HashSet<Spot> {
        self.wrappers.iter().map(|(pointer, _)| pointer.at).collect()
    }

    /// Puts `hold` on the fat binaries that overlap the `size` bytes from `at`. A fat binary that
    /// is frozen already keeps its first hold.
    fn hold(&mut self, at: Spot, size: u64, hold: impl Fn() -> Hold) {
        let Some(slots) = self.sections.get_mut(&at.section) else { return };
        let Some(last_slot) = slots.last() else { return };

        // In an object, the offset may be a little below zero.
        let offset = at.offset.cast_signed();
        let first_byte = offset.max(0) as u64;
        let last_byte = offset.saturating_add_unsigned(size.max(1) - 1).max(0) as u64;
        if last_byte >= last_slot.extent.end {
            self.sections_with_known_end.insert(at.section);
        }

        let held = slot_at(slots, first_byte)..=slot_at(slots, last_byte);
        for slot in slots[held].iter_mut().filter(|slot| !slot.is_frozen()) {
            slot.hold = hold();
        }
    }

    /// Calls [`Self::hold`] for an address in a linked file. There the end of one section is also
    /// the start of the next section, and such an address belongs to the next section.
    fn hold_address(&mut self, elf: &Elf<'_>, address: u64, size: u64, hold: impl Fn() -> Hold) {
        let loaded = Vec::from_iter(self.sections.keys().copied().filter(|&it| elf.is_loaded(it)));
        for section in loaded {
            let header = &elf.sections[section].header;
            let Some(offset) = address.checked_sub(header.sh_addr) else { continue };
            if offset < header.sh_size {
                self.hold(Spot { section, offset }, size, &hold);
            } else if offset == header.sh_size {
                self.sections_with_known_end.insert(section);
            }
        }
    }
}

fn slots_of(
    inventory: &Inventory<'_>,
    elf: &Elf<'_>,
    sections: Vec<usize>,
) -> BTreeMap<usize, Vec<Slot>> {
    let mut by_section = BTreeMap::from_iter(sections.into_iter().map(|it| (it, Vec::new())));
    for (position, fat_binary) in inventory.fat_binaries.iter().enumerate() {
        if let Some(start) = inventory.start_of(position)
            && let Some(slots) = by_section.get_mut(&start.section)
        {
            let stored = start.offset..start.offset + fat_binary.stored.len() as u64;
            push_slot(slots, position, stored, elf.sections[start.section].header.sh_size);
        }
    }
    by_section
}

/// Returns the hold of the instruction or the pointer at `user`.
fn held_by(elf: &Elf<'_>, user: Spot) -> Hold {
    let section = &elf.sections[user.section];
    let what = if section.has_flag(abi::SHF_EXECINSTR) { "the code" } else { "the pointer" };
    Hold::Bytes(format!("{what} at {}+{:#x}", show(&section.name), user.offset))
}

fn held_by_symbol(symbol: &Symbol<'_>) -> Hold {
    Hold::Bytes(format!("the exported symbol {}", demangle(&symbol.name)))
}
