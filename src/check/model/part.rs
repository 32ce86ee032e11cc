//! Link inputs: the objects, archive members and linked files of all input files, each read once.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;

use crate::error::Within;
use crate::format::binding::{Binding, gcc_lto_symbols};
use crate::format::elf::{Elf, abi};
use crate::format::{Magic, bitcode};
use crate::inventory::nvcc_lto::{FATBIN_LABEL, NvccLto};
use crate::inventory::registration::{self, FatBinaryRoute, HostCode, Registrar, SymbolName};
use crate::inventory::{FatBinary, HostFile, holds_unlinked_code, starts_container};
use crate::naming::Role;
use crate::{Container, Error, Image, Input, Inventory, Kind, Member, Result, parallel};

/// An input file's position among all input files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::check) struct FileId(pub usize);

/// A link input's position among all link inputs, which are in the order of their files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::check) struct LinkInputId(pub usize);

/// An object, an archive member or a linked file. Link inputs are compared by their ids, and shown
/// as `file(member)`.
pub(in crate::check) struct LinkInput<'a> {
    pub id: LinkInputId,
    pub file: FileId,
    pub member: Member<'a>,
    pub inventory: Inventory<'a>,
    /// The containers in ordinary data sections, which only `list --scan` shows.
    pub unlisted: Vec<FatBinary<'a>>,
    /// The symbols that other files can see. For a linked file, these are the dynamic ones.
    pub symbols: Vec<LinkSymbol<'a>>,
    pub code: HostCode<'a>,
    /// Set for an object of nvcc whose host code was compiled with `-flto`.
    pub nvcc_lto: Option<NvccLto>,
    /// Why the input's containers could not be read. `inventory` is then empty.
    pub damage: Option<Error>,
    /// Why the input may have device code that is neither in `inventory` nor in `unlisted`.
    pub obstacle: Option<&'static str>,
    /// The `obstacle` is that the input's code is in kpack archives, which can be looked for.
    pub has_kpack_reference: bool,
    pub calls_gpu_runtime: bool,
}

pub(in crate::check) struct LinkSymbol<'a> {
    pub name: SymbolName<'a>,
    pub binding: Binding,
    /// The symbol is weak, so a reference to it pulls in no archive member.
    pub is_optional: bool,
}

/// Reads the inventory of a member. The choice of function decides whether Windows files are read
/// or refused.
type InventoryReader<'a> = fn(&Member<'a>) -> Result<Inventory<'a>>;

/// Reads every member. What cannot be read at all goes into `unreadable`, and the rest is still
/// checked.
pub(in crate::check) fn read_parts<'a>(
    inputs: &'a [Input],
    reader: InventoryReader<'a>,
    unreadable: &mut Vec<Error>,
) -> Vec<LinkInput<'a>> {
    let mut members = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        match input.members() {
            Ok(found) => members.extend(found.into_iter().map(|member| (FileId(index), member))),
            Err(error) => unreadable.push(error),
        }
    }

    let mut parts = Vec::with_capacity(members.len());
    for read in parallel::map(&members, |&(file, member)| LinkInput::read(file, member, reader)) {
        match read {
            Ok(part) => parts.push(LinkInput { id: LinkInputId(parts.len()), ..part }),
            Err(error) => unreadable.push(error),
        }
    }
    parts
}

impl<'a> LinkInput<'a> {
    fn read(file: FileId, member: Member<'a>, reader: InventoryReader<'a>) -> Result<Self> {
        let (inventory, damage) = match reader(&member) {
            Ok(inventory) => (inventory, None),
            Err(error) => (without_containers(member, &error)?, Some(error)),
        };
        let (mut symbols, code) = read_host(&inventory).within(|| member)?;
        let nvcc_lto = NvccLto::of(&inventory.host).within(|| member)?;
        if nvcc_lto.is_some() {
            // The object's own assembly defines this.
            symbols.retain(|symbol| *symbol.name != *FATBIN_LABEL.as_bytes());
        }

        let search = if damage.is_some() {
            Err("its containers are damaged")
        } else {
            unlisted_containers(&inventory)
        };
        let (unlisted, obstacle) = match search {
            Ok(unlisted) => (unlisted, None),
            Err(obstacle) => (Vec::new(), Some(obstacle)),
        };

        // `read_parts` gives out the ids, once it knows which members could be read.
        let id = LinkInputId(0);
        Ok(Self {
            calls_gpu_runtime: symbols.iter().any(is_need_of_gpu_runtime),
            has_kpack_reference: damage.is_none() && inventory.kpack_reference().is_some(),
            id,
            file,
            member,
            inventory,
            unlisted,
            symbols,
            code,
            nvcc_lto,
            damage,
            obstacle,
        })
    }

    pub fn path(&self) -> &'a Path {
        self.member.file
    }

    pub fn is_in_archive(&self) -> bool {
        self.member.name.is_some()
    }

    /// Whether the input is a shared library or an executable.
    pub fn is_linked(&self) -> bool {
        self.inventory.is_linked()
    }

    pub fn is_for_windows(&self) -> bool {
        matches!(self.inventory.host, HostFile::Windows(_))
    }

    pub fn has_bitcode_host(&self) -> bool {
        matches!(self.inventory.host, HostFile::Bitcode(_))
    }

    /// Returns the major version of the LLVM that wrote the input's device bitcode.
    pub fn llvm_version(&self) -> Option<u32> {
        let fat_binary = self.inventory.fat_binaries.iter().find(|it| self.is_link_input(it))?;
        let opened = fat_binary.open().ok()?;
        let data = opened.image(fat_binary.images.first()?).ok()?;
        bitcode::BitcodeFile::parse(&data).ok()?.producer_version()
    }

    pub fn has_lto_code(&self) -> bool {
        let mut sections = self.inventory.elf().into_iter().flat_map(|elf| &elf.sections);
        self.has_bitcode_host() || sections.any(|section| section.name.starts_with(b".gnu.lto_"))
    }

    pub fn definitions(&self) -> impl Iterator<Item = &LinkSymbol<'a>> {
        self.symbols.iter().filter(|symbol| symbol.binding.is_exported())
    }

    pub fn defines(&self, name: &[u8]) -> bool {
        self.definitions().any(|symbol| *symbol.name == *name)
    }

    pub fn needs(&self) -> impl Iterator<Item = &[u8]> {
        let undefined = self.symbols.iter().filter(|symbol| symbol.binding == Binding::Undefined);
        undefined.filter(|symbol| !symbol.is_optional).map(|symbol| &*symbol.name)
    }

    /// Whether `fat_binary`, a container of this input, is meant for a device link and not for a
    /// runtime.
    pub fn is_link_input(&self, fat_binary: &FatBinary<'_>) -> bool {
        match (self.inventory.elf(), fat_binary.section) {
            (Some(elf), Some(index)) => {
                let section = &elf.sections[index];
                holds_unlinked_code(section) || registration::is_prelinked(section)
            }
            _ => fat_binary.images.iter().any(|image| !image.linked),
        }
    }

    pub fn unlinked_images(&self) -> impl Iterator<Item = &Image> {
        let unlinked = self.inventory.fat_binaries.iter().filter(|it| self.is_link_input(it));
        unlinked.flat_map(|fat_binary| &fat_binary.images)
    }

    pub fn has_finished_images(&self) -> bool {
        self.inventory.fat_binaries.iter().any(|fat_binary| !self.is_link_input(fat_binary))
    }

    /// Returns the input's listed and unlisted images.
    pub fn all_images(&self) -> impl Iterator<Item = &Image> {
        let unlisted = self.unlisted.iter().flat_map(|fat_binary| &fat_binary.images);
        self.inventory.images().chain(unlisted)
    }

    /// Whether the input is certain to have no device code.
    pub fn is_host_only(&self) -> bool {
        self.obstacle.is_none()
            && self.inventory.fat_binaries.is_empty()
            && self.unlisted.is_empty()
            && self.code.registrars.is_empty()
            && self.code.entries.is_empty()
    }

    /// Returns why the input may have device code that matters and that its inventory does not
    /// show. The inputs of a relink that stay in its output do not matter, since no runtime loads
    /// them.
    pub fn unseen_code(&self) -> Option<&'static str> {
        // Nothing says how a program chooses among bare images, so they are ignored if the input
        // also has fat binaries.
        let has_fat_binaries = !self.inventory.fat_binaries.is_empty();
        let is_beside_the_point = |it: &FatBinary<'_>| {
            self.is_link_input(it) || (has_fat_binaries && it.container == Container::Bare)
        };
        if self.unlisted.iter().all(is_beside_the_point) {
            return self.obstacle;
        }
        Some("it has device code in ordinary data sections, which `fatsaw list --scan` shows")
    }
}

impl fmt::Display for LinkInput<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.member.fmt(formatter)
    }
}

impl PartialEq for LinkInput<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for LinkInput<'_> {}

impl PartialOrd for LinkInput<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for LinkInput<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl Hash for LinkInput<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

fn is_need_of_gpu_runtime(symbol: &LinkSymbol<'_>) -> bool {
    const PREFIXES: [&[u8]; 5] = [b"__hip", b"hip", b"__cuda", b"cu", b"__tgt_"];
    symbol.binding == Binding::Undefined && PREFIXES.iter().any(|it| symbol.name.starts_with(it))
}

/// Returns what is left of `member` if only its containers are damaged, and `damage` otherwise.
fn without_containers<'a>(member: Member<'a>, damage: &Error) -> Result<Inventory<'a>> {
    let host = if Magic::of(member.data) == Magic::Elf {
        HostFile::Elf(Elf::parse(member.data).within(|| member)?)
    } else if starts_container(member.data) {
        HostFile::None
    } else {
        return Err(damage.clone());
    };
    Ok(Inventory { member, host, fat_binaries: Vec::new() })
}

/// Returns the containers in ordinary data sections. The error says why there may be device code
/// that cannot be found.
fn unlisted_containers<'a>(
    inventory: &Inventory<'a>,
) -> std::result::Result<Vec<FatBinary<'a>>, &'static str> {
    if let Some(unsupported) = inventory.unsupported() {
        return Err(unsupported.reason);
    }
    let unlisted =
        inventory.unlisted().map_err(|_| "its data sections cannot be searched for device code")?;
    if !unlisted.is_empty()
        && let Some(unsupported) = inventory.unsupported_among(&unlisted)
    {
        return Err(unsupported.reason);
    }
    Ok(unlisted)
}

fn read_host<'a>(inventory: &Inventory<'a>) -> Result<(Vec<LinkSymbol<'a>>, HostCode<'a>)> {
    match &inventory.host {
        HostFile::Elf(elf) => read_elf_host(inventory, elf),
        HostFile::Bitcode(data) => read_bitcode_host(data),
        HostFile::Windows(_) | HostFile::None => Ok(Default::default()),
    }
}

fn read_elf_host<'a>(
    inventory: &Inventory<'a>,
    elf: &Elf<'a>,
) -> Result<(Vec<LinkSymbol<'a>>, HostCode<'a>)> {
    let mut symbols = Vec::new();
    for (name, binding) in gcc_lto_symbols(elf)? {
        symbols.push(LinkSymbol { name, binding, is_optional: false });
    }

    let all = elf.symbols()?;
    let dynamic = elf.dynamic_symbols()?;
    for symbol in if elf.is_relocatable() { &all } else { &dynamic } {
        if !symbol.is_local() && !symbol.name.is_empty() {
            symbols.push(LinkSymbol {
                name: symbol.name.clone(),
                binding: Binding::of(elf, symbol),
                is_optional: symbol.bind == abi::STB_WEAK,
            });
        }
    }
    symbols.shrink_to_fit();
    Ok((symbols, HostCode::read(inventory, elf, &all)?))
}

/// Reads only the symbols of host bitcode. They tell which fat binary the host code registers with.
fn read_bitcode_host<'a>(data: &[u8]) -> Result<(Vec<LinkSymbol<'a>>, HostCode<'a>)> {
    let mut symbols = Vec::new();
    let mut code = HostCode::default();
    for symbol in bitcode::BitcodeFile::parse(data)?.linker_symbols()? {
        let name: SymbolName<'a> = symbol.name.to_vec().into();
        let binding = match (symbol.defined, symbol.weak) {
            (false, _) => Binding::Undefined,
            (true, true) => Binding::Weak,
            (true, false) => Binding::Strong,
        };
        match Role::of(&name) {
            Some(Role::FatBinary) if !symbol.defined => {
                code.registrars
                    .push(Registrar::new(Kind::Hip, FatBinaryRoute::Symbol(name.clone())));
            }
            Some(Role::Registration) if !symbol.defined => {
                code.registrars
                    .push(Registrar::new(Kind::Cuda, FatBinaryRoute::Stub(name.clone())));
            }
            _ => {}
        }
        symbols.push(LinkSymbol { name, binding, is_optional: symbol.weak });
    }
    Ok((symbols, code))
}
