//! No container at all: the file is the image.

use super::definition::{ContainerDefinition, EntryEdit, FIELD_ALIGNMENT, Producer, SetExtent};
use crate::Result;
use crate::format::bytes::Rope;

pub const DEFINITION: ContainerDefinition = ContainerDefinition {
    plural: "bare images",
    producer: Producer::Unknown,
    set_extent: SetExtent::Container,
    header_decides_format: false,
    alignment: FIELD_ALIGNMENT,
    reader: None,
    inflater: None,
    rebuild: Some(rebuild),
    compressor: None,
};

fn rebuild<'a>(stored: &'a [u8], edits: &[EntryEdit<'a>]) -> Result<Rope<'a>> {
    let mut out = Rope::default();
    if let Some(image) = edits.first().and_then(|edit| edit.apply(stored)) {
        out.push(image);
    }
    Ok(out)
}
