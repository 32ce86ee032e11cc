//! The constructors that pass the wrapper of a fat binary to the HIP or CUDA runtime.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::entries::{is_entry_section, section_started_by};
use super::nvcc_stubs;
use super::registrar::{FatBinaryRoute, Registrar};
use super::routines::Routine;
use super::sizes::SizeReader;
use super::view::{Referent, SymbolName, View};
use crate::Kind;
use crate::format::elf::pointer::{Pointee, Spot};
use crate::format::elf::{Section, abi};
use crate::inventory::wrapper::Wrapper;
use crate::naming::EntrySection;

/// The version of a wrapper whose fat binary comes from nvcc's device link.
const LINKED_WRAPPER_VERSION: u32 = 2;

/// The name suffixes of the runtime's functions that register one kernel or variable.
const REGISTERING_FUNCTIONS: [&[u8]; 5] = [
    b"RegisterFunction",
    b"RegisterVar",
    b"RegisterManagedVar",
    b"RegisterSurface",
    b"RegisterTexture",
];

/// Returns a registrar for each wrapper that goes to the runtime directly.
pub(super) fn registrars<'a>(
    view: &View<'_, 'a>,
    wrappers: &[Wrapper<'a>],
    routines: &[Routine<'a>],
    sizes: &SizeReader<'_, '_, 'a>,
) -> Vec<Registrar<'a>> {
    let routine_at = routines_by_wrapper(wrappers, routines);
    let mut registrars = Vec::new();
    for wrapper in wrappers.iter().filter(|wrapper| !nvcc_stubs::needs_stub(view, wrapper)) {
        let mut registrar = Registrar::new(wrapper.kind, route_of(view, wrapper));
        if let Some(routine) = routine_at.get(&wrapper.at) {
            read_routine(view, routine, wrapper, &mut registrar);
            registrar.sizes = sizes.read(routine, &registrar.names);
        }

        // A stub of nvcc's device link registers only what the linked objects pass to it, and no
        // names of its own.
        let is_of_nvcc_link = wrapper.version == LINKED_WRAPPER_VERSION;
        registrar.is_understood |= is_of_nvcc_link && !view.symbols.is_empty();
        registrar.is_device_link = is_of_nvcc_link
            || registrar.walks.is_some()
            || (wrapper.kind == Kind::Hip && !has_anonymous_fat_binary(view, wrapper));
        registrars.push(registrar);
    }
    registrars
}

/// Returns the routine that registers each wrapper.
///
/// The end of an entry section may have the address of an unrelated wrapper. The routine that walks
/// that section then refers to two wrappers, so the routine that refers to the fewest prevails.
fn routines_by_wrapper<'r, 'a>(
    wrappers: &[Wrapper<'a>],
    routines: &'r [Routine<'a>],
) -> HashMap<Spot, &'r Routine<'a>> {
    let wrappers: HashSet<Spot> = wrappers.iter().map(|wrapper| wrapper.at).collect();
    let mut uses = Vec::new();
    for routine in routines {
        let used: HashSet<Spot> = routine.spots().filter(|spot| wrappers.contains(spot)).collect();
        uses.push((routine, used));
    }
    uses.sort_by_key(|(_, used)| Reverse(used.len()));

    let mut by_wrapper = HashMap::new();
    for (routine, used) in uses {
        for wrapper in used {
            by_wrapper.insert(wrapper, routine);
        }
    }
    by_wrapper
}

fn route_of<'a>(view: &View<'_, 'a>, wrapper: &Wrapper<'a>) -> FatBinaryRoute<'a> {
    if let Some(fat_binary) = wrapper.fat_binary {
        return FatBinaryRoute::Here(vec![fat_binary]);
    }
    match &wrapper.pointer.to {
        Pointee::Undefined(name) => FatBinaryRoute::Symbol(name.clone()),
        Pointee::Here(spot) if view.starts_container(*spot) => FatBinaryRoute::Unlisted,
        _ => FatBinaryRoute::Broken,
    }
}

/// Whether the fat binary of `wrapper` has no symbol. Without rdc, clang embeds the fat binary as a
/// private constant, whereas a device link gives it a name.
fn has_anonymous_fat_binary(view: &View<'_, '_>, wrapper: &Wrapper<'_>) -> bool {
    matches!(&wrapper.pointer.to, Pointee::Here(spot) if !view.named.contains_key(spot))
}

fn read_routine<'a>(
    view: &View<'_, 'a>,
    routine: &Routine<'a>,
    wrapper: &Wrapper<'a>,
    registrar: &mut Registrar<'a>,
) {
    registrar.handle = handle(view, routine, wrapper.at);
    registrar.walks = if view.elf.is_relocatable() {
        section_walked_in_object(routine)
    } else {
        section_walked_in_linked_file(view, routine)
    };
    registrar.is_understood = routine.is_complete;

    // Code that walks entries has no names, but it has a `switch` whose table may look like a name.
    if !routine.walks_entries {
        registrar.names = view.registered_names(&routine.references);
        // For POWER, clang may reach all names from the address of the first, which hides the other
        // names.
        registrar.is_understood &= count_registering_calls(routine) <= registrar.names.len();
    }
}

/// Counts the calls that register a kernel or variable. Only an object names its callees in its
/// relocations, so the count is 0 in a linked file.
fn count_registering_calls(routine: &Routine<'_>) -> usize {
    let registering = routine.symbols().filter(|name| is_registering_function(name));
    registering.count()
}

fn is_registering_function(name: &[u8]) -> bool {
    REGISTERING_FUNCTIONS.iter().any(|end| name.ends_with(end))
}

/// Returns the variable that a constructor reads before it uses its wrapper, and writes after.
fn handle<'a>(view: &View<'_, 'a>, routine: &Routine<'a>, wrapper: Spot) -> Option<Referent<'a>> {
    let position = routine.references.iter().position(|it| *it == Referent::Here(wrapper))?;
    let (before, after) = routine.references.split_at(position);
    let mut candidates = before.iter().rev().map(|location| aligned(view, location));
    candidates.find(|candidate| after.iter().any(|later| aligned(view, later) == *candidate))
}

/// Rounds an odd x86-64 offset up, since the addend of `cmp $0, handle` is one less than that of a
/// load.
fn aligned<'a>(view: &View<'_, 'a>, location: &Referent<'a>) -> Referent<'a> {
    match *location {
        Referent::Here(spot) if view.elf.header.e_machine == abi::EM_X86_64 => {
            Referent::Here(Spot { offset: spot.offset.wrapping_add(1) & !1, ..spot })
        }
        _ => location.clone(),
    }
}

fn section_walked_in_object<'a>(routine: &Routine<'a>) -> Option<SymbolName<'a>> {
    routine.symbols().filter_map(section_started_by).find(|name| EntrySection::of(name).is_some())
}

/// Returns the entry section that `routine` walks. One section's end is often the next one's start.
/// So a section counts only if the routine uses both of its ends, and of several such sections the
/// one with the lowest address counts.
fn section_walked_in_linked_file<'a>(
    view: &View<'_, 'a>,
    routine: &Routine<'a>,
) -> Option<SymbolName<'a>> {
    let mut walked = Vec::new();
    for spot in routine.spots() {
        let section = &view.elf.sections[spot.section];
        if spot.offset < section.header.sh_size
            && is_entry_section(section)
            && refers_to_end(view, routine, section)
        {
            walked.push(section);
        }
    }
    let lowest = walked.into_iter().min_by_key(|section| section.header.sh_addr)?;
    Some(lowest.name.clone())
}

fn refers_to_end(view: &View<'_, '_>, routine: &Routine<'_>, section: &Section<'_>) -> bool {
    let end = section.header.sh_addr.wrapping_add(section.header.sh_size);
    routine.spots().any(|spot| view.address(spot) == end)
}
