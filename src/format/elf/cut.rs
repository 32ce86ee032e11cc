//! A range of bytes that is removed from a linked file, and the arithmetic of such ranges.

use std::ops::Range;

use object::write::elf::ProgramHeader;

pub(super) const SMALLEST_PAGE: u64 = 4096;

/// Unused bytes that are removed from the file.
#[derive(Debug, Clone)]
pub struct Cut {
    pub section: usize,
    /// The unused bytes, as offsets in the input file. None of them stays mapped.
    pub(super) unused: Range<u64>,
    /// The offset in the section at which its contents continue after the cut, if they do.
    pub(super) second_half: Option<u64>,
    pub(super) splits_segment: bool,
    /// The file gets smaller by a multiple of this, since the offsets and addresses of later
    /// segments must stay equal modulo their alignment.
    pub(super) granule: u64,
}

impl Cut {
    /// Returns the number of bytes by which the file shrinks.
    pub fn size(&self) -> u64 {
        self.unused_size() / self.granule * self.granule
    }

    pub(super) fn unused_size(&self) -> u64 {
        self.unused.end - self.unused.start
    }
}

pub(super) fn file_range(segment: &ProgramHeader) -> Range<u64> {
    segment.p_offset..segment.p_offset.saturating_add(segment.p_filesz)
}

pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

pub(super) fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
