//! Builds a string table in which names that shared bytes in the input still share them.

use crate::Result;
use crate::error::Within;
use crate::format::bytes::offset_in;

/// The table for `names` that takes the place of `old_table`, and each name's offset in it.
///
/// Compilers store `f`, `.text.f` and `.rela.text.f` once. Names that end at the same byte of
/// `input` are such suffixes, so sorting numbers finds them with no string compared or hashed.
pub fn build(input: &[u8], old_table: &[u8], names: &[&[u8]]) -> Result<(Vec<u8>, Vec<u32>)> {
    if let Some(kept) = keep_offsets(input, offset_in(input, old_table), names) {
        return Ok(kept);
    }
    let end_of = |index: usize, name: &[u8]| {
        offset_in(input, name).map_or(input.len() + 1 + index, |start| start + name.len())
    };
    let named = names.iter().enumerate().filter(|(_, name)| !name.is_empty());
    let mut order: Vec<_> = named
        .map(|(index, name)| (end_of(index, name), std::cmp::Reverse(name.len()), index))
        .collect();
    order.sort_unstable();

    let (mut table, mut offsets) = (vec![0], vec![0; names.len()]);
    for sharing in order.chunk_by(|a, b| a.0 == b.0) {
        table.extend(names[sharing[0].2]);
        for &(_, length, index) in sharing {
            offsets[index] =
                u32::try_from(table.len() - length.0).within(|| "the string table is too large")?;
        }
        table.push(0);
    }
    Ok((table, offsets))
}

/// If all names still lie close together in `input`, each keeps its offset, and only
/// the dead bytes between them are cleared. The tables that point at them then barely change.
fn keep_offsets(
    input: &[u8],
    table_start: Option<usize>,
    names: &[&[u8]],
) -> Option<(Vec<u8>, Vec<u32>)> {
    const TOLERATED_WASTE: usize = 512;
    let (mut first, mut end, mut total) = (usize::MAX, 0, 0);
    for name in names.iter().filter(|name| !name.is_empty()) {
        let start = offset_in(input, name)?;
        (first, end, total) =
            (first.min(start), end.max(start + name.len() + 1), total + name.len() + 1);
    }
    // Offset 0 is the empty name.
    let base = table_start.filter(|&start| start < first)?;
    let size = end
        .checked_sub(base)
        .filter(|&size| size <= total + TOLERATED_WASTE && u32::try_from(size).is_ok())?;
    let (mut table, mut offsets) = (vec![0; size], vec![0; names.len()]);
    for (name, offset) in names.iter().zip(&mut offsets).filter(|(name, _)| !name.is_empty()) {
        let start = offset_in(input, name)? - base;
        table[start..][..name.len()].copy_from_slice(name);
        *offset = start as u32;
    }
    // In a damaged file, one name may run on into another.
    let ends = |(name, &offset): (&&[u8], &u32)| table[offset as usize + name.len()] == 0;
    names.iter().zip(&offsets).all(ends).then_some((table, offsets))
}
