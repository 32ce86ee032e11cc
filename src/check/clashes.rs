//! Early-linked groups that get in each other's way: by a name, a handle, an entry section or an
//! nvcc object.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::host::{Location, Route};
use super::part::Part;
use super::report::{Collector, listed, subject};
use super::scope::{Driver, Scope};
use super::{Code, Finding, fix};
use crate::edit::Binding;
use crate::format::elf::Home;
use crate::naming::{self, Role};
use crate::text::{count, quote, show};
use crate::{Kind, Member};

const DEDUPE_AND_LINK: &str = "Run `fatsaw dedupe` on the early-linked inputs, and link again.";

/// `offered` also has the archive members that the link leaves out.
pub(super) fn check<'p>(scope: &Scope<'p>, offered: &[&'p Part<'p>], out: &mut Collector) {
    common_names(scope, true, out);
    // A duplicate name stops the link first, and its fix ends the sharing too.
    if !out.overtakes(Code::DuplicateFatBinary, &[Code::SharedHandle]) {
        shared_handles(scope, out);
    }
    if !out.overtakes(Code::DuplicateEntry, &[Code::SharedEntries]) {
        shared_entries(scope, out);
    }
    if !out.overtakes(Code::SharedHandle, &[]) {
        common_names(scope, false, out);
    }
    captures(scope, out);
    shared_modules(scope, offered, out);
    blind_spots(scope, out);
}

fn deduped(scope: &Scope<'_>, finding: Finding, parts: impl IntoIterator<Item = usize>) -> Finding {
    match fix::dedupe(parts.into_iter().map(|part| scope.parts[part])) {
        None => finding.advise(DEDUPE_AND_LINK),
        command => finding.fix(command),
    }
}

/// The finding for an offload symbol that several parts define, where `dedupe` is the cure.
pub(super) fn duplicate(scope: &Scope<'_>, name: &[u8], definers: &[usize]) -> Finding {
    let (code, cause) = match Role::of(name) {
        Some(Role::Dummy) => (
            Code::DuplicateEntry,
            "The new driver of clang 15 and 16 defines it in every device link",
        ),
        _ if naming::is_common_to_all_links(name) => (
            Code::DuplicateFatBinary,
            "Every device link of clang 15 and 16 gives its fat binary this name, and its handle one name too, so both must change",
        ),
        _ => (
            Code::DuplicateFatBinary,
            "Separate device links took in objects with one compilation id",
        ),
    };
    let members = scope.members(definers.iter().copied());
    let message = format!("{} is defined by {}. {cause}", show(name), listed(&members));
    deduped(
        scope,
        Finding::error(code, message).about([name]).at("defines", members),
        definers.iter().copied(),
    )
}

/// The names that no two device links may both define: where the linker says so, or where it
/// silently takes one.
fn common_names(scope: &Scope<'_>, stop_the_link: bool, out: &mut Collector) {
    let defined =
        scope.parts.iter().flat_map(|part| part.definitions()).map(|symbol| &*symbol.name);
    let is_contested =
        |name: &&[u8]| naming::is_common_to_all_links(name) && Role::of(name) != Some(Role::Handle);
    for name in defined.filter(is_contested).collect::<BTreeSet<_>>() {
        let definers = scope.definers(name);
        let strong = definers.iter().filter(|definer| definer.1 == Binding::Strong).count();
        if definers.len() > 1 && (strong > 1) == stop_the_link {
            out.add(duplicate(
                scope,
                name,
                &definers.iter().map(|definer| definer.0).collect::<Vec<_>>(),
            ));
        }
    }
}

fn shared_handles(scope: &Scope<'_>, out: &mut Collector) {
    let (mut order, mut users) = (Vec::new(), HashMap::<_, Vec<(usize, usize)>>::new());
    for &(part, registrar, group) in &scope.bound {
        let Some(handle) = &registrar.handle else { continue };
        let owner = match handle {
            Location::Here(_) => Some(part),
            Location::Symbol(name) => scope
                .definer_for(part, name)
                .filter(|found| found.1 == Binding::Strong)
                .map(|found| found.0),
        };
        users
            .entry((owner, handle))
            .or_insert_with(|| {
                order.push((owner, handle));
                Vec::new()
            })
            .push((part, group));
    }
    for key in order {
        let groups: BTreeSet<usize> = users[&key].iter().map(|user| user.1).collect();
        if groups.len() < 2 {
            continue;
        }
        let parts = || users[&key].iter().map(|user| user.0);
        let name = handle_name(scope, users[&key][0].0, key.1);
        let message = format!(
            "the handle {} serves {} fat binaries: {}. Only the first is registered, and the kernels of the others are looked for in it",
            name.as_ref().map_or("variable".to_owned(), show),
            groups.len(),
            listed(groups.iter().map(|&group| scope.label(&scope.groups[group]))),
        );
        let holders = || groups.iter().map(|&group| scope.holder(group));
        let finding = Finding::error(Code::SharedHandle, message).about(name);
        let finding =
            finding.at("holds", scope.members(holders())).at("needs", scope.members(parts()));
        // In one object, the references are merged for good.
        let is_separable = holders().collect::<HashSet<_>>().len() == groups.len();
        out.add(if is_separable {
            deduped(scope, finding, holders().chain(parts()))
        } else {
            finding.advise(DEDUPE_AND_LINK)
        });
    }
}

fn handle_name(scope: &Scope<'_>, part: usize, handle: &Location<'_>) -> Option<Vec<u8>> {
    let spot = match handle {
        Location::Symbol(name) => return Some(name.to_vec()),
        Location::Here(spot) => spot,
    };
    let elf = scope.parts[part].inventory.elf()?;
    let place = (
        Home::Section(spot.section),
        elf.sections[spot.section].header.sh_addr.wrapping_add(spot.offset),
    );
    let mut symbols = elf.symbols().ok()?.into_iter();
    symbols
        .find(|symbol| (symbol.home, symbol.value) == place && !symbol.name.is_empty())
        .map(|symbol| symbol.name.to_vec())
}

fn shared_entries(scope: &Scope<'_>, out: &mut Collector) {
    for (&(section, _), groups) in scope.walkers.iter().filter(|(_, groups)| groups.len() > 1) {
        let holders = || groups.iter().map(|&group| scope.holder(group));
        let message = format!(
            "the entries in {} are registered with {} fat binaries: {}. Each is asked for the kernels of the others too",
            show(section),
            groups.len(),
            listed(groups.iter().map(|&group| scope.label(&scope.groups[group]))),
        );
        let finding = Finding::error(Code::SharedEntries, message)
            .about([section])
            .at("holds", scope.members(holders()));
        out.add(deduped(scope, finding, holders()));
    }
}

/// A finished group that still has the names which objects for a later device link use.
fn captures(scope: &Scope<'_>, out: &mut Collector) {
    let mut victims: BTreeMap<(usize, &[u8], Driver), Vec<Member<'_>>> = BTreeMap::new();
    for waiting in &scope.waiting {
        if let Some(captor) = waiting.captor {
            victims
                .entry((scope.holder(captor), waiting.wants, waiting.driver))
                .or_default()
                .push(scope.member(waiting.part));
        }
    }
    for ((holder, name, driver), victims) in victims {
        let (code, verb) = if driver == Driver::Old {
            (Code::DuplicateFatBinary, "defines")
        } else {
            (Code::SharedEntries, "registers")
        };
        let message = format!(
            "{} is early-linked and {verb} {}, which {} for an image that is still to be linked. Those kernels would be looked for in the wrong image",
            scope.member(holder),
            show(name),
            subject(&victims, ["needs", "need"]),
        );
        let finding = Finding::error(code, message)
            .about([name])
            .at(verb, [scope.member(holder)])
            .at("needs", victims);
        out.add(deduped(scope, finding, [holder]));
    }
}

/// The id of each nvcc object in `part`, and after `def ` that of each object that its stubs serve.
fn module_ids<'p>(part: &'p Part<'p>) -> impl Iterator<Item = &'p [u8]> {
    let sections = part.inventory.elf().into_iter().flat_map(|elf| &elf.sections);
    let lists = sections
        .filter(|section| section.name.starts_with(naming::NV_LINK_SECTIONS[1].0.as_bytes()));
    lists.flat_map(|section| section.data.split(|&byte| byte == 0)).filter(|id| !id.is_empty())
}

/// A stub registers its image only when all of its objects have called it, and an object calls one
/// stub.
fn shared_modules<'p>(scope: &Scope<'p>, offered: &[&'p Part<'p>], out: &mut Collector) {
    let (mut stubs, mut copies) =
        (BTreeMap::<&[u8], Vec<usize>>::new(), HashMap::<&[u8], Vec<&Part<'_>>>::new());
    for (index, part) in scope.parts.iter().enumerate() {
        module_ids(part)
            .filter_map(|id| id.strip_prefix(b"def "))
            .for_each(|id| stubs.entry(id).or_default().push(index));
    }
    for &part in offered {
        module_ids(part).for_each(|id| copies.entry(id).or_default().push(part));
    }
    let mut contested: BTreeMap<&[usize], Vec<&[u8]>> = BTreeMap::new();
    for (id, stubs) in stubs.iter().filter(|(_, stubs)| stubs.len() > 1) {
        // Groups that each have a private copy of the object are fine.
        let is_public =
            scope.definers(&[naming::NV_REGISTRATION.as_bytes(), id].concat()).len() > 1;
        if is_public || copies.get(id).map_or(0, Vec::len) < stubs.len() {
            contested.entry(stubs).or_default().push(id);
        }
    }
    for (holders, ids) in contested {
        let objects = || ids.iter().flat_map(|id| copies.get(id)).flatten().copied();
        let symbols: Vec<Vec<u8>> =
            ids.iter().map(|id| [naming::NV_REGISTRATION.as_bytes(), id].concat()).collect();
        let message = format!(
            "{} defined by {} in {}, so they share an nvcc object. It calls only the first; any other waits for it, and never registers its kernels",
            subject(symbols.iter().map(show), ["is", "are"]),
            count(holders.len(), "device link"),
            listed(scope.members(holders.iter().copied())),
        );
        let finding = Finding::error(Code::SharedModule, message).about(&symbols);
        let finding = finding
            .at("defines", scope.members(holders.iter().copied()))
            .at("needs", objects().map(|part| part.member));
        let extra_copies =
            ids.iter().flat_map(|id| copies.get(id)).flat_map(|all| &all[1..]).copied();
        let advice = "Drop these device links, and device-link all their objects once, with `fatsaw relink` or `nvcc -dlink`.";
        let command = one_device_link(scope, offered, holders, &extra_copies.collect::<Vec<_>>());
        let details = command.iter().map(|_| fix::OVERWRITES.to_owned()).collect();
        out.add(Finding { details, ..finding }.advise(advice).fix(command));
    }
}

/// Removes the `stubs` and the `extra_copies` of their objects, and relinks the rest.
fn one_device_link<'p>(
    scope: &Scope<'p>,
    offered: &[&Part<'_>],
    stubs: &[usize],
    extra_copies: &[&'p Part<'p>],
) -> Option<String> {
    let has_code = |part: usize| scope.parts[part].unlinked_images().next().is_some();
    if stubs.iter().any(|&stub| has_code(stub) || scope.parts[stub].is_linked()) {
        return None;
    }
    let mut steps = Vec::new();
    for part in stubs.iter().map(|&stub| scope.parts[stub]).chain(extra_copies.iter().copied()) {
        // `ar` deletes the first member of a name.
        let is_namesake =
            |other: &&&Part<'_>| (other.file, other.member.name) == (part.file, part.member.name);
        if offered.iter().filter(is_namesake).count() > 1 {
            return None;
        }
        let name = part.member.name.map(|name| quote(OsStr::from_bytes(name)));
        steps.push(match name {
            Some(name) => fix::word(part.path()).map(|archive| format!("ar d -- {archive} {name}")),
            None => fix::empty(part),
        });
    }
    let served = stubs
        .iter()
        .flat_map(|&stub| scope.parts[stub].needs())
        .filter(|name| Role::of(name) == Some(Role::FatBinary));
    let objects =
        served.flat_map(|name| scope.definers(name)).map(|definer| scope.parts[definer.0]);
    let is_removed = |part: &&Part<'_>| extra_copies.iter().any(|copy| std::ptr::eq(*copy, *part));
    steps.push(fix::relink_together(objects.filter(|part| !is_removed(part))));
    fix::all(steps)
}

/// Reports the registration code that could not be followed.
fn blind_spots(scope: &Scope<'_>, out: &mut Collector) {
    let bound: HashSet<_> =
        scope.bound.iter().map(|&(_, registrar, _)| std::ptr::from_ref(registrar)).collect();
    let waiting: HashSet<(usize, Kind)> =
        scope.waiting.iter().map(|waiting| (waiting.part, waiting.kind)).collect();
    for (index, part) in scope.parts.iter().enumerate() {
        let is_stripped = part
            .inventory
            .elf()
            .is_some_and(|elf| elf.section_of_type(object::elf::SHT_SYMTAB).is_none());
        let unreadable = match part {
            _ if part.has_bitcode_host() => "its host code is bitcode",
            _ if is_stripped => "it is stripped, so its registration code cannot be found",
            _ => {
                "its registration code has lost its names, or is of a form or a machine that fatsaw does not follow"
            }
        };
        let mut skip = |codes: &[Code], reason| {
            codes.iter().for_each(|&code| out.skip(code, part.member, reason))
        };
        if part.has_bitcode_host() && !part.inventory.fat_binaries.is_empty() {
            skip(&[Code::MissingKernel, Code::EntryWithoutImage, Code::MixedDrivers], unreadable);
        }
        let mut broken = 0;
        for registrar in &part.code.registrars {
            match registrar.route {
                Route::Broken => broken += 1,
                Route::Unlisted => {}
                _ if !registrar.is_understood => {
                    skip(&[Code::MissingKernel], unreadable);
                    if registrar.kind == Kind::Hip {
                        skip(&[Code::SharedHandle, Code::SplitVariable], unreadable);
                    }
                    if !part.code.entries.is_empty() {
                        skip(&[Code::SharedEntries], unreadable);
                    }
                }
                _ if !bound.contains(&std::ptr::from_ref(registrar))
                    && !waiting.contains(&(index, registrar.kind)) =>
                {
                    skip(
                        &[Code::MissingKernel],
                        "which of several device links serves an object is not recorded",
                    );
                }
                _ if registrar.kind == Kind::Hip
                    && registrar.walks.is_none()
                    && registrar.handle.is_none()
                    && !registrar.names.is_empty() =>
                {
                    skip(&[Code::SharedHandle], unreadable);
                }
                _ => {}
            }
        }
        if broken > 0 {
            let message = format!(
                "{} has {} for the runtime that points to no fat binary",
                part.member,
                count(broken, "wrapper")
            );
            out.add(Finding::error(Code::DamagedContainer, message).at("holds", [part.member]));
        }
    }
}
