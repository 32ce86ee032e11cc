//! Sorts the device modules of all objects into units, and finds out how each was compiled.

mod compatibility;
mod host;

use std::collections::BTreeSet;

use super::source::{DeviceModule, RdcObject};
use super::unit::{Flavour, Unit, UnitDriver, UnitModule, driver_of};
use crate::error::{Within, bail};
use crate::format::elf::Elf;
use crate::format::{bitcode, device_symbols};
use crate::naming::SHARED_ENTRY_SECTION;
use crate::{Format, Kind, Result, parallel};

/// The code object version of clang 15, whose bitcode does not state it.
const UNSTATED_CODE_OBJECT_VERSION: u64 = 4;
const CODE_OBJECT_VERSION_STATED_SINCE: u32 = 16;

/// Returns the units of `objects`, sorted by kind.
pub(crate) fn read_units<'o>(objects: &'o [RdcObject<'o>]) -> Result<Vec<Unit<'o>>> {
    let mut wanted = Vec::new();
    for (position, object) in objects.iter().enumerate() {
        let languages: BTreeSet<_> =
            object.modules.iter().map(|module| (module.image.kind, driver_of(module))).collect();
        wanted.extend(languages.into_iter().map(|(kind, driver)| (position, kind, driver)));
    }
    let mut units = parallel::try_map(&wanted, |&(position, kind, driver)| {
        let object = &objects[position];
        read_unit(position, object, kind, driver).within(|| &object.label)
    })?;

    compatibility::complete_flavours(&mut units);
    compatibility::check_references_between_flavours(&units)?;
    units.sort_by_key(|unit| unit.flavour.kind);
    Ok(units)
}

fn read_unit<'o>(
    position: usize,
    object: &'o RdcObject<'o>,
    kind: Kind,
    driver: UnitDriver,
) -> Result<Unit<'o>> {
    let mut parts = Vec::new();
    for module in &object.modules {
        if module.image.kind == kind && driver_of(module) == driver {
            let part = read_part(module);
            parts.push(part.within(|| format!("the module for {}", module.image.target_name()))?);
        }
    }

    let elf = if object.has_bitcode_host() { None } else { Some(Elf::parse(&object.host)?) };
    let compiler = elf.as_ref().and_then(host::compiler_of);
    let host_version = compiler.map(|compiler| compiler.major_version);
    let producer_version = parts.iter().filter_map(|part| part.producer_version).max();
    let llvm_version = producer_version.or(host_version).unwrap_or(0);

    let mut entry_layout = None;
    if let Some(elf) = &elf
        && driver == UnitDriver::New
    {
        entry_layout = host::entry_layout_of(elf, kind)?;
    }
    // A newer `opt` may have rewritten the modules, so the host object is the better witness of the
    // compiler version.
    let compiler_version = host_version.unwrap_or(llvm_version);
    let flavour = Flavour {
        kind,
        driver,
        runtime_version: if kind == Kind::OpenMp { Some(llvm_version) } else { None },
        entry_layout,
        code_object_version: code_object_version(&parts, kind, compiler_version)?,
    };

    let mut unit = Unit {
        position,
        object,
        flavour,
        llvm_version,
        compiler: compiler.map_or("clang", |compiler| compiler.name),
        uses_shared_section: false,
        registers: false,
        registers_unmarked_constant: false,
        parts,
    };
    if let Some(elf) = &elf {
        read_registration(elf, &mut unit)?;
    }
    Ok(unit)
}

/// Fills in what the host code `elf` registers for `unit`.
fn read_registration(elf: &Elf<'_>, unit: &mut Unit<'_>) -> Result<()> {
    unit.registers_unmarked_constant = host::mark_registered_constants(elf, &mut unit.parts);
    unit.uses_shared_section = elf.section_named(SHARED_ENTRY_SECTION.as_bytes()).is_some();
    unit.registers = host::registers(elf, unit.flavour)?;

    if host::is_early_linked(elf, unit)? {
        bail!(
            "`clang -r` has linked its device code already, and left the bitcode behind; relink \
             the objects that it was made from, or run `fatsaw strip` and `fatsaw dedupe` on it"
        );
    }
    Ok(())
}

fn read_part<'o>(module: &'o DeviceModule<'o>) -> Result<UnitModule<'o>> {
    let mut part =
        UnitModule { module, bitcode: None, producer_version: None, elf_symbols: Vec::new() };
    match module.image.format {
        Format::Bitcode => {
            let file = bitcode::BitcodeFile::parse(&module.data)?;
            part.producer_version = file.producer_version();
            part.bitcode = Some(file.module()?);
        }
        Format::Cubin | Format::Object | Format::CodeObject => {
            part.elf_symbols = device_symbols::linker_symbols_in_elf(&module.data)?;
        }
        _ => {}
    }
    Ok(part)
}

fn code_object_version(
    parts: &[UnitModule<'_>],
    kind: Kind,
    compiler_version: u32,
) -> Result<Option<u64>> {
    // Flang, like clang 15, states no version, but its code suits whichever version the link has.
    let may_be_from_flang =
        kind == Kind::OpenMp && compiler_version >= CODE_OBJECT_VERSION_STATED_SINCE;
    let unstated = if may_be_from_flang { None } else { Some(UNSTATED_CODE_OBJECT_VERSION) };

    let modules = parts.iter().filter(|part| part.is_amd_bitcode()).flat_map(|part| &part.bitcode);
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
