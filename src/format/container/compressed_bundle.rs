//! Clang's compressed bundle as a container. `format/compressed.rs` gives its layout.

use super::bundle::rebuild as rebuild_plain;
use super::definition::{
    Compressor, ContainerContents, ContainerDefinition, ContainerEntry, ContainerOrigin,
    ContainerReader, EntryEdit, IMAGE_START_SIZE, Inflater, Producer, Recompression, SetExtent,
    compress_to_fit,
};
use crate::error::bail;
use crate::format::bundle;
use crate::format::bytes::Rope;
use crate::format::compressed::{self, Compression};
use crate::format::image_format::Format;
use crate::{Kind, Result};

const MAX_HOST_SIZE: usize = 1 << 30;

pub const DEFINITION: ContainerDefinition = ContainerDefinition {
    plural: "compressed bundles",
    producer: Producer::OldDriver,
    set_extent: SetExtent::Container,
    header_decides_format: false,
    alignment: bundle::ALIGNMENT,
    reader: Some(ContainerReader {
        singular: "a bundle",
        magic: compressed::MAGIC,
        sections: &["hip_fatbin"],
        read,
    }),
    inflater: Some(Inflater { inflated_size, inflate }),
    rebuild: Some(rebuild),
    compressor: Some(Compressor { recompress, runtimes_note }),
};

/// Reads a compressed bundle. Only the start of each image is kept, so that listing needs little
/// memory.
fn read(data: &[u8], origin: ContainerOrigin) -> Result<ContainerContents<'_>> {
    let bundle = compressed::parse(data)?;
    let mut contents = ContainerContents { size: bundle.size, entries: Vec::new(), host: None };
    for entry in bundle.glimpse(|id| bytes_to_keep(id, origin))? {
        let id = bundle::Id::parse(&entry.id);
        if !id.is_host() {
            contents.entries.push(ContainerEntry {
                kind: Kind::of_bundle_id(&id.kind),
                triple: id.triple,
                target: id.target,
                stated_format: Format::Unknown,
                inflated_size: entry.range.len() as u64,
                range: entry.range,
                start: entry.start.into(),
                compression: bundle.method,
                key: None,
            });
        } else if origin == ContainerOrigin::File && entry.range.len() > MAX_HOST_SIZE {
            bail!(
                "its host code claims {} bytes, which is over the limit of 1 GiB",
                entry.range.len()
            );
        } else if !entry.start.is_empty() {
            contents.host = Some(entry.start.into());
        }
    }
    Ok(contents)
}

fn bytes_to_keep(id: &[u8], origin: ContainerOrigin) -> usize {
    if !bundle::Id::parse(id).is_host() {
        return IMAGE_START_SIZE;
    }
    match origin {
        ContainerOrigin::File => MAX_HOST_SIZE,
        ContainerOrigin::Section => 0,
    }
}

fn inflated_size(stored: &[u8]) -> Result<Option<u64>> {
    Ok(Some(compressed::parse(stored)?.inflated_size))
}

fn inflate(stored: &[u8]) -> Result<Vec<u8>> {
    compressed::parse(stored)?.inflate()
}

fn rebuild<'a>(stored: &'a [u8], edits: &[EntryEdit<'a>]) -> Result<Rope<'a>> {
    let old = compressed::parse(stored)?;
    let plain = rebuild_plain(&old.inflate()?, edits)?.to_vec();
    let new = compress_to_fit(stored, |level| {
        compressed::write(&plain, old.method, level, Some(old.version))
    })?;
    Ok(Rope::of(new))
}

fn recompress<'a>(stored: &'a [u8], wanted: &Recompression<'_>) -> Result<Option<Rope<'a>>> {
    let old = compressed::parse(stored)?;
    if wanted.method == Compression::None {
        return Ok(Some(Rope::of(old.inflate()?)));
    }

    // Version 1 crashes the first runtime that reads compressed bundles.
    let version = wanted.bundle_version.unwrap_or(old.version.max(2));
    if old.method == wanted.method && old.version == version && wanted.level.is_none() {
        return Ok(None);
    }
    let new = compressed::write(&old.inflate()?, wanted.method, wanted.level, Some(version))?;
    Ok(Some(Rope::of(new)))
}

fn runtimes_note(start: &[u8], _: Compression) -> &'static str {
    // The low byte of the version follows the magic number.
    if start.get(compressed::MAGIC.len()) == Some(&2) {
        "compressed bundles of version 2 load on ROCm 6.2 and later"
    } else {
        "compressed bundles of version 3 load on ROCm 7.1 and later; --bundle-version 2 suits \
         ROCm 6.2"
    }
}
