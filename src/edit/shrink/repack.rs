//! Plans a member whose fat binaries change, and makes wrappers and symbols follow them.

use std::collections::HashMap;

use super::container;
use super::give_back::give_back;
use super::holds::Holds;
use super::layout::{Changes, OldSection, Placed, lay_out, new_range};
use super::remarks::Remarks;
use super::slot::{Hold, Slot, push_slot};
use crate::edit::strip::remove_lone_host_marker;
use crate::edit::{EditPlan, Step};
use crate::error::Within;
use crate::format::bundle;
use crate::format::bytes::{Rope, offset_in};
use crate::format::elf::pointer::PointerSource;
use crate::format::elf::{Elf, Home, Symbol, UnusedRange, abi};
use crate::inventory::holds_unlinked_code;
use crate::inventory::nvcc_lto::NvccLto;
use crate::text::count;
use crate::{Inventory, Result};

pub(super) fn repack<'a>(
    inventory: &Inventory<'a>,
    mut changes: Changes<'a>,
) -> Result<(EditPlan<'a>, Remarks)> {
    let mut plan = EditPlan::default();
    let mut remarks = Remarks::default();
    let has_changes = changes.iter().any(Option::is_some);
    match inventory.elf() {
        Some(elf) if has_changes => return repack_elf(inventory, elf, changes),
        // An earlier edit may have freed bytes that are still in the file.
        Some(elf) => give_back(inventory, elf, Vec::new(), &mut plan, &mut remarks)?,
        None if has_changes => {
            plan.push(Step::ReplaceMember(repack_file_of_containers(inventory, &mut changes)?));
        }
        None => {}
    }
    Ok((plan, remarks))
}

fn repack_file_of_containers<'a>(
    inventory: &Inventory<'a>,
    changes: &mut Changes<'a>,
) -> Result<Rope<'a>> {
    let data = inventory.member.data;
    let mut slots = Vec::new();
    for (position, fat_binary) in inventory.fat_binaries.iter().enumerate() {
        let stored = container::stored(fat_binary)?;
        let start = offset_in(data, stored).unwrap_or(0) as u64;
        push_slot(&mut slots, position, start..start + stored.len() as u64, data.len() as u64);
    }

    let file = OldSection { data, slots: &slots, alignment: bundle::ALIGNMENT, room: None };
    let placed = lay_out(inventory, &file, changes)?;
    Ok(Rope::placed(placed.into_iter().map(|placed| (placed.start, placed.data)).collect()))
}

fn repack_elf<'a>(
    inventory: &Inventory<'a>,
    elf: &Elf<'a>,
    changes: Changes<'a>,
) -> Result<(EditPlan<'a>, Remarks)> {
    let mut remarks = Remarks::default();
    if NvccLto::of(&inventory.host)? == Some(NvccLto::GccFat) {
        remarks.warnings.push(format!(
            "{}: a link with GCC's LTO uses another copy of its device code, which fatsaw cannot \
             edit; link it with -fno-lto, or compile it without -flto",
            inventory.member
        ));
    }

    // Find the fat binaries that must not move, and lay each section out around them.
    let holds = Holds::find(inventory, elf, changed_sections(inventory, &changes))?;
    let mut repacker = Repacker::new(inventory, elf, changes)?;
    for (&section, slots) in &holds.sections {
        drop_held_changes(slots, &mut repacker.changes, &mut remarks);
        repacker.refill_section(section, slots)?;
    }
    repacker.refill_tables(&holds)?;

    // Remove a host marker that is left alone, and the freed bytes.
    let Repacker { mut plan, gaps, fat_binary_shifts, .. } = repacker;
    remove_lone_host_marker(elf, &mut plan);
    give_back(inventory, elf, gaps, &mut plan, &mut remarks)?;

    warn_of_held_fat_binaries(inventory, &mut remarks);
    if !elf.is_relocatable() && !elf.has_readable_code() && !fat_binary_shifts.is_empty() {
        remarks.warnings.push(format!(
            "{}: fatsaw reads only x86-64 and AArch64 code, so it cannot tell whether this file's \
             code uses its fat binaries directly; each keeps its address",
            inventory.member
        ));
    }
    Ok((plan, remarks))
}

fn changed_sections(inventory: &Inventory<'_>, changes: &Changes<'_>) -> Vec<usize> {
    let all = inventory.fat_binaries.iter().zip(changes);
    let changed = all.filter(|(_, change)| change.is_some());
    changed.filter_map(|(fat_binary, _)| fat_binary.section).collect()
}

fn drop_held_changes(slots: &[Slot], changes: &mut Changes<'_>, remarks: &mut Remarks) {
    for slot in slots {
        if let Hold::Bytes(user) = &slot.hold
            && changes[slot.fat_binary].is_some()
        {
            changes[slot.fat_binary] = None;
            remarks.held.insert(slot.fat_binary, user.clone());
        }
    }
}

fn warn_of_held_fat_binaries(inventory: &Inventory<'_>, remarks: &mut Remarks) {
    let Some((first, user)) = remarks.held.first_key_value() else { return };
    let others = match remarks.held.len() - 1 {
        0 => String::new(),
        others => format!(", like {}", count(others, "other one")),
    };
    remarks.warnings.push(format!(
        "{}: fat binary {first} stays as it is{others}: {user}, which is not a wrapper, refers to \
         it",
        inventory.member
    ));
}

/// The plan for one ELF file, and what has moved in it so far.
struct Repacker<'r, 'a> {
    inventory: &'r Inventory<'a>,
    elf: &'r Elf<'a>,
    symbols: Vec<Symbol<'a>>,
    dynamic_symbols: Vec<Symbol<'a>>,
    changes: Changes<'a>,
    plan: EditPlan<'a>,
    /// How far each fat binary has moved, by the fat binary's position.
    fat_binary_shifts: HashMap<usize, i64>,
    /// How far each symbol has moved, by symbol index.
    symbol_shifts: HashMap<usize, i64>,
    resized_dynamic_symbols: Vec<MovedSymbol>,
    /// The byte ranges that are now unused in the loaded sections of a linked file.
    gaps: Vec<UnusedRange>,
}

/// The new value and size of a symbol.
struct MovedSymbol {
    index: usize,
    value: u64,
    size: u64,
}

impl<'r, 'a> Repacker<'r, 'a> {
    fn new(inventory: &'r Inventory<'a>, elf: &'r Elf<'a>, changes: Changes<'a>) -> Result<Self> {
        Ok(Self {
            inventory,
            elf,
            symbols: elf.symbols()?,
            dynamic_symbols: if elf.is_relocatable() { Vec::new() } else { elf.dynamic_symbols()? },
            changes,
            plan: EditPlan::default(),
            fat_binary_shifts: HashMap::new(),
            symbol_shifts: HashMap::new(),
            resized_dynamic_symbols: Vec::new(),
            gaps: Vec::new(),
        })
    }

    fn refill_section(&mut self, index: usize, slots: &[Slot]) -> Result<()> {
        if slots.iter().all(|slot| self.changes[slot.fat_binary].is_none()) {
            return Ok(());
        }

        let section = &self.elf.sections[index];
        let room = if self.elf.is_loaded(index) { Some(section.header.sh_size) } else { None };
        let alignment = section.header.sh_addralign;
        let old = OldSection { data: self.elf.contents(index)?, slots, alignment, room };
        let mut placed =
            lay_out(self.inventory, &old, &mut self.changes).within(|| section.place())?;
        if holds_unlinked_code(section) && placed.iter().all(|placed| placed.data.len() == 0) {
            self.plan.push(Step::RemoveSection(index));
            return Ok(());
        }

        for (slot, placed) in slots.iter().zip(&placed) {
            if !slot.is_frozen() {
                let shift = distance(slot.stored.start, placed.start);
                self.fat_binary_shifts.insert(slot.fat_binary, shift);
            }
        }
        self.move_symbols(index, slots, &placed);

        placed.retain(|placed| placed.data.len() > 0);
        placed.sort_by_key(|placed| placed.start);
        if let Some(room) = room {
            self.note_gaps(index, &placed, room);
        }
        let parts = placed.into_iter().map(|placed| (placed.start, placed.data));
        self.plan.push(Step::Refill(index, parts.collect()));
        Ok(())
    }

    fn move_symbols(&mut self, section: usize, slots: &[Slot], placed: &[Placed<'_>]) {
        for moved in moved_symbols(self.elf, &self.symbols, section, slots, placed) {
            let MovedSymbol { index, value, size } = moved;
            self.symbol_shifts.insert(index, distance(self.symbols[index].value, value));
            self.plan.push(Step::MoveSymbol { index, value, size });
        }
        // An exported symbol holds its fat binary in place, so only the symbol's size can change.
        for moved in moved_symbols(self.elf, &self.dynamic_symbols, section, slots, placed) {
            if moved.value == self.dynamic_symbols[moved.index].value {
                self.resized_dynamic_symbols.push(moved);
            }
        }
    }

    /// Records the unused bytes behind each fat binary of `placed`, which is sorted by offset.
    fn note_gaps(&mut self, section: usize, placed: &[Placed<'_>], section_size: u64) {
        for (position, current) in placed.iter().enumerate() {
            let next_start = placed.get(position + 1).map_or(section_size, |next| next.start);
            let range = current.range().end..next_start;
            if !range.is_empty() {
                self.gaps.push(UnusedRange { section, range });
            }
        }
    }

    /// Rewrites the pointers of the wrappers, and the sizes of the dynamic symbols.
    fn refill_tables(&mut self, holds: &Holds<'a>) -> Result<()> {
        let elf = self.elf;
        let mut moves = Vec::new();
        for (pointer, fat_binary) in &holds.wrappers {
            let mut shift = self.fat_binary_shifts.get(fat_binary).copied().unwrap_or(0);
            // In an object, a pointer that is relative to a symbol has already moved with that
            // symbol.
            if let PointerSource::Relocation { symbol, .. } = pointer.source
                && elf.is_relocatable()
            {
                shift -= self.symbol_shifts.get(&symbol).copied().unwrap_or(0);
            }
            if shift != 0 {
                moves.push((pointer, shift));
            }
        }
        let mut tables = elf.repointed(&moves)?;

        if let Some(dynsym) = elf.section_of_type(abi::SHT_DYNSYM) {
            for symbol in &self.resized_dynamic_symbols {
                let table =
                    tables.entry(dynsym).or_insert_with(|| elf.sections[dynsym].data.to_vec());
                elf.set_symbol_size(table, symbol.index, symbol.size);
            }
        }

        for (index, data) in tables {
            self.plan.push(Step::Refill(index, vec![(0, Rope::of(data))]));
        }
        Ok(())
    }
}

/// Returns those of `symbols` to which the new layout of `section` gives another value or size.
fn moved_symbols(
    elf: &Elf<'_>,
    symbols: &[Symbol<'_>],
    section: usize,
    slots: &[Slot],
    placed: &[Placed<'_>],
) -> Vec<MovedSymbol> {
    let header = &elf.sections[section].header;
    let base = if elf.is_relocatable() { 0 } else { header.sh_addr };
    let mut moved = Vec::new();
    for (index, symbol) in symbols.iter().enumerate() {
        if symbol.home != Home::Section(section) || symbol.kind == abi::STT_SECTION {
            continue;
        }
        let Some(offset) = symbol.value.checked_sub(base) else { continue };
        if offset > header.sh_size {
            continue;
        }

        let new = new_range(slots, placed, offset..offset.saturating_add(symbol.size));
        let value = base + new.start;
        let size = new.end - new.start;
        if value != symbol.value || size != symbol.size {
            moved.push(MovedSymbol { index, value, size });
        }
    }
    moved
}

fn distance(from: u64, to: u64) -> i64 {
    to.wrapping_sub(from).cast_signed()
}
