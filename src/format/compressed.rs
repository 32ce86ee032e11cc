//! A compressed bundle, and the codecs that all containers share.
//!
//! ```text
//! "CCOB"  u16 version  u16 method  sizes  first 8 bytes of the inflated MD5  data
//! ```
//!
//! The sizes are a u32 inflated size in version 1, u32 total and inflated sizes in version 2,
//! and the same as u64 in version 3. The total includes the header.

use std::io::{Read, Write};
use std::ops::Range;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::bundle;
use super::bytes::{Fields, slice};
use crate::error::{Within, bail, error};
use crate::{Error, Result};

pub const MAGIC: &[u8] = b"CCOB";
pub const ZSTD_MAGIC: &[u8] = &zstd::zstd_safe::MAGICNUMBER.to_le_bytes();
const V2_HEADER_SIZE: usize = 24;
const V3_HEADER_SIZE: usize = 32;
const HASH_SIZE: usize = 8;

/// From `compression::Format` in LLVM's `Compression.h`.
const METHOD_ZLIB: u16 = 0;
const METHOD_ZSTD: u16 = 1;

/// The most that one container may claim to inflate to. The largest vendor bundles hold under 2
/// GiB.
const MAX_INFLATED_SIZE: u64 = 16 << 30;

/// Listing checks the hash of a bundle up to this size. A larger bundle is inflated only as far as
/// the start of its last image.
const MAX_SIZE_HASHED_IN_PASSING: u64 = 64 << 20;

/// No LZ4 block inflates by more than this factor, and little real code does in any codec.
const MAX_PLAUSIBLE_RATIO: u64 = 255;
/// zstd refuses windows over 128 MiB unless it is told otherwise. This allows its largest window, 2
/// GiB.
const ZSTD_WINDOWLOG_MAX: u32 = 31;
/// Above this size, zstd must search far back: a bundle's images repeat each other megabytes apart.
const LONG_DISTANCE_SIZE: usize = 1 << 20;

const DEFAULT_ZLIB_LEVEL: u8 = 6;
const BEST_ZLIB_LEVEL: u8 = 9;
pub const DEFAULT_ZSTD_LEVEL: u8 = 9;
/// Higher levels need much memory for little gain.
pub const BEST_ZSTD_LEVEL: u8 = 19;

/// How an image or its container is compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// Stored as it is.
    None,
    /// A zlib stream.
    Zlib,
    /// Zstandard.
    Zstd,
    /// A raw LZ4 block.
    Lz4,
}

impl Compression {
    /// The name that JSON output uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Zlib => "zlib",
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
        }
    }

    /// Inflates `data` to exactly `size` bytes. Memory use depends on the actual data, and not on
    /// the claimed size.
    pub(crate) fn inflate(self, data: &[u8], size: u64) -> Result<Vec<u8>> {
        check_size(size)?;
        let mut out = Vec::new();
        let plausible = size.min(data.len() as u64 * MAX_PLAUSIBLE_RATIO) as usize;
        out.try_reserve_exact(plausible).within(|| format!("cannot inflate to {size} bytes"))?;
        let outcome = match self {
            Self::None => data.take(size).read_to_end(&mut out),
            Self::Zlib => {
                flate2::bufread::ZlibDecoder::new(data).take(size + 1).read_to_end(&mut out)
            }
            // One call is much faster than a stream, but needs all its room at once.
            Self::Zstd if plausible as u64 == size => zstd::bulk::Decompressor::new()
                .and_then(|mut zstd| zstd.decompress_to_buffer(data, &mut out)),
            Self::Zstd => zstd::Decoder::with_buffer(data).and_then(|mut zstd| {
                zstd.window_log_max(ZSTD_WINDOWLOG_MAX)?;
                zstd.take(size + 1).read_to_end(&mut out)
            }),
            Self::Lz4 => {
                out.resize(plausible, 0);
                lz4_flex::block::decompress_into(data, &mut out).map_err(std::io::Error::other)
            }
        };
        let inflated = outcome.within(|| format!("damaged {} data", self.name()))?;
        if inflated as u64 != size {
            return Err(self.wrong_size(size));
        }
        Ok(out)
    }

    /// Returns up to `size` bytes of the start of a zstd frame, and fewer if it is damaged.
    pub(crate) fn start_of_zstd(frame: &[u8], size: usize) -> Vec<u8> {
        let mut start = Vec::new();
        let zstd = zstd::Decoder::with_buffer(frame);
        let _ = zstd.and_then(|zstd| zstd.take(size as u64).read_to_end(&mut start));
        start
    }

    fn wrong_size(self, size: u64) -> Error {
        error!(
            "damaged {} data: it does not inflate to the {size} bytes that its header gives",
            self.name()
        )
    }

    /// Compresses `data`. `level` is on the codec's own scale, and LZ4 ignores it.
    pub(crate) fn deflate(self, data: &[u8], level: Option<u8>) -> Result<Vec<u8>> {
        let deflated = match self {
            Self::None => Ok(data.to_vec()),
            Self::Zlib => deflate_zlib(data, level.unwrap_or(DEFAULT_ZLIB_LEVEL)),
            Self::Zstd => deflate_zstd(data, level.unwrap_or(DEFAULT_ZSTD_LEVEL)),
            Self::Lz4 => Ok(lz4_flex::block::compress(data)),
        };
        let mut deflated = deflated.within(|| format!("cannot compress with {}", self.name()))?;
        deflated.shrink_to_fit();
        Ok(deflated)
    }
}

fn deflate_zlib(data: &[u8], level: u8) -> std::io::Result<Vec<u8>> {
    let level = flate2::Compression::new(level.min(BEST_ZLIB_LEVEL).into());
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), level);
    zlib.write_all(data)?;
    zlib.finish()
}

fn deflate_zstd(data: &[u8], level: u8) -> std::io::Result<Vec<u8>> {
    let mut zstd = zstd::bulk::Compressor::new(level.into())?;
    zstd.long_distance_matching(data.len() > LONG_DISTANCE_SIZE)?;
    zstd.compress(data)
}

fn check_size(size: u64) -> Result<()> {
    if size > MAX_INFLATED_SIZE {
        bail!(
            "claims to inflate to {size} bytes, which is over the limit of {} GiB",
            MAX_INFLATED_SIZE >> 30
        );
    }
    Ok(())
}

pub struct CompressedBundle<'a> {
    pub version: u16,
    pub method: Compression,
    pub inflated_size: u64,
    /// The stored size, including the header.
    pub size: usize,
    hash: [u8; HASH_SIZE],
    payload: &'a [u8],
}

/// Reads the header of the compressed bundle that `data` starts with.
pub fn parse(data: &[u8]) -> Result<CompressedBundle<'_>> {
    let mut header = Fields::at(data, MAGIC.len() as u64, "the compressed bundle's header");
    let version = header.u16()?;
    let method = match header.u16()? {
        METHOD_ZLIB => Compression::Zlib,
        METHOD_ZSTD => Compression::Zstd,
        other => bail!("compressed bundle with unknown method {other}"),
    };
    let (total, inflated_size) = match version {
        1 => (None, header.u32()?.into()),
        2 => (Some(header.u32()?.into()), header.u32()?.into()),
        3 => (Some(header.u64()?), header.u64()?),
        _ => bail!("compressed bundle of version {version}; fatsaw reads versions 1 to 3"),
    };
    let hash = header.array()?;
    check_size(inflated_size)?;

    let start = header.offset() as usize;
    let size = match total {
        Some(total) => slice(data, 0, total, "the compressed bundle")?.len(),
        None => start + stream_size(method, &data[start..], inflated_size)?,
    };
    let payload = data
        .get(start..size)
        .ok_or_else(|| error!("the compressed bundle is smaller than its own header"))?;
    Ok(CompressedBundle { version, method, inflated_size, size, hash, payload })
}

/// Returns the size of the compressed stream that `data` starts with. Version 1 has no total size,
/// and the magic number may occur inside the stream, so only the codec can find the end.
fn stream_size(method: Compression, data: &[u8], inflated_size: u64) -> Result<usize> {
    if method == Compression::Zstd {
        return zstd::zstd_safe::find_frame_compressed_size(data)
            .map_err(|_| error!("truncated or damaged zstd data"));
    }
    let mut stream = flate2::bufread::ZlibDecoder::new(data);
    std::io::copy(&mut stream.by_ref().take(inflated_size + 1), &mut std::io::sink())
        .within(|| "damaged zlib data")?;
    Ok(stream.total_in() as usize)
}

/// Compresses the bundle `plain`. The default `version` is 2, which most runtimes load, or 3 if the
/// sizes do not fit into 32 bits.
pub fn write(
    plain: &[u8],
    method: Compression,
    level: Option<u8>,
    version: Option<u16>,
) -> Result<Vec<u8>> {
    let method_number: u16 = match method {
        Compression::Zlib => METHOD_ZLIB,
        Compression::Zstd => METHOD_ZSTD,
        _ => bail!(
            "a bundle cannot be compressed with {}; its methods are zstd and zlib",
            method.name()
        ),
    };
    let payload = method.deflate(plain, level)?;

    let narrow =
        u32::try_from(V2_HEADER_SIZE + payload.len()).ok().zip(u32::try_from(plain.len()).ok());
    let version = version.unwrap_or(if narrow.is_some() { 2 } else { 3 });
    let sizes = match (version, narrow) {
        (1, Some((_, inflated))) => inflated.to_le_bytes().to_vec(),
        (2, Some((total, inflated))) => [total, inflated].map(u32::to_le_bytes).concat(),
        (3, _) => [(V3_HEADER_SIZE + payload.len()) as u64, plain.len() as u64]
            .map(u64::to_le_bytes)
            .concat(),
        _ => bail!(
            "a compressed bundle of version {version} cannot hold {} bytes; version 3 can",
            plain.len()
        ),
    };
    let hash = &Md5::digest(plain)[..HASH_SIZE];
    Ok([MAGIC, &version.to_le_bytes(), &method_number.to_le_bytes(), &sizes, hash, &payload]
        .concat())
}

/// An entry of a compressed bundle, with as much of its start as was asked for.
pub struct Glimpse {
    pub id: Vec<u8>,
    pub range: Range<usize>,
    pub start: Vec<u8>,
}

impl CompressedBundle<'_> {
    /// Returns the plain bundle inside, checked against its hash.
    pub fn inflate(&self) -> Result<Vec<u8>> {
        if self.inflated_size > MAX_SIZE_HASHED_IN_PASSING {
            // Check that the payload is a bundle before allocating so much memory.
            self.glimpse(|_| 0)?;
        }
        let plain = self.method.inflate(self.payload, self.inflated_size)?;
        self.check_hash(&Md5::digest(&plain))?;
        check_magic(&plain)?;
        Ok(plain)
    }

    fn check_hash(&self, digest: &[u8]) -> Result<()> {
        if digest[..HASH_SIZE] != self.hash {
            bail!("damaged compressed bundle: its content does not match the hash in its header");
        }
        Ok(())
    }

    /// Reads the entries while inflating the bundle as a stream. `wanted` maps an entry's id to the
    /// number of bytes to keep from the start of that entry.
    pub fn glimpse(&self, wanted: impl Fn(&[u8]) -> usize) -> Result<Vec<Glimpse>> {
        let mut stream = self.stream()?;
        let mut block = Vec::new();
        self.read_block(&mut stream, &mut block)?;
        check_magic(&block)?;

        let mut glimpses = Vec::new();
        let mut wanted_ranges = Vec::new();
        for (id, range) in bundle::table(&block, self.inflated_size)?.rows {
            wanted_ranges.push(range.start..range.start + wanted(id).min(range.len()));
            glimpses.push(Glimpse { id: id.to_vec(), range, start: Vec::new() });
        }
        let ends = wanted_ranges.iter().filter(|range| !range.is_empty()).map(|range| range.end);
        let last_wanted_end = ends.max().unwrap_or(0);

        let checks_hash = self.inflated_size <= MAX_SIZE_HASHED_IN_PASSING;
        let mut hasher = Md5::new();
        let mut block_at = 0;
        while !block.is_empty() {
            let block_end = block_at + block.len();
            for (glimpse, range) in glimpses.iter_mut().zip(&wanted_ranges) {
                let start = range.start.clamp(block_at, block_end) - block_at;
                let end = range.end.clamp(block_at, block_end) - block_at;
                glimpse.start.extend(&block[start..end]);
            }
            if checks_hash {
                hasher.update(&block);
            } else if block_end >= last_wanted_end {
                return Ok(glimpses);
            }
            block_at = block_end;
            self.read_block(&mut stream, &mut block)?;
        }

        if block_at as u64 != self.inflated_size {
            return Err(self.method.wrong_size(self.inflated_size));
        }
        if checks_hash {
            self.check_hash(&hasher.finalize())?;
        }
        Ok(glimpses)
    }

    /// Returns a reader of the inflated bytes. The reader stops one byte after the size in the
    /// header, so that longer data is noticed.
    fn stream(&self) -> Result<impl Read> {
        let stream: Box<dyn Read> = if self.method == Compression::Zlib {
            Box::new(flate2::bufread::ZlibDecoder::new(self.payload))
        } else {
            let mut zstd = zstd::Decoder::with_buffer(self.payload).within(|| self.damaged())?;
            zstd.window_log_max(ZSTD_WINDOWLOG_MAX).within(|| self.damaged())?;
            Box::new(zstd)
        };
        Ok(stream.take(self.inflated_size + 1))
    }

    /// Reads the next block of `stream`. The first block is large enough to hold the bundle's whole
    /// table.
    fn read_block(&self, stream: &mut impl Read, block: &mut Vec<u8>) -> Result<()> {
        block.clear();
        stream.take(bundle::MAX_TABLE_SIZE).read_to_end(block).within(|| self.damaged())?;
        Ok(())
    }

    fn damaged(&self) -> String {
        format!("damaged {} data", self.method.name())
    }
}

fn check_magic(plain: &[u8]) -> Result<()> {
    if !plain.starts_with(bundle::MAGIC) {
        bail!("the compressed bundle holds something that is no bundle");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_bundles_inflate_and_glimpse_alike() {
        let mut random = fastrand::Rng::with_seed(7);
        for round in 0..24 {
            // The largest spans two blocks of the stream.
            let sizes =
                [random.usize(..99), if round == 1 { 1_200_000 } else { random.usize(..9000) }, 40];
            let images = sizes.map(|size| (0..size).map(|_| random.u8(..4)).collect::<Vec<u8>>());
            let plain = bundle::write(
                &images.each_ref().map(|data| bundle::BundleEntry { id: b"hip", data }),
            );
            let method = [Compression::Zlib, Compression::Zstd][round % 2];
            let version = 1 + round as u16 % 3;
            let written = write(&plain, method, Some(1), Some(version)).unwrap();
            let followed = [&written[..], MAGIC].concat();
            let read = parse(&followed).unwrap();
            assert_eq!((read.version, read.method, read.size), (version, method, written.len()));
            assert_eq!(read.inflate().unwrap(), plain);
            let glimpses = read.glimpse(|_| usize::MAX).unwrap();
            assert!(glimpses.iter().map(|entry| &entry.start).eq(&images));
        }
    }
}
