//! A section whose name is a bundle id. It has no header, and holds the module for one target, or
//! several such modules that `ld -r` has joined.

use super::bundle::describe;
use super::definition::{
    ContainerContents, ContainerDefinition, EntryEdit, FIELD_ALIGNMENT, Producer, SetExtent,
};
use crate::Result;
use crate::format::bytes::Rope;
use crate::format::{bitcode, bundle};

pub const DEFINITION: ContainerDefinition = ContainerDefinition {
    plural: "rdc sections",
    producer: Producer::OldDriver,
    set_extent: SetExtent::Object,
    header_decides_format: false,
    alignment: FIELD_ALIGNMENT,
    reader: None,
    inflater: None,
    rebuild: Some(rebuild),
    compressor: None,
};

/// Reads the section `data`, whose name ends in `id`. The section for the host has no entries.
pub fn read<'a>(id: &[u8], data: &'a [u8]) -> Result<ContainerContents<'a>> {
    let id = bundle::Id::parse(id);
    let mut entries = Vec::new();
    if !id.is_host() {
        for module in modules(data)? {
            entries.push(describe(data, module, &id));
        }
    }
    Ok(ContainerContents { size: data.len(), entries, host: None })
}

fn modules(data: &[u8]) -> Result<Vec<&[u8]>> {
    if !data.starts_with(bitcode::MAGIC) {
        return Ok(vec![data]);
    }
    Ok(bitcode::split(data)?.iter().map(|file| file.data).collect())
}

/// Rebuilds the section `stored` with `edits`. The result is empty if no module is left.
fn rebuild<'a>(stored: &'a [u8], edits: &[EntryEdit<'a>]) -> Result<Rope<'a>> {
    let mut out = Rope::default();
    for (module, edit) in modules(stored)?.into_iter().zip(edits) {
        if let Some(module) = edit.apply(module) {
            out.push(module);
        }
    }
    Ok(out)
}
