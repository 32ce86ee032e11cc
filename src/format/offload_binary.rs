//! LLVM's OffloadBinary: the container of the new offload driver.
//!
//! ```text
//! header  10 FF 10 AD  u32 version  u64 size  u64 entry offset  u64 entry size (v1) or count
//!         u64 inflated size (from v3 on)
//! entry   u16 image kind  u16 offload kind  u32 flags  u64 strings offset  u64 string count
//!         u64 image offset  u64 image size
//! string  u64 key offset  u64 value offset  u64 value size (from v2 on)
//! ```
//!
//! If the inflated size is not 0, all that follows the header is one zstd or zlib stream. `size` is
//! then the stored size. The inflated size and all offsets count the header.

use super::bytes::{Fields, c_string, slice};
use super::compressed::{Compression, ZSTD_MAGIC};
use crate::Result;
use crate::error::bail;

pub const MAGIC: &[u8] = b"\x10\xff\x10\xad";
const HEADER_SIZE: u64 = 32;
const V3_HEADER_SIZE: u64 = 40;
const ENTRY_SIZE: u64 = 40;
const V1_STRING_ENTRY_SIZE: u64 = 16;
const V2_STRING_ENTRY_SIZE: u64 = 24;
const ALIGNMENT: u64 = 8;

const MAX_ENTRIES: u64 = 1024;
/// LLVM writes three or four strings for an entry.
const MAX_STRINGS: u64 = 256;
/// The size limit of a key, a triple or a target.
const MAX_NAME_SIZE: usize = 1024;

/// From `OffloadKind` in LLVM's `OffloadBinary.h`.
pub const OFFLOAD_OPENMP: u16 = 1;

/// From `ImageKind` in LLVM's `OffloadBinary.h`.
pub const IMAGE_OBJECT: u16 = 1;
pub const IMAGE_BITCODE: u16 = 2;
pub const IMAGE_CUBIN: u16 = 3;
pub const IMAGE_PTX: u16 = 5;
pub const IMAGE_SPIRV: u16 = 6;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OffloadBinaryEntry<'a> {
    pub image_kind: u16,
    pub offload_kind: u16,
    pub flags: u32,
    pub strings: Vec<(&'a [u8], &'a [u8])>,
    pub data: &'a [u8],
}

impl<'a> OffloadBinaryEntry<'a> {
    pub fn string(&self, key: &str) -> &'a [u8] {
        self.strings
            .iter()
            .find(|(name, _)| *name == key.as_bytes())
            .map_or(&[], |(_, value)| value)
    }
}

pub struct OffloadBinary<'a> {
    pub entries: Vec<OffloadBinaryEntry<'a>>,
    pub size: usize,
}

/// An OffloadBinary of version 3 whose contents are compressed.
pub struct CompressedBinary<'a> {
    pub method: Compression,
    /// The size without compression, including the header.
    pub inflated_size: u64,
    /// The stored bytes, including the header.
    pub stored: &'a [u8],
}

impl<'a> CompressedBinary<'a> {
    /// Returns `None` if the OffloadBinary that `data` starts with is not compressed.
    pub fn parse(data: &'a [u8]) -> Result<Option<Self>> {
        let mut header = Fields::at(data, MAGIC.len() as u64, "the OffloadBinary's header");
        if header.u32()? != 3 {
            return Ok(None);
        }
        let size = header.u64()?;
        let _entries_at = header.u64()?;
        let _count = header.u64()?;
        let inflated_size = header.u64()?;
        if inflated_size == 0 {
            return Ok(None);
        }
        if size.min(inflated_size) < V3_HEADER_SIZE {
            bail!("a compressed OffloadBinary claims to be smaller than its header");
        }
        let stored = slice(data, 0, size, "the OffloadBinary")?;
        let is_zstd = stored[V3_HEADER_SIZE as usize..].starts_with(ZSTD_MAGIC);
        let method = if is_zstd { Compression::Zstd } else { Compression::Zlib };
        Ok(Some(Self { method, inflated_size, stored }))
    }

    /// Returns the same container without compression.
    pub fn inflate(&self) -> Result<Vec<u8>> {
        let (header, stream) = self.stored.split_at(V3_HEADER_SIZE as usize);
        let body = self.method.inflate(stream, self.inflated_size - V3_HEADER_SIZE)?;
        Ok(with_sizes(header, &body, 0))
    }
}

/// Joins a header of version 3 and what follows it, and corrects the header's sizes.
fn with_sizes(header: &[u8], body: &[u8], inflated_size: u64) -> Vec<u8> {
    let mut out = [header, body].concat();
    let size = out.len() as u64;
    out[8..16].copy_from_slice(&size.to_le_bytes());
    out[HEADER_SIZE as usize..header.len()].copy_from_slice(&inflated_size.to_le_bytes());
    out
}

/// Reads the uncompressed OffloadBinary that `data` starts with.
pub fn parse(data: &[u8]) -> Result<OffloadBinary<'_>> {
    let mut header = Fields::at(data, MAGIC.len() as u64, "the OffloadBinary's header");
    let version = header.u32()?;
    let size = header.u64()?;
    let entries_at = header.u64()?;
    let size_or_count = header.u64()?;
    let data = slice(data, 0, size, "the OffloadBinary")?;
    slice(data, 0, HEADER_SIZE, "the OffloadBinary's header")?;

    let count = match version {
        1 => {
            slice(data, entries_at, size_or_count, "the OffloadBinary's entry")?;
            1
        }
        2 | 3 if size_or_count > MAX_ENTRIES => {
            bail!(
                "an OffloadBinary claims {size_or_count} entries, which is over the limit of \
                 {MAX_ENTRIES}"
            )
        }
        2 | 3 => size_or_count,
        _ => bail!("OffloadBinary of version {version}; fatsaw reads versions 1 to 3"),
    };
    let mut table = Fields::at(data, entries_at, "the OffloadBinary's entry");
    let entries =
        (0..count).map(|_| parse_entry(data, &mut table, version)).collect::<Result<_>>()?;
    Ok(OffloadBinary { entries, size: data.len() })
}

fn parse_entry<'a>(
    data: &'a [u8],
    entry: &mut Fields<'a>,
    version: u32,
) -> Result<OffloadBinaryEntry<'a>> {
    let image_kind = entry.u16()?;
    let offload_kind = entry.u16()?;
    let flags = entry.u32()?;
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
    Ok(OffloadBinaryEntry { image_kind, offload_kind, flags, strings, data })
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

/// Returns a version 1 container for `entry`, which every LLVM reads, and the image's offset in it.
pub fn write(entry: &OffloadBinaryEntry<'_>) -> (Vec<u8>, usize) {
    let table_at = HEADER_SIZE + ENTRY_SIZE;
    let text_at = table_at + V1_STRING_ENTRY_SIZE * entry.strings.len() as u64;
    let mut table = Vec::new();
    let mut text = vec![0];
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

/// Returns a compressed container of version 3 for `entries`.
pub fn write_compressed(
    entries: &[OffloadBinaryEntry<'_>],
    method: Compression,
    level: Option<u8>,
) -> Result<Vec<u8>> {
    let string_count: u64 = entries.iter().map(|entry| entry.strings.len() as u64).sum();
    let strings_at = V3_HEADER_SIZE + ENTRY_SIZE * entries.len() as u64;
    let blobs_at = strings_at + V2_STRING_ENTRY_SIZE * string_count;
    let mut table = Vec::new();
    let mut strings = Vec::new();
    let mut blobs = Vec::new();
    let mut add_blob = |blob: &[u8]| {
        let offset = blobs_at + blobs.len() as u64;
        blobs.extend(blob);
        // Each key ends in a NUL, and each image is aligned.
        blobs.resize((blobs.len() + 1).next_multiple_of(ALIGNMENT as usize), 0);
        offset
    };

    for entry in entries {
        table.extend([entry.image_kind, entry.offload_kind].map(u16::to_le_bytes).as_flattened());
        table.extend(entry.flags.to_le_bytes());
        let own_strings = [strings_at + strings.len() as u64, entry.strings.len() as u64];
        for &(key, value) in &entry.strings {
            let row = [add_blob(key), add_blob(value), value.len() as u64];
            strings.extend(row.map(u64::to_le_bytes).as_flattened());
        }
        let image = [add_blob(entry.data), entry.data.len() as u64];
        table.extend([own_strings, image].concat().into_iter().flat_map(u64::to_le_bytes));
    }

    let body = [table, strings, blobs].concat();
    let fields = [0, V3_HEADER_SIZE, entries.len() as u64, 0].map(u64::to_le_bytes);
    let header = [MAGIC, &3u32.to_le_bytes(), fields.as_flattened()].concat();
    Ok(with_sizes(&header, &method.deflate(&body, level)?, V3_HEADER_SIZE + body.len() as u64))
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
            let key = blob(9);
            let value = blob(40);
            let data = blob(300);
            let strings = vec![(&key[..], &value[..]), (&b"arch"[..], &b"gfx90a"[..])];
            let entry = OffloadBinaryEntry {
                image_kind: random.u16(..),
                offload_kind: 1,
                flags: random.u32(..),
                strings,
                data: &data,
            };
            let (written, image_at) = write(&entry);
            assert!(written[image_at..].starts_with(&data));
            assert_eq!(parse(&written).unwrap().entries, std::slice::from_ref(&entry));
            assert!(parse(&written[..random.usize(..written.len())]).is_err());

            let entries = vec![entry; random.usize(1..4)];
            let method = [Compression::Zlib, Compression::Zstd][random.usize(..2)];
            let written = write_compressed(&entries, method, Some(1)).unwrap();
            let inflated = CompressedBinary::parse(&written).unwrap().unwrap().inflate().unwrap();
            assert_eq!(parse(&inflated).unwrap().entries, entries);
            assert!(CompressedBinary::parse(&written[..random.usize(..written.len())]).is_err());
        }
    }
}
