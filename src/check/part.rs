//! Parts: the members of all inputs, each read once for all checks.

use std::path::Path;

use super::host::{self, HostCode, Name, Registrar, Route};
use super::report::Collector;
use super::{Code, Finding};
use crate::edit::{Binding, binding, gcc_lto_symbols};
use crate::error::Within;
use crate::format::elf::{Elf, abi};
use crate::format::{Magic, bitcode};
use crate::inventory::{FatBinary, Host, holds_unlinked_code};
use crate::naming::Role;
use crate::{Image, Input, Inventory, Kind, Member, Result, parallel};

pub(super) struct Part<'a> {
    /// Its input's position.
    pub file: usize,
    pub member: Member<'a>,
    pub inventory: Inventory<'a>,
    /// Those that other files can see. For a linked file, the dynamic ones.
    pub symbols: Vec<LinkSymbol<'a>>,
    pub code: HostCode<'a>,
    /// Its containers could not be read, so it seems to have none.
    pub is_damaged: bool,
    /// Why it may have device code that its inventory does not show.
    pub unseen_code: Option<&'static str>,
}

pub(super) struct LinkSymbol<'a> {
    pub name: Name<'a>,
    pub binding: Binding,
    /// A weak reference, which pulls in no archive member.
    pub is_optional: bool,
}

/// Reads every member. What cannot be read at all goes into the report, and the rest is still
/// checked.
pub(super) fn read_all<'a>(inputs: &'a [Input], out: &mut Collector) -> Vec<Part<'a>> {
    let mut members = Vec::new();
    for (file, input) in inputs.iter().enumerate() {
        match input.members() {
            Ok(found) => members.extend(found.into_iter().map(|member| (file, member))),
            Err(error) => out.report.unreadable.push(error),
        }
    }
    let mut parts = Vec::with_capacity(members.len());
    for read in parallel::map(&members, |&(file, member)| Part::read(file, member)) {
        match read {
            Ok((part, damage)) => {
                parts.push(part);
                damage.into_iter().for_each(|finding| out.add(finding));
            }
            Err(error) => out.report.unreadable.push(error),
        }
    }
    parts
}

impl<'a> Part<'a> {
    fn read(file: usize, member: Member<'a>) -> Result<(Self, Option<Finding>)> {
        let (inventory, damage) = match Inventory::of(&member) {
            Ok(inventory) => (inventory, None),
            Err(error) => {
                let host = match Magic::of(member.data) {
                    Magic::Elf => Host::Elf(Elf::parse(member.data).within(|| member)?),
                    Magic::Bundle
                    | Magic::CompressedBundle
                    | Magic::OffloadBinary
                    | Magic::NvFatbin => Host::None,
                    _ => return Err(error),
                };
                let finding =
                    Finding::error(Code::DamagedContainer, error.to_string()).at("holds", [member]);
                (Inventory { member, host, fat_binaries: Vec::new() }, Some(finding))
            }
        };
        let (symbols, code) = read_host(&inventory).within(|| member)?;
        let is_damaged = damage.is_some();
        let unseen_code =
            if is_damaged { Some("its containers are damaged") } else { unseen_code(&inventory) };
        Ok((Self { file, member, inventory, symbols, code, is_damaged, unseen_code }, damage))
    }

    pub fn path(&self) -> &'a Path {
        self.member.file
    }

    pub fn is_in_archive(&self) -> bool {
        self.member.name.is_some()
    }

    /// Whether it is a shared library or an executable.
    pub fn is_linked(&self) -> bool {
        self.inventory.elf().is_some_and(|elf| !elf.is_relocatable())
    }

    pub fn has_bitcode_host(&self) -> bool {
        matches!(self.inventory.host, Host::Bitcode(_))
    }

    /// The major version of the LLVM that wrote its device bitcode.
    pub fn llvm_version(&self) -> Option<u32> {
        let fat_binary =
            self.inventory.fat_binaries.iter().find(|fat_binary| self.is_link_input(fat_binary))?;
        bitcode::File::parse(&fat_binary.open().ok()?.image(fat_binary.images.first()?).ok()?)
            .ok()?
            .producer_version()
    }

    pub fn has_lto_code(&self) -> bool {
        let mut sections = self.inventory.elf().into_iter().flat_map(|elf| &elf.sections);
        self.has_bitcode_host() || sections.any(|section| section.name.starts_with(b".gnu.lto_"))
    }

    pub fn definitions(&self) -> impl Iterator<Item = &LinkSymbol<'a>> {
        self.symbols.iter().filter(|symbol| symbol.binding.is_exported())
    }

    pub fn needs(&self) -> impl Iterator<Item = &[u8]> {
        let needed = self
            .symbols
            .iter()
            .filter(|symbol| symbol.binding == Binding::Undefined && !symbol.is_optional);
        needed.map(|symbol| &*symbol.name)
    }

    /// Whether one of its containers is there for a device link, and not for a runtime.
    pub fn is_link_input(&self, fat_binary: &FatBinary<'_>) -> bool {
        match (self.inventory.elf(), fat_binary.section) {
            (Some(elf), Some(index)) => {
                holds_unlinked_code(&elf.sections[index])
                    || host::is_prelinked(&elf.sections[index])
            }
            _ => fat_binary.images.iter().any(|image| !image.linked),
        }
    }

    pub fn unlinked_images(&self) -> impl Iterator<Item = &Image> {
        let unlinked =
            self.inventory.fat_binaries.iter().filter(|fat_binary| self.is_link_input(fat_binary));
        unlinked.flat_map(|fat_binary| &fat_binary.images)
    }
}

fn unseen_code(inventory: &Inventory<'_>) -> Option<&'static str> {
    let elf = inventory.elf()?;
    let is_spent = |held: &FatBinary<'_>| {
        held.section.is_some_and(|index| host::is_prelinked(&elf.sections[index]))
    };
    match inventory.unlisted() {
        _ if elf.sections.is_empty() => Some("it has no section table"),
        Ok(found) if found.iter().all(is_spent) => None,
        _ => Some("it has device code in ordinary data sections, which `fatsaw list --scan` shows"),
    }
}

fn read_host<'a>(inventory: &Inventory<'a>) -> Result<(Vec<LinkSymbol<'a>>, HostCode<'a>)> {
    match &inventory.host {
        Host::Elf(elf) => {
            let (all, dynamic) = (elf.symbols()?, elf.dynamic_symbols()?);
            let visible = if elf.is_relocatable() { &all } else { &dynamic };
            let mut symbols: Vec<LinkSymbol<'a>> = gcc_lto_symbols(elf)?
                .into_iter()
                .map(|(name, binding)| LinkSymbol { name, binding, is_optional: false })
                .collect();
            symbols.extend(
                visible.iter().filter(|symbol| !symbol.is_local() && !symbol.name.is_empty()).map(
                    |symbol| LinkSymbol {
                        name: symbol.name.clone(),
                        binding: binding(elf, symbol),
                        is_optional: symbol.bind == abi::STB_WEAK,
                    },
                ),
            );
            symbols.shrink_to_fit();
            Ok((symbols, HostCode::read(inventory, elf, &all)?))
        }
        Host::Bitcode(data) => {
            let symbol = |symbol: &bitcode::LinkerSymbol<'_>| {
                let defined = if symbol.weak { Binding::Weak } else { Binding::Strong };
                let binding = if symbol.defined { defined } else { Binding::Undefined };
                LinkSymbol { name: symbol.name.to_vec().into(), binding, is_optional: symbol.weak }
            };
            let symbols: Vec<LinkSymbol<'a>> =
                bitcode::File::parse(data)?.linker_symbols()?.iter().map(symbol).collect();
            let needed = symbols.iter().filter(|symbol| symbol.binding == Binding::Undefined);
            let registrars = needed.filter_map(|symbol| match Role::of(&symbol.name)? {
                Role::FatBinary => {
                    Some(Registrar::new(Kind::Hip, Route::Symbol(symbol.name.clone())))
                }
                Role::Registration => {
                    Some(Registrar::new(Kind::Cuda, Route::Stub(symbol.name.clone())))
                }
                _ => None,
            });
            let code = HostCode { registrars: registrars.collect(), ..HostCode::default() };
            Ok((symbols, code))
        }
        Host::None => Ok(Default::default()),
    }
}
