//! The containers of all vendors behind one type.

use std::borrow::Cow;

use super::nested::{self, Span, starts_container};
use super::{Container, Format, Image};
use crate::error::{Within, bail};
use crate::format::bytes::offset_in;
use crate::format::compressed::{self, Compression};
use crate::format::elf::{Elf, abi};
use crate::format::{Magic, bitcode, bundle, device_elf, nv_fatbin, offload_binary, ptx};
use crate::{Kind, Member, Result, Target};

const AMD_TRIPLE: &str = "amdgcn-amd-amdhsa";
const NVIDIA_TRIPLE: &str = "nvptx64-nvidia-cuda";

/// How much of an image's start shows its format.
const TELLING_SIZE: usize = 4096;
/// How much of a section stays mapped behind the container that is being read.
const MOST_RESIDENT: usize = 32 << 20;
const MAX_HOST_SIZE: usize = 1 << 30;

/// One container and its images.
pub(crate) struct FatBinary<'a> {
    pub container: Container,
    /// The index of the ELF section that holds it.
    pub section: Option<usize>,
    /// Borrowed from the member, except where it had to be unpacked from host bitcode.
    pub stored: Cow<'a, [u8]>,
    pub images: Vec<Image>,
    /// The host code of a bundle that is a whole object, as `-flto` makes them.
    pub host: Option<Cow<'a, [u8]>>,
    /// The compressed bundles inside it, each after the one that holds it.
    pub(super) inner_bundles: Vec<Span>,
}

/// Where containers are being read from.
pub(super) struct Site<'a, 'r> {
    pub member: &'r Member<'a>,
    pub section: Option<(usize, &'r [u8])>,
    /// Only device linkers read this place, so nothing in it is finished.
    pub is_link_input: bool,
}

impl<'a> FatBinary<'a> {
    /// Gives access to the images' bytes. Each compressed bundle is inflated here, once.
    pub fn open(&self) -> Result<Opened<'_>> {
        let mut buffers = vec![self.contents()?];
        for Span { buffer, range } in &self.inner_bundles {
            let inflated = compressed::parse(&buffers[*buffer][range.clone()])?.inflate()?;
            buffers.push(inflated.into());
        }
        Ok(Opened(buffers))
    }

    /// The bytes that the ranges of its images refer to.
    pub(super) fn contents(&self) -> Result<Cow<'_, [u8]>> {
        Ok(match self.container {
            Container::CompressedBundle => compressed::parse(&self.stored)?.inflate()?.into(),
            _ => Cow::Borrowed(&*self.stored),
        })
    }

    /// Each image's bytes, borrowed from the member where they lie there as they are.
    pub fn image_data(&self) -> Result<Vec<Cow<'a, [u8]>>> {
        let opened = self.open()?;
        let data = |image: &Image| match self.stored {
            Cow::Borrowed(stored) if image.compression == Compression::None => {
                Ok(stored[image.span().range].into())
            }
            _ => Ok(opened.image(image)?.into_owned().into()),
        };
        self.images.iter().map(data).collect()
    }

    pub(super) fn into_owned(self) -> FatBinary<'static> {
        FatBinary { stored: self.stored.into_owned().into(), host: None, ..self }
    }
}

pub(crate) struct Opened<'a>(Vec<Cow<'a, [u8]>>);

impl Opened<'_> {
    /// The inflated bytes of one of this container's images.
    pub fn image(&self, image: &Image) -> Result<Cow<'_, [u8]>> {
        let Span { buffer, range } = image.span();
        let stored = &self.0[buffer][range];
        match image.own_compression() {
            Compression::None => Ok(stored.into()),
            method => method.inflate(stored, image.size).map(Cow::Owned),
        }
    }
}

impl Site<'_, '_> {
    /// Reads containers that follow each other with nothing but padding between them.
    pub fn read_all<'d>(&self, data: &'d [u8]) -> Result<Vec<FatBinary<'d>>> {
        let (mut found, mut offset, mut released) = (Vec::new(), 0, 0);
        while let Some(padding) = data[offset..].iter().position(|&byte| byte != 0) {
            offset += padding;
            let fat_binary =
                self.read_one(&data[offset..]).within(|| format!("offset {offset}"))?;
            offset += fat_binary.stored.len();
            found.push(fat_binary);
            if offset - released > MOST_RESIDENT {
                self.member.release(&data[released..offset]);
                released = offset;
            }
        }
        Ok(found)
    }

    /// Reads the container that `data` starts with, and those inside it.
    pub fn read_one<'d>(&self, data: &'d [u8]) -> Result<FatBinary<'d>> {
        nested::flatten(self, self.read_outermost(data)?)
    }

    /// Reads the container that `data` starts with, and takes each entry for one image.
    pub fn read_outermost<'d>(&self, data: &'d [u8]) -> Result<FatBinary<'d>> {
        match Magic::of(data) {
            Magic::Container(Container::Bundle) => self.bundle(data),
            Magic::Container(Container::CompressedBundle) => self.compressed_bundle(data),
            Magic::Container(Container::OffloadBinary) => self.offload_binary(data),
            Magic::Container(Container::NvFatbin) => self.nv_fatbin(data),
            _ => bail!(
                "expected a bundle, an OffloadBinary or a fatbin, found the bytes {}",
                hex::encode(&data[..data.len().min(8)])
            ),
        }
    }

    /// A section whose name is a bundle id. `ld -r` may have joined several modules in it.
    pub fn bundle_section<'d>(&self, id: &[u8], data: &'d [u8]) -> Result<FatBinary<'d>> {
        let id = bundle::Id::parse(id);
        let parts = match Magic::of(data) {
            _ if id.is_host() => Vec::new(),
            Magic::Bitcode => bitcode::split(data)?.iter().map(|file| file.data).collect(),
            _ => vec![data],
        };
        let images = parts.into_iter().map(|part| {
            self.image(data, part, Kind::of_bundle_id(&id.kind), &id.triple, &id.target)
        });
        nested::flatten(self, self.fat_binary(Container::BundleSection, data, images.collect()))
    }

    /// A file that is one image, which has to speak for itself.
    pub fn bare<'d>(&self, data: &'d [u8]) -> Result<FatBinary<'d>> {
        let (triple, target) = match format_of(data).0 {
            Format::Bitcode => bitcode::File::parse(data)?
                .outline()
                .map(|module| (module.triple, module.processor))?,
            Format::CodeObject => (AMD_TRIPLE.to_owned(), device_elf::target(&Elf::parse(data)?)),
            Format::Cubin => (NVIDIA_TRIPLE.to_owned(), device_elf::target(&Elf::parse(data)?)),
            Format::Ptx => (NVIDIA_TRIPLE.to_owned(), ptx::target(data)),
            _ => Default::default(),
        };
        Ok(self.fat_binary(
            Container::Bare,
            data,
            vec![self.image(data, data, Kind::None, &triple, &target)],
        ))
    }

    fn bundle<'d>(&self, data: &'d [u8]) -> Result<FatBinary<'d>> {
        let bundle = bundle::parse(data)?;
        let (mut images, mut host) = (Vec::new(), None);
        for entry in bundle.entries {
            let id = bundle::Id::parse(entry.id);
            if !id.is_host() {
                images.push(self.image(
                    data,
                    entry.data,
                    Kind::of_bundle_id(&id.kind),
                    &id.triple,
                    &id.target,
                ));
            } else if !entry.data.is_empty() {
                host = Some(entry.data.into());
            }
        }
        Ok(FatBinary { host, ..self.fat_binary(Container::Bundle, &data[..bundle.size], images) })
    }

    fn compressed_bundle<'d>(&self, data: &'d [u8]) -> Result<FatBinary<'d>> {
        let compressed = compressed::parse(data)?;
        let is_host = |id: &[u8]| bundle::Id::parse(id).is_host();
        // Only a whole file has host code in its bundle.
        let host_size = if self.section.is_none() { MAX_HOST_SIZE } else { 0 };
        let (mut images, mut host) = (Vec::new(), None);
        for entry in compressed.glimpse(|id| if is_host(id) { host_size } else { TELLING_SIZE })? {
            let id = bundle::Id::parse(&entry.id);
            if !id.is_host() {
                let image = self.image(
                    data,
                    &entry.start,
                    Kind::of_bundle_id(&id.kind),
                    &id.triple,
                    &id.target,
                );
                let size = entry.range.len() as u64;
                images.push(Image { size, stored_size: size, range: entry.range, ..image });
            } else if self.section.is_none() && entry.range.len() > MAX_HOST_SIZE {
                bail!(
                    "its host code claims {} bytes, which is over the limit of 1 GiB",
                    entry.range.len()
                );
            } else if !entry.start.is_empty() {
                host = Some(entry.start.into());
            }
        }
        share_stored_size(&mut images, compressed.size as u64);
        for image in &mut images {
            image.compression = compressed.method;
        }
        Ok(FatBinary {
            host,
            ..self.fat_binary(Container::CompressedBundle, &data[..compressed.size], images)
        })
    }

    fn offload_binary<'d>(&self, data: &'d [u8]) -> Result<FatBinary<'d>> {
        let binary = offload_binary::parse(data)?;
        let images = binary.entries.iter().map(|entry| {
            let [triple, arch, features] =
                ["triple", "arch", "feature"].map(|key| crate::text::raw(entry.string(key)));
            let target = with_modes(arch, &features);
            let image = self.image(
                data,
                entry.data,
                Kind::of_offload_binary(entry.offload_kind),
                &triple,
                &target,
            );
            let format = match (image.format, entry.image_kind) {
                (Format::Unknown, offload_binary::IMAGE_OBJECT) => Format::Object,
                (Format::Unknown, offload_binary::IMAGE_BITCODE) => Format::Bitcode,
                (Format::Unknown, offload_binary::IMAGE_CUBIN) => Format::Cubin,
                (Format::Unknown, offload_binary::IMAGE_PTX) => Format::Ptx,
                (Format::Unknown, offload_binary::IMAGE_SPIRV) => Format::Spirv,
                (seen, _) => seen,
            };
            Image { format, linked: image.linked && format != Format::Bitcode, ..image }
        });
        Ok(self.fat_binary(Container::OffloadBinary, &data[..binary.size], images.collect()))
    }

    fn nv_fatbin<'d>(&self, data: &'d [u8]) -> Result<FatBinary<'d>> {
        let fatbin = nv_fatbin::parse(data)?;
        let images = fatbin.entries.iter().map(|entry| {
            let format = match entry.kind {
                nv_fatbin::KIND_PTX => Format::Ptx,
                nv_fatbin::KIND_CUBIN => Format::Cubin,
                nv_fatbin::KIND_LTO_IR => Format::LtoIr,
                _ => Format::Unknown,
            };
            let described =
                self.described(data, entry.payload, Kind::Cuda, NVIDIA_TRIPLE, &entry.target);
            let linked = described.linked && format != Format::LtoIr;
            Image {
                format,
                linked,
                size: entry.inflated_size,
                compression: entry.compression,
                ..described
            }
        });
        Ok(self.fat_binary(Container::NvFatbin, &data[..fatbin.size], images.collect()))
    }

    fn fat_binary<'d>(
        &self,
        container: Container,
        stored: &'d [u8],
        mut images: Vec<Image>,
    ) -> FatBinary<'d> {
        for image in &mut images {
            image.container = container;
        }
        FatBinary {
            container,
            section: self.section.map(|(index, _)| index),
            stored: stored.into(),
            images,
            host: None,
            inner_bundles: Vec::new(),
        }
    }

    /// The image `data` inside `container`, with the format that its first bytes show.
    fn image(
        &self,
        container: &[u8],
        data: &[u8],
        kind: Kind,
        triple: &str,
        target: &str,
    ) -> Image {
        let (format, needs_link) = format_of(data);
        let described = self.described(container, data, kind, triple, target);
        let version_in_header =
            if format == Format::CodeObject { device_elf::code_object_version(data) } else { None };
        Image {
            format,
            linked: described.linked && !needs_link,
            version_in_header,
            is_unread_container: format == Format::Unknown && starts_container(data),
            ..described
        }
    }

    /// The same from the container's word alone, which leaves the image's pages untouched.
    fn described(
        &self,
        container: &[u8],
        data: &[u8],
        kind: Kind,
        triple: &str,
        target: &str,
    ) -> Image {
        let (file, member) = self.member.json_names();
        let start = offset_in(container, data).unwrap_or(0);
        Image {
            file,
            member,
            section: self.section.map(|(_, name)| crate::text::raw(name)),
            kind,
            triple: triple.to_owned(),
            target: Target::from_input(target),
            format: Format::Unknown,
            linked: !self.is_link_input,
            size: data.len() as u64,
            stored_size: data.len() as u64,
            compression: Compression::None,
            container: Container::Bare,
            fat_binary: 0,
            range: start..start + data.len(),
            version_in_header: None,
            inner_containers: Vec::new(),
            inner_place: None,
            is_unread_container: false,
        }
    }
}

/// Divides the `whole` size of what is compressed together among `images`, in proportion to the
/// room that each takes in it.
pub(super) fn share_stored_size(images: &mut [Image], whole: u64) {
    let total = images.iter().map(|image| u128::from(image.stored_size)).sum::<u128>().max(1);
    let (mut before, mut shared_out) = (0, 0);
    for image in images {
        before += u128::from(image.stored_size);
        image.stored_size = (u128::from(whole) * before / total) as u64 - shared_out;
        shared_out += image.stored_size;
    }
}

/// What `data` is, and whether that is something only a linker can use.
pub(crate) fn format_of(data: &[u8]) -> (Format, bool) {
    match (Magic::of(data), data.get(16..20)) {
        (Magic::Elf, Some(&[type_low, type_high, machine_low, machine_high])) => {
            let format = match abi::Machine(u16::from_le_bytes([machine_low, machine_high])) {
                abi::EM_AMDGPU => Format::CodeObject,
                device_elf::EM_CUDA => Format::Cubin,
                _ => Format::Object,
            };
            // In either byte order, one of the type's two bytes is zero.
            (format, u16::from(type_low | type_high) == abi::ET_REL.0)
        }
        (Magic::Bitcode, _) => (Format::Bitcode, true),
        (Magic::Ptx, _) => (Format::Ptx, false),
        (Magic::SpirV, _) => (Format::Spirv, false),
        _ => (Format::Unknown, false),
    }
}

/// Clang 17 gives only the processor as `arch`, and the modes of the target id among `features`, a
/// list like `+xnack,+wavefrontsize64`.
fn with_modes(mut arch: String, features: &str) -> String {
    if !arch.starts_with("gfx") || arch.contains(':') {
        return arch;
    }
    for mode in ["sramecc", "xnack"] {
        let mut settings = features.split(',').filter_map(|feature| feature.strip_suffix(mode));
        if let Some(sign) = settings.rfind(|sign| matches!(*sign, "+" | "-")) {
            arch += &format!(":{mode}{sign}");
        }
    }
    arch
}
