//! Gives the fat binaries of one section their new offsets.

use std::ops::Range;

use super::slot::{Hold, Slot, slot_at};
use crate::error::bail;
use crate::format::bytes::Rope;
use crate::inventory::FatBinary;
use crate::{Inventory, Result};

/// The least alignment to assume. A section that states less is still read in 64-bit fields.
const MIN_SECTION_ALIGNMENT: u64 = 8;

/// What each fat binary of a member becomes. An element is `None` for a fat binary that stays as it
/// is.
pub(super) type Changes<'a> = Vec<Option<Rope<'a>>>;

/// A section as it is in the input, or a file that is nothing but containers.
pub(super) struct OldSection<'a, 's> {
    pub data: &'a [u8],
    pub slots: &'s [Slot],
    pub alignment: u64,
    /// The size that the section cannot grow beyond, if the section is loaded from a linked file.
    pub room: Option<u64>,
}

/// One fat binary in the new layout.
pub(super) struct Placed<'a> {
    pub start: u64,
    pub data: Rope<'a>,
}

impl Placed<'_> {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.data.len()
    }
}

/// Returns one placed fat binary for each slot of `section`, and takes their new contents out of
/// `changes`.
pub(super) fn lay_out<'a>(
    inventory: &Inventory<'a>,
    section: &OldSection<'a, '_>,
    changes: &mut Changes<'a>,
) -> Result<Vec<Placed<'a>>> {
    let mut placed = Vec::new();
    let mut fixed = Vec::new();
    for slot in section.slots {
        let new = at_old_offset(section.data, slot, changes[slot.fat_binary].take());
        if slot.hold != Hold::None {
            fixed.push(new.range());
        }
        placed.push(new);
    }

    pack_movable(inventory, section, &fixed, &mut placed);
    check_fits(&placed, &fixed, section.room)?;
    Ok(placed)
}

fn at_old_offset<'a>(section: &'a [u8], slot: &Slot, change: Option<Rope<'a>>) -> Placed<'a> {
    // Unknown code that refers to a frozen fat binary may read the padding too.
    let old = if slot.is_frozen() { &slot.extent } else { &slot.stored };
    let data = change.unwrap_or_else(|| Rope::of(&section[old.start as usize..old.end as usize]));
    Placed { start: old.start, data }
}

/// Packs the movable fat binaries towards the start of the section, in order and around the `fixed`
/// ranges. As long as no fat binary grows, none moves to a higher offset.
fn pack_movable(
    inventory: &Inventory<'_>,
    section: &OldSection<'_, '_>,
    fixed: &[Range<u64>],
    placed: &mut [Placed<'_>],
) {
    let mut obstacles = fixed.iter().peekable();
    let mut next = 0u64;
    for (slot, placed) in section.slots.iter().zip(placed) {
        if slot.hold != Hold::None {
            continue;
        }
        let fat_binary = &inventory.fat_binaries[slot.fat_binary];
        let alignment = alignment(fat_binary, slot.stored.start, section.alignment);
        let size = placed.data.len();
        while let Some(obstacle) =
            obstacles.next_if(|obstacle| next.next_multiple_of(alignment) + size > obstacle.start)
        {
            next = next.max(obstacle.end);
        }
        placed.start = if size == 0 { next } else { next.next_multiple_of(alignment) };
        next = placed.start + size;
    }
}

/// Returns the least of three alignments: the container's, the section's, and that of the old
/// offset. More alignment than a reader expects does harm, since cuobjdump takes padding for the
/// section's end.
fn alignment(fat_binary: &FatBinary<'_>, old_offset: u64, section_alignment: u64) -> u64 {
    let of_container = fat_binary.container.definition().alignment;
    let of_section = section_alignment.max(MIN_SECTION_ALIGNMENT);
    1 << (of_container | of_section | old_offset).trailing_zeros()
}

fn check_fits(placed: &[Placed<'_>], fixed: &[Range<u64>], room: Option<u64>) -> Result<()> {
    let overlaps = fixed.windows(2).map(|pair| pair[0].end.saturating_sub(pair[1].start));
    let mut excess = overlaps.max().unwrap_or(0);
    if let Some(room) = room {
        let end = placed.iter().map(|placed| placed.range().end).max().unwrap_or(0);
        excess = excess.max(end.saturating_sub(room));
    }
    if excess > 0 {
        bail!(
            "the result does not fit: it needs {excess} more bytes, and no address can move in a \
             linked file; edit the objects and link them again"
        );
    }
    Ok(())
}

/// Returns where the bytes `old` of a section are in its new layout.
pub(super) fn new_range(slots: &[Slot], placed: &[Placed<'_>], old: Range<u64>) -> Range<u64> {
    let first = slot_at(slots, old.start);
    let start = new_offset(&slots[first], &placed[first], old.start);
    if old.is_empty() {
        return start..start;
    }
    let last = slot_at(slots, old.end - 1);
    start..start.max(new_offset(&slots[last], &placed[last], old.end))
}

fn new_offset(slot: &Slot, placed: &Placed<'_>, old: u64) -> u64 {
    if slot.is_frozen() {
        return old;
    }
    let new = placed.range();
    if old >= slot.stored.end {
        return new.end;
    }
    new.end.min(new.start + old.saturating_sub(slot.stored.start))
}
