//! Turns the entries of one container into images, given the place where it was found.

use super::fat_binary::share_stored_size;
use super::{Container, FatBinary, Format, Image};
use crate::error::bail;
use crate::format::container::{self, ContainerContents, ContainerEntry, ContainerOrigin};
use crate::format::elf::{Elf, abi};
use crate::format::image_format::{AMD_TRIPLE, NVIDIA_TRIPLE};
use crate::format::{Magic, bitcode, device_elf, lto_ir, ptx};
use crate::text::raw;
use crate::{Kind, Member, Result, Target};

/// Where containers are being read from.
pub(super) struct Site<'a, 'r> {
    pub member: &'r Member<'a>,
    /// The index and the name of the section.
    pub section: Option<(usize, &'r [u8])>,
    /// Whether only device linkers read this place, so that no image in it is finished.
    pub is_link_input: bool,
}

impl<'a, 'r> Site<'a, 'r> {
    pub fn whole(member: &'r Member<'a>) -> Self {
        Self { member, section: None, is_link_input: false }
    }

    /// Reads the container that `data` starts with, and takes each entry for one image.
    pub fn read_outermost<'d>(&self, data: &'d [u8]) -> Result<FatBinary<'d>> {
        let Some((container, reader)) = Container::reader_for(data) else {
            bail!(
                "expected {}, found the bytes {}",
                Container::readable_in_words(),
                hex::encode(&data[..data.len().min(8)])
            );
        };
        let origin =
            if self.section.is_some() { ContainerOrigin::Section } else { ContainerOrigin::File };
        Ok(self.fat_binary(container, data, (reader.read)(data, origin)?))
    }

    /// Reads a section whose name ends in the bundle id `id`.
    pub fn read_bundle_section<'d>(&self, id: &[u8], data: &'d [u8]) -> Result<FatBinary<'d>> {
        let contents = container::read_bundle_section(id, data)?;
        Ok(self.fat_binary(Container::BundleSection, data, contents))
    }

    /// Reads a file that is one image.
    pub fn read_bare<'d>(&self, data: &'d [u8]) -> Result<FatBinary<'d>> {
        let (triple, target) = triple_and_target_of(data)?;
        let entries = vec![ContainerEntry::new(data, data, Kind::None, triple, target)];
        let contents = ContainerContents { size: data.len(), entries, host: None };
        Ok(self.fat_binary(Container::Bare, data, contents))
    }

    pub fn fat_binary<'d>(
        &self,
        container: Container,
        data: &'d [u8],
        contents: ContainerContents<'d>,
    ) -> FatBinary<'d> {
        let entries = contents.entries.into_iter();
        let mut images = Vec::from_iter(entries.map(|entry| self.image(container, entry)));
        if container.is_compressed_whole(data) {
            share_stored_size(&mut images, contents.size as u64);
        }
        FatBinary {
            container,
            section: self.section.map(|(index, _)| index),
            stored: data[..contents.size].into(),
            images,
            host: contents.host,
            inflated_containers: Vec::new(),
        }
    }

    fn image(&self, container: Container, entry: ContainerEntry<'_>) -> Image {
        let (file, member) = self.member.json_names();
        let mut image = Image {
            file,
            member,
            section: self.section.map(|(_, name)| raw(name)),
            kind: entry.kind,
            triple: entry.triple,
            target: Target::from_input(&entry.target),
            format: entry.stated_format,
            linked: !self.is_link_input,
            size: entry.inflated_size,
            stored_size: entry.range.len() as u64,
            compression: entry.compression,
            container,
            inner_containers: Vec::new(),
            fat_binary: 0,
            key: entry.key,
            range: entry.range,
            inner_place: None,
            is_unread_container: false,
            version_in_header: None,
        };
        if !container.header_decides_format() {
            correct_by_content(&mut image, &entry.start);
        }
        if matches!(image.format, Format::Bitcode | Format::LtoIr) {
            image.linked = false;
        }
        image
    }
}

/// Replaces what the container has stated about `image` with what the image's first bytes, `start`,
/// show.
fn correct_by_content(image: &mut Image, start: &[u8]) {
    let (format, needs_link) = format_of(start);
    if format == Format::Unknown {
        image.is_unread_container = starts_container(start);
        return;
    }

    image.format = format;
    if needs_link {
        image.linked = false;
    }
    if format == Format::CodeObject {
        image.version_in_header = device_elf::code_object_version(start);
    }
}

/// Reads the triple and the target from the bytes of a bare image, since no container describes
/// such an image.
fn triple_and_target_of(data: &[u8]) -> Result<(String, String)> {
    Ok(match format_of(data).0 {
        Format::Bitcode => {
            let module = bitcode::BitcodeFile::parse(data)?.outline_with_flags()?;
            (module.triple, module.processor)
        }
        Format::CodeObject => (AMD_TRIPLE.to_owned(), device_elf::target(&Elf::parse(data)?)),
        Format::Cubin => (NVIDIA_TRIPLE.to_owned(), device_elf::target(&Elf::parse(data)?)),
        Format::Ptx => (NVIDIA_TRIPLE.to_owned(), ptx::target(data)),
        Format::LtoIr => (NVIDIA_TRIPLE.to_owned(), lto_ir::target(data).unwrap_or_default()),
        _ => Default::default(),
    })
}

pub(crate) fn starts_container(data: &[u8]) -> bool {
    Container::starting(data).is_some()
}

/// Returns the format of `data`, and whether only a linker can use the data.
pub(crate) fn format_of(data: &[u8]) -> (Format, bool) {
    match Magic::of(data) {
        Magic::Elf => format_of_elf(data),
        Magic::Bitcode => (Format::Bitcode, true),
        Magic::Ptx => (Format::Ptx, false),
        Magic::SpirV => (Format::Spirv, false),
        Magic::LtoIr => (Format::LtoIr, true),
        _ => (Format::Unknown, false),
    }
}

/// Only the start of the file may be at hand, so this reads `e_type` and `e_machine` directly.
fn format_of_elf(data: &[u8]) -> (Format, bool) {
    let Some(&[type_low, type_high, machine_low, machine_high]) = data.get(16..20) else {
        return (Format::Unknown, false);
    };
    let format = match abi::Machine(u16::from_le_bytes([machine_low, machine_high])) {
        abi::EM_AMDGPU => Format::CodeObject,
        device_elf::EM_CUDA => Format::Cubin,
        _ => Format::Object,
    };
    // In either byte order, one of the type's two bytes is zero.
    (format, u16::from(type_low | type_high) == abi::ET_REL.0)
}
