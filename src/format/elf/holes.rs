//! Decides which unused bytes can be removed from a linked file.
//!
//! A hole in the middle of a segment splits it, and the second half needs a program header. A hole
//! at the end of a segment needs none, so a later edit widens an earlier hole at no cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use object::write::elf::ProgramHeader;

use super::cut::{Cut, SMALLEST_PAGE, file_range, overlap};
use super::header_room::HeaderRoom;
use super::{Elf, Section, abi};
use crate::Result;

/// Older kernels run no program whose header table is larger than a page, which holds 73 headers.
/// The remaining headers are left for other tools to add.
const MOST_PROGRAM_HEADERS: usize = 64;

/// Bytes of a loaded section that an edit leaves unused.
pub struct UnusedRange {
    pub section: usize,
    /// The unused bytes, as offsets in the section.
    pub range: Range<u64>,
}

/// Why unused bytes stay in a file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leftover {
    /// The bytes are fewer than this alignment of the segments.
    Alignment(u64),
    /// The bytes do not lie in exactly one segment.
    SharedSegment,
    /// No program header is spare, and the table cannot grow, for this reason.
    NoProgramHeader(String),
}

/// The cuts in one file, and the program headers that they get.
#[derive(Clone, Default)]
pub struct Holes {
    pub cuts: Vec<Cut>,
    /// The existing program headers that are reused for the second halves of split segments.
    pub taken_headers: Vec<usize>,
    pub room: HeaderRoom,
    /// Why the header table could not grow as far as the cuts needed.
    pub obstacle: Option<String>,
    /// The number of unused bytes that stay in the file, for each reason.
    pub left: BTreeMap<Leftover, u64>,
}

impl Holes {
    /// Plans the cuts for `gaps`. An empty gap at the end of a section stands for the zeros that an
    /// earlier edit left after that section. The sections that are `opaque` hold no addresses.
    pub fn plan(
        elf: &Elf<'_>,
        gaps: &[UnusedRange],
        opaque: impl Fn(&Section<'_>) -> bool,
    ) -> Result<Self> {
        let mut holes = Self::default();
        for gap in gaps {
            match cut_for(elf, gap) {
                Some(cut) if gap.range.is_empty() && (!cut.splits_segment || cut.size() == 0) => {}
                Some(cut) => holes.cuts.push(cut),
                None => holes.leave(Leftover::SharedSegment, gap.range.end - gap.range.start),
            }
        }

        holes.find_headers(elf, opaque)?;

        for cut in std::mem::take(&mut holes.cuts) {
            holes.leave(Leftover::Alignment(cut.granule), cut.unused_size() - cut.size());
            if cut.size() > 0 {
                holes.cuts.push(cut);
            }
        }
        Ok(holes)
    }

    fn leave(&mut self, why: Leftover, size: u64) {
        if size > 0 {
            *self.left.entry(why).or_default() += size;
        }
    }

    /// Finds a program header for each cut that splits a segment. Uses `PT_NULL` headers first,
    /// then new headers, and only then headers that some tool would miss.
    fn find_headers(&mut self, elf: &Elf<'_>, opaque: impl Fn(&Section<'_>) -> bool) -> Result<()> {
        let wanted = self.cuts.iter().filter(|cut| needs_header(cut)).count();
        let all = 0..elf.segments.len();
        let empty = all.filter(|&index| elf.segments[index].p_type == abi::PT_NULL);
        self.taken_headers = empty.take(wanted).collect();
        let missing = wanted - self.taken_headers.len();
        let extra = missing.min(MOST_PROGRAM_HEADERS.saturating_sub(elf.segments.len()));
        if extra < missing {
            self.obstacle =
                Some(format!("some loaders take little more than {MOST_PROGRAM_HEADERS} headers"));
        }

        // The largest cuts get the headers.
        self.cuts.sort_by_key(|cut| (!needs_header(cut), Reverse(cut.size())));
        let mut served = self.taken_headers.len();
        if extra > 0 {
            match HeaderRoom::make(elf, extra, &mut self.cuts[..served + extra], opaque)? {
                Ok(room) => (self.room, served) = (room, served + extra),
                Err(obstacle) => {
                    self.obstacle = Some(obstacle);
                    self.taken_headers.extend(dispensable_headers(elf).into_iter().take(missing));
                    served = self.taken_headers.len();
                }
            }
        }

        let size = self.cuts.drain(served..wanted).map(|cut| cut.unused_size()).sum();
        self.leave(Leftover::NoProgramHeader(self.obstacle.clone().unwrap_or_default()), size);
        Ok(())
    }
}

fn needs_header(cut: &Cut) -> bool {
    cut.splits_segment && cut.size() > 0
}

/// Returns the cut for `gap`, if exactly one segment maps the gap.
fn cut_for(elf: &Elf<'_>, gap: &UnusedRange) -> Option<Cut> {
    let header = &elf.sections[gap.section].header;
    let start = header.sh_offset + gap.range.start;
    let mut end = header.sh_offset + gap.range.end;
    let is_tail = gap.range.end == header.sh_size;
    let used = header.sh_offset..end;
    let mut holders = elf.segments.iter().filter(|segment| overlap(&file_range(segment), &used));
    let segment = holders.next()?;
    let address = segment.p_vaddr.checked_add(header.sh_offset.checked_sub(segment.p_offset)?)?;
    let memory_end = segment.p_offset.checked_add(segment.p_memsz)?;
    // Later steps rely on the segment's addresses not wrapping around.
    segment.p_vaddr.checked_add(segment.p_memsz)?;

    let is_sound = segment.p_type == abi::PT_LOAD
        && address == header.sh_addr
        && end <= file_range(segment).end
        && segment.p_filesz <= segment.p_memsz;
    if holders.next().is_some() || !is_sound || gap.range.start == 0 {
        return None;
    }

    if is_tail {
        end = end_of_padding(elf, segment, end);
    }
    let loads = elf.segments.iter().filter(|segment| segment.p_type == abi::PT_LOAD);
    let splits_segment = end < memory_end;
    let granule = if splits_segment || loads.clone().any(|load| load.p_offset >= start) {
        loads.map(|load| load.p_align).fold(SMALLEST_PAGE, u64::max)
    } else {
        1
    };
    let second_half = if is_tail { None } else { Some(gap.range.end) };
    Some(Cut { section: gap.section, unused: start..end, second_half, splits_segment, granule })
}

/// Returns the end of the zeros at `start` that nothing uses. An earlier edit may have left many.
fn end_of_padding(elf: &Elf<'_>, segment: &ProgramHeader, start: u64) -> u64 {
    let mut limits = vec![elf.layout.e_phoff, elf.loaded_size()];
    limits.extend(elf.segments.iter().map(|other| other.p_offset));
    if segment.p_memsz > segment.p_filesz {
        limits.push(file_range(segment).end);
    }
    for section in &elf.sections {
        let header = &section.header;
        if header.sh_offset < start && header.sh_offset + section.data.len() as u64 > start {
            return start;
        }
        limits.push(header.sh_offset);
        // The offset of a section without bytes may be any number.
        let distance = header.sh_addr.wrapping_sub(segment.p_vaddr);
        if section.has_flag(abi::SHF_ALLOC) && distance < segment.p_memsz {
            limits.push(segment.p_offset + distance);
        }
    }

    let end = limits.into_iter().filter(|&limit| limit >= start).min().unwrap_or(start);
    match elf.data.get(start as usize..end as usize) {
        Some(padding) if padding.iter().all(|&byte| byte == 0) => end,
        _ => start,
    }
}

/// Returns the program headers that loading does not depend on, the least missed first.
fn dispensable_headers(elf: &Elf<'_>) -> Vec<usize> {
    let properties = elf.segments.iter().find(|segment| segment.p_type == abi::PT_GNU_PROPERTY);
    let mut ranked = Vec::new();
    for (index, segment) in elf.segments.iter().enumerate() {
        let rank = match segment.p_type {
            abi::PT_NOTE if properties.map(file_range) == Some(file_range(segment)) => 0,
            // Only a program needs `PT_PHDR`, from which the loader computes its load address.
            abi::PT_PHDR if elf.header.e_type == abi::ET_DYN && elf.header.e_entry == 0 => 1,
            abi::PT_NOTE => 2,
            _ => continue,
        };
        ranked.push((rank, index));
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, index)| index).collect()
}
