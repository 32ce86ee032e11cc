//! The inventory of one member.

use std::borrow::Cow;

use super::sections::{is_nvccs_link_input, unlinked_sections};
use super::{FatBinary, Image};
use crate::Member;
use crate::format::bytes::offset_in;
use crate::format::compressed::Compression;
use crate::format::elf::Elf;
use crate::format::windows::WindowsFile;

/// The device code, offload sections and offload symbols of one [`Member`].
pub struct Inventory<'a> {
    pub(crate) member: Member<'a>,
    pub(crate) host: HostFile<'a>,
    pub(crate) fat_binaries: Vec<FatBinary<'a>>,
}

pub(crate) enum HostFile<'a> {
    Elf(Elf<'a>),
    /// Host code that was compiled with `-flto`.
    Bitcode(Cow<'a, [u8]>),
    /// A Windows file, of which only the sections are read.
    Windows(WindowsFile<'a>),
    /// A bare container or image, or an archive member that is not code.
    None,
}

impl<'a> Inventory<'a> {
    /// Returns the member's images, in the order of the file.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.fat_binaries.iter().flat_map(|fat_binary| &fat_binary.images)
    }

    /// Returns where `image` lies, as a URI that [`Input::open`](crate::Input::open) takes. For a
    /// compressed image, the URI names its container. An image in host bitcode has no address of
    /// its own, and so no URI.
    pub fn uri(&self, image: &Image) -> Option<String> {
        let stored = &*self.fat_binaries.get(image.fat_binary)?.stored;
        let part = if image.compression == Compression::None {
            stored.get(image.span().range)?
        } else {
            stored
        };
        Some(self.member.uri(offset_in(self.member.data, part)? as u64, part.len() as u64))
    }

    pub(crate) fn elf(&self) -> Option<&Elf<'a>> {
        if let HostFile::Elf(elf) = &self.host { Some(elf) } else { None }
    }

    /// Whether the member is a shared library or an executable.
    pub(crate) fn is_linked(&self) -> bool {
        match &self.host {
            HostFile::Elf(elf) => !elf.is_relocatable(),
            HostFile::Windows(file) => file.is_linked,
            HostFile::Bitcode(_) | HostFile::None => false,
        }
    }

    /// Whether `image` is an input of nvcc's device link that has stayed in a linked file. No GPU
    /// can count on such an image, even if it is PTX.
    pub(crate) fn is_left_over_from_link(&self, image: &Image) -> bool {
        let section = image.section.as_deref().unwrap_or_default();
        self.is_linked() && is_nvccs_link_input(section.as_bytes())
    }

    /// Returns the sections that hold nothing but device code for a later device link, and that no
    /// host code uses.
    pub(crate) fn unlinked_sections(&self) -> Vec<usize> {
        self.elf().map(unlinked_sections).unwrap_or_default()
    }

    /// Tells each image the position of its fat binary.
    pub(super) fn numbered(mut self) -> Self {
        for (position, fat_binary) in self.fat_binaries.iter_mut().enumerate() {
            for image in &mut fat_binary.images {
                image.fat_binary = position;
            }
        }
        self
    }
}
