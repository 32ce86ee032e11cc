//! Changes to the part of a linked file that the loader maps. No address moves.
//!
//! Bytes are overwritten where they lie, or cut out of the file. A cut splits its segment in two,
//! and the second half takes a spare entry of the program header table: GNU strip ruins a file
//! whose table has grown or moved.

use std::ops::Range;

use object::write::elf::ProgramHeader;

use super::{Elf, Section, abi};
use crate::Result;
use crate::error::{Within, bail};
use crate::format::bytes::{Rope, slice};

const SMALLEST_PAGE: u64 = 4096;

/// Unused bytes of a section that can leave the file.
#[derive(Debug, Clone)]
pub struct Cut {
    pub section: usize,
    /// Offsets in the section. None of these stays mapped.
    pub gap: Range<u64>,
    /// How much smaller the file gets. File offsets and addresses must stay equal modulo the
    /// segments' alignment.
    pub size: u64,
    /// Where the segment goes on; None if the gap is its end.
    resumes_at: Option<u64>,
    /// The program header that the second half takes.
    pub spare: Option<usize>,
}

impl Cut {
    pub fn splits_segment(&self) -> bool {
        self.resumes_at.is_some()
    }
}

fn maps(segment: &ProgramHeader, address: u64) -> bool {
    segment.p_type == abi::PT_LOAD
        && address.checked_sub(segment.p_vaddr).is_some_and(|at| at < segment.p_filesz)
}

impl Elf<'_> {
    /// The cut for `gap`, if it is large enough for one and lies in just one segment.
    pub fn cut(&self, section: usize, gap: Range<u64>) -> Option<Cut> {
        let header = &self.sections[section].header;
        let (start, end) =
            (header.sh_addr.checked_add(gap.start)?, header.sh_addr.checked_add(gap.end)?);
        let in_file = header.sh_offset + gap.start..header.sh_offset + gap.end;
        let overlaps = |offset: u64, size| {
            size > 0 && offset < in_file.end && offset.saturating_add(size) > in_file.start
        };
        let mut holders =
            self.segments.iter().filter(|segment| overlaps(segment.p_offset, segment.p_filesz));
        let segment =
            holders.next().filter(|segment| maps(segment, start) && maps(segment, end - 1))?;
        let is_sound = segment.p_offset.checked_add(start - segment.p_vaddr) == Some(in_file.start)
            && segment.p_filesz <= segment.p_memsz;
        let segment_end = segment.p_vaddr.checked_add(segment.p_memsz)?;
        if holders.next().is_some() || !is_sound || gap.start == 0 {
            return None;
        }
        let loads = self.segments.iter().filter(|segment| segment.p_type == abi::PT_LOAD);
        let alignment = loads.map(|segment| segment.p_align).fold(SMALLEST_PAGE, u64::max);
        let later = self.sections.iter().filter(|section| section.has_flag(abi::SHF_ALLOC));
        let next = later
            .map(|section| section.header.sh_addr)
            .filter(|at| (end..segment_end).contains(at))
            .min();
        let resumes_at = (end < segment_end).then(|| {
            next.filter(|&at| gap.end == header.sh_size && maps(segment, at)).unwrap_or(end)
        });
        let size = (end - start) / alignment * alignment;
        (size > 0).then_some(Cut { section, gap, size, resumes_at, spare: None })
    }

    /// The program headers that loading does not depend on, the least missed first.
    pub fn spare_segments(&self) -> Vec<usize> {
        let of_type = |kind| self.segments.iter().filter(move |segment| segment.p_type == kind);
        let rank = |segment: &ProgramHeader| match segment.p_type {
            abi::PT_NULL => Some(0),
            abi::PT_NOTE => {
                let is_twin = |other: &ProgramHeader| {
                    (other.p_offset, other.p_filesz) == (segment.p_offset, segment.p_filesz)
                };
                Some(if of_type(abi::PT_GNU_PROPERTY).any(is_twin) { 1 } else { 3 })
            }
            // Only a program is found by its own table.
            abi::PT_PHDR if self.header.e_type == abi::ET_DYN && self.header.e_entry == 0 => {
                Some(2)
            }
            _ => None,
        };
        let mut spare: Vec<_> = self
            .segments
            .iter()
            .enumerate()
            .filter_map(|(index, segment)| Some((rank(segment)?, index)))
            .collect();
        spare.sort_unstable();
        spare.into_iter().map(|(_, index)| index).collect()
    }
}

/// The loaded part of a file, and what happens to it.
pub(super) struct Loaded<'a> {
    /// How much of the input the loader may read.
    pub size: u64,
    /// Offsets in the input, and what is written over the bytes there.
    overwritten: Vec<(u64, Rope<'a>)>,
    /// Ranges of the input that leave it.
    removed: Vec<Range<u64>>,
    cuts: Vec<Cut>,
}

impl<'a> Loaded<'a> {
    pub fn of(elf: &Elf<'a>) -> Self {
        let encoder = elf.encoder();
        let table_size = elf.segments.len() as u64 * encoder.program_header_size();
        let table_end = if table_size == 0 { 0 } else { elf.layout.e_phoff + table_size };
        let filled = elf.segments.iter().filter(|segment| segment.p_filesz > 0);
        let ends = filled.map(|segment| segment.p_offset.saturating_add(segment.p_filesz));
        let size = ends.fold(table_end.max(encoder.file_header_size()), u64::max);
        Self { size, overwritten: Vec::new(), removed: Vec::new(), cuts: Vec::new() }
    }

    /// Puts `parts` at their offsets in `section`, and zeros everywhere else. The section ends with
    /// the last.
    pub fn refill(&mut self, section: &mut Section<'a>, parts: Vec<(u64, Rope<'a>)>) -> Result<()> {
        let (start, room) = (section.header.sh_offset, section.data.len() as u64);
        let mut contents = Rope::placed(parts);
        if contents.len() > room || start + room > self.size {
            bail!(
                "{} is loaded at run time, so it cannot grow or move in a linked file",
                section.place()
            );
        }
        section.header.sh_size = contents.len();
        contents.push_zeros(room - contents.len());
        self.overwritten.push((start, contents));
        Ok(())
    }

    pub fn add_cut(&mut self, cut: Cut) {
        self.cuts.push(cut);
    }

    /// Splits the segments and the sections that are cut, and returns each section's new second
    /// half.
    pub fn split(&mut self, elf: &mut Elf<'a>) -> Result<Vec<(usize, Section<'a>)>> {
        if self.cuts.is_empty() {
            return Ok(Vec::new());
        }
        let mut indexes = 0..;
        elf.segments.retain(|_| {
            indexes.next().is_some_and(|at| self.cuts.iter().all(|cut| cut.spare != Some(at)))
        });
        // From the back, so that each cut still finds its section whole.
        self.cuts.sort_by_key(|cut| std::cmp::Reverse((cut.section, cut.gap.start)));
        let mut halves = Vec::new();
        for cut in &self.cuts {
            let contents = elf.contents(cut.section)?;
            let section = &mut elf.sections[cut.section];
            let (address, offset) =
                (section.header.sh_addr + cut.gap.start, section.header.sh_offset + cut.gap.start);
            if cut.gap.end < section.header.sh_size {
                let mut half = section.clone().with_data(&contents[cut.gap.end as usize..]);
                half.header.sh_addr += cut.gap.end;
                half.header.sh_offset += cut.gap.end;
                half.header.sh_size -= cut.gap.end;
                half.header.sh_addralign =
                    half.header.sh_addralign.min(1 << cut.gap.end.trailing_zeros());
                halves.push((cut.section, half));
                section.header.sh_size = cut.gap.start;
            }
            let Some(index) = elf.segments.iter().position(|segment| maps(segment, address)) else {
                bail!("damaged ELF file: its loaded sections overlap");
            };
            let whole = elf.segments[index].clone();
            let kept = address - whole.p_vaddr;
            elf.segments[index] = ProgramHeader { p_filesz: kept, p_memsz: kept, ..whole };
            if let Some(p_vaddr) = cut.resumes_at {
                let skipped = p_vaddr - whole.p_vaddr;
                let second = ProgramHeader {
                    p_vaddr,
                    p_paddr: whole.p_paddr.wrapping_add(skipped),
                    p_offset: whole.p_offset + skipped,
                    p_filesz: whole.p_filesz.saturating_sub(skipped),
                    p_memsz: whole.p_memsz.saturating_sub(skipped),
                    ..whole
                };
                elf.segments.insert(index + 1, second);
            }
            self.removed.push(offset..offset + cut.size);
        }
        self.removed.sort_by_key(|range| range.start);
        if elf.segments.len() != elf.layout.segment_num as usize {
            bail!("no program header is spare for the second half of a segment");
        }
        let mut table = Vec::new();
        for segment in &elf.segments {
            let moved = ProgramHeader { p_offset: self.new_offset(segment.p_offset), ..*segment };
            elf.encoder().program_header(&mut table, &moved);
        }
        self.overwritten.push((elf.layout.e_phoff, Rope::of(table)));
        elf.layout.e_phoff = self.new_offset(elf.layout.e_phoff);
        Ok(halves)
    }

    /// Where the byte at `offset` of the input ends up.
    pub fn new_offset(&self, offset: u64) -> u64 {
        let removed =
            self.removed.iter().map(|range| offset.clamp(range.start, range.end) - range.start);
        offset.saturating_sub(removed.sum())
    }

    /// Its bytes from `start` on.
    pub fn contents(&mut self, input: &'a [u8], start: u64) -> Result<Rope<'a>> {
        let mut whole = Rope::default();
        self.overwritten.sort_by_key(|(offset, _)| *offset);
        for (offset, rope) in self.overwritten.drain(..).chain([(self.size, Rope::default())]) {
            let at = start + whole.len();
            let size = offset
                .checked_sub(at)
                .ok_or("its loaded sections overlap")
                .within(|| "damaged ELF file")?;
            if size > 0 {
                whole.push(slice(input, at, size, "a segment")?);
            }
            whole.append(rope);
        }
        Ok(whole.without(start, &self.removed))
    }
}
