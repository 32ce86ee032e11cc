//! LLVM's OffloadBinary: the container of the new offload driver.
//!
//! ```text
//! header  10 FF 10 AD  u32 version  u64 size  u64 entry offset  u64 entry size (v1) or count (v2)
//! entry   u16 image kind  u16 offload kind  u32 flags  u64 strings offset  u64 string count
//!         u64 image offset  u64 image size
//! string  u64 key offset  u64 value offset  u64 value size (v2 only)
//! ```

use super::bytes::{Fields, c_string, slice};
use crate::Result;
use crate::error::bail;

pub const MAGIC: &[u8] = b"\x10\xff\x10\xad";
const HEADER_SIZE: u64 = 32;
const ENTRY_SIZE: u64 = 40;
const V1_STRING_ENTRY_SIZE: u64 = 16;
const ALIGNMENT: u64 = 8;

const MAX_ENTRIES: u64 = 1024;
/// LLVM writes three or four strings for an entry.
const MAX_STRINGS: u64 = 256;
/// This limits a key, a triple or a target.
const MAX_NAME_SIZE: usize = 1024;

/// From `OffloadKind` in LLVM's `OffloadBinary.h`.
pub const OFFLOAD_OPENMP: u16 = 1;

/// From `ImageKind` there.
pub const IMAGE_OBJECT: u16 = 1;
pub const IMAGE_BITCODE: u16 = 2;
pub const IMAGE_CUBIN: u16 = 3;
pub const IMAGE_PTX: u16 = 5;
pub const IMAGE_SPIRV: u16 = 6;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry<'a> {
    pub image_kind: u16,
    pub offload_kind: u16,
    pub flags: u32,
    pub strings: Vec<(&'a [u8], &'a [u8])>,
    pub data: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn string(&self, key: &str) -> &'a [u8] {
        self.strings
            .iter()
            .find(|(name, _)| *name == key.as_bytes())
            .map_or(&[], |(_, value)| value)
    }
}

pub struct OffloadBinary<'a> {
    pub entries: Vec<Entry<'a>>,
    pub size: usize,
}

/// Reads the OffloadBinary that `data` starts with.
pub fn parse(data: &[u8]) -> Result<OffloadBinary<'_>> {
    let mut header = Fields::at(data, MAGIC.len() as u64, "the OffloadBinary's header");
    let (version, size, entries_at, size_or_count) =
        (header.u32()?, header.u64()?, header.u64()?, header.u64()?);
    let data = slice(data, 0, size, "the OffloadBinary")?;
    slice(data, 0, HEADER_SIZE, "the OffloadBinary's header")?;

    let count = match version {
        1 => {
            slice(data, entries_at, size_or_count, "the OffloadBinary's entry")?;
            1
        }
        2 if size_or_count > MAX_ENTRIES => {
            bail!(
                "an OffloadBinary claims {size_or_count} entries, which is over the limit of \
                 {MAX_ENTRIES}"
            )
        }
        2 => size_or_count,
        _ => bail!("OffloadBinary of version {version}; fatsaw reads versions 1 and 2"),
    };
    let mut table = Fields::at(data, entries_at, "the OffloadBinary's entry");
    let entries =
        (0..count).map(|_| parse_entry(data, &mut table, version)).collect::<Result<_>>()?;
    Ok(OffloadBinary { entries, size: data.len() })
}

fn parse_entry<'a>(data: &'a [u8], entry: &mut Fields<'a>, version: u32) -> Result<Entry<'a>> {
    let (image_kind, offload_kind, flags) = (entry.u16()?, entry.u16()?, entry.u32()?);
    let mut table = Fields::at(data, entry.u64()?, "the OffloadBinary's string table");
    let count = entry.u64()?;
    if count > MAX_STRINGS {
        bail!(
            "an OffloadBinary entry claims {count} strings, which is over the limit of \
             {MAX_STRINGS}"
        );
    }

    let mut strings = Vec::new();
    for _ in 0..count {
        strings.push(parse_string(data, &mut table, version)?);
    }
    let data = slice(data, entry.u64()?, entry.u64()?, "the OffloadBinary's image")?;
    Ok(Entry { image_kind, offload_kind, flags, strings, data })
}

/// Returns the key and the value of the next row of an entry's string table.
fn parse_string<'a>(
    data: &'a [u8],
    table: &mut Fields<'a>,
    version: u32,
) -> Result<(&'a [u8], &'a [u8])> {
    // Searching further than the limit for the end of each key would take quadratic time.
    let key_at = table.u64()?;
    let near_key = data.get(..(key_at as usize).saturating_add(MAX_NAME_SIZE + 1)).unwrap_or(data);
    let key = c_string(near_key, key_at, "an OffloadBinary key")?;
    let value = match version {
        1 => c_string(data, table.u64()?, "an OffloadBinary value")?,
        _ => slice(data, table.u64()?, table.u64()?, "an OffloadBinary value")?,
    };

    let is_name = matches!(key, b"triple" | b"arch");
    if key.len() > MAX_NAME_SIZE || (is_name && value.len() > MAX_NAME_SIZE) {
        bail!(
            "an OffloadBinary has a key, triple or target that is over the limit of \
             {MAX_NAME_SIZE} bytes"
        );
    }
    Ok((key, value))
}

/// A version 1 container for `entry`, which every LLVM reads, and the image's offset in it.
pub fn write(entry: &Entry<'_>) -> (Vec<u8>, usize) {
    let table_at = HEADER_SIZE + ENTRY_SIZE;
    let text_at = table_at + V1_STRING_ENTRY_SIZE * entry.strings.len() as u64;
    let (mut table, mut text) = (Vec::new(), vec![0]);
    for string in entry.strings.iter().flat_map(|&(key, value)| [key, value]) {
        table.extend((text_at + text.len() as u64).to_le_bytes());
        text.extend(string);
        text.push(0);
    }
    let image_at = (text_at + text.len() as u64).next_multiple_of(ALIGNMENT);
    let image_size = entry.data.len() as u64;
    let size = (image_at + image_size).next_multiple_of(ALIGNMENT);

    let mut out = [MAGIC, &1u32.to_le_bytes()].concat();
    out.extend([size, HEADER_SIZE, ENTRY_SIZE].map(u64::to_le_bytes).as_flattened());
    out.extend([entry.image_kind, entry.offload_kind].map(u16::to_le_bytes).as_flattened());
    out.extend(entry.flags.to_le_bytes());
    out.extend(
        [table_at, entry.strings.len() as u64, image_at, image_size]
            .map(u64::to_le_bytes)
            .as_flattened(),
    );
    out.extend(table);
    out.extend(text);
    out.resize(image_at as usize, 0);
    out.extend(entry.data);
    out.resize(size as usize, 0);
    (out, image_at as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_containers_read_back_and_cut_ones_do_not() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut blob =
                |most| (0..random.usize(..most)).map(|_| random.u8(1..)).collect::<Vec<u8>>();
            let (key, value, data) = (blob(9), blob(40), blob(300));
            let strings = vec![(&key[..], &value[..]), (&b"arch"[..], &b"gfx90a"[..])];
            let entry = Entry {
                image_kind: random.u16(..),
                offload_kind: 1,
                flags: random.u32(..),
                strings,
                data: &data,
            };
            let (written, image_at) = write(&entry);
            assert!(written[image_at..].starts_with(&data));
            assert_eq!(parse(&written).unwrap().entries, [entry]);
            assert!(parse(&written[..random.usize(..written.len())]).is_err());
        }
    }
}
