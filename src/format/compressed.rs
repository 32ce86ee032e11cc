//! A compressed bundle, and the codecs that all containers share.
//!
//! ```text
//! "CCOB"  u16 version  u16 method  sizes  first 8 bytes of the inflated MD5  data
//! ```
//!
//! The sizes are a u32 inflated size in version 1, u32 total and inflated sizes in version 2,
//! and the same as u64 in version 3. The total includes the header.

use std::io::Read;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::bytes::{Fields, slice};
use crate::Result;
use crate::error::{Within, bail, error};

pub const MAGIC: &[u8] = b"CCOB";

/// The most that one container may claim to inflate to. The largest vendor bundles hold under 2 GiB.
const MAX_INFLATED_SIZE: u64 = 16 << 30;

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

    /// Inflates `data` to exactly `size` bytes. Memory follows the data, not the size it claims.
    pub(crate) fn inflate(self, data: &[u8], size: u64) -> Result<Vec<u8>> {
        if size > MAX_INFLATED_SIZE {
            bail!("claims to inflate to {size} bytes, which is over the limit of {} GiB", MAX_INFLATED_SIZE >> 30);
        }
        let mut out = Vec::new();
        // No LZ4 block inflates further than this, and little real code does in any codec.
        let plausible = size.min(data.len() as u64 * 255) as usize;
        out.try_reserve_exact(plausible).within(|| format!("cannot inflate to {size} bytes"))?;
        let outcome = match self {
            Self::None => data.take(size).read_to_end(&mut out),
            Self::Zlib => flate2::bufread::ZlibDecoder::new(data).take(size + 1).read_to_end(&mut out),
            // One call is much faster than a stream, but needs all its room at once.
            Self::Zstd if plausible as u64 == size => {
                zstd::bulk::Decompressor::new().and_then(|mut zstd| zstd.decompress_to_buffer(data, &mut out))
            }
            Self::Zstd => zstd::Decoder::with_buffer(data).and_then(|mut zstd| {
                zstd.window_log_max(31)?;
                zstd.take(size + 1).read_to_end(&mut out)
            }),
            Self::Lz4 => {
                out.resize(plausible, 0);
                lz4_flex::block::decompress_into(data, &mut out).map_err(std::io::Error::other)
            }
        };
        let inflated = outcome.within(|| format!("damaged {} data", self.name()))?;
        if inflated as u64 != size {
            bail!("damaged {} data: it does not inflate to the {size} bytes that its header gives", self.name());
        }
        Ok(out)
    }
}

pub struct Compressed<'a> {
    pub version: u16,
    pub method: Compression,
    pub inflated_size: u64,
    /// With the header.
    pub size: usize,
    hash: [u8; 8],
    payload: &'a [u8],
}

/// Reads the header of the compressed bundle that `data` starts with.
pub fn parse(data: &[u8]) -> Result<Compressed<'_>> {
    let mut header = Fields::at(data, MAGIC.len() as u64, "the compressed bundle's header");
    let version = header.u16()?;
    let method = match header.u16()? {
        0 => Compression::Zlib,
        1 => Compression::Zstd,
        other => bail!("compressed bundle with unknown method {other}"),
    };
    let (total, inflated_size) = match version {
        1 => (None, header.u32()?.into()),
        2 => (Some(header.u32()?.into()), header.u32()?.into()),
        3 => (Some(header.u64()?), header.u64()?),
        _ => bail!("compressed bundle of version {version}; fatsaw reads versions 1 to 3"),
    };
    let hash = header.array()?;
    let start = header.offset() as usize;
    let size = match total {
        Some(total) => slice(data, 0, total, "the compressed bundle")?.len(),
        None => start + stream_size(method, &data[start..], inflated_size)?,
    };
    let payload =
        data.get(start..size).ok_or_else(|| error!("the compressed bundle is smaller than its own header"))?;
    Ok(Compressed { version, method, inflated_size, size, hash, payload })
}

/// Version 1 has no total size, and the next magic may lie inside the data: only the codec knows the end.
fn stream_size(method: Compression, data: &[u8], inflated_size: u64) -> Result<usize> {
    if method == Compression::Zstd {
        return zstd::zstd_safe::find_frame_compressed_size(data).map_err(|_| error!("truncated or damaged zstd data"));
    }
    let mut stream = flate2::bufread::ZlibDecoder::new(data);
    std::io::copy(&mut stream.by_ref().take(inflated_size + 1), &mut std::io::sink()).within(|| "damaged zlib data")?;
    Ok(stream.total_in() as usize)
}

impl Compressed<'_> {
    /// The plain bundle inside, checked against its hash.
    pub fn inflate(&self) -> Result<Vec<u8>> {
        let bundle = self.method.inflate(self.payload, self.inflated_size)?;
        if Md5::digest(&bundle)[..8] != self.hash {
            bail!("damaged compressed bundle: its content does not match the hash in its header");
        }
        if !bundle.starts_with(super::bundle::MAGIC) {
            bail!("the compressed bundle holds something that is no bundle");
        }
        Ok(bundle)
    }
}
