//! The containers, code objects and cubins that lie among ordinary data.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use super::read::read_container;
use super::sections::holds_containers_on_windows;
use super::site::Site;
use super::{
    Container, FatBinary, Format, HostFile, Image, Inventory, format_of, holds_containers,
};
use crate::error::{Within, bail};
use crate::format::compressed::ZSTD_MAGIC;
use crate::format::device_elf;
use crate::format::elf::{Elf, Section, abi};
use crate::format::windows::WindowsFile;
use crate::text::show;
use crate::{Compression, Kind, Member, Result};

/// The search goes in blocks of this size, so that it never reads far into a container that it then
/// skips.
const BLOCK_SIZE: usize = 1 << 16;
/// Each false start costs a parse. Real data has a handful.
const MAX_FALSE_STARTS: usize = 4096;
const ELF_MAGIC: &[u8] = b"\x7fELF";

static MAGIC_FINDERS: LazyLock<Vec<Finder<'static>>> = LazyLock::new(|| {
    let magic_numbers = Container::embedded_readers().map(|reader| reader.magic);
    magic_numbers.chain([ELF_MAGIC]).map(Finder::new).collect()
});

impl<'a> Inventory<'a> {
    /// Adds the containers, code objects and cubins that lie in ordinary data sections, after the
    /// known fat binaries. This reads the whole of those sections.
    pub fn scanned(mut self) -> Result<Self> {
        self.fat_binaries.extend(self.unlisted()?);
        Ok(self.numbered())
    }

    /// Returns what [`Self::scanned`] would add.
    pub(crate) fn unlisted(&self) -> Result<Vec<FatBinary<'a>>> {
        let found = match &self.host {
            HostFile::Elf(elf) => scan(&self.member, elf),
            HostFile::Windows(file) => scan_windows_file(&self.member, file),
            HostFile::Bitcode(_) | HostFile::None => Ok(Vec::new()),
        };
        found.within(|| self.member)
    }
}

fn scan<'a>(member: &Member<'a>, elf: &Elf<'a>) -> Result<Vec<FatBinary<'a>>> {
    let mut found = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if holds_ordinary_data(section) {
            let site = Site { member, section: Some((index, &section.name)), is_link_input: false };
            found.extend(scan_section(&site, elf.contents(index)?).within(|| section.place())?);
        }
    }
    Ok(found)
}

fn scan_windows_file<'a>(
    member: &Member<'a>,
    file: &WindowsFile<'a>,
) -> Result<Vec<FatBinary<'a>>> {
    let mut found = Vec::new();
    for section in file.data_sections.iter().filter(|it| !holds_containers_on_windows(it.name)) {
        let site =
            Site { member, section: Some((section.index, section.name)), is_link_input: false };
        let in_section = scan_section(&site, section.data);
        found.extend(in_section.within(|| format!("section {}", show(section.name)))?);
    }
    Ok(found)
}

fn holds_ordinary_data(section: &Section<'_>) -> bool {
    section.header.sh_type == abi::SHT_PROGBITS
        && !section.has_flag(abi::SHF_EXECINSTR)
        && !holds_containers(section)
        && !section.name.starts_with(b".debug_")
}

fn scan_section<'a>(site: &Site<'_, '_>, data: &'a [u8]) -> Result<Vec<FatBinary<'a>>> {
    let mut found = Vec::new();
    let mut offset = 0;
    let mut false_starts = 0;
    while let Some(start) = next_magic_number(data, offset) {
        let rest = &data[start..];
        let candidate = match format_of(rest).0 {
            Format::CodeObject | Format::Cubin => read_bare_image(site, rest),
            // An embedded program may have containers of its own.
            _ if rest.starts_with(ELF_MAGIC) => {
                offset = start + 1;
                continue;
            }
            _ => read_container(site, rest).ok().filter(is_genuine),
        };
        if let Some(fat_binary) = candidate {
            offset = start + fat_binary.stored.len();
            found.push(fat_binary);
            continue;
        }

        if false_starts == MAX_FALSE_STARTS {
            bail!(
                "more than {MAX_FALSE_STARTS} places start like a container but are not \
                 containers; list it without --scan"
            );
        }
        false_starts += 1;
        offset = start + 1;
    }
    Ok(found)
}

fn read_bare_image<'a>(site: &Site<'_, '_>, data: &'a [u8]) -> Option<FatBinary<'a>> {
    site.read_bare(data.get(..device_elf::size(data)?)?).ok()
}

/// Returns the offset of the first magic number of any container, at or after `from`.
fn next_magic_number(data: &[u8], from: usize) -> Option<usize> {
    for block_start in (from..data.len()).step_by(BLOCK_SIZE) {
        let block_end = data.len().min(block_start + BLOCK_SIZE);
        // Each search needs to go only as far as the earliest match so far.
        let mut earliest = block_end;
        for finder in MAGIC_FINDERS.iter() {
            let window_end = data.len().min(earliest + finder.needle().len() - 1);
            if let Some(distance) = finder.find(&data[block_start..window_end]) {
                earliest = block_start + distance;
            }
        }
        if earliest < block_end {
            return Some(earliest);
        }
    }
    None
}

/// Whether `fat_binary` is more than data that happens to parse. The container's sizes add up, or
/// it would not have been read, so this function judges the images.
fn is_genuine(fat_binary: &FatBinary<'_>) -> bool {
    let images = &fat_binary.images;
    if fat_binary.container.header_decides_format() {
        let Ok(contents) = fat_binary.contents() else { return false };
        return images.iter().any(|image| image.format != Format::Unknown)
            && images.iter().all(|image| starts_as_stated(image, &contents[image.range.clone()]));
    }
    !images.is_empty() && images.iter().all(|it| it.kind != Kind::None && !it.triple.is_empty())
}

/// Whether the `stored` bytes of `image` fit the format and the compression that its header gives.
fn starts_as_stated(image: &Image, stored: &[u8]) -> bool {
    match (image.own_compression(), image.format) {
        (Compression::Zstd, _) => stored.starts_with(ZSTD_MAGIC),
        // An LZ4 block starts with literals, after their count.
        (Compression::Lz4, Format::Cubin) => {
            memmem::find(&stored[..stored.len().min(32)], b"\x7fELF").is_some()
        }
        (Compression::None, Format::Cubin) => format_of(stored).0 == Format::Cubin,
        (Compression::None, Format::Ptx) => {
            stored.first().is_some_and(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        }
        _ => !stored.is_empty(),
    }
}
