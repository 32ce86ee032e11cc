//! What an object's host code tells about its device code.

use std::collections::{BTreeSet, HashSet};

use crate::error::bail;
use crate::format::bitcode::{GlobalKind, Visibility};
use crate::format::elf::{Elf, Symbol, abi};
use crate::inventory::entries::entries;
use crate::naming::{EntryLayout, EntrySection, Role, bounded_section};
use crate::rdc::unit::{Flavour, Unit, UnitDriver, UnitModule};
use crate::toolchain::number_after;
use crate::{Kind, Result};

#[derive(Clone, Copy)]
pub(super) struct HostCompiler {
    pub name: &'static str,
    pub major_version: u32,
}

/// Reads the compiler from `.comment`. An object that was built with -fno-ident names none.
pub(super) fn compiler_of(host: &Elf<'_>) -> Option<HostCompiler> {
    let comment = String::from_utf8_lossy(&host.sections[host.section_named(b".comment")?].data);
    for name in ["clang", "flang"] {
        if let Some(major_version) = number_after(&comment, &format!("{name} version ")) {
            return Some(HostCompiler { name, major_version });
        }
    }
    None
}

/// Returns the layout of the entries of `kind` that wait for a wrapper, if there are any.
pub(super) fn entry_layout_of(host: &Elf<'_>, kind: Kind) -> Result<Option<EntryLayout>> {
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

/// Marks the constants that the host registers as `externally_initialized`. Clang 23 does not do so
/// for a `__device__ const` variable. Without the mark, each image or piece could get a copy of its
/// own.
///
/// The host registers by name, so any constant whose name is among the host's strings gets the
/// mark. A constant that is marked by chance only keeps more code together. Returns whether any
/// constant was marked.
pub(super) fn mark_registered_constants(host: &Elf<'_>, parts: &mut [UnitModule<'_>]) -> bool {
    let mut strings = None;
    let mut has_marked = false;
    let modules = parts.iter_mut().flat_map(|part| &mut part.bitcode);
    for global in modules.flat_map(|module| &mut module.globals) {
        let is_visible = global.is_exported_definition() && global.visibility != Visibility::Hidden;
        if let GlobalKind::Variable { writable, externally_initialized, .. } = &mut global.entity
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

/// Whether `clang -r` has linked the device code of `unit`. Clang 15 and 16 keep the modules that
/// they have linked, so the object still looks unlinked.
pub(super) fn is_early_linked(host: &Elf<'_>, unit: &Unit<'_>) -> Result<bool> {
    // With the old driver, an unlinked object that has a kernel still refers to a fat binary.
    if unit.flavour.driver != UnitDriver::New && (unit.registers || !defines_kernel(unit)) {
        return Ok(false);
    }
    Ok(host.symbols()?.iter().any(|symbol| is_from_wrapper(symbol, unit.flavour)))
}

fn defines_kernel(unit: &Unit<'_>) -> bool {
    let mut globals = unit.bitcode_modules().flat_map(|module| &module.globals);
    globals.any(|global| global.entity == GlobalKind::Kernel && global.is_exported_definition())
}

/// Whether only the wrapper of a device link would have `symbol`.
fn is_from_wrapper(symbol: &Symbol<'_>, flavour: Flavour) -> bool {
    match flavour.driver {
        UnitDriver::Old => Role::of(&symbol.name) == Some(Role::FatBinary) && symbol.is_defined(),
        UnitDriver::New => bounded_section(&symbol.name)
            .is_some_and(|name| EntrySection::pending(name, flavour.kind).is_some()),
        UnitDriver::Nvcc => false,
    }
}

/// Whether the host code registers anything with an image that is still to be linked.
pub(super) fn registers(host: &Elf<'_>, flavour: Flavour) -> Result<bool> {
    match flavour.driver {
        UnitDriver::Old => has_undefined(host, Role::FatBinary),
        UnitDriver::Nvcc => has_undefined(host, Role::Registration),
        UnitDriver::New => Ok(host
            .sections
            .iter()
            .any(|section| EntrySection::pending(&section.name, flavour.kind).is_some())),
    }
}

fn has_undefined(host: &Elf<'_>, role: Role) -> Result<bool> {
    let symbols = host.symbols()?;
    Ok(symbols.iter().any(|symbol| !symbol.is_defined() && Role::of(&symbol.name) == Some(role)))
}
