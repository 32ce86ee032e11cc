//! AMD's kpack archive as a container. `format/kpack.rs` gives its layout.

use super::definition::{
    ContainerContents, ContainerDefinition, ContainerEntry, ContainerOrigin, ContainerReader,
    FIELD_ALIGNMENT, Producer, SetExtent,
};
use crate::format::image_format::{AMD_TRIPLE, Format};
use crate::format::kpack;
use crate::text::raw;
use crate::{Kind, Result};

pub const DEFINITION: ContainerDefinition = ContainerDefinition {
    plural: "kpack archives",
    producer: Producer::Unknown,
    set_extent: SetExtent::Container,
    header_decides_format: false,
    alignment: FIELD_ALIGNMENT,
    reader: Some(ContainerReader {
        singular: "a kpack archive",
        magic: kpack::MAGIC,
        sections: &[],
        read,
    }),
    inflater: None,
    rebuild: None,
    compressor: None,
};

fn read(data: &[u8], _: ContainerOrigin) -> Result<ContainerContents<'_>> {
    let mut entries = Vec::new();
    for item in kpack::parse(data)? {
        let entry = ContainerEntry::new(
            data,
            item.stored,
            Kind::Hip,
            AMD_TRIPLE.to_owned(),
            raw(item.target),
        );
        let entry =
            ContainerEntry { stated_format: Format::CodeObject, key: Some(raw(item.key)), ..entry };
        entries.push(entry.compressed(item.compression, item.inflated_size));
    }
    Ok(ContainerContents { size: data.len(), entries, host: None })
}
