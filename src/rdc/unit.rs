//! Units: the device code of one object in one language. A unit is never spread over two fat
//! binaries, because its host code registers with one.

use super::device::Device;
use super::source::{DeviceModule, RdcObject};
use crate::format::bitcode::{LinkerSymbol, ModuleFacts};
use crate::format::container::Producer;
use crate::naming::{EntryLayout, SHARED_ENTRY_SECTION};
use crate::{Format, Kind, Target};

/// What made the object, which decides how its host code finds the image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum UnitDriver {
    /// Clang's old driver: each object registers itself with a fat binary that it names.
    Old,
    /// Clang's new driver: objects list entries, and the wrapper registers them.
    New,
    /// nvcc, and clang's old driver for CUDA: each object calls a function that the device link
    /// defines.
    Nvcc,
}

/// How a unit was compiled. Units of different flavours cannot be in one image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Flavour {
    pub kind: Kind,
    pub driver: UnitDriver,
    /// For OpenMP, whose runtime's interface changes with nearly every release: the LLVM version.
    pub runtime_version: Option<u32>,
    /// The layout of the new driver's offload entries. `None` if no unit that could share an image
    /// with this one has entries.
    pub entry_layout: Option<EntryLayout>,
    /// The code object version for AMD GPUs. `None` leaves the choice to the linker.
    pub code_object_version: Option<u64>,
}

pub(crate) struct Unit<'o> {
    /// The index of the unit's object among all input objects.
    pub position: usize,
    pub object: &'o RdcObject<'o>,
    pub flavour: Flavour,
    /// The major version of the LLVM that compiled the unit, or 0 if unknown.
    pub llvm_version: u32,
    /// `clang` or `flang`.
    pub compiler: &'static str,
    /// Whether the unit's object has offload entries in the section that all languages share.
    pub uses_shared_section: bool,
    /// Whether the unit's host code registers anything, and so needs an image.
    pub registers: bool,
    /// Whether the host code registers a constant that the device code does not mark as
    /// `externally_initialized`.
    pub registers_unmarked_constant: bool,
    pub parts: Vec<UnitModule<'o>>,
}

/// One module of a unit.
pub(crate) struct UnitModule<'o> {
    pub module: &'o DeviceModule<'o>,
    /// The parsed module, if it is bitcode.
    pub bitcode: Option<ModuleFacts<'o>>,
    /// The major version of the LLVM that wrote the module, if it is bitcode.
    pub producer_version: Option<u32>,
    /// The global symbols of the module, if it is an ELF file.
    pub elf_symbols: Vec<LinkerSymbol<'o>>,
}

/// A module, and the unit that it belongs to.
#[derive(Clone, Copy)]
pub(crate) struct UnitPart<'f> {
    pub unit: &'f Unit<'f>,
    pub part: &'f UnitModule<'f>,
}

pub(crate) fn driver_of(module: &DeviceModule<'_>) -> UnitDriver {
    match module.image.container.producer() {
        Producer::NewDriver => UnitDriver::New,
        Producer::Nvcc => UnitDriver::Nvcc,
        Producer::OldDriver | Producer::Unknown => UnitDriver::Old,
    }
}

impl<'o> Unit<'o> {
    pub fn label(&self) -> &str {
        &self.object.label
    }

    /// Whether an LLVM before `version` made the unit. An unknown version counts as a recent one.
    pub fn is_known_older_than(&self, version: u32) -> bool {
        self.llvm_version != 0 && self.llvm_version < version
    }

    pub fn is_all_bitcode(&self) -> bool {
        self.parts.iter().all(|part| part.bitcode.is_some())
    }

    pub fn bitcode_modules(&self) -> impl Iterator<Item = &ModuleFacts<'o>> {
        self.parts.iter().filter_map(|part| part.bitcode.as_ref())
    }

    /// Returns the modules that were compiled for `device`, or else those that run there too.
    pub fn parts_for(&self, device: &Device) -> Vec<&UnitModule<'o>> {
        let compiled_for: Vec<Device> = self.parts.iter().map(UnitModule::device).collect();
        let has_own_code = compiled_for.iter().any(|own| own.covers(device));
        let older = if has_own_code { None } else { device.best_older(&compiled_for) };
        let device = older.as_ref().unwrap_or(device);

        let mut fitting = Vec::new();
        for (part, own) in self.parts.iter().zip(&compiled_for) {
            if own.covers(device) {
                fitting.push(part);
            }
        }

        // Code for `gfx90a:xnack+` is preferred to code for any `gfx90a`.
        let most_features = fitting.iter().map(|part| part.feature_count()).max();
        fitting.retain(|part| Some(part.feature_count()) == most_features);
        fitting
    }

    pub fn has_code_for(&self, device: &Device) -> bool {
        !self.parts_for(device).is_empty()
    }

    /// Returns the name of one `__managed__` variable that the unit defines.
    pub fn managed_variable(&self) -> Option<&[u8]> {
        self.bitcode_modules()
            .flat_map(|module| &module.globals)
            .filter(|global| global.is_exported_definition())
            .find_map(|global| global.name.strip_suffix(b".managed"))
    }

    /// Returns the entry section that the unit shares with another language in the same object.
    pub fn shared_entry_section(&self) -> Option<&'static str> {
        let has_other_kind = self.object.modules.iter().any(|module| {
            module.image.kind != self.flavour.kind && driver_of(module) == UnitDriver::New
        });
        if has_other_kind && self.flavour.driver == UnitDriver::New && self.uses_shared_section {
            Some(SHARED_ENTRY_SECTION)
        } else {
            None
        }
    }

    /// Says how the unit was compiled, such as `clang 16, old driver, code object version 4`.
    pub fn origin(&self) -> String {
        let compiler = match self.flavour.driver {
            UnitDriver::Old => format!("clang {}, old driver", self.llvm_version),
            UnitDriver::New => format!("{} {}, new driver", self.compiler, self.llvm_version),
            UnitDriver::Nvcc if self.llvm_version > 0 => {
                format!("clang {}, old driver", self.llvm_version)
            }
            UnitDriver::Nvcc => "nvcc".to_owned(),
        };
        match self.flavour.code_object_version {
            Some(version) => format!("{compiler}, code object version {version}"),
            None => compiler,
        }
    }
}

impl<'o> UnitModule<'o> {
    /// Returns the symbols that the module defines or needs, as far as its format tells.
    pub fn symbols(&self) -> Vec<LinkerSymbol<'o>> {
        match &self.bitcode {
            Some(module) => module.linker_symbols(),
            None => self.elf_symbols.clone(),
        }
    }

    pub fn is_amd_bitcode(&self) -> bool {
        self.bitcode.as_ref().is_some_and(|module| module.triple.starts_with("amdg"))
    }

    pub fn format(&self) -> Format {
        self.module.image.format
    }

    pub fn processor(&self) -> &str {
        self.module.image.target.processor()
    }

    fn feature_count(&self) -> usize {
        self.module.image.target.features().len()
    }

    pub fn device(&self) -> Device {
        let image = &self.module.image;
        Device {
            triple: image.triple.clone(),
            target: if image.names_processor() { image.target.clone() } else { Target::default() },
        }
    }
}
