//! Builds a string table in which names that shared bytes in the input still share them.

use std::cmp::Reverse;

use crate::Result;
use crate::error::Within;
use crate::format::bytes::offset_in;

/// A table may keep this many unused bytes if that saves its names from moving.
const TOLERATED_WASTE: usize = 512;

/// Names sort so that each is followed by its suffixes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PlacedName {
    /// The offset at which the name ends in the input. A new name gets a number of its own, past
    /// the input's end.
    end: usize,
    length: Reverse<usize>,
    index: usize,
}

/// Returns the table for `names` that takes the place of `old_table`, and each name's offset in it.
///
/// Compilers store `f`, `.text.f` and `.rela.text.f` once. Names that end at the same byte of
/// `input` are such suffixes, so sorting numbers finds them with no string compared or hashed.
pub fn build(input: &[u8], old_table: &[u8], names: &[&[u8]]) -> Result<(Vec<u8>, Vec<u32>)> {
    if let Some(kept) = keep_offsets(input, offset_in(input, old_table), names) {
        return Ok(kept);
    }

    let mut order = Vec::new();
    for (index, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        let end = match offset_in(input, name) {
            Some(start) => start + name.len(),
            None => input.len() + 1 + index,
        };
        order.push(PlacedName { end, length: Reverse(name.len()), index });
    }
    order.sort_unstable();

    let mut table = vec![0];
    let mut offsets = vec![0; names.len()];
    for sharing in order.chunk_by(|a, b| a.end == b.end) {
        table.extend(names[sharing[0].index]);
        for &PlacedName { length: Reverse(length), index, .. } in sharing {
            offsets[index] =
                u32::try_from(table.len() - length).within(|| "the string table is too large")?;
        }
        table.push(0);
    }
    Ok((table, offsets))
}

/// Returns a table in which each name keeps its offset, if all names still lie close together in
/// `input`. Only the dead bytes between the names are cleared, so the symbol and section tables
/// barely change.
fn keep_offsets(
    input: &[u8],
    table_start: Option<usize>,
    names: &[&[u8]],
) -> Option<(Vec<u8>, Vec<u32>)> {
    let mut first = usize::MAX;
    let mut end = 0;
    let mut total = 0;
    for name in names.iter().filter(|name| !name.is_empty()) {
        let start = offset_in(input, name)?;
        first = first.min(start);
        end = end.max(start + name.len() + 1);
        total += name.len() + 1;
    }

    // Offset 0 is the empty name, so no other name may start there.
    let base = table_start?;
    let size = end.checked_sub(base)?;
    if first <= base || size > total + TOLERATED_WASTE || u32::try_from(size).is_err() {
        return None;
    }

    let mut table = vec![0; size];
    let mut offsets = vec![0; names.len()];
    for (name, offset) in names.iter().zip(&mut offsets).filter(|(name, _)| !name.is_empty()) {
        let start = offset_in(input, name)? - base;
        table[start..][..name.len()].copy_from_slice(name);
        *offset = start as u32;
    }

    // In a damaged file, one name may run on into another.
    for (name, &offset) in names.iter().zip(&offsets) {
        if table[offset as usize + name.len()] != 0 {
            return None;
        }
    }
    Some((table, offsets))
}
