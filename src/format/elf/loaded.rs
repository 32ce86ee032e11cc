//! Changes to the part of a linked file that the loader maps. No code or data moves.
//!
//! Bytes are overwritten where they lie, or cut out of the file as `holes` has planned.

use std::cmp::Reverse;
use std::ops::Range;

use object::write::elf::ProgramHeader;

use super::cut::{Cut, contains, file_range};
use super::header_room::{HeaderRoom, Move};
use super::holes::Holes;
use super::{Elf, Section, abi};
use crate::Result;
use crate::error::{Within, bail};
use crate::format::bytes::{Rope, slice};

/// Bytes of the input, and what takes their place.
type Splice<'a> = (Range<u64>, Rope<'a>);

fn overwriting(offset: u64, bytes: Rope<'_>) -> Splice<'_> {
    (offset..offset + bytes.len(), bytes)
}

impl Elf<'_> {
    pub(super) fn program_header_table(&self) -> Range<u64> {
        let size = self.segments.len() as u64 * self.encoder().program_header_size();
        if size == 0 { 0..0 } else { self.layout.e_phoff..self.layout.e_phoff + size }
    }

    /// Returns how many bytes at the start of the file the loader may read.
    pub(super) fn loaded_size(&self) -> u64 {
        let headers_end = self.program_header_table().end.max(self.encoder().file_header_size());
        let filled = self.segments.iter().filter(|segment| segment.p_filesz > 0);
        filled.map(|segment| file_range(segment).end).fold(headers_end, u64::max)
    }
}

/// The loaded part of a file, and what happens to it.
pub(super) struct LoadedSections<'a> {
    /// How much of the input the loader may read.
    pub size: u64,
    /// The new contents of sections.
    refills: Vec<Splice<'a>>,
    /// The changes that the holes cause. They are applied after the refills.
    rearrangements: Vec<Splice<'a>>,
    /// The ranges of the input that are cut out.
    removed: Vec<Range<u64>>,
}

impl<'a> LoadedSections<'a> {
    pub fn of(elf: &Elf<'a>) -> Self {
        Self {
            size: elf.loaded_size(),
            refills: Vec::new(),
            rearrangements: Vec::new(),
            removed: Vec::new(),
        }
    }

    /// Puts `parts` at their offsets in `section`, and zeros everywhere else. The section ends with
    /// the last part.
    pub fn refill(&mut self, section: &mut Section<'a>, parts: Vec<(u64, Rope<'a>)>) -> Result<()> {
        if !self.try_refill(section, Rope::placed(parts)) {
            bail!(
                "{} is loaded at run time, so it cannot grow or move in a linked file",
                section.place()
            );
        }
        Ok(())
    }

    /// Overwrites `section` with `contents`. Returns false, and changes nothing, if the section
    /// lies outside the loaded part or has no room for `contents`.
    pub fn try_refill(&mut self, section: &mut Section<'a>, mut contents: Rope<'a>) -> bool {
        let start = section.header.sh_offset;
        let room = section.header.sh_size;
        if contents.len() > room || start.saturating_add(room) > self.size {
            return false;
        }
        section.header.sh_size = contents.len();
        contents.push_zeros(room - contents.len());
        self.refills.push(overwriting(start, contents));
        true
    }

    /// Splits the segments and the sections that are cut, and returns each section's new second
    /// half.
    pub fn cut(
        &mut self,
        elf: &mut Elf<'a>,
        mut holes: Holes,
    ) -> Result<Vec<(usize, Section<'a>)>> {
        let header_count = elf.segments.len() + holes.room.extra_headers;
        let old_table = elf.program_header_table();
        holes.taken_headers.sort_unstable();
        for &index in holes.taken_headers.iter().rev() {
            elf.segments.remove(index);
        }

        // Cuts are made from the back, so that each cut still finds its section whole.
        holes.cuts.sort_by_key(|cut| Reverse(cut.unused.start));
        let mut halves = Vec::new();
        for cut in &holes.cuts {
            halves.extend(split_section(elf, cut)?.map(|half| (cut.section, half)));
            split_segment(&mut elf.segments, cut)?;
            let removed = cut.unused.start..cut.unused.start + cut.size();
            self.rearrangements.push((removed.clone(), Rope::default()));
            self.removed.push(removed);
        }
        if elf.segments.len() != header_count {
            bail!("no program header is spare for the second half of a segment");
        }

        self.rewrite_header_table(elf, &holes.room, &old_table)?;
        elf.layout.e_phoff = self.new_offset(old_table.start);
        elf.layout.segment_num = header_count as u32;
        Ok(halves)
    }

    /// Writes the new program headers over `old_table`, and moves the sections that are in the way.
    fn rewrite_header_table(
        &mut self,
        elf: &mut Elf<'a>,
        room: &HeaderRoom,
        old_table: &Range<u64>,
    ) -> Result<()> {
        follow_room(elf, room);
        let mut parts = vec![overwriting(0, self.header_table(elf))];
        for new in &room.slid {
            parts.push(overwriting(new.offset - old_table.start, self.move_section(elf, new)?));
        }
        for new in &room.evicted {
            let contents = self.move_section(elf, new)?;
            self.rearrangements.push(overwriting(new.offset, contents));
        }

        let mut zeros = Rope::default();
        zeros.push_zeros(room.end.max(old_table.end) - old_table.start);
        self.rearrangements.push(overwriting(old_table.start, spliced(zeros, parts)?));
        Ok(())
    }

    fn header_table(&self, elf: &Elf<'_>) -> Rope<'a> {
        let mut table = Vec::new();
        for segment in &elf.segments {
            let moved = ProgramHeader { p_offset: self.new_offset(segment.p_offset), ..*segment };
            elf.encoder().program_header(&mut table, &moved);
        }
        Rope::of(table)
    }

    /// Updates the section's header and its entry in the dynamic section, and returns the bytes to
    /// write at the new place.
    fn move_section(&mut self, elf: &mut Elf<'a>, new: &Move) -> Result<Rope<'a>> {
        if let Some(pointer) = new.pointer {
            let mut word = vec![0; elf.word_size() as usize];
            elf.put_word(&mut word, new.address);
            let offset = elf.sections[pointer.section].header.sh_offset + pointer.offset;
            self.rearrangements.push(overwriting(offset, Rope::of(word)));
        }

        let header = &mut elf.sections[new.section].header;
        let old_offset = std::mem::replace(&mut header.sh_offset, new.offset);
        header.sh_addr = new.address;
        // The edit may have changed the sizes of dynamic symbols.
        match self.refills.iter().find(|(range, _)| range.start == old_offset) {
            Some((_, contents)) => Ok(contents.clone()),
            None => elf.contents(new.section).map(Rope::of),
        }
    }

    /// Returns the output offset of the byte at `offset` in the input.
    pub fn new_offset(&self, offset: u64) -> u64 {
        let removed =
            self.removed.iter().map(|range| offset.clamp(range.start, range.end) - range.start);
        offset.saturating_sub(removed.sum())
    }

    /// Returns the edited bytes of the loaded part, from the offset `start` on.
    pub fn contents(&mut self, input: &'a [u8], start: u64) -> Result<Rope<'a>> {
        if self.size == start {
            return Ok(Rope::default());
        }
        let old = Rope::of(slice(input, 0, self.size, "a segment")?);
        let refilled = spliced(old, std::mem::take(&mut self.refills))?;
        self.rearrangements.push((0..start, Rope::default()));
        spliced(refilled, std::mem::take(&mut self.rearrangements))
    }
}

fn spliced<'a>(old: Rope<'a>, splices: Vec<Splice<'a>>) -> Result<Rope<'a>> {
    old.spliced(splices).ok_or("its loaded sections overlap").within(|| "damaged ELF file")
}

fn split_section<'a>(elf: &mut Elf<'a>, cut: &Cut) -> Result<Option<Section<'a>>> {
    let Some(start) = cut.second_half else { return Ok(None) };
    let contents = elf.contents(cut.section)?;
    let section = &mut elf.sections[cut.section];
    let mut half = section.clone().with_data(&contents[start as usize..]);
    half.header.sh_addr += start;
    half.header.sh_offset += start;
    half.header.sh_size -= start;
    half.header.sh_addralign = half.header.sh_addralign.min(1 << start.trailing_zeros());
    section.header.sh_size = cut.unused.start - section.header.sh_offset;
    Ok(Some(half))
}

fn split_segment(segments: &mut Vec<ProgramHeader>, cut: &Cut) -> Result<()> {
    let Some(index) = segments.iter().position(|segment| {
        segment.p_type == abi::PT_LOAD && file_range(segment).contains(&(cut.unused.start - 1))
    }) else {
        bail!("damaged ELF file: its loaded sections overlap");
    };
    let whole = segments[index].clone();
    let kept = cut.unused.start - whole.p_offset;
    segments[index] = ProgramHeader { p_filesz: kept, p_memsz: kept, ..whole };
    if cut.splits_segment {
        let skipped = cut.unused.end - whole.p_offset;
        let mut second = ProgramHeader {
            p_filesz: whole.p_filesz.saturating_sub(skipped),
            p_memsz: whole.p_memsz.saturating_sub(skipped),
            ..whole
        };
        advance(&mut second, skipped);
        segments.insert(index + 1, second);
    }
    Ok(())
}

fn advance(segment: &mut ProgramHeader, distance: u64) {
    segment.p_offset += distance;
    segment.p_vaddr = segment.p_vaddr.wrapping_add(distance);
    segment.p_paddr = segment.p_paddr.wrapping_add(distance);
}

/// Adjusts `PT_PHDR` and the segments of the slid sections to the larger header table.
fn follow_room(elf: &mut Elf<'_>, room: &HeaderRoom) {
    let table_size = elf.segments.len() as u64 * elf.encoder().program_header_size();
    for segment in &mut elf.segments {
        if segment.p_type == abi::PT_PHDR {
            (segment.p_filesz, segment.p_memsz) = (table_size, table_size);
        } else if segment.p_filesz > 0 && contains(&room.slid_range, &file_range(segment)) {
            advance(segment, room.distance);
        }
    }
}
