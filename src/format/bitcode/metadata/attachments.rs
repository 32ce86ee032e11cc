//! The metadata that is attached to a function and its instructions, as pairs of a kind and a node.

use crate::Result;
use crate::format::bitcode::codes::metadata::{ATTACHMENT, KIND};
use crate::format::bitcode::stream::{Block, BlockInfo, Cursor};
use crate::format::bitcode::writer::BitWriter;

/// Returns the id that a module's `METADATA_KIND` block gives to the kind `name`.
pub fn kind_named(mut kinds: Cursor<'_>, name: &[u8]) -> Result<Option<u64>> {
    while let Some(code) = kinds.next_record()? {
        if code == KIND && kinds.text().get(1..) == Some(name) {
            return Ok(kinds.operands.first().copied());
        }
    }
    Ok(None)
}

/// Splits an attachment record into the id of the instruction or global that it describes, if it
/// has one, and its pairs of a kind and a node.
pub(super) fn split(operands: &[u64]) -> (&[u64], &[[u64; 2]]) {
    let (subject, pairs) = operands.split_at(operands.len() % 2);
    (subject, pairs.as_chunks().0)
}

/// Returns the record without its pairs of `kind`, or `None` if no pair is left.
pub(super) fn record_without(operands: &[u64], kind: Option<u64>) -> Option<Vec<u64>> {
    let (subject, pairs) = split(operands);
    let pairs = Vec::from_iter(pairs.iter().filter(|&&[own, _]| Some(own) != kind).copied());
    (!pairs.is_empty()).then(|| [subject, pairs.as_flattened()].concat())
}

/// Returns a new body for a function's attachment block, without the attachments of `kind`.
pub fn without_kind<'a>(block: Block<'_>, info: &BlockInfo, kind: u64) -> Result<BitWriter<'a>> {
    let mut cursor = block.enter(info);
    let mut body = BitWriter::replacing(block);
    while let Some(code) = cursor.next_record()? {
        if code != ATTACHMENT {
            body.record(code, &cursor.operands);
        } else if let Some(operands) = record_without(&cursor.operands, Some(kind)) {
            body.record(code, &operands);
        }
    }
    Ok(body)
}
