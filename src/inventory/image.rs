//! One piece of device code, as `list` reports it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::nested::InnerPlace;
use crate::format::compressed::Compression;
use crate::format::container::Container;
use crate::target::Offer;
use crate::{Kind, Target};

/// Device code for one target.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Image {
    /// The input that holds it.
    pub file: String,
    /// The archive member that holds it.
    pub member: Option<String>,
    /// The ELF section that holds it.
    pub section: Option<String>,
    /// Its language.
    pub kind: Kind,
    /// Such as `amdgcn-amd-amdhsa`.
    pub triple: String,
    /// The processor that it is for.
    pub target: Target,
    /// What its bytes are.
    pub format: Format,
    /// Whether it is finished. If not, it still needs a device link.
    pub linked: bool,
    /// In bytes, inflated.
    pub size: u64,
    /// In bytes, in the file. The images of a compressed bundle share its size by their own.
    pub stored_size: u64,
    /// How it, or its container, is compressed.
    pub compression: Compression,
    /// What wraps it. Of several containers inside each other, this is the outermost.
    pub container: Container,
    /// The containers between that one and the image, from the outside in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inner_containers: Vec<Container>,
    /// Which of its member's containers holds it, from 0.
    pub fat_binary: usize,
    /// Its stored bytes in that container, which is inflated first if it is a compressed bundle.
    /// With inner containers, these are the bytes of the entry that holds them.
    #[serde(skip)]
    pub(crate) range: Range<usize>,
    #[serde(skip)]
    pub(crate) inner_place: Option<InnerPlace>,
    /// It is itself a container, whose images are not listed.
    #[serde(skip)]
    pub(crate) is_unread_container: bool,
    /// The code object version in its ELF header. It is kept so that nothing is inflated twice.
    #[serde(skip)]
    pub(crate) version_in_header: Option<u64>,
}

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

impl Image {
    /// `file(member)`, safe to print.
    #[doc(hidden)]
    pub fn place(&self) -> String {
        crate::text::show(
            self.member
                .as_ref()
                .map_or_else(|| self.file.clone(), |member| format!("{}({member})", self.file)),
        )
    }

    /// Its target, or its triple where it names no processor, as for OpenMP on the CPU.
    #[doc(hidden)]
    pub fn target_name(&self) -> String {
        crate::text::show(if self.names_processor() {
            self.target.to_string()
        } else {
            self.triple.clone()
        })
    }

    /// What [`Target::choose`] needs to know of it.
    pub(crate) fn offer(&self) -> Offer<'_> {
        let is_portable = matches!(self.format, Format::Ptx | Format::LtoIr | Format::Spirv);
        Offer { triple: &self.triple, target: &self.target, is_portable }
    }

    /// Whether a user who typed `target` means this image.
    pub(crate) fn is_named_by(&self, target: &Target) -> bool {
        target.names_image(&self.offer())
    }

    pub(crate) fn names_processor(&self) -> bool {
        !matches!(self.target.processor(), "" | "generic")
    }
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
