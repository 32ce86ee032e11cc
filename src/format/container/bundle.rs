//! Clang's offload bundle as a container. `format/bundle.rs` gives its layout.

use super::definition::{
    Compressor, ContainerContents, ContainerDefinition, ContainerEntry, ContainerOrigin,
    ContainerReader, EntryEdit, Producer, Recompression, SetExtent,
};
use crate::format::bundle;
use crate::format::bytes::Rope;
use crate::format::compressed::{self, Compression};
use crate::{Kind, Result};

pub const DEFINITION: ContainerDefinition = ContainerDefinition {
    plural: "bundles",
    producer: Producer::OldDriver,
    set_extent: SetExtent::Container,
    header_decides_format: false,
    alignment: bundle::ALIGNMENT,
    reader: Some(ContainerReader {
        singular: "a bundle",
        magic: bundle::MAGIC,
        sections: &["hip_fatbin"],
        read,
    }),
    inflater: None,
    rebuild: Some(rebuild),
    compressor: Some(Compressor { recompress, runtimes_note }),
};

fn read(data: &[u8], _: ContainerOrigin) -> Result<ContainerContents<'_>> {
    let bundle = bundle::parse(data)?;
    let mut contents = ContainerContents { size: bundle.size, entries: Vec::new(), host: None };
    for entry in bundle.entries {
        let id = bundle::Id::parse(entry.id);
        if !id.is_host() {
            contents.entries.push(describe(data, entry.data, &id));
        } else if !entry.data.is_empty() {
            contents.host = Some(entry.data.into());
        }
    }
    Ok(contents)
}

/// Describes `image`, which is a part of `container`, by its bundle id.
pub fn describe<'a>(container: &[u8], image: &'a [u8], id: &bundle::Id) -> ContainerEntry<'a> {
    let kind = Kind::of_bundle_id(&id.kind);
    ContainerEntry::new(container, image, kind, id.triple.clone(), id.target.clone())
}

/// Rebuilds the bundle `stored` with `edits`. The host entry is not an image, so it has no edit and
/// always stays.
pub fn rebuild<'a>(stored: &'a [u8], edits: &[EntryEdit<'a>]) -> Result<Rope<'a>> {
    let old = bundle::parse(stored)?;
    let mut edits = edits.iter();
    let mut entries = Vec::new();
    for entry in old.entries {
        if bundle::Id::parse(entry.id).is_host() {
            entries.push(entry);
        } else if let Some(data) = edits.next().and_then(|edit| edit.apply(entry.data)) {
            entries.push(bundle::BundleEntry { data, ..entry });
        }
    }
    Ok(bundle::lay_out(&entries, old.alignment))
}

fn recompress<'a>(stored: &'a [u8], wanted: &Recompression<'_>) -> Result<Option<Rope<'a>>> {
    if wanted.method == Compression::None {
        return Ok(None);
    }
    let new = compressed::write(stored, wanted.method, wanted.level, wanted.bundle_version)?;
    Ok(Some(Rope::of(new)))
}

fn runtimes_note(_: &[u8], _: Compression) -> &'static str {
    "plain bundles load on every ROCm that knows their code"
}
