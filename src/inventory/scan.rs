//! The containers that lie among ordinary data.

use memchr::memmem::Finder;

use super::fat_binary::Site;
use super::{Container, FatBinary, Format, Host, Image, Inventory, format_of, holds_containers};
use crate::error::{Within, bail};
use crate::format::elf::{Elf, abi};
use crate::format::{bundle, compressed, nv_fatbin, offload_binary};
use crate::{Compression, Kind, Member, Result, naming};

const MAGIC_NUMBERS: [&[u8]; 4] =
    [nv_fatbin::MAGIC, bundle::MAGIC, compressed::MAGIC, offload_binary::MAGIC];
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// Each false start costs a parse. Real data has a handful.
const MAX_FALSE_STARTS: usize = 4096;

impl<'a> Inventory<'a> {
    /// With the fatbins that `relink` has hidden from later device links. They take room like any
    /// other.
    pub(crate) fn with_prelinked(member: &Member<'a>) -> Result<Self> {
        let mut inventory = Self::of(member)?;
        if let Host::Elf(elf) = &inventory.host
            && let Some(index) = elf.section_named(naming::NV_LINK_SECTIONS[0].1.as_bytes())
        {
            let site = Site {
                member,
                section: Some((index, &elf.sections[index].name)),
                is_link_input: true,
            };
            let found = elf.contents(index).and_then(|data| site.read_all(data));
            inventory
                .fat_binaries
                .extend(found.within(|| format!("{member}: {}", elf.sections[index].place()))?);
        }
        Ok(inventory.numbered())
    }
}

pub(super) fn scan<'a>(member: &Member<'a>, elf: &Elf<'a>) -> Result<Vec<FatBinary<'a>>> {
    let mut found = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        let is_data =
            section.header.sh_type == abi::SHT_PROGBITS && !section.has_flag(abi::SHF_EXECINSTR);
        if is_data && !holds_containers(section) && !section.name.starts_with(b".debug_") {
            let site = Site { member, section: Some((index, &section.name)), is_link_input: false };
            scan_section(&site, elf.contents(index)?, &mut found).within(|| section.place())?;
        }
    }
    Ok(found)
}

fn scan_section<'a>(
    site: &Site<'_, '_>,
    data: &'a [u8],
    found: &mut Vec<FatBinary<'a>>,
) -> Result<()> {
    const BLOCK: usize = 1 << 16;
    let finders = MAGIC_NUMBERS.map(Finder::new);
    let (mut offset, mut false_starts) = (0, 0);
    // Searching block by block never reads far into a container, which is stepped over.
    while offset < data.len() {
        let mut end = data.len().min(offset + BLOCK);
        let block_end = end;
        for finder in &finders {
            let window = &data[offset..data.len().min(end + finder.needle().len() - 1)];
            end = finder.find(window).map_or(end, |at| offset + at);
        }
        offset = end;
        if end == block_end {
            continue;
        }
        match site.read_one(&data[offset..]).ok().filter(is_genuine) {
            Some(fat_binary) => {
                offset += fat_binary.stored.len();
                found.push(fat_binary);
            }
            None if false_starts == MAX_FALSE_STARTS => {
                bail!(
                    "more than {MAX_FALSE_STARTS} places start like a container and are none; list it without --scan"
                )
            }
            None => (offset, false_starts) = (offset + 1, false_starts + 1),
        }
    }
    Ok(())
}

/// Its sizes add up, or it would not have been read. Each image must also be what its header says.
fn is_genuine(fat_binary: &FatBinary<'_>) -> bool {
    let is_sound = |image: &Image| {
        if fat_binary.container != Container::NvFatbin {
            return image.kind != Kind::None && !image.triple.is_empty();
        }
        let stored = &fat_binary.stored[image.range.clone()];
        match (image.compression, image.format) {
            (Compression::Zstd, _) => stored.starts_with(ZSTD_MAGIC),
            // A block starts with literals, after their count.
            (Compression::Lz4, Format::Cubin) => {
                memchr::memmem::find(&stored[..stored.len().min(32)], b"\x7fELF").is_some()
            }
            (Compression::None, Format::Cubin) => format_of(stored).0 == Format::Cubin,
            (Compression::None, Format::Ptx) => stored
                .first()
                .is_some_and(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()),
            _ => !stored.is_empty(),
        }
    };
    let is_known = |image: &Image| {
        fat_binary.container != Container::NvFatbin || image.format != Format::Unknown
    };
    fat_binary.images.iter().any(is_known) && fat_binary.images.iter().all(is_sound)
}
