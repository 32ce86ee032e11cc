//! What the model does not know. A check names the facts that it relies on, and is skipped for each
//! input for which one of those facts is unknown.

use std::collections::HashSet;

use super::part::LinkInput;
use super::scope::HostScope;
use crate::Kind;
use crate::format::elf::abi;
use crate::inventory::registration::{FatBinaryRoute, Registrar};

#[derive(Clone, Copy)]
pub(in crate::check) enum Fact {
    /// The symbols that an input defines and needs on the host.
    HostSymbols,
    /// Which images an input has, and for which targets.
    Containers,
    /// The symbols of an input's relocatable device code, and what refers to what.
    DeviceModules,
    Registration(RegistrationDetail),
}

/// What host code does when it is loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum RegistrationDetail {
    /// The kernels and variables that the host code lists in entry sections.
    Entries,
    /// Which entry section each fat binary is registered with.
    EntryReaders,
    /// The names that the host code registers with each fat binary.
    Names,
    /// Whether each HIP fat binary comes from a device link.
    HipOrigin,
    /// The variable in which the host code keeps the handle of each HIP fat binary.
    Handles,
}

impl Fact {
    pub const ENTRIES: Self = Self::Registration(RegistrationDetail::Entries);
    pub const ENTRY_READERS: Self = Self::Registration(RegistrationDetail::EntryReaders);
    pub const REGISTERED_NAMES: Self = Self::Registration(RegistrationDetail::Names);
    pub const HIP_ORIGIN: Self = Self::Registration(RegistrationDetail::HipOrigin);
    pub const HANDLES: Self = Self::Registration(RegistrationDetail::Handles);
}

#[derive(Clone, Copy)]
pub(in crate::check) struct Gap<'p> {
    pub part: &'p LinkInput<'p>,
    pub reason: &'static str,
}

const FOR_WINDOWS: &str = "its host code is for Windows";

pub(super) fn in_host_symbols<'p>(parts: &[&'p LinkInput<'p>]) -> Vec<Gap<'p>> {
    let mut gaps = Vec::new();
    for &part in parts {
        if part.inventory.elf().is_some_and(|elf| elf.sections.is_empty()) {
            gaps.push(Gap { part, reason: "it has no section table" });
        } else if part.is_for_windows() {
            gaps.push(Gap { part, reason: FOR_WINDOWS });
        } else if part.damage.is_some() && part.inventory.elf().is_none() {
            gaps.push(Gap { part, reason: "its containers are damaged" });
        }
    }
    gaps
}

pub(super) fn in_containers<'p>(parts: &[&'p LinkInput<'p>]) -> Vec<Gap<'p>> {
    parts.iter().filter_map(|&part| Some(Gap { part, reason: part.unseen_code()? })).collect()
}

pub(super) fn in_registration<'p>(
    scope: &HostScope<'p>,
    detail: RegistrationDetail,
) -> Vec<Gap<'p>> {
    let mut gaps = in_containers(&scope.parts);
    for &part in &scope.parts {
        if hides(part, detail) {
            gaps.push(Gap { part, reason: why_registration_is_unknown(part) });
        }
    }
    if detail == RegistrationDetail::Names {
        gaps.extend(registrars_without_fat_binary(scope));
    }
    gaps
}

fn hides(part: &LinkInput<'_>, detail: RegistrationDetail) -> bool {
    if part.is_for_windows() {
        return !part.inventory.fat_binaries.is_empty();
    }
    let has_unread_host_code = part.has_bitcode_host() && !part.inventory.fat_binaries.is_empty();
    if has_unread_host_code
        && matches!(detail, RegistrationDetail::Entries | RegistrationDetail::Names)
    {
        return true;
    }
    part.code.registrars.iter().filter(|it| leads_somewhere(it)).any(|registrar| {
        let is_hip = registrar.kind == Kind::Hip;
        match detail {
            RegistrationDetail::Entries => false,
            RegistrationDetail::EntryReaders => {
                !registrar.is_understood && !part.code.entries.is_empty()
            }
            RegistrationDetail::Names => !registrar.is_understood,
            RegistrationDetail::HipOrigin => is_hip && !registrar.is_understood,
            RegistrationDetail::Handles => {
                is_hip && (!registrar.is_understood || lacks_handle(registrar))
            }
        }
    })
}

/// Whether the fat binary of `registrar` can be followed. An unlisted fat binary is a gap in the
/// containers, and a broken route is a finding.
fn leads_somewhere(registrar: &Registrar<'_>) -> bool {
    !matches!(registrar.route, FatBinaryRoute::Unlisted | FatBinaryRoute::Broken)
}

fn lacks_handle(registrar: &Registrar<'_>) -> bool {
    registrar.walks.is_none() && registrar.handle.is_none() && !registrar.names.is_empty()
}

fn why_registration_is_unknown(part: &LinkInput<'_>) -> &'static str {
    if part.has_bitcode_host() {
        "its host code is bitcode"
    } else if part.is_for_windows() {
        FOR_WINDOWS
    } else if part.inventory.elf().is_some_and(|elf| elf.section_of_type(abi::SHT_SYMTAB).is_none())
    {
        "it is stripped, so its registration code cannot be found"
    } else {
        "its registration code has lost its names, or is of a form or a machine that fatsaw does \
         not follow"
    }
}

fn registrars_without_fat_binary<'p>(scope: &HostScope<'p>) -> Vec<Gap<'p>> {
    const REASON: &str = "which of several device links serves an object is not recorded";
    let resolved: HashSet<_> =
        scope.registrations.iter().map(|it| std::ptr::from_ref(it.registrar)).collect();
    let waiting: HashSet<_> = scope.waiting.iter().map(|it| (it.part, it.kind)).collect();

    let mut gaps = Vec::new();
    for &part in &scope.parts {
        for registrar in &part.code.registrars {
            if leads_somewhere(registrar)
                && registrar.is_understood
                && !resolved.contains(&std::ptr::from_ref(registrar))
                && !waiting.contains(&(part, registrar.kind))
            {
                gaps.push(Gap { part, reason: REASON });
            }
        }
    }
    gaps
}
