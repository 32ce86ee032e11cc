//! Builds a string table in which names that shared bytes in the input still share them.

use crate::Result;
use crate::error::Within;
use crate::format::bytes::offset_in;

/// The table for `names`, and each name's offset in it.
///
/// Compilers store `f`, `.text.f` and `.rela.text.f` once. Names that end at the same byte of
/// `input` are such suffixes, so sorting numbers finds them with no string compared or hashed.
pub fn build(input: &[u8], names: &[&[u8]]) -> Result<(Vec<u8>, Vec<u32>)> {
    let end_of =
        |index: usize, name: &[u8]| offset_in(input, name).map_or(input.len() + 1 + index, |start| start + name.len());
    let named = names.iter().enumerate().filter(|(_, name)| !name.is_empty());
    let mut order: Vec<_> =
        named.map(|(index, name)| (end_of(index, name), std::cmp::Reverse(name.len()), index)).collect();
    order.sort_unstable();

    let (mut table, mut offsets) = (vec![0], vec![0; names.len()]);
    for sharing in order.chunk_by(|a, b| a.0 == b.0) {
        table.extend(names[sharing[0].2]);
        for &(_, length, index) in sharing {
            offsets[index] = u32::try_from(table.len() - length.0).within(|| "the string table is too large")?;
        }
        table.push(0);
    }
    Ok((table, offsets))
}
