//! What a member holds: its host code, its fat binaries and their images.

mod alternatives;
mod code_object_version;
pub(crate) mod entries;
mod fat_binary;
mod host;
mod image;
mod kernel;
mod kpack;
mod nested;
pub(crate) mod nvcc_lto;
pub(crate) mod registration;
mod scan;
mod select;
pub(crate) mod served;
mod unsupported;
pub(crate) mod wrapper;

use std::borrow::Cow;

pub(crate) use self::alternatives::{Alternatives, alternatives};
use self::fat_binary::Site;
pub(crate) use self::fat_binary::{FatBinary, format_of};
pub use self::host::{OffloadSection, OffloadSymbol};
pub use self::image::{Format, Image};
pub use self::kernel::Kernel;
pub(crate) use self::nested::starts_container;
pub use self::select::Selection;
pub use self::unsupported::Unsupported;
use crate::error::{Within, bail};
use crate::format::bytes::offset_in;
use crate::format::compressed::Compression;
pub use crate::format::container::Container;
use crate::format::elf::{Elf, SHT_LLVM_OFFLOADING, Section, abi};
use crate::format::{Magic, bitcode, bundle};
use crate::{Input, Member, Result, naming, parallel};

/// Of a section with device code. Each of its images carries the name.
const MAX_SECTION_NAME_SIZE: usize = 1024;

/// The device code, offload sections and offload symbols of one [`Member`].
pub struct Inventory<'a> {
    pub(crate) member: Member<'a>,
    pub(crate) host: Host<'a>,
    pub(crate) fat_binaries: Vec<FatBinary<'a>>,
}

pub(crate) enum Host<'a> {
    Elf(Elf<'a>),
    /// Compiled with `-flto`.
    Bitcode(Cow<'a, [u8]>),
    /// A bare container or image, or an archive member that is no code.
    None,
}

impl<'a> Inventory<'a> {
    /// Reads the headers of `member` and of all containers in it.
    pub fn of(member: &Member<'a>) -> Result<Self> {
        let (host, fat_binaries) = read(member).within(|| member)?;
        Ok(Self { member: *member, host, fat_binaries }.numbered())
    }

    /// Adds the containers that lie in ordinary data sections, after the others. This reads all of
    /// those sections.
    pub fn scanned(mut self) -> Result<Self> {
        self.fat_binaries.extend(self.unlisted()?);
        Ok(self.numbered())
    }

    /// What [`Self::scanned`] would add.
    pub(crate) fn unlisted(&self) -> Result<Vec<FatBinary<'a>>> {
        self.elf()
            .map_or(Ok(Vec::new()), |elf| scan::scan(&self.member, elf).within(|| self.member))
    }

    fn numbered(mut self) -> Self {
        for (index, fat_binary) in self.fat_binaries.iter_mut().enumerate() {
            fat_binary.images.iter_mut().for_each(|image| image.fat_binary = index);
        }
        self
    }

    /// The inventories of all members of `inputs` that are `wanted`, in order.
    pub(crate) fn of_all(
        inputs: &'a [Input],
        wanted: impl Fn(&Member<'a>) -> bool,
    ) -> Result<Vec<Self>> {
        let mut members = Vec::new();
        for input in inputs {
            members.extend(input.members()?.into_iter().filter(&wanted));
        }
        parallel::try_map(&members, Self::of)
    }

    /// Its images, in the order of the file.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.fat_binaries.iter().flat_map(|fat_binary| &fat_binary.images)
    }

    /// Where one of its images lies, as a URI that [`Input::open`](crate::Input::open) takes. For a
    /// compressed image that is its container; in host bitcode an image has no address of its own.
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
        if let Host::Elf(elf) = &self.host { Some(elf) } else { None }
    }

    /// The sections that hold nothing but device code for a later device link, and that no host
    /// code uses.
    pub(crate) fn unlinked_sections(&self) -> Vec<usize> {
        self.elf().map(unlinked_sections).unwrap_or_default()
    }
}

/// See [`Inventory::unlinked_sections`].
pub(crate) fn unlinked_sections(elf: &Elf<'_>) -> Vec<usize> {
    (0..elf.sections.len()).filter(|&index| holds_unlinked_code(&elf.sections[index])).collect()
}

fn read<'a>(member: &Member<'a>) -> Result<(Host<'a>, Vec<FatBinary<'a>>)> {
    let data = member.data;
    let whole = Site { member, section: None, is_link_input: false };
    let bare = || Ok((Host::None, vec![whole.bare(data)?]));
    match Magic::of(data) {
        Magic::Elf if matches!(format_of(data).0, Format::CodeObject | Format::Cubin) => bare(),
        Magic::Elf => {
            let elf = Elf::parse(data)?;
            let fat_binaries = read_sections(member, &elf)?;
            Ok((Host::Elf(elf), fat_binaries))
        }
        Magic::Bitcode => {
            let module = bitcode::File::parse(data)?.outline()?;
            if ["amdg", "nvptx", "spir"].iter().any(|gpu| module.triple.starts_with(gpu)) {
                return bare();
            }
            let mut fat_binaries = Vec::new();
            for (section, object) in &module.embedded_objects {
                let is_link_input = !section.ends_with(b"_fatbin");
                let found = Site { is_link_input, ..whole }
                    .read_all(object)
                    .within(|| "an embedded object")?;
                fat_binaries.extend(found.into_iter().map(FatBinary::into_owned));
            }
            Ok((Host::Bitcode(data.into()), fat_binaries))
        }
        Magic::Container(_) => {
            let mut fat_binaries = whole.read_all(data)?;
            let host = fat_binaries
                .first_mut()
                .and_then(|first| first.host.take())
                .filter(|host| Magic::of(host) == Magic::Bitcode);
            Ok((host.map_or(Host::None, Host::Bitcode), fat_binaries))
        }
        Magic::Foreign(format) => bail!("it is a {format} file; fatsaw reads only ELF"),
        Magic::Archive => {
            bail!("it is an archive inside an archive, which no linker reads; unpack it first")
        }
        Magic::Unknown | Magic::LinkerScript if member.name.is_some() => {
            Ok((Host::None, Vec::new()))
        }
        Magic::Ptx | Magic::SpirV | Magic::Unknown | Magic::LinkerScript => bare(),
    }
}

fn read_sections<'a>(member: &Member<'a>, elf: &Elf<'a>) -> Result<Vec<FatBinary<'a>>> {
    let (mut fat_binaries, mut unread) = (Vec::new(), elf.data.len());
    let is_moved_to_kpack = kpack::has_all_bundles_of(elf);
    for (index, section) in
        elf.sections.iter().enumerate().filter(|(_, section)| holds_containers(section))
    {
        if *section.name == *kpack::FORMER_SECTION && is_moved_to_kpack {
            continue;
        }
        if section.name.len() > MAX_SECTION_NAME_SIZE {
            bail!(
                "section {index} has a name that is over the limit of {MAX_SECTION_NAME_SIZE} bytes"
            );
        }
        let Some(left) = unread.checked_sub(section.data.len()) else {
            bail!("damaged ELF file: its sections with device code overlap");
        };
        unread = left;
        let is_link_input = holds_unlinked_code(section)
            || section.name.starts_with(naming::NV_RELOCATABLE_SECTION.as_bytes());
        let site = Site { member, section: Some((index, &section.name)), is_link_input };
        let found = match section.name.strip_prefix(bundle::MAGIC) {
            Some(id) => site.bundle_section(id, elf.contents(index)?).map(|found| vec![found]),
            None => site.read_all(elf.contents(index)?),
        };
        let is_host_section = |found: &FatBinary<'_>| {
            found.container == Container::BundleSection && found.images.is_empty()
        };
        fat_binaries.extend(
            found.within(|| section.place())?.into_iter().filter(|found| !is_host_section(found)),
        );
    }
    Ok(fat_binaries)
}

pub(crate) fn holds_containers(section: &Section<'_>) -> bool {
    let name = &*section.name;
    let by_name = || {
        name.starts_with(bundle::MAGIC)
            || naming::CONTAINER_SECTIONS.iter().any(|part| is_named_for(name, part))
    };
    section.header.sh_type == SHT_LLVM_OFFLOADING
        || (section.header.sh_type == abi::SHT_PROGBITS && by_name())
}

/// Whether `name` is the section `part`, perhaps moved to large data or given a suffix. The section
/// that `-fdata-sections` makes for a symbol like `__hip_fatbin_wrapper` is not.
fn is_named_for(name: &[u8], part: &str) -> bool {
    let name = name.strip_prefix(b".lrodata").unwrap_or(name);
    name[name.iter().take_while(|byte| b"._".contains(byte)).count()..].starts_with(part.as_bytes())
}

pub(crate) fn holds_finished_code(section: &Section<'_>) -> bool {
    holds_containers(section)
        && !holds_unlinked_code(section)
        && !section.name.starts_with(naming::NV_RELOCATABLE_SECTION.as_bytes())
}

pub(crate) fn holds_unlinked_code(section: &Section<'_>) -> bool {
    section.name.starts_with(bundle::MAGIC)
        || (holds_containers(section) && !section.has_flag(abi::SHF_ALLOC))
}
