//! NVIDIA's fatbin. The layout is not documented; this reading agrees with cuobjdump.
//!
//! ```text
//! header  u32 0xBA55ED50  u16 version  u16 header size  u64 size of the entries
//! entry    0 u16 kind             4 u32 header size    8 u64 padded payload size
//!         16 u32 compressed size 24 u16 minor, major  28 u32 architecture
//!         32 u32 name offset, length                  40 u64 flags   56 u64 inflated size
//! ```

use super::bytes::{Fields, slice};
use super::compressed::Compression;
use crate::Result;
use crate::error::bail;

pub const MAGIC: &[u8] = b"\x50\xed\x55\xba";
const HEADER_SIZE: u16 = 16;
const MIN_ENTRY_HEADER_SIZE: u32 = 64;

pub const KIND_PTX: u16 = 1;
pub const KIND_CUBIN: u16 = 2;
pub const KIND_LTO_IR: u16 = 8;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_ARCH_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY_SPECIFIC: u64 = 0x20_0000;

pub struct Entry<'a> {
    pub kind: u16,
    /// Like `sm_90a`, for PTX too.
    pub target: String,
    pub compression: Compression,
    /// Without the padding that follows compressed data.
    pub payload: &'a [u8],
    pub inflated_size: u64,
}

pub struct Fatbin<'a> {
    pub entries: Vec<Entry<'a>>,
    pub size: usize,
}

/// Reads the fatbin that `data` starts with, touching only its headers.
pub fn parse(data: &[u8]) -> Result<Fatbin<'_>> {
    let mut header = Fields::at(data, MAGIC.len() as u64, "the fatbin's header");
    let (version, header_size, entries_size) = (header.u16()?, header.u16()?, header.u64()?);
    if (version, header_size) != (1, HEADER_SIZE) {
        bail!("fatbin of version {version} with a header of {header_size} bytes; fatsaw reads version 1");
    }
    let mut rest = slice(data, header.offset(), entries_size, "the fatbin")?;
    let size = usize::from(HEADER_SIZE) + rest.len();
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (entry, size) = parse_entry(rest)?;
        entries.push(entry);
        rest = &rest[size..];
    }
    Ok(Fatbin { entries, size })
}

fn parse_entry(data: &[u8]) -> Result<(Entry<'_>, usize)> {
    let field = |offset| Fields::at(data, offset, "a fatbin entry's header");
    let (kind, header_size, flags) = (field(0).u16()?, field(4).u32()?, field(40).u64()?);
    if header_size < MIN_ENTRY_HEADER_SIZE {
        bail!("damaged fatbin: an entry's header claims {header_size} bytes");
    }
    let padded = slice(data, header_size.into(), field(8).u64()?, "a fatbin entry")?;
    let compression = match flags {
        // LTO-IR has an encoding of its own, whatever its flags say.
        _ if kind == KIND_LTO_IR => Compression::None,
        _ if flags & FLAG_ZSTD != 0 => Compression::Zstd,
        _ if flags & FLAG_LZ4 != 0 => Compression::Lz4,
        _ => Compression::None,
    };
    let (payload, inflated_size) = match compression {
        Compression::None => (padded, padded.len() as u64),
        _ => (slice(padded, 0, field(16).u32()?.into(), "a fatbin entry's compressed data")?, field(56).u64()?),
    };
    let suffix = match flags {
        _ if flags & FLAG_ARCH_SPECIFIC != 0 => "a",
        _ if flags & FLAG_FAMILY_SPECIFIC != 0 => "f",
        _ => "",
    };
    let target = format!("sm_{}{suffix}", field(28).u32()?);
    Ok((Entry { kind, target, compression, payload, inflated_size }, header_size as usize + padded.len()))
}
