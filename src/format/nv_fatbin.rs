//! NVIDIA's fatbin. The layout is not documented; this reading agrees with cuobjdump.
//!
//! ```text
//! header  u32 0xBA55ED50  u16 version  u16 header size  u64 size of the entries
//! entry   a header with the fields of `field_at`, and a payload
//! ```

use super::bytes::{Fields, Rope, slice};
use super::compressed::Compression;
use crate::Result;
use crate::error::{Within, bail};

pub const MAGIC: &[u8] = b"\x50\xed\x55\xba";
const VERSION: u16 = 1;
const HEADER_SIZE: u16 = 16;
const MIN_ENTRY_HEADER_SIZE: u32 = 64;
const MAX_ENTRIES: usize = 1 << 16;
pub const ALIGNMENT: u64 = 8;

pub const KIND_PTX: u16 = 1;
pub const KIND_CUBIN: u16 = 2;
pub const KIND_LTO_IR: u16 = 8;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_ARCH_SPECIFIC: u64 = 0x10_0000;
const FLAG_FAMILY_SPECIFIC: u64 = 0x20_0000;

/// The offsets of the fields in an entry's header.
mod field_at {
    /// A u16.
    pub const KIND: u64 = 0;
    /// A u32.
    pub const HEADER_SIZE: u64 = 4;
    /// A u64, the size of the payload with its padding.
    pub const PADDED_SIZE: u64 = 8;
    /// A u32, which is 0 without compression.
    pub const COMPRESSED_SIZE: u64 = 16;
    /// A u32, the offset of two more u32 that give the offset and the size of the options.
    pub const OPTIONS: u64 = 20;
    /// Two u16, the minor and then the major version.
    pub const VERSION: u64 = 24;
    /// A u32, such as 90 for `sm_90`. The offset and the length of a name follow, as two u32.
    pub const ARCHITECTURE: u64 = 28;
    /// A u64.
    pub const FLAGS: u64 = 40;
    /// A u64, which is 0 without compression.
    pub const INFLATED_SIZE: u64 = 56;
}

pub struct FatbinEntry<'a> {
    pub kind: u16,
    /// A name such as `sm_90a`, which has that form for PTX too.
    pub target: String,
    pub compression: Compression,
    /// The stored image, without the padding that follows compressed data.
    pub payload: &'a [u8],
    pub inflated_size: u64,
    pub header: &'a [u8],
    /// Header, payload and padding.
    pub stored: &'a [u8],
}

pub struct Fatbin<'a> {
    pub entries: Vec<FatbinEntry<'a>>,
    pub size: usize,
}

/// Reads the fatbin that `data` starts with, touching only its headers.
pub fn parse(data: &[u8]) -> Result<Fatbin<'_>> {
    let mut header = Fields::at(data, MAGIC.len() as u64, "the fatbin's header");
    let version = header.u16()?;
    let header_size = header.u16()?;
    let entries_size = header.u64()?;
    if (version, header_size) != (VERSION, HEADER_SIZE) {
        bail!(
            "fatbin of version {version} with a header of {header_size} bytes; fatsaw reads \
             version 1"
        );
    }

    let mut rest = slice(data, header.offset(), entries_size, "the fatbin")?;
    let size = usize::from(HEADER_SIZE) + rest.len();
    let mut entries = Vec::new();
    while !rest.is_empty() {
        if entries.len() == MAX_ENTRIES {
            bail!("damaged fatbin: it has more than {MAX_ENTRIES} entries");
        }
        let entry = parse_entry(rest)?;
        rest = &rest[entry.stored.len()..];
        entries.push(entry);
    }
    Ok(Fatbin { entries, size })
}

fn parse_entry(data: &[u8]) -> Result<FatbinEntry<'_>> {
    let kind = field(data, field_at::KIND).u16()?;
    let header_size = field(data, field_at::HEADER_SIZE).u32()?;
    let flags = field(data, field_at::FLAGS).u64()?;
    if header_size < MIN_ENTRY_HEADER_SIZE {
        bail!("damaged fatbin: an entry's header claims {header_size} bytes");
    }

    let padded_size = field(data, field_at::PADDED_SIZE).u64()?;
    let padded = slice(data, header_size.into(), padded_size, "a fatbin entry")?;
    let compression = compression_of(kind, flags);
    let (payload, inflated_size) = if compression == Compression::None {
        (padded, padded_size)
    } else {
        let size = field(data, field_at::COMPRESSED_SIZE).u32()?;
        let payload = slice(padded, 0, size.into(), "a fatbin entry's compressed data")?;
        (payload, field(data, field_at::INFLATED_SIZE).u64()?)
    };

    let architecture = field(data, field_at::ARCHITECTURE).u32()?;
    let target = format!("sm_{architecture}{}", target_suffix(flags));
    let header = &data[..header_size as usize];
    let stored = &data[..header.len() + padded.len()];
    Ok(FatbinEntry { kind, target, compression, payload, inflated_size, header, stored })
}

fn compression_of(kind: u16, flags: u64) -> Compression {
    if kind == KIND_LTO_IR {
        // LTO-IR has an encoding of its own, whatever its flags say.
        Compression::None
    } else if flags & FLAG_ZSTD != 0 {
        Compression::Zstd
    } else if flags & FLAG_LZ4 != 0 {
        Compression::Lz4
    } else {
        Compression::None
    }
}

fn target_suffix(flags: u64) -> &'static str {
    if flags & FLAG_ARCH_SPECIFIC != 0 {
        "a"
    } else if flags & FLAG_FAMILY_SPECIFIC != 0 {
        "f"
    } else {
        ""
    }
}

fn field(header: &[u8], offset: u64) -> Fields<'_> {
    Fields::at(header, offset, "a fatbin entry's header")
}

fn set_field(header: &mut [u8], offset: u64, value: &[u8]) {
    header[offset as usize..][..value.len()].copy_from_slice(value);
}

/// Returns a fatbin of `entries`, each of which has its header and its padding already.
pub fn write(entries: Rope<'_>) -> Rope<'_> {
    let header =
        [MAGIC, &VERSION.to_le_bytes(), &HEADER_SIZE.to_le_bytes(), &entries.len().to_le_bytes()]
            .concat();
    let mut out = Rope::of(header);
    out.append(entries);
    out
}

/// Returns an entry that holds `image`, with a copy of `header` whose sizes and flags are updated.
pub fn write_entry(
    header: &[u8],
    image: &[u8],
    compression: Compression,
    level: Option<u8>,
) -> Result<Vec<u8>> {
    let flag = match compression {
        Compression::None => 0,
        Compression::Lz4 => FLAG_LZ4,
        Compression::Zstd => FLAG_ZSTD,
        Compression::Zlib => {
            bail!("a fatbin cannot be compressed with zlib; its methods are zstd and lz4")
        }
    };
    let payload = compression.deflate(image, level)?;
    let padded = (payload.len() as u64).next_multiple_of(ALIGNMENT);
    let (deflated, inflated) = if flag == 0 { (0, 0) } else { (payload.len(), image.len() as u64) };
    let deflated = u32::try_from(deflated).within(|| "the image is too large to be compressed")?;
    let flags = field(header, field_at::FLAGS).u64()? & !(FLAG_LZ4 | FLAG_ZSTD) | flag;

    let mut out = [header, &payload].concat();
    set_field(&mut out, field_at::PADDED_SIZE, &padded.to_le_bytes());
    set_field(&mut out, field_at::COMPRESSED_SIZE, &deflated.to_le_bytes());
    set_field(&mut out, field_at::FLAGS, &flags.to_le_bytes());
    set_field(&mut out, field_at::INFLATED_SIZE, &inflated.to_le_bytes());
    out.resize(header.len() + padded as usize, 0);
    Ok(out)
}

/// Sets the version of PTX, or of the cubin ABI, that an entry's header announces.
pub fn set_version(header: &mut [u8], major: u16, minor: u16) {
    set_field(header, field_at::VERSION, [minor, major].map(u16::to_le_bytes).as_flattened());
}

/// Returns the options in an entry's header. From sm_100 on, a cubin's options are a copy of its
/// `.nv.compat` section.
pub fn options(header: &mut [u8]) -> Option<&mut [u8]> {
    let at = field(header, field_at::OPTIONS).u32().ok()?;
    if at < MIN_ENTRY_HEADER_SIZE {
        return None;
    }
    let mut place = field(header, at.into());
    let start = place.u32().ok()? as usize;
    let size = place.u32().ok()? as usize;
    header.get_mut(start..start + size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_entries_read_back_and_cut_ones_do_not() {
        let mut random = fastrand::Rng::with_seed(8);
        for round in 0..150 {
            let mut header = vec![0; 64 + 8 * random.usize(..8)];
            (header[0], header[4], header[28], header[42]) = (2, header.len() as u8, 90, 0x10);
            let image: Vec<u8> = (0..8 * random.usize(1..200)).map(|_| random.u8(..3)).collect();
            let method = [Compression::None, Compression::Lz4, Compression::Zstd][round % 3];
            let entry = write_entry(&header, &image, method, Some(1)).unwrap();
            let written = write(Rope::of(entry.repeat(2))).to_vec();
            let read = parse(&written).unwrap();
            assert_eq!((read.entries.len(), read.size), (2, written.len()));
            let last = &read.entries[1];
            assert_eq!((&*last.target, last.compression), ("sm_90a", method));
            assert_eq!(method.inflate(last.payload, last.inflated_size).unwrap(), image);
            assert!(parse(&written[..random.usize(..written.len())]).is_err());
        }
    }
}
