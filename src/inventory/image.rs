//! One piece of device code, as `list` reports it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::format::compressed::Compression;
use crate::format::container::Container;
use crate::format::image_format::Format;
use crate::target::Offer;
use crate::text::show;
use crate::{Kind, Target};

/// Device code for one target.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Image {
    /// The input that holds the image.
    pub file: String,
    /// The archive member that holds the image.
    pub member: Option<String>,
    /// The ELF section that holds the image.
    pub section: Option<String>,
    /// The image's language.
    pub kind: Kind,
    /// The target triple, such as `amdgcn-amd-amdhsa`.
    pub triple: String,
    /// The processor that the image is for.
    pub target: Target,
    /// The format of the image's bytes.
    pub format: Format,
    /// Whether the image is finished. If not, it still needs a device link.
    pub linked: bool,
    /// The inflated size in bytes.
    pub size: u64,
    /// The size in the file, in bytes. A bundle is compressed as a whole, so its compressed size is
    /// divided among its images in proportion to their inflated sizes.
    pub stored_size: u64,
    /// How the image, or its container, is compressed.
    pub compression: Compression,
    /// The container that holds the image. Of several nested containers, this is the outermost.
    pub container: Container,
    /// The containers between `container` and the image, from the outside in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inner_containers: Vec<Container>,
    /// The position, from 0, of the image's container among those of its member.
    pub fat_binary: usize,
    /// In a kpack archive, the library and the wrapper that the image belongs to, as
    /// `LIBRARY#INDEX`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The image's stored bytes in `container`, which is inflated first if it is a compressed
    /// bundle. With inner containers, this is the range of the entry that holds the inner
    /// containers.
    #[serde(skip)]
    pub(crate) range: Range<usize>,
    #[serde(skip)]
    pub(crate) inner_place: Option<InnerPlace>,
    /// Whether the image is itself a container, whose images are not listed.
    #[serde(skip)]
    pub(crate) is_unread_container: bool,
    /// The code object version in the image's ELF header. The version is kept so that nothing is
    /// inflated twice.
    #[serde(skip)]
    pub(crate) version_in_header: Option<u64>,
}

/// Some bytes of an opened fat binary.
#[derive(Debug, Clone)]
pub(super) struct Span {
    /// Buffer 0 is the outermost container, and the inflated inner containers follow in their
    /// order.
    pub buffer: usize,
    pub range: Range<usize>,
}

/// Where an image of an inner container lies.
#[derive(Debug, Clone)]
pub(crate) struct InnerPlace {
    /// The position of the outermost container's entry that holds the image.
    pub(super) entry: usize,
    pub(super) span: Span,
    /// How the image's own bytes are compressed, whatever is compressed around them.
    pub(super) compression: Compression,
}

impl Image {
    /// Returns `file(member)`, safe to print.
    #[doc(hidden)]
    pub fn place(&self) -> String {
        match self.member.as_ref().or(self.key.as_ref()) {
            Some(member) => show(format!("{}({member})", self.file)),
            None => show(&self.file),
        }
    }

    /// Returns the image's target, or its triple if the image names no processor, as for OpenMP on
    /// the CPU.
    #[doc(hidden)]
    pub fn target_name(&self) -> String {
        if self.names_processor() { show(self.target.to_string()) } else { show(&self.triple) }
    }

    /// Returns what [`Target::choose`] needs to know about the image.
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

    /// Whether `other` has the same format and target, so that nothing tells which of the two a
    /// runtime takes.
    pub(crate) fn is_twin_of(&self, other: &Self) -> bool {
        self.format == other.format && self.triple == other.triple && self.target == other.target
    }

    /// Whether the container's header gives the image a type that fatsaw does not know. Such an
    /// entry may not be code at all.
    pub(crate) fn is_of_unknown_entry_type(&self) -> bool {
        self.container.header_decides_format() && self.format == Format::Unknown
    }

    /// Returns the container that holds the image directly.
    pub(crate) fn innermost_container(&self) -> Container {
        self.inner_containers.last().copied().unwrap_or(self.container)
    }

    /// Returns where the image's stored bytes are.
    pub(super) fn span(&self) -> Span {
        match &self.inner_place {
            Some(place) => place.span.clone(),
            None => Span { buffer: 0, range: self.range.clone() },
        }
    }

    /// Returns how the bytes of [`Self::span`] are compressed.
    pub(super) fn own_compression(&self) -> Compression {
        match &self.inner_place {
            Some(place) => place.compression,
            None if self.container.definition().inflater.is_some() => Compression::None,
            None => self.compression,
        }
    }

    /// Whether the image lies among the data of a host file, with no container around it.
    pub(crate) fn is_bare_in_data(&self) -> bool {
        self.container == Container::Bare && self.section.is_some()
    }

    /// Whether the image lies in an inner container, or is an inner container that was not read.
    pub(crate) fn is_nested(&self) -> bool {
        self.is_unread_container || self.inner_place.is_some()
    }

    /// Whether the image is nested and may be code for any GPU, so that no edit drops it unasked.
    pub(crate) fn is_unknown_and_nested(&self) -> bool {
        self.is_nested() && self.format == Format::Unknown
    }
}
