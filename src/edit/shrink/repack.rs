//! Lays out the sections whose fat binaries change, and makes wrappers and symbols follow.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::container;
use super::give_back::give_back;
use super::holds::{self, Hold, Holds, Slot, slot_at};
use crate::edit::job::Job;
use crate::edit::strip::remove_lone_host_marker;
use crate::edit::{Plan, Step};
use crate::error::{Within, bail};
use crate::format::bytes::{Rope, offset_in};
use crate::format::elf::pointer::Source;
use crate::format::elf::{Gap, Home, Symbol, abi};
use crate::format::{bundle, nv_fatbin};
use crate::inventory::nvcc_lto::NvccLto;
use crate::inventory::{FatBinary, holds_unlinked_code};
use crate::text::count;
use crate::{Inventory, Result};

/// What each fat binary of a member becomes; None for one that stays as it is.
pub(super) type Changes<'a> = Vec<Option<Rope<'a>>>;

/// What the user has to hear about one member.
#[derive(Default)]
pub(super) struct Remarks {
    /// The fat binaries that could not change, each with what uses it.
    pub held: BTreeMap<usize, String>,
    pub plan: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Remarks {
    pub fn report(&self, job: &mut Job<'_>) {
        job.report
            .plan
            .extend(self.plan.iter().filter(|_| job.options.destination.is_none()).cloned());
        job.report.notes.extend(self.notes.iter().cloned());
        job.report.warnings.extend(self.warnings.iter().cloned());
    }
}

/// One fat binary in the new layout.
struct Placed<'a> {
    start: u64,
    data: Rope<'a>,
}

impl Placed<'_> {
    fn range(&self) -> Range<u64> {
        self.start..self.start + self.data.len()
    }
}

pub(super) fn repack<'a>(
    inventory: &Inventory<'a>,
    mut changes: Changes<'a>,
) -> Result<(Plan<'a>, Remarks)> {
    let (mut plan, mut remarks) = (Plan::default(), Remarks::default());
    if changes.iter().all(Option::is_none) {
        if let Some(elf) = inventory.elf() {
            give_back(inventory, elf, Vec::new(), &mut plan, &mut remarks)?;
        }
        return Ok((plan, remarks));
    }
    let Some(elf) = inventory.elf() else {
        plan.push(Step::ReplaceMember(whole_member(inventory, &mut changes)?));
        return Ok((plan, remarks));
    };
    if NvccLto::of(&inventory.host)? == Some(NvccLto::GccFat) {
        remarks.warnings.push(format!(
            "{}: a link with GCC's LTO uses another copy of its device code, which fatsaw cannot \
             edit; link it with -fno-lto, or compile it without -flto",
            inventory.member
        ));
    }
    let changed =
        inventory.fat_binaries.iter().zip(&changes).filter(|(_, change)| change.is_some());
    let holds =
        Holds::find(inventory, elf, changed.filter_map(|(fat_binary, _)| fat_binary.section))?;
    let symbols = elf.symbols()?;
    let exported = if elf.is_relocatable() { Vec::new() } else { elf.dynamic_symbols()? };
    let (mut distances, mut symbol_distances, mut gaps) =
        (HashMap::new(), HashMap::new(), Vec::new());
    let mut resized = Vec::new();
    for (&index, slots) in &holds.sections {
        for slot in slots {
            if let Hold::Bytes(user) = &slot.hold
                && changes[slot.fat_binary].take().is_some()
            {
                remarks.held.insert(slot.fat_binary, user.clone());
            }
        }
        if slots.iter().all(|slot| changes[slot.fat_binary].is_none()) {
            continue;
        }
        let section = &elf.sections[index];
        let room = elf.is_loaded(index).then_some(section.header.sh_size);
        let alignment = section.header.sh_addralign;
        let placed = lay_out(inventory, elf.contents(index)?, slots, &mut changes, alignment, room)
            .within(|| section.place())?;
        if holds_unlinked_code(section) && placed.iter().all(|placed| placed.data.len() == 0) {
            plan.push(Step::RemoveSection(index));
            continue;
        }
        for (slot, placed) in
            slots.iter().zip(&placed).filter(|(slot, _)| !matches!(slot.hold, Hold::Bytes(_)))
        {
            distances.insert(
                slot.fat_binary,
                placed.start.wrapping_sub(slot.stored.start).cast_signed(),
            );
        }
        let base = if elf.is_relocatable() { 0 } else { section.header.sh_addr };
        let follow = |(at, symbol): (usize, &Symbol<'_>)| {
            let is_inside = symbol.home == Home::Section(index) && symbol.kind != abi::STT_SECTION;
            let offset = symbol
                .value
                .checked_sub(base)
                .filter(|&offset| is_inside && offset <= section.header.sh_size)?;
            let new = follow(slots, &placed, offset..offset.saturating_add(symbol.size));
            Some((at, base + new.start, new.end - new.start))
                .filter(|new| (new.1, new.2) != (symbol.value, symbol.size))
        };
        for (at, value, size) in symbols.iter().enumerate().filter_map(follow) {
            symbol_distances.insert(at, value.wrapping_sub(symbols[at].value).cast_signed());
            plan.push(Step::MoveSymbol { index: at, value, size });
        }
        resized.extend(
            exported
                .iter()
                .enumerate()
                .filter_map(follow)
                .filter(|new| new.1 == exported[new.0].value),
        );
        let mut parts: Vec<Placed<'a>> =
            placed.into_iter().filter(|placed| placed.data.len() > 0).collect();
        parts.sort_by_key(|placed| placed.start);
        if let Some(room) = room {
            let ends = parts.iter().skip(1).map(|next| next.start).chain([room]);
            let unused = parts.iter().zip(ends).map(|(placed, end)| placed.range().end..end);
            let unused = unused.filter(|range| !range.is_empty());
            gaps.extend(unused.map(|range| Gap { section: index, range }));
        }
        plan.push(Step::Refill(
            index,
            parts.into_iter().map(|placed| (placed.start, placed.data)).collect(),
        ));
    }

    let moves = holds.wrappers.iter().filter_map(|(pointer, fat_binary)| {
        // In an object, a pointer that counts from a symbol has gone some of the way with it.
        let gone = match pointer.source {
            Source::Relocation { symbol, .. } if elf.is_relocatable() => {
                symbol_distances.get(&symbol).copied()
            }
            _ => None,
        };
        Some((pointer, distances.get(fat_binary).copied().unwrap_or(0) - gone.unwrap_or(0)))
            .filter(|moved| moved.1 != 0)
    });
    let mut tables = elf.repointed(&moves.collect::<Vec<_>>())?;
    for (symbol, _, size) in resized {
        if let Some(table) = elf.section_of_type(abi::SHT_DYNSYM) {
            elf.set_symbol_size(
                tables.entry(table).or_insert_with(|| elf.sections[table].data.to_vec()),
                symbol,
                size,
            );
        }
    }
    plan.steps.extend(
        tables.into_iter().map(|(index, data)| Step::Refill(index, vec![(0, Rope::of(data))])),
    );
    remove_lone_host_marker(elf, &mut plan);
    give_back(inventory, elf, gaps, &mut plan, &mut remarks)?;
    if let Some((first, user)) = remarks.held.first_key_value() {
        let others = match remarks.held.len() - 1 {
            0 => String::new(),
            others => format!(", like {}", count(others, "other one")),
        };
        remarks.warnings.push(format!(
            "{}: fat binary {first} stays as it is{others}: {user}, which is no wrapper, refers to it",
            inventory.member
        ));
    }
    if !elf.is_relocatable() && !elf.has_readable_code() && !distances.is_empty() {
        remarks.warnings.push(format!(
            "{}: fatsaw reads only x86-64 and AArch64 code, so it cannot tell whether this file's code uses \
             its fat binaries directly; each keeps its address",
            inventory.member
        ));
    }
    Ok((plan, remarks))
}

/// A file that is nothing but containers.
fn whole_member<'a>(inventory: &Inventory<'a>, changes: &mut Changes<'a>) -> Result<Rope<'a>> {
    let data = inventory.member.data;
    let mut found = Vec::new();
    for (index, fat_binary) in inventory.fat_binaries.iter().enumerate() {
        let stored = container::stored(fat_binary)?;
        let start = offset_in(data, stored).unwrap_or(0) as u64;
        found.push((index, start..start + stored.len() as u64));
    }
    let slots = holds::slots(found.into_iter(), data.len() as u64);
    let placed = lay_out(inventory, data, &slots, changes, bundle::ALIGNMENT, None)?;
    Ok(Rope::placed(placed.into_iter().map(|placed| (placed.start, placed.data)).collect()))
}

/// Packs what may move towards the start, in order and around what may not. While nothing grows,
/// nothing lands later than it was.
fn lay_out<'a>(
    inventory: &Inventory<'a>,
    old: &'a [u8],
    slots: &[Slot],
    changes: &mut Changes<'a>,
    section_alignment: u64,
    room: Option<u64>,
) -> Result<Vec<Placed<'a>>> {
    let mut placed = Vec::new();
    for slot in slots {
        let range = if matches!(slot.hold, Hold::Bytes(_)) { &slot.extent } else { &slot.stored };
        let unchanged = || Rope::of(&old[range.start as usize..range.end as usize]);
        placed.push(Placed {
            start: range.start,
            data: changes[slot.fat_binary].take().unwrap_or_else(unchanged),
        });
    }
    let fixed: Vec<Range<u64>> = slots
        .iter()
        .zip(&placed)
        .filter(|(slot, _)| slot.hold != Hold::None)
        .map(|(_, placed)| placed.range())
        .collect();
    let (mut obstacles, mut next) = (fixed.iter().peekable(), 0u64);
    for (slot, placed) in slots.iter().zip(&mut placed).filter(|(slot, _)| slot.hold == Hold::None)
    {
        let alignment = alignment(
            &inventory.fat_binaries[slot.fat_binary],
            slot.stored.start,
            section_alignment,
        );
        let size = placed.data.len();
        while let Some(obstacle) =
            obstacles.next_if(|obstacle| next.next_multiple_of(alignment) + size > obstacle.start)
        {
            next = next.max(obstacle.end);
        }
        placed.start = if size == 0 { next } else { next.next_multiple_of(alignment) };
        next = placed.start + size;
    }
    let end = placed.iter().map(|placed| placed.range().end).max().unwrap_or(0);
    let overlaps = fixed.windows(2).map(|pair| pair[0].end.saturating_sub(pair[1].start));
    match overlaps.chain(room.map(|room| end.saturating_sub(room))).max() {
        Some(excess @ 1..) => bail!(
            "the result does not fit: it needs {excess} more bytes, and no address can move in a linked file; \
             edit the objects and link them again"
        ),
        _ => Ok(placed),
    }
}

/// No more than it had, and than its readers expect: cuobjdump takes padding for the end of the
/// section.
fn alignment(fat_binary: &FatBinary<'_>, old_offset: u64, section_alignment: u64) -> u64 {
    let most = fat_binary.container.definition().alignment;
    1 << (most | old_offset | section_alignment.max(nv_fatbin::ALIGNMENT)).trailing_zeros()
}

/// Where the bytes `old` of a section are in its new layout.
fn follow(slots: &[Slot], placed: &[Placed<'_>], old: Range<u64>) -> Range<u64> {
    let moved = |offset: u64, index: usize| {
        let (slot, new) = (&slots[index], placed[index].range());
        match slot.hold {
            Hold::Bytes(_) => offset,
            _ if offset >= slot.stored.end => new.end,
            _ => new.end.min(new.start + offset.saturating_sub(slot.stored.start)),
        }
    };
    let start = moved(old.start, slot_at(slots, old.start));
    start..if old.is_empty() {
        start
    } else {
        start.max(moved(old.end, slot_at(slots, old.end - 1)))
    }
}
