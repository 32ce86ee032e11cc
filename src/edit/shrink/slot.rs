//! The place of each fat binary in its section, and how firmly the fat binary is tied to that
//! place.

use std::ops::Range;

/// What may not change about a fat binary. The variants go from the weakest to the strongest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    None,
    /// The fat binary may change, but not move.
    Address,
    /// The fat binary may neither change nor move. The text describes the reference that holds it.
    Bytes(String),
}

/// One fat binary in its section.
pub(super) struct Slot {
    /// The fat binary's position in its member.
    pub fat_binary: usize,
    pub stored: Range<u64>,
    /// `stored` plus the padding around it, so that the slots cover the whole section.
    pub extent: Range<u64>,
    pub hold: Hold,
}

impl Slot {
    pub fn is_frozen(&self) -> bool {
        matches!(self.hold, Hold::Bytes(_))
    }
}

/// Appends a slot for the fat binary at `stored`, which lies behind all earlier slots of a section
/// with `section_size` bytes.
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

/// Returns the position of the slot that contains `offset`, or of the last slot if `offset` is past
/// the end.
pub(super) fn slot_at(slots: &[Slot], offset: u64) -> usize {
    slots.partition_point(|slot| slot.extent.start <= offset).saturating_sub(1)
}
