use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use fatsaw::{Compress, Compression, Edit, Result};

use crate::arguments::SelectionArguments;
use crate::editing::EditArguments;
use crate::status::Status;

/// Compress fat binaries, or inflate them
///
/// An AMD bundle is compressed as a whole, and an NVIDIA fatbin image by image. A note says which
/// runtimes load the result. Shared libraries and executables shrink without any code or data being
/// moved. A result that needs more room than such a file has is refused.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Objects, archives, shared libraries, executables, containers, wheels or folders
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    compression: CompressionArguments,
    #[command(flatten)]
    editing: EditArguments,
    #[command(flatten)]
    selection: SelectionArguments,
}

#[derive(Args)]
#[group(id = "compression")]
pub struct CompressionArguments {
    /// How to store the images
    #[arg(long, default_value = "zstd")]
    method: Method,
    /// The compression level, up to 22 for zstd and 9 for zlib; higher is slower and smaller. Also
    /// recompresses what already uses this method [default: 9 for zstd, 6 for zlib]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=22))]
    level: Option<u8>,
    /// The version of compressed bundles, 2 or 3 [default: a compressed bundle keeps its version;
    /// newly compressed bundles and version 1 become 2, or 3 from 4 GiB on]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(2..=3))]
    bundle_version: Option<u16>,
}

impl CompressionArguments {
    pub fn resolve(&self) -> Compress {
        let mut compress = Compress::default();
        compress.level = self.level;
        compress.bundle_version = self.bundle_version;
        compress.method = match self.method {
            Method::Zstd => Compression::Zstd,
            Method::Lz4 => Compression::Lz4,
            Method::Zlib => Compression::Zlib,
            Method::None => Compression::None,
        };
        compress
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    /// Gives the smallest result, for both AMD and NVIDIA
    Zstd,
    /// For NVIDIA drivers before CUDA 12.4
    Lz4,
    /// For an AMD runtime that was built without zstd
    Zlib,
    /// Decompress the images
    None,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw compress libfoo.so --in-place
  fatsaw compress libfoo.a --level 19 -o libfoo-small.a
  fatsaw compress dist/*.whl --out-dir small
  fatsaw compress foo.o --method none -o foo-plain.o";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let compress = self.compression.resolve();
        self.editing.run(&self.files, &Edit::Compress(compress), self.selection.resolve()?)
    }
}
