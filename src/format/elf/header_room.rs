//! Makes room for more program headers.
//!
//! GNU strip ruins a file whose header table has moved, so the table grows where it stands. The
//! interpreter's name and the notes that follow the table slide to slightly higher offsets. They
//! must stay in the first page, where the kernel and the readers of core dumps look for the build
//! id. The loader's tables that are then in the way move to the end of a hole, where they do not
//! keep the hole from widening.

use std::ops::Range;

use super::cut::{Cut, SMALLEST_PAGE, contains, file_range, overlap};
use super::pointer::{Pointee, Spot};
use super::{Elf, Home, Section, abi};
use crate::Result;
use crate::text::demangle;

/// Sections that mean the same at any address. This is an exact list on purpose: other notes, such
/// as `.note.hwasan.globals`, hold distances to other sections.
const SLIDING_SECTIONS: &[&[u8]] = &[
    b".interp",
    b".note.ABI-tag",
    b".note.dlopen",
    b".note.gnu.build-id",
    b".note.gnu.gold-version",
    b".note.gnu.property",
    b".note.go.buildid",
    b".note.package",
];

/// The tables that the loader finds only through the dynamic section.
const LOADER_TABLES: &[(abi::SectionType, abi::DynamicTag)] = &[
    (abi::SHT_HASH, abi::DT_HASH),
    (abi::SHT_GNU_HASH, abi::DT_GNU_HASH),
    (abi::SHT_DYNSYM, abi::DT_SYMTAB),
    (abi::SHT_STRTAB, abi::DT_STRTAB),
    (abi::SHT_GNU_VERSYM, abi::DT_VERSYM),
    (abi::SHT_GNU_VERDEF, abi::DT_VERDEF),
    (abi::SHT_GNU_VERNEED, abi::DT_VERNEED),
];

/// The section that takes up the vacated bytes of a program that is not position independent.
///
/// patchelf packs what it rewrites in such a program in front of the first section of plain data.
/// If it finds enough room there, it puts the writable dynamic section into a read-only segment,
/// and the program crashes. With no room, it adds a writable page.
const FILLER_SECTION: &[u8] = b".fatsaw.filler";

/// A value, or the reason why the table cannot grow safely.
type OrObstacle<T> = std::result::Result<T, String>;

/// A section's new place.
#[derive(Debug, Clone)]
pub struct Move {
    pub section: usize,
    pub address: u64,
    /// The section's new offset, counted in the input file, before any cut.
    pub(super) offset: u64,
    /// For one of the loader's tables, the word of the dynamic section that holds the table's
    /// address.
    pub(super) pointer: Option<Spot>,
}

/// What has to move for a larger header table.
#[derive(Clone, Default)]
pub struct HeaderRoom {
    pub extra_headers: usize,
    /// The sections that slide, in the order of their old offsets. `evicted` is in that order too.
    pub slid: Vec<Move>,
    pub evicted: Vec<Move>,
    /// The bytes of the input that hold the slid sections, and the distance by which they slide.
    pub(super) slid_range: Range<u64>,
    pub(super) distance: u64,
    /// The input is rewritten from the start of the header table up to this offset.
    pub(super) end: u64,
    /// Where [`FILLER_SECTION`] starts, if the file needs it. The filler extends to `end`.
    filler_offset: Option<u64>,
    /// An address in the table's segment is this much more than its file offset.
    load_bias: u64,
}

impl HeaderRoom {
    /// Plans room for `extra_headers` more program headers. The evicted sections go into one of the
    /// cuts `hosts`, which shrinks accordingly.
    pub(super) fn make(
        elf: &Elf<'_>,
        extra_headers: usize,
        hosts: &mut [Cut],
        opaque: impl Fn(&Section<'_>) -> bool,
    ) -> Result<OrObstacle<Self>> {
        let mut room = match Self::clear(elf, extra_headers) {
            Ok(room) => room,
            obstacle => return Ok(obstacle),
        };
        if let Some(obstacle) = room.find_user(elf, opaque)? {
            return Ok(Err(obstacle));
        }
        Ok(room.settle_evicted(elf, hosts).map(|()| room))
    }

    pub fn moves(&self) -> impl Iterator<Item = &Move> {
        self.slid.iter().chain(&self.evicted)
    }

    /// Returns the section that takes up the vacated bytes. It replaces an older section of the
    /// same name.
    pub(super) fn filler<'a>(&self, input: &'a [u8]) -> Option<Section<'a>> {
        let offset = self.filler_offset?;
        let mut filler = Section::new(FILLER_SECTION, abi::SHT_PROGBITS, abi::SHF_ALLOC, 1);
        filler.header.sh_offset = offset;
        filler.header.sh_addr = offset.wrapping_add(self.load_bias);
        filler.header.sh_size = self.end - offset;
        Some(filler.with_data(input.get(offset as usize..self.end as usize)?))
    }

    /// Decides what slides and what is evicted.
    fn clear(elf: &Elf<'_>, extra_headers: usize) -> OrObstacle<Self> {
        let entry_size = elf.encoder().program_header_size();
        let table = elf.program_header_table();
        let table_end = table.end + extra_headers as u64 * entry_size;
        let followers = sections_behind(elf, table.start);
        let sliding = followers.iter().take_while(|&&index| can_slide(&elf.sections[index]));
        let (sliding, others) = followers.split_at(sliding.count());
        let mut room = Self { extra_headers, end: table_end, ..Self::default() };
        room.slide(elf, sliding, table_end);

        let wanted_end = if elf.header.e_type == abi::ET_EXEC {
            room.filler_offset = Some(room.end);
            let old = elf.section_named(FILLER_SECTION);
            room.end = old.map_or(0, |old| range_of(&elf.sections[old]).end).max(room.end + 1);
            room.end
        } else {
            // In a position-independent file, patchelf adds a header for each note and up to two
            // more. It clears their way by the order of the section table, and stops at the first
            // evicted section.
            let notes = elf.sections.iter().filter(|note| note.header.sh_type == abi::SHT_NOTE);
            room.end.max(table_end + (notes.count() as u64 + 2) * entry_size)
        };
        for &index in others {
            let section = &elf.sections[index];
            if section.header.sh_offset >= wanted_end {
                break;
            }
            let Some(pointer) = loader_pointer(elf, section) else {
                return Err(format!("{} lies behind it and cannot move", section.place()));
            };
            // `settle_evicted` fills in the address and the offset.
            room.evicted.push(Move {
                section: index,
                address: 0,
                offset: 0,
                pointer: Some(pointer),
            });
            room.end = room.end.max(range_of(section).end);
        }

        room.check_segments(elf, &table)?;
        Ok(room)
    }

    /// Moves the `sliding` sections past `table_end`. They all move by the same distance, so that a
    /// `PT_NOTE` with several notes stays whole.
    fn slide(&mut self, elf: &Elf<'_>, sliding: &[usize], table_end: u64) {
        let sections = sliding.iter().map(|&index| &elf.sections[index]);
        let start = sections.clone().map(|section| section.header.sh_offset).min();
        let Some(start) = start.filter(|&start| start < table_end) else { return };
        let end = sections.clone().map(|section| range_of(section).end).fold(start, u64::max);
        let alignment = sections.map(|section| section.header.sh_addralign).fold(1, u64::max);
        self.distance = (table_end - start).next_multiple_of(alignment);
        self.slid_range = start..end;
        self.end = end + self.distance;
        for &section in sliding {
            let header = &elf.sections[section].header;
            self.slid.push(Move {
                section,
                address: header.sh_addr.wrapping_add(self.distance),
                offset: header.sh_offset + self.distance,
                pointer: None,
            });
        }
    }

    /// Checks that one `PT_LOAD` maps all rewritten bytes, and that each other segment in those
    /// bytes slides along with its sections.
    fn check_segments(&mut self, elf: &Elf<'_>, table: &Range<u64>) -> OrObstacle<()> {
        let rewritten = table.start..self.end;
        let mut loads = 0;
        for segment in &elf.segments {
            let range = file_range(segment);
            if !overlap(&range, &rewritten) {
                continue;
            }
            match segment.p_type {
                abi::PT_LOAD if contains(&range, &rewritten) => {
                    loads += 1;
                    self.load_bias = segment.p_vaddr.wrapping_sub(segment.p_offset);
                }
                abi::PT_LOAD => return Err("the table's segment ends too soon".to_owned()),
                abi::PT_PHDR | abi::PT_NULL => {}
                _ if contains(&self.slid_range, &range) => {}
                _ => return Err("a segment that cannot move follows the table".to_owned()),
            }
        }
        if loads != 1 {
            return Err("the table does not lie in exactly one segment".to_owned());
        }
        Ok(())
    }

    /// Looks for anything that would still use the old address of a section that moves.
    fn find_user(
        &self,
        elf: &Elf<'_>,
        opaque: impl Fn(&Section<'_>) -> bool,
    ) -> Result<Option<String>> {
        let moved: Vec<&Section<'_>> = self.moves().map(|new| &elf.sections[new.section]).collect();
        let moved_at = |address| moved.iter().find(|section| section.has_address(address));
        let obstacle = |section: &Section<'_>, user: &str| {
            Some(format!("{} lies behind it, and {user} refers to that", section.place()))
        };

        for symbol in elf.dynamic_symbols()? {
            if let Some(section) = moved_at(symbol.value)
                && matches!(symbol.home, Home::Section(_))
                && symbol.kind != abi::STT_TLS
            {
                return Ok(obstacle(section, &format!("the symbol {}", demangle(&symbol.name))));
            }
        }
        for pointer in elf.pointers(|_| true)? {
            if self.moves().any(|new| new.section == pointer.at.section) {
                return Ok(obstacle(&elf.sections[pointer.at.section], "a relocation"));
            }
            if let Pointee::Here(to) = pointer.to
                && pointer.is_exact
                && self.moves().any(|new| new.section == to.section)
            {
                let user = elf.sections[pointer.at.section].place();
                return Ok(obstacle(&elf.sections[to.section], &user));
            }
        }
        for mention in elf.mentions(opaque, |address| moved_at(address).is_some()) {
            let Some(section) = moved_at(mention.address) else { continue };
            // A program may name the bytes of its build id, but not the middle of a loader's table.
            if mention.address == section.header.sh_addr
                || (can_slide(section) && !mention.is_doubtful)
            {
                return Ok(obstacle(section, &elf.sections[mention.at.section].place()));
            }
        }
        Ok(None)
    }

    /// Places the evicted sections in the last hole that has room. Taking the last hole, and not
    /// the largest, makes one edit give the same file as two successive edits.
    fn settle_evicted(&mut self, elf: &Elf<'_>, hosts: &mut [Cut]) -> OrObstacle<()> {
        hosts.sort_by_key(|host| host.unused.start);
        for host in hosts.iter_mut().rev() {
            let neighbour = &elf.sections[host.section].header;
            let load_bias = neighbour.sh_addr.wrapping_sub(neighbour.sh_offset);
            let mut start = host.unused.end;
            for new in self.evicted.iter_mut().rev() {
                let header = &elf.sections[new.section].header;
                start = start.saturating_sub(header.sh_size);
                start -= start % header.sh_addralign.max(1);
                (new.offset, new.address) = (start, start.wrapping_add(load_bias));
            }
            if start.saturating_sub(host.unused.start) >= host.granule {
                host.unused.end = start;
                return Ok(());
            }
        }
        Err("the tables behind it do not fit into the freed bytes".to_owned())
    }
}

fn range_of(section: &Section<'_>) -> Range<u64> {
    section.header.sh_offset..section.header.sh_offset + section.data.len() as u64
}

/// Returns the sections whose bytes in the file end after `offset`, in file order.
fn sections_behind(elf: &Elf<'_>, offset: u64) -> Vec<usize> {
    let mut found = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        let has_place = !matches!(section.header.sh_type, abi::SHT_NULL | abi::SHT_NOBITS);
        if has_place && *section.name != *FILLER_SECTION && range_of(section).end > offset {
            found.push(index);
        }
    }
    found.sort_by_key(|&index| elf.sections[index].header.sh_offset);
    found
}

fn is_loaded_and_plainly_aligned(section: &Section<'_>) -> bool {
    section.has_flag(abi::SHF_ALLOC) && section.header.sh_addralign <= SMALLEST_PAGE
}

fn can_slide(section: &Section<'_>) -> bool {
    is_loaded_and_plainly_aligned(section) && SLIDING_SECTIONS.contains(&&*section.name)
}

/// Returns the one word of the dynamic section that tells the loader where `table` is.
fn loader_pointer(elf: &Elf<'_>, table: &Section<'_>) -> Option<Spot> {
    let (_, wanted_tag) = LOADER_TABLES.iter().find(|(kind, _)| *kind == table.header.sh_type)?;
    let section = elf.section_of_type(abi::SHT_DYNAMIC)?;
    if !is_loaded_and_plainly_aligned(table) {
        return None;
    }

    let mut found = Vec::new();
    for offset in (0..).step_by(2 * elf.word_size() as usize) {
        let value = Spot { section, offset: offset + elf.word_size() };
        match elf.word(Spot { section, offset }) {
            None => break,
            Some(tag) if tag == abi::DT_NULL.0 as u64 => break,
            Some(tag) if tag == wanted_tag.0 as u64 => found.push(value),
            Some(_) => {}
        }
    }
    match found[..] {
        [pointer] if elf.word(pointer) == Some(table.header.sh_addr) => Some(pointer),
        _ => None,
    }
}
