//! Units: the device code of one object in one language. A unit is never spread over two fat
//! binaries, because its host code registers with one.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::device::Device;
use super::source::{DeviceModule, Object};
use crate::error::{Within, bail};
use crate::format::bitcode::{self, Entity, LinkerSymbol, Module, Visibility};
use crate::format::device_symbols;
use crate::format::elf::{Elf, Symbol, abi};
use crate::inventory::entries::entries;
use crate::naming::{EntryLayout, EntrySection, Role, SHARED_ENTRY_SECTION, bounded_section};
use crate::text::demangle;
use crate::toolchain::number_after;
use crate::{Container, Format, Kind, Result, Target, parallel};

/// The code object version of clang 15, whose bitcode does not state it.
const UNSTATED_CODE_OBJECT_VERSION: u64 = 4;
const CODE_OBJECT_VERSION_STATED_SINCE: u32 = 16;

/// What made the object, which decides how its host code finds the image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Driver {
    /// Clang's old driver: each object registers itself with a fat binary that it names.
    Old,
    /// Clang's new driver: objects list entries, and the wrapper registers them.
    New,
    /// nvcc, and clang's old driver for CUDA: each object calls a function that the device link
    /// defines.
    Nvcc,
}

/// Units of different flavours cannot be in one image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Flavour {
    pub kind: Kind,
    pub driver: Driver,
    /// For OpenMP, whose runtime's interface changes with nearly every release: the LLVM version.
    runtime_version: Option<u32>,
    /// For the new driver. None if no unit that could share an image with this one has entries.
    pub entry_layout: Option<EntryLayout>,
    /// For AMD GPUs. None leaves it to the linker.
    pub code_object_version: Option<u64>,
}

pub(super) struct Unit<'o> {
    /// Its object's position among all.
    pub position: usize,
    pub object: &'o Object<'o>,
    pub flavour: Flavour,
    /// The major version of the LLVM that made it; 0 if unknown.
    pub llvm_version: u32,
    /// `clang` or `flang`.
    compiler: &'static str,
    /// Whether its object has entries in the section that all languages share.
    uses_shared_section: bool,
    /// Whether its host code registers anything, and so needs an image.
    pub registers: bool,
    /// Whether it registers a constant that its device code does not mark as the host's.
    pub registers_unmarked_constant: bool,
    pub parts: Vec<Part<'o>>,
}

/// One module of a unit.
pub(super) struct Part<'o> {
    pub module: &'o DeviceModule<'o>,
    /// Only bitcode has them.
    pub facts: Option<Module<'o>>,
    /// Only an ELF file has them.
    elf_symbols: Vec<LinkerSymbol<'o>>,
}

pub(super) fn units_of<'o>(objects: &'o [Object<'o>]) -> Result<Vec<Unit<'o>>> {
    let mut wanted = Vec::new();
    for (position, object) in objects.iter().enumerate() {
        let languages: BTreeSet<_> =
            object.modules.iter().map(|module| (module.image.kind, driver_of(module))).collect();
        wanted.extend(languages.into_iter().map(|(kind, driver)| (position, kind, driver)));
    }
    let mut units = parallel::try_map(&wanted, |&(position, kind, driver)| {
        Unit::read(position, &objects[position], kind, driver).within(|| &objects[position].label)
    })?;
    fill_open_flavours(&mut units);
    check_crossings(&units)?;
    Ok(units)
}

/// A unit without entries fits either layout, and flang's code fits any code object version. Such a
/// unit follows those of its language and driver whose compiler is nearest to its own.
fn fill_open_flavours(units: &mut [Unit<'_>]) {
    let mut known = Vec::new();
    for unit in units.iter() {
        if !known.contains(&(unit.flavour, unit.llvm_version)) {
            known.push((unit.flavour, unit.llvm_version));
        }
    }

    for unit in units {
        let own = unit.flavour;
        let mut peers = known.clone();
        peers.retain(|(peer, _)| {
            (peer.kind, peer.driver, peer.runtime_version)
                == (own.kind, own.driver, own.runtime_version)
        });
        peers.sort_by_key(|(_, version)| version.abs_diff(unit.llvm_version));
        for (peer, _) in peers {
            unit.flavour.entry_layout = unit.flavour.entry_layout.or(peer.entry_layout);
            if unit.parts.iter().any(Part::is_amd_bitcode) {
                unit.flavour.code_object_version =
                    unit.flavour.code_object_version.or(peer.code_object_version);
            }
        }
    }
}

/// Refuses device code that needs a symbol which only a unit of another flavour defines. Between
/// bitcode modules of one language grouping decides, since it knows which references are
/// reached.
fn check_crossings(units: &[Unit<'_>]) -> Result<()> {
    if units.iter().all(|unit| unit.flavour == units[0].flavour) {
        return Ok(());
    }
    let all = || {
        let parts = units.iter().flat_map(|unit| unit.parts.iter().map(move |part| (unit, part)));
        parts.flat_map(|(unit, part)| {
            part.symbols().into_iter().map(move |symbol| (unit, part, symbol))
        })
    };
    let (mut defined, mut definers) = (HashSet::new(), HashMap::new());
    for (unit, part, symbol) in all().filter(|(.., symbol)| symbol.defined) {
        defined.insert((unit.flavour, symbol.name));
        if !symbol.weak {
            definers
                .entry((part.module.image.target.processor(), symbol.name))
                .or_insert((unit, part));
        }
    }
    for (unit, part, symbol) in all()
        .filter(|(unit, _, symbol)| !symbol.weak && !defined.contains(&(unit.flavour, symbol.name)))
    {
        let Some((other, other_part)) =
            definers.get(&(part.module.image.target.processor(), symbol.name))
        else {
            continue;
        };
        if unit.flavour.kind != other.flavour.kind
            || part.facts.is_none()
            || other_part.facts.is_none()
        {
            let [user, definer] = [unit, other].map(|unit| {
                format!("{} ({}, {})", unit.label(), unit.flavour.kind.name(), unit.origin())
            });
            bail!(
                "{user} and {definer} cannot be in one image, but both need the device symbol {}; compile them alike",
                demangle(symbol.name)
            );
        }
    }
    Ok(())
}

fn elf_symbols<'o>(module: &'o DeviceModule<'_>) -> Result<Vec<LinkerSymbol<'o>>> {
    if !matches!(module.image.format, Format::Cubin | Format::Object | Format::CodeObject) {
        return Ok(Vec::new());
    }
    device_symbols::linker_symbols_in_elf(&module.data)
}

fn driver_of(module: &DeviceModule<'_>) -> Driver {
    match module.image.container {
        Container::OffloadBinary => Driver::New,
        Container::NvFatbin => Driver::Nvcc,
        _ => Driver::Old,
    }
}

impl<'o> Unit<'o> {
    fn read(position: usize, object: &'o Object<'o>, kind: Kind, driver: Driver) -> Result<Self> {
        let (mut parts, mut producer) = (Vec::new(), None);
        for module in object
            .modules
            .iter()
            .filter(|module| (module.image.kind, driver_of(module)) == (kind, driver))
        {
            let file = (module.image.format == Format::Bitcode)
                .then(|| bitcode::File::parse(&module.data))
                .transpose();
            let facts = file.and_then(|file| {
                producer = producer.max(file.as_ref().and_then(bitcode::File::producer_version));
                file.map(|file| file.module()).transpose()
            });
            let place = || format!("the module for {}", module.image.target_name());
            parts.push(Part {
                module,
                facts: facts.within(place)?,
                elf_symbols: elf_symbols(module).within(place)?,
            });
        }
        let host = (!object.has_bitcode_host()).then(|| Elf::parse(&object.host)).transpose()?;
        let host_compiler = host.as_ref().and_then(compiler_of);
        let host_version = host_compiler.map(|(_, version)| version);
        let llvm_version = producer.or(host_version).unwrap_or(0);

        let (mut entry_layout, mut registers_unmarked_constant) = (None, false);
        if let Some(host) = &host {
            registers_unmarked_constant = mark_registered_constants(host, &mut parts);
            if driver == Driver::New {
                entry_layout = entry_layout_of(host, kind)?;
            }
        }
        let flavour = Flavour {
            kind,
            driver,
            runtime_version: (kind == Kind::OpenMp).then_some(llvm_version),
            entry_layout,
            // A newer `opt` may have rewritten the modules, so the host knows best who compiled
            // them.
            code_object_version: code_object_version(
                &parts,
                kind,
                host_version.unwrap_or(llvm_version),
            )?,
        };
        let uses_shared_section = host
            .as_ref()
            .is_some_and(|host| host.section_named(SHARED_ENTRY_SECTION.as_bytes()).is_some());
        let registers =
            host.as_ref().map(|host| registers(host, kind, driver)).transpose()?.unwrap_or(false);
        if host.map_or(Ok(false), |host| is_early_linked(&host, &parts, flavour, registers))? {
            bail!(
                "`clang -r` has linked its device code already, and left the bitcode behind; \
                 relink the objects that it was made from, or run `fatsaw strip` and `fatsaw dedupe` on it"
            );
        }
        let compiler = host_compiler.map_or("clang", |(name, _)| name);
        Ok(Self {
            position,
            object,
            flavour,
            llvm_version,
            compiler,
            uses_shared_section,
            registers,
            registers_unmarked_constant,
            parts,
        })
    }

    pub fn label(&self) -> &str {
        &self.object.label
    }

    pub fn is_all_bitcode(&self) -> bool {
        self.parts.iter().all(|part| part.facts.is_some())
    }

    /// Its modules for `device`: those compiled for it, or else those that run there too.
    pub fn parts_for(&self, device: &Device) -> Vec<&Part<'o>> {
        let own: Vec<Device> = self.parts.iter().map(Part::device).collect();
        let older =
            if own.iter().any(|own| own.covers(device)) { None } else { device.best_older(&own) };
        let device = older.as_ref().unwrap_or(device);
        let fitting = || {
            self.parts.iter().zip(&own).filter(|(_, own)| own.covers(device)).map(|(part, _)| part)
        };
        let closest = fitting().map(|part| part.module.image.target.features().len()).max();
        fitting()
            .filter(|part| Some(part.module.image.target.features().len()) == closest)
            .collect()
    }

    /// The entry section that it shares with another language's code in the same object, if it
    /// does.
    pub fn shared_entry_section(&self) -> Option<&'static str> {
        let has_other_kind = self.object.modules.iter().any(|module| {
            module.image.kind != self.flavour.kind && driver_of(module) == Driver::New
        });
        (has_other_kind && self.flavour.driver == Driver::New && self.uses_shared_section)
            .then_some(SHARED_ENTRY_SECTION)
    }

    /// Such as `clang 16, old driver, code object version 4`.
    pub fn origin(&self) -> String {
        let compiler = match self.flavour.driver {
            Driver::Old => format!("clang {}, old driver", self.llvm_version),
            Driver::New => format!("{} {}, new driver", self.compiler, self.llvm_version),
            Driver::Nvcc if self.llvm_version > 0 => {
                format!("clang {}, old driver", self.llvm_version)
            }
            Driver::Nvcc => "nvcc".to_owned(),
        };
        compiler
            + &self
                .flavour
                .code_object_version
                .map(|version| format!(", code object version {version}"))
                .unwrap_or_default()
    }
}

impl<'o> Part<'o> {
    /// What it offers to a linker and needs from it, as far as its format tells.
    pub fn symbols(&self) -> Vec<LinkerSymbol<'o>> {
        self.facts.as_ref().map_or_else(|| self.elf_symbols.clone(), Module::linker_symbols)
    }

    fn is_amd_bitcode(&self) -> bool {
        self.facts.as_ref().is_some_and(|facts| facts.triple.starts_with("amdg"))
    }

    pub fn device(&self) -> Device {
        let image = &self.module.image;
        Device {
            triple: image.triple.clone(),
            target: if image.names_processor() { image.target.clone() } else { Target::default() },
        }
    }
}

/// The name and the major version of the compiler. An object built with -fno-ident has neither.
fn compiler_of(host: &Elf<'_>) -> Option<(&'static str, u32)> {
    let comment = String::from_utf8_lossy(&host.sections[host.section_named(b".comment")?].data);
    ["clang", "flang"]
        .into_iter()
        .find_map(|name| Some((name, number_after(&comment, &format!("{name} version "))?)))
}

/// The layout of the entries of `kind` that wait for a wrapper, if there are any.
fn entry_layout_of(host: &Elf<'_>, kind: Kind) -> Result<Option<EntryLayout>> {
    let mut layouts = BTreeSet::new();
    for entry in entries(host)? {
        let section = &host.sections[entry.address.section].name;
        if entry.kind == kind && EntrySection::pending(section, kind).is_some() {
            layouts.insert(entry.layout);
        }
    }
    if layouts.len() > 1 {
        bail!(
            "it holds entries of clang 19 or older and of clang 20 or newer, which no wrapper can \
             register together; relink the objects that it was merged from"
        );
    }
    Ok(layouts.first().copied())
}

fn code_object_version(
    parts: &[Part<'_>],
    kind: Kind,
    compiler_version: u32,
) -> Result<Option<u64>> {
    // Flang states none either, but its code suits whichever version the link has.
    let may_be_of_flang =
        kind == Kind::OpenMp && compiler_version >= CODE_OBJECT_VERSION_STATED_SINCE;
    let unstated = (!may_be_of_flang).then_some(UNSTATED_CODE_OBJECT_VERSION);

    let modules = parts.iter().filter(|part| part.is_amd_bitcode()).flat_map(|part| &part.facts);
    let versions: BTreeSet<u64> =
        modules.filter_map(|module| module.code_object_version().or(unstated)).collect();
    if versions.len() > 1 {
        bail!(
            "it holds modules of different code object versions, which cannot be in one image; \
             relink the objects that it was merged from"
        );
    }
    Ok(versions.first().copied())
}

/// Clang 23 does not mark a `__device__ const` variable as `externally_initialized`, though the
/// host registers it. Without the mark, each image or piece could get a copy of its own.
///
/// The host registers by name, so any constant whose name is among its strings gets the mark. One
/// that gets it by chance only joins more code. Returns whether any got it.
fn mark_registered_constants(host: &Elf<'_>, parts: &mut [Part<'_>]) -> bool {
    let (mut strings, mut has_marked) = (None, false);
    let modules = parts.iter_mut().flat_map(|part| &mut part.facts);
    for global in modules.flat_map(|module| &mut module.globals) {
        let is_visible = global.is_exported_definition() && global.visibility != Visibility::Hidden;
        if let Entity::Variable { writable, externally_initialized, .. } = &mut global.entity
            && is_visible
            && !*writable
            && strings.get_or_insert_with(|| strings_of(host)).contains(global.name)
        {
            (*writable, *externally_initialized) = (true, true);
            has_marked = true;
        }
    }
    has_marked
}

fn strings_of<'e>(host: &'e Elf<'_>) -> HashSet<&'e [u8]> {
    let with_strings = host
        .sections
        .iter()
        .filter(|section| section.has_flag(abi::SHF_ALLOC) && section.has_flag(abi::SHF_STRINGS));
    with_strings.flat_map(|section| section.data.split(|&byte| byte == 0)).collect()
}

/// Clang 15 and 16 keep the modules that they have linked.
fn is_early_linked(
    host: &Elf<'_>,
    parts: &[Part<'_>],
    flavour: Flavour,
    registers: bool,
) -> Result<bool> {
    let globals = || parts.iter().flat_map(|part| &part.facts).flat_map(|facts| &facts.globals);
    let has_kernel = || {
        globals().any(|global| global.entity == Entity::Kernel && global.is_exported_definition())
    };
    let is_of_own_wrapper = |symbol: &Symbol<'_>| match flavour.driver {
        Driver::Old => Role::of(&symbol.name) == Some(Role::FatBinary) && symbol.is_defined(),
        Driver::New => bounded_section(&symbol.name)
            .and_then(|name| EntrySection::pending(name, flavour.kind))
            .is_some(),
        Driver::Nvcc => false,
    };
    Ok((flavour.driver == Driver::New || (!registers && has_kernel()))
        && host.symbols()?.iter().any(is_of_own_wrapper))
}

fn registers(host: &Elf<'_>, kind: Kind, driver: Driver) -> Result<bool> {
    let needs = |role| {
        Ok(host
            .symbols()?
            .iter()
            .any(|symbol| !symbol.is_defined() && Role::of(&symbol.name) == Some(role)))
    };
    match driver {
        Driver::Old => needs(Role::FatBinary),
        Driver::Nvcc => needs(Role::Registration),
        Driver::New => Ok(host
            .sections
            .iter()
            .any(|section| EntrySection::pending(&section.name, kind).is_some())),
    }
}
