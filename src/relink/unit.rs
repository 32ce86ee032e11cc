//! Units: the device code of one object in one language. A unit is never spread over two fat
//! binaries, because its host code registers with one.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::device::Device;
use super::source::{DeviceModule, Object};
use crate::error::{Within, bail};
use crate::format::bitcode::{self, Entity, LinkerSymbol, Module};
use crate::format::elf::{Elf, Symbol, abi};
use crate::naming::{EntryLayout, EntrySection, Role, SHARED_ENTRY_SECTION, bounded_section};
use crate::text::demangle;
use crate::toolchain::number_after;
use crate::{Container, Format, Kind, Result, Target, parallel};

/// The first LLVM whose entries have the long layout.
const LONG_ENTRIES_SINCE: u32 = 20;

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
    /// The first LLVM version with the same host interface.
    generation: u32,
    /// For AMD GPUs.
    pub code_object_version: Option<u64>,
}

pub(super) struct Unit<'o> {
    /// Its object's position among all.
    pub position: usize,
    pub object: &'o Object<'o>,
    pub flavour: Flavour,
    /// The major version of the LLVM that made it; 0 if unknown.
    pub llvm_version: u32,
    pub entry_layout: EntryLayout,
    /// Whether its host code registers anything, and so needs an image.
    pub registers: bool,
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
    let units = parallel::try_map(&wanted, |&(position, kind, driver)| {
        Unit::read(position, &objects[position], kind, driver).within(|| &objects[position].label)
    })?;
    check_crossings(&units)?;
    Ok(units)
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
    let symbols =
        Elf::parse(&module.data)?.symbols()?.into_iter().filter(|symbol| !symbol.is_local());
    let as_linker_sees = symbols.filter_map(|symbol| {
        let (defined, weak) = (symbol.is_defined(), symbol.bind == abi::STB_WEAK);
        if let Cow::Borrowed(name) = symbol.name {
            Some(LinkerSymbol { name, defined, weak })
        } else {
            None
        }
    });
    Ok(as_linker_sees.collect())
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
        let llvm_version = producer.or_else(|| host.as_ref().and_then(clang_version)).unwrap_or(0);
        // An object built with -fno-ident does not name its compiler.
        let has_long_entries = llvm_version >= LONG_ENTRIES_SINCE
            || (llvm_version == 0
                && host.as_ref().is_some_and(|host| {
                    host.section_named(SHARED_ENTRY_SECTION.as_bytes()).is_some()
                }));
        let entry_layout = if has_long_entries { EntryLayout::Long } else { EntryLayout::Short };
        let generation = match (kind, driver) {
            // The OpenMP runtime's interface changes with nearly every release.
            (Kind::OpenMp, _) => llvm_version,
            (_, Driver::New) if has_long_entries => LONG_ENTRIES_SINCE,
            _ => 0,
        };
        let for_amd = parts
            .iter()
            .filter_map(|part| part.facts.as_ref())
            .filter(|facts| facts.triple.starts_with("amdg"));
        let versions: BTreeSet<u64> = for_amd.map(Module::code_object_version).collect();
        if versions.len() > 1 {
            bail!(
                "it holds modules of different code object versions, which cannot be in one image; relink the objects that it was merged from"
            );
        }
        let flavour =
            Flavour { kind, driver, generation, code_object_version: versions.first().copied() };
        let registers =
            host.as_ref().map(|host| registers(host, kind, driver)).transpose()?.unwrap_or(false);
        if host.map_or(Ok(false), |host| is_early_linked(&host, &parts, flavour, registers))? {
            bail!(
                "`clang -r` has linked its device code already, and left the bitcode behind; \
                 relink the objects that it was made from, or run `fatsaw strip` and `fatsaw dedupe` on it"
            );
        }
        Ok(Self { position, object, flavour, llvm_version, entry_layout, registers, parts })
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
        (has_other_kind
            && self.flavour.driver == Driver::New
            && self.entry_layout == EntryLayout::Long)
            .then_some(SHARED_ENTRY_SECTION)
    }

    /// Such as `clang 16, old driver, code object version 4`.
    pub fn origin(&self) -> String {
        let compiler = match self.flavour.driver {
            Driver::Old => format!("clang {}, old driver", self.llvm_version),
            Driver::New => format!("clang {}, new driver", self.llvm_version),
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

    pub fn device(&self) -> Device {
        let image = &self.module.image;
        Device {
            triple: image.triple.clone(),
            target: if image.names_processor() { image.target.clone() } else { Target::default() },
        }
    }
}

fn clang_version(host: &Elf<'_>) -> Option<u32> {
    number_after(
        &String::from_utf8_lossy(&host.sections[host.section_named(b".comment")?].data),
        "clang version ",
    )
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
