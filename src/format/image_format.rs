//! The formats that device code comes in.

use serde::{Deserialize, Serialize};

/// The triples of images that do not state their own.
pub const AMD_TRIPLE: &str = "amdgcn-amd-amdhsa";
pub const NVIDIA_TRIPLE: &str = "nvptx64-nvidia-cuda";

/// What an image's bytes are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Format {
    /// LLVM bitcode.
    Bitcode,
    /// An AMD GPU's ELF file.
    CodeObject,
    /// An NVIDIA GPU's ELF file.
    Cubin,
    /// NVIDIA's assembly language.
    Ptx,
    /// NVIDIA's input for link-time optimisation.
    LtoIr,
    /// SPIR-V.
    Spirv,
    /// An ELF file for a CPU that acts as a device.
    Object,
    /// None of these.
    Unknown,
}

impl Format {
    /// The name that JSON output uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bitcode => "bitcode",
            Self::CodeObject => "code-object",
            Self::Cubin => "cubin",
            Self::Ptx => "ptx",
            Self::LtoIr => "lto-ir",
            Self::Spirv => "spirv",
            Self::Object => "object",
            Self::Unknown => "unknown",
        }
    }

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Bitcode => "bc",
            Self::CodeObject => "hsaco",
            Self::Cubin => "cubin",
            Self::Ptx => "ptx",
            Self::LtoIr => "ltoir",
            Self::Spirv => "spv",
            Self::Object => "o",
            Self::Unknown => "bin",
        }
    }
}
