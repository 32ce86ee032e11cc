//! The place of each fat binary in its section, and how firmly it is tied to it.

use std::ops::Range;

/// What may not change about a fat binary. The variants go from the weakest to the strongest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    None,
    /// It may change, but not move.
    Address,
    /// It may do neither, because of this user.
    Bytes(String),
}

/// One fat binary in its section.
pub(super) struct Slot {
    /// Its position among those of the member.
    pub fat_binary: usize,
    pub stored: Range<u64>,
    /// This includes the padding around it, so that the slots of a section cover all of it.
    pub extent: Range<u64>,
    pub hold: Hold,
}

impl Slot {
    pub fn is_frozen(&self) -> bool {
        matches!(self.hold, Hold::Bytes(_))
    }
}

/// Adds the fat binary that is `stored` after all others of a section with `section_size` bytes.
pub(super) fn push_slot(
    slots: &mut Vec<Slot>,
    fat_binary: usize,
    stored: Range<u64>,
    section_size: u64,
) {
    let mut extent = 0..section_size;
    if let Some(previous) = slots.last_mut() {
        previous.extent.end = stored.start;
        extent.start = stored.start;
    }
    slots.push(Slot { fat_binary, stored, extent, hold: Hold::None });
}

/// Returns the position of the slot that has `offset`, or of the last one for an offset past all.
pub(super) fn slot_at(slots: &[Slot], offset: u64) -> usize {
    slots.partition_point(|slot| slot.extent.start <= offset).saturating_sub(1)
}
