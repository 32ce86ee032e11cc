//! Finds the host code and the containers of a member.

use super::member::HostFile;
use super::nested::flatten;
use super::sections::{
    holds_containers, holds_containers_on_windows, is_device_link_input, is_nvccs_link_input,
};
use super::site::{Site, format_of};
use super::{Container, FatBinary, Format, Inventory, kpack};
use crate::error::{Within, bail};
use crate::format::container::sycl_table::{self, SyclTable};
use crate::format::elf::Elf;
use crate::format::{Magic, bitcode, bundle, windows};
use crate::text::show;
use crate::{Input, Member, Result, naming, parallel};

/// The limit for the name of a section with device code. Each image of the section carries a copy
/// of the name.
const MAX_SECTION_NAME_SIZE: usize = 1024;
/// This much of a section stays mapped behind the container that is being read.
const MAX_RESIDENT_SIZE: usize = 32 << 20;
const GPU_TRIPLE_PREFIXES: [&str; 3] = ["amdg", "nvptx", "spir"];

impl<'a> Inventory<'a> {
    /// Reads the headers of `member` and of all containers in it.
    pub fn of(member: &Member<'a>) -> Result<Self> {
        Ok(read_member(member).within(|| member)?.numbered())
    }

    /// Reads `member` as [`Self::of`] does, but also takes Windows files, which can be neither
    /// edited nor linked.
    pub(crate) fn for_reading(member: &Member<'a>) -> Result<Self> {
        if windows::starts_windows_file(member.data) {
            return Ok(read_windows_file(member).within(|| member)?.numbered());
        }
        Self::of(member)
    }

    /// Returns the inventories of all members of `inputs` that are `wanted`, in order.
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

    /// Reads `member` as [`Self::of`] does, and also the fatbins that `relink` has hidden from
    /// later device links. Those take room like any other fatbin.
    pub(crate) fn with_prelinked(member: &Member<'a>) -> Result<Self> {
        let mut inventory = Self::of(member)?;
        if let HostFile::Elf(elf) = &inventory.host
            && let Some(index) = elf.section_named(naming::NV_PRELINKED_SECTION.as_bytes())
        {
            let section = &elf.sections[index];
            let site = Site { member, section: Some((index, &section.name)), is_link_input: true };
            let found = elf.contents(index).and_then(|data| read_containers(&site, data));
            let found = found.within(|| format!("{member}: {}", section.place()))?;
            inventory.fat_binaries.extend(found);
        }
        Ok(inventory.numbered())
    }
}

fn read_member<'a>(member: &Member<'a>) -> Result<Inventory<'a>> {
    match Magic::of(member.data) {
        Magic::Elf => read_elf(member),
        Magic::Bitcode => read_bitcode(member),
        Magic::Container(_) => read_file_of_containers(member),
        Magic::Foreign(format) if windows::starts_windows_file(member.data) => bail!(
            "it is a {format} file, which only `list`, `extract`, `diff` and `verify` take; the \
             other verbs need ELF"
        ),
        Magic::Foreign(format) => {
            bail!("it is a {format} file; fatsaw reads only ELF and Windows files")
        }
        Magic::Archive => {
            bail!("it is an archive inside an archive, which no linker reads; unpack it first")
        }
        // An archive may hold anything beside its objects.
        Magic::Unknown | Magic::LinkerScript if member.name.is_some() => {
            Ok(Inventory { member: *member, host: HostFile::None, fat_binaries: Vec::new() })
        }
        Magic::Ptx | Magic::SpirV | Magic::LtoIr | Magic::Unknown | Magic::LinkerScript => {
            read_bare_image(member)
        }
    }
}

fn read_bare_image<'a>(member: &Member<'a>) -> Result<Inventory<'a>> {
    let fat_binary = Site::whole(member).read_bare(member.data)?;
    Ok(Inventory { member: *member, host: HostFile::None, fat_binaries: vec![fat_binary] })
}

fn read_elf<'a>(member: &Member<'a>) -> Result<Inventory<'a>> {
    if matches!(format_of(member.data).0, Format::CodeObject | Format::Cubin) {
        return read_bare_image(member);
    }
    let elf = Elf::parse(member.data)?;
    let fat_binaries = read_sections(member, &elf)?;
    Ok(Inventory { member: *member, host: HostFile::Elf(elf), fat_binaries })
}

fn read_bitcode<'a>(member: &Member<'a>) -> Result<Inventory<'a>> {
    let module = bitcode::BitcodeFile::parse(member.data)?.outline()?;
    if GPU_TRIPLE_PREFIXES.iter().any(|prefix| module.triple.starts_with(prefix)) {
        return read_bare_image(member);
    }

    let mut fat_binaries = Vec::new();
    for (section, object) in &module.embedded_objects {
        let site = Site { is_link_input: !section.ends_with(b"_fatbin"), ..Site::whole(member) };
        let found = read_containers(&site, object).within(|| "an embedded object")?;
        fat_binaries.extend(found.into_iter().map(FatBinary::into_owned));
    }
    Ok(Inventory { member: *member, host: HostFile::Bitcode(member.data.into()), fat_binaries })
}

fn read_file_of_containers<'a>(member: &Member<'a>) -> Result<Inventory<'a>> {
    let mut fat_binaries = read_containers(&Site::whole(member), member.data)?;
    let host = match fat_binaries.first_mut().and_then(|first| first.host.take()) {
        Some(code) if Magic::of(&code) == Magic::Bitcode => HostFile::Bitcode(code),
        _ => HostFile::None,
    };
    Ok(Inventory { member: *member, host, fat_binaries })
}

fn read_sections<'a>(member: &Member<'a>, elf: &Elf<'a>) -> Result<Vec<FatBinary<'a>>> {
    let is_moved_to_kpack = kpack::has_all_bundles_of(elf);
    let mut fat_binaries = Vec::new();
    let mut unread_size = elf.data.len();
    let has_sycl_images = elf.sections.iter().any(sycl_table::holds_images);
    let sycl_table = has_sycl_images.then(|| SyclTable::of(elf)).transpose()?;
    for (index, section) in elf.sections.iter().enumerate() {
        let is_left_over = is_moved_to_kpack && *section.name == *kpack::FORMER_SECTION;
        if is_left_over || !holds_containers(section) {
            continue;
        }
        if section.name.len() > MAX_SECTION_NAME_SIZE {
            bail!(
                "section {index} has a name that is over the limit of {MAX_SECTION_NAME_SIZE} bytes"
            );
        }
        // With overlapping sections, a small file could take unbounded time to read.
        if section.data.len() > unread_size {
            bail!("damaged ELF file: its sections with device code overlap");
        }
        unread_size -= section.data.len();

        let is_link_input = is_device_link_input(section);
        let site = Site { member, section: Some((index, &section.name)), is_link_input };
        let data = elf.contents(index)?;
        let table = sycl_table.as_ref().filter(|_| sycl_table::holds_images(section));
        fat_binaries.extend(read_section(&site, data, table).within(|| section.place())?);
    }
    Ok(fat_binaries)
}

fn read_windows_file<'a>(member: &Member<'a>) -> Result<Inventory<'a>> {
    let file = windows::parse(member.data)?;
    let mut fat_binaries = Vec::new();
    let is_moved_to_kpack = kpack::is_used_on_windows(&file);
    for section in file.data_sections.iter().filter(|it| holds_containers_on_windows(it.name)) {
        let name = section.name;
        if is_moved_to_kpack && kpack::FORMER_SECTION.starts_with(name) {
            continue;
        }
        let is_for_runtime = name.starts_with(b".hip_fat") || name.starts_with(b".nv_fatb");
        let is_link_input = is_nvccs_link_input(name) || !(is_for_runtime || file.is_linked);
        let site = Site { member, section: Some((section.index, name)), is_link_input };
        let found = read_section(&site, section.data, None);
        fat_binaries.extend(found.within(|| format!("section {}", show(name)))?);
    }
    Ok(Inventory { member: *member, host: HostFile::Windows(file), fat_binaries })
}

fn read_section<'d>(
    site: &Site<'_, '_>,
    data: &'d [u8],
    sycl_table: Option<&SyclTable>,
) -> Result<Vec<FatBinary<'d>>> {
    let (index, name) = site.section.unwrap_or_default();
    let Some(id) = name.strip_prefix(bundle::MAGIC) else { return read_containers(site, data) };
    let found = match sycl_table {
        Some(table) => site.fat_binary(Container::SyclTable, data, table.read(index, id, data)?),
        None => site.read_bundle_section(id, data)?,
    };
    // The section with the host's id has no image, and is not a fat binary.
    Ok(Vec::from_iter(Some(flatten(site, found)?).filter(|it| !it.images.is_empty())))
}

/// Reads containers that follow each other with nothing but padding between them.
fn read_containers<'d>(site: &Site<'_, '_>, data: &'d [u8]) -> Result<Vec<FatBinary<'d>>> {
    let mut found = Vec::new();
    let mut offset = 0;
    let mut released = 0;
    while let Some(padding) = data[offset..].iter().position(|&byte| byte != 0) {
        offset += padding;
        let fat_binary =
            read_container(site, &data[offset..]).within(|| format!("offset {offset}"))?;
        offset += fat_binary.stored.len();
        found.push(fat_binary);

        if offset - released > MAX_RESIDENT_SIZE {
            site.member.release(&data[released..offset]);
            released = offset;
        }
    }
    Ok(found)
}

/// Reads the container that `data` starts with, and those inside it.
pub(super) fn read_container<'d>(site: &Site<'_, '_>, data: &'d [u8]) -> Result<FatBinary<'d>> {
    flatten(site, site.read_outermost(data)?)
}
