//! The record that holds all strings of a metadata block. Its blob has the lengths of the strings,
//! and then their text at an offset that the record gives.

use crate::Result;
use crate::format::bitcode::codes::metadata::STRINGS;
use crate::format::bitcode::stream::Bits;
use crate::format::bitcode::writer::BitWriter;
use crate::format::bytes::slice;

/// The width of the chunks in which the length of a string is stored.
const LENGTH_WIDTH: u32 = 6;

pub(super) fn read(blob: &[u8], count: u64, text_at: u64) -> Result<Vec<&[u8]>> {
    let mut lengths = Bits::new(slice(blob, 0, text_at, "metadata strings")?);
    let mut strings = Vec::new();
    let mut at = text_at;
    for _ in 0..count {
        let string = slice(blob, at, lengths.vbr(LENGTH_WIDTH)?, "a metadata string")?;
        at += string.len() as u64;
        strings.push(string);
    }
    Ok(strings)
}

pub(super) fn write(block: &mut BitWriter<'_>, strings: &[&[u8]]) {
    if strings.is_empty() {
        return;
    }
    let mut lengths = BitWriter::block_body();
    for string in strings {
        lengths.vbr(string.len() as u64, LENGTH_WIDTH);
    }
    let mut blob = lengths.finish().to_vec();
    let text_at = blob.len() as u64;
    blob.extend(strings.concat());
    block.blob(STRINGS, &[strings.len() as u64, text_at], blob);
}
