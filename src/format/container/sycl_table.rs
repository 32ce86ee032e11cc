//! The finished images of a SYCL library, which lie one after another in a section whose name is a
//! bundle id. The section `.tgtimg` has the address and the size of each image, as two words.

use std::collections::HashMap;

use zstd::zstd_safe;

use super::bundle::describe;
use super::definition::{
    ContainerContents, ContainerDefinition, FIELD_ALIGNMENT, Producer, SetExtent,
};
use crate::Result;
use crate::error::{bail, error};
use crate::format::bundle;
use crate::format::bytes::slice;
use crate::format::compressed::{Compression, ZSTD_MAGIC};
use crate::format::elf::pointer::{AddressMap, Pointee, Spot};
use crate::format::elf::{Elf, Section, abi};

const TABLE_SECTION: &[u8] = b".tgtimg";
const MAX_IMAGES: u64 = 1 << 20;

pub const DEFINITION: ContainerDefinition = ContainerDefinition {
    plural: "SYCL's image tables",
    producer: Producer::Unknown,
    set_extent: SetExtent::Container,
    header_decides_format: false,
    alignment: FIELD_ALIGNMENT,
    reader: None,
    inflater: None,
    rebuild: None,
    compressor: None,
};

/// Whether `section` holds finished SYCL images. An rdc object has a section of the same name, but
/// that section is not loaded.
pub fn holds_images(section: &Section<'_>) -> bool {
    let id = section.name.strip_prefix(bundle::MAGIC);
    id.is_some_and(|id| id.starts_with(b"sycl-")) && section.has_flag(abi::SHF_ALLOC)
}

/// The offset and the size of each listed image, by the index of its section.
pub struct SyclTable(HashMap<usize, Vec<(u64, u64)>>);

impl SyclTable {
    pub fn of(elf: &Elf<'_>) -> Result<Self> {
        let mut places: HashMap<_, Vec<_>> = HashMap::new();
        let Some(section) = elf.section_named(TABLE_SECTION) else { return Ok(Self(places)) };
        let word_size = elf.word_size();
        let count = elf.sections[section].data.len() as u64 / (2 * word_size);
        if count > MAX_IMAGES {
            bail!("section .tgtimg is over the limit of {MAX_IMAGES} images");
        }

        let pointers = elf.pointers(|it| *it.name == *TABLE_SECTION)?.into_iter();
        let mut relocated: HashMap<_, _> = pointers.map(|it| (it.at, it.to)).collect();
        let addresses = AddressMap::of(elf);
        for row in 0..count {
            let [address, size] =
                [0, 1].map(|word| Spot { section, offset: (2 * row + word) * word_size });
            let pointee = relocated.remove(&address);
            let pointee = pointee.or_else(|| Some(addresses.pointee(elf.word(address)?)));
            if let (Some(Pointee::Here(start)), Some(size @ 1..)) = (pointee, elf.word(size)) {
                places.entry(start.section).or_default().push((start.offset, size));
            }
        }
        Ok(Self(places))
    }

    /// Reads the section `data`, whose name ends in `id`. If the table lists nothing there, the
    /// whole section is one image.
    pub fn read<'a>(
        &self,
        section: usize,
        id: &[u8],
        data: &'a [u8],
    ) -> Result<ContainerContents<'a>> {
        let whole = vec![(0, data.len() as u64)];
        let id = bundle::Id::parse(id);
        let mut unread_size = data.len();
        let mut entries = Vec::new();
        for &(offset, size) in self.0.get(&section).unwrap_or(&whole) {
            // For a zstd frame, the table may have the inflated size.
            let rest = data.get(offset as usize..).filter(|rest| rest.starts_with(ZSTD_MAGIC));
            let frame_size = rest.and_then(|rest| zstd_safe::find_frame_compressed_size(rest).ok());
            let size = frame_size.map_or(size, |size| size as u64);
            let image = slice(data, offset, size, "an image that .tgtimg lists")?;
            // Images that overlap could make a small file take unbounded time.
            unread_size = unread_size
                .checked_sub(image.len())
                .ok_or_else(|| error!("the images that .tgtimg lists overlap"))?;
            let entry = describe(data, image, &id);
            entries.push(match zstd_safe::get_frame_content_size(image) {
                Ok(Some(size)) => entry.compressed(Compression::Zstd, size),
                _ => entry,
            });
        }
        Ok(ContainerContents { size: data.len(), entries, host: None })
    }
}
