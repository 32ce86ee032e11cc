//! The properties and operations that each container format defines, and the types that they use.

use std::borrow::Cow;
use std::ops::Range;

use crate::format::bytes::{Rope, offset_in};
use crate::format::compressed::{BEST_ZSTD_LEVEL, Compression};
use crate::format::image_format::Format;
use crate::{Kind, Result};

/// The alignment of a container whose readers need no more than that of its 64-bit fields.
pub const FIELD_ALIGNMENT: u64 = 8;

/// The number of bytes at the start of an image that suffice to recognise its format.
pub const IMAGE_START_SIZE: usize = 4096;

/// Everything that differs between containers. No field has a default, so the compiler asks a new
/// container for each of them.
pub struct ContainerDefinition {
    /// The container's plural name in messages, such as "fatbins".
    pub plural: &'static str,
    pub producer: Producer,
    pub set_extent: SetExtent,
    /// Whether only [`ContainerEntry::stated_format`] tells what an image is. Listing then leaves
    /// the pages of the images untouched, and edits keep each entry of an unknown format. Otherwise
    /// the image's first bytes decide, and the stated format counts only where those bytes are not
    /// recognised.
    pub header_decides_format: bool,
    /// The largest alignment that the container gets when an edit moves it. This is a power of two.
    pub alignment: u64,
    /// This is `None` if the container has no magic number, and so is recognised only by where it
    /// lies.
    pub reader: Option<ContainerReader>,
    /// This is `None` unless the container can be compressed as a whole.
    pub inflater: Option<Inflater>,
    /// Writes the container `stored` again in the form that it had. There is one edit for each of
    /// its [`ContainerContents::entries`]. This is `None` if fatsaw only reads the format.
    pub rebuild: Option<Rebuild>,
    /// This is `None` if the container has no compressed form.
    pub compressor: Option<Compressor>,
}

pub type Rebuild = for<'a> fn(stored: &'a [u8], edits: &[EntryEdit<'a>]) -> Result<Rope<'a>>;

/// The compiler driver that writes a container. It decides which device link takes the images.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Producer {
    /// Clang with `--no-offload-new-driver`.
    OldDriver,
    /// Clang with `--offload-new-driver`.
    NewDriver,
    Nvcc,
    /// The container does not tell.
    Unknown,
}

/// The extent of an image set: the images among which a runtime or a device link chooses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetExtent {
    /// Each container is a set.
    Container,
    /// The containers of one language in one section are a set.
    Section,
    /// The containers of one language in one object are a set.
    Object,
}

/// How a container is recognised and read.
pub struct ContainerReader {
    /// The container's singular name in messages, such as "a fatbin".
    pub singular: &'static str,
    pub magic: &'static [u8],
    /// The prefixes of the container's ELF section names, after leading dots and underscores. Each
    /// container is also recognised in the sections of all other containers. A container without
    /// sections is always a whole file.
    pub sections: &'static [&'static str],
    /// Reads the container that `data` starts with. Other bytes may follow it.
    pub read: for<'a> fn(data: &'a [u8], origin: ContainerOrigin) -> Result<ContainerContents<'a>>,
}

/// Where a container was found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ContainerOrigin {
    /// The container is in an ELF section, so it has no host code that matters.
    Section,
    /// The container is in no ELF section, and may be a whole object with host code.
    File,
}

/// What one container holds.
pub struct ContainerContents<'a> {
    /// The size of the container as it is stored. It is more than 0, and within the data.
    pub size: usize,
    pub entries: Vec<ContainerEntry<'a>>,
    /// The host code of a container that is a whole object, as `-flto` makes them.
    pub host: Option<Cow<'a, [u8]>>,
}

/// What a container says about one of its images.
pub struct ContainerEntry<'a> {
    pub kind: Kind,
    pub triple: String,
    pub target: String,
    pub stated_format: Format,
    /// Where the image is stored. In a container that is compressed as a whole, this is a range of
    /// the inflated bytes.
    pub range: Range<usize>,
    /// The bytes of `range`, or enough of their start to show the format.
    pub start: Cow<'a, [u8]>,
    /// How the image, or the whole container, is compressed.
    pub compression: Compression,
    pub inflated_size: u64,
    /// The name by which a runtime finds the image in a kpack archive.
    pub key: Option<String>,
}

impl<'a> ContainerEntry<'a> {
    /// Describes an uncompressed `image`, which is a part of `container`, and of no stated format.
    pub fn new(
        container: &[u8],
        image: &'a [u8],
        kind: Kind,
        triple: String,
        target: String,
    ) -> Self {
        let offset = offset_in(container, image).unwrap_or(0);
        Self {
            kind,
            triple,
            target,
            stated_format: Format::Unknown,
            range: offset..offset + image.len(),
            start: image.into(),
            compression: Compression::None,
            inflated_size: image.len() as u64,
            key: None,
        }
    }

    /// Returns the entry with `compression` and `inflated_size` set. If the image is a zstd frame,
    /// `start` becomes the first inflated bytes.
    pub fn compressed(self, compression: Compression, inflated_size: u64) -> Self {
        const ELF_HEADER_SIZE: usize = 64;
        let start = match compression {
            Compression::Zstd => Compression::start_of_zstd(&self.start, ELF_HEADER_SIZE).into(),
            _ => self.start,
        };
        Self { start, compression, inflated_size, ..self }
    }
}

/// How a container that is compressed as a whole is opened.
pub struct Inflater {
    /// Returns the size that the header claims, without inflating anything, or `None` if this
    /// container is not compressed.
    pub inflated_size: fn(stored: &[u8]) -> Result<Option<u64>>,
    pub inflate: fn(stored: &[u8]) -> Result<Vec<u8>>,
}

/// What an edit does to one entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EntryEdit<'a> {
    Keep,
    Remove,
    Replace(&'a [u8]),
}

impl<'a> EntryEdit<'a> {
    /// Returns the image that takes the place of `old`, if there is one.
    pub fn apply(self, old: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Self::Keep => Some(old),
            Self::Remove => None,
            Self::Replace(new) => Some(new),
        }
    }
}

/// How the compression of a container is changed.
pub struct Compressor {
    /// Returns the container `stored` in the requested form, or `None` if it needs no change. The
    /// result may be another kind of container.
    pub recompress: for<'a> fn(stored: &'a [u8], &Recompression<'_>) -> Result<Option<Rope<'a>>>,
    /// Tells the user which runtimes load such a container, given how it starts and the method
    /// that it was written with.
    pub runtimes_note: fn(start: &[u8], method: Compression) -> &'static str,
}

/// The form that a container is to get.
pub struct Recompression<'a> {
    pub method: Compression,
    /// If this is set, data that already has `method` is compressed again at this level.
    pub level: Option<u8>,
    pub bundle_version: Option<u16>,
    /// Whether the entry at a position may change, in containers that compress each entry
    /// separately.
    pub is_selected: &'a (dyn Fn(usize) -> bool + Sync),
}

/// Calls `write` with the default level, and again with the best level if the result is larger than
/// `old`. The level that the input had is unknown, and a linked file has no room to spare.
pub fn compress_to_fit(
    old: &[u8],
    write: impl Fn(Option<u8>) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let quick = write(None)?;
    if quick.len() <= old.len() {
        return Ok(quick);
    }
    write(Some(BEST_ZSTD_LEVEL))
}
