//! Objects that wait for a device link: whether the link that follows will serve them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::part::Part;
use super::policy::unserved;
use super::report::{Collector, listed, listed_symbols};
use super::scope::{Driver, Scope, Waiting};
use super::{Code, Context, Finding, fix};
use crate::naming::{self, EntryLayout, Role};
use crate::text::{quote, show};
use crate::{Container, Image, Kind, Target};

pub(super) fn check<'p>(scope: &Scope<'p>, context: &Context<'p>, out: &mut Collector) {
    let misnamed = misnamed_fat_binaries(scope, context, out);
    let others = scope.waiting.iter().filter(|waiting| !misnamed.contains(&waiting.part));
    let (with_code, without): (Vec<_>, Vec<_>) = others.partition(|waiting| waiting.has_code);
    without_any_image(scope, &without, out);
    stale_code(scope, context, !with_code.is_empty(), out);
    mixed_drivers(scope, context, &with_code, out);
    uneven_targets(scope, context, &with_code, out);
    if !out.has(Code::MixedDrivers) {
        left_unlinked(scope, context, &with_code, out);
    }
}

fn relinked<'p>(scope: &Scope<'p>, context: &Context<'p>, finding: Finding, waiting: &[&Waiting<'_>]) -> Finding {
    let command = context.modules().relink(waiting.iter().map(|waiting| scope.parts[waiting.part]));
    let advice = match command
        .as_ref()
        .is_some_and(|command| command.contains("&& printf") || command.contains("&& cp"))
    {
        true => {
            "The fix links their device code into one of the files, and overwrites the others. In a build, relink them into a new file."
        }
        false => "Link their device code ahead of this link, with `fatsaw relink`.",
    };
    finding.advise(advice).fix(command)
}

fn places(scope: &Scope<'_>, waiting: &[&Waiting<'_>]) -> String {
    listed(waiting.iter().map(|waiting| scope.member(waiting.part)))
}

fn needed_by(scope: &Scope<'_>, finding: Finding, waiting: &[&Waiting<'_>]) -> Finding {
    let wanted: BTreeSet<&[u8]> = waiting.iter().map(|waiting| waiting.wants).collect();
    finding.about(wanted).at("needs", waiting.iter().map(|waiting| scope.member(waiting.part)))
}

/// A hand-made wrapper for one generation of clang, beside the objects of another. Returns those objects.
fn misnamed_fat_binaries<'p>(scope: &Scope<'p>, context: &Context<'p>, out: &mut Collector) -> HashSet<usize> {
    let is_clangs = |name: &[u8]| name.starts_with(naming::FIRST_HIP_NAMES[0].as_bytes());
    let waiting: Vec<_> =
        scope.waiting.iter().filter(|waiting| is_clangs(waiting.wants) && waiting.captor.is_none()).collect();
    if waiting.is_empty() || scope.parts[waiting[0].part].is_linked() {
        return HashSet::new();
    }
    let needed: HashSet<&[u8]> = scope.parts.iter().flat_map(|part| part.needs()).collect();
    let alone = context.offered.iter().filter(|part| part.code.registrars.is_empty());
    let mut defined = alone.flat_map(|&part| part.code.fat_binary_names.keys().map(move |name| (part, &**name)));
    let Some((wrapper, name)) = defined.find(|(_, name)| is_clangs(name) && !needed.contains(name)) else {
        return HashSet::new();
    };
    let wanted: Vec<&[u8]> = waiting.iter().map(|waiting| waiting.wants).collect();
    let message = format!(
        "{} defines {}, but {} needs {}. From clang 19 on, the names of the fat binary and its handle end in each object's compilation id",
        wrapper.member,
        show(name),
        places(scope, &waiting),
        listed_symbols(&wanted),
    );
    let finding = Finding::error(Code::FatBinaryName, message).about([name]).at("defines", [wrapper.member]);
    let finding = needed_by(scope, finding, &waiting);
    let handle = naming::handle_of(name).filter(|handle| wrapper.definitions().any(|symbol| *symbol.name == **handle));
    out.add(match handle {
        _ if waiting.iter().all(|waiting| waiting.has_code) => relinked(scope, context, finding, &waiting),
        Some(handle) => {
            let [fat_binary_stem, handle_stem] = naming::FIRST_HIP_NAMES;
            let rule = |stem: &str, new: &[u8]| quote(format!("^{stem}(_[0-9a-f]+)?$={}", show(new)));
            let rules = format!("--regex {} {}", rule(fat_binary_stem, name), rule(handle_stem, &handle));
            finding.fix(fix::in_place("redefine", waiting.iter().map(|waiting| scope.parts[waiting.part]), &rules))
        }
        None => finding.advise(
            "Have the wrapper define each of these names and its __hip_gpubin_handle, or make it with `fatsaw relink`.",
        ),
    });
    waiting.iter().map(|waiting| waiting.part).collect()
}

/// No later link can help these: they are linked, or have lost their device code.
fn without_any_image(scope: &Scope<'_>, waiting: &[&Waiting<'_>], out: &mut Collector) {
    let mut by_file: BTreeMap<(usize, bool), Vec<&Waiting<'_>>> = BTreeMap::new();
    for &waiting in waiting {
        let (part, has_entries) = (scope.parts[waiting.part], matches!(waiting.driver, Driver::New(_)));
        let beside = |other: &&&Part<'_>| other.file == part.file;
        let may_be_walked = |other: &&Part<'_>| {
            other.is_damaged
                || other
                    .code
                    .registrars
                    .iter()
                    .any(|registrar| registrar.kind == waiting.kind && !registrar.is_understood)
        };
        if part.is_damaged || (has_entries && scope.parts.iter().filter(beside).any(may_be_walked)) {
            out.skip(Code::EntryWithoutImage, part.member, "the code that may register its entries cannot be read");
        } else {
            by_file.entry((part.file, has_entries)).or_default().push(waiting);
        }
    }
    for ((_, has_entries), waiting) in by_file {
        let (is_linked, who) = (scope.parts[waiting[0].part].is_linked(), places(scope, &waiting));
        let wanted: Vec<&[u8]> = waiting.iter().map(|waiting| waiting.wants).collect();
        let names: Vec<&[u8]> = waiting.iter().flat_map(|waiting| waiting.names).copied().collect();
        let (wanted, kernels) = (listed_symbols(&wanted), listed_symbols(&names));
        let (code, message) = match (has_entries, is_linked) {
            (true, _) => (
                Code::EntryWithoutImage,
                format!(
                    "{who} lists {kernels} in {wanted}, but no image registers that section, so they fail on first use"
                ),
            ),
            (false, true) => (
                Code::NeedsDeviceLink,
                format!("{who} leaves {wanted} undefined. It was linked from rdc objects without a device link"),
            ),
            (false, false) => (
                Code::EntryWithoutImage,
                format!("{who} needs {wanted}, which no input defines, and has no device code to make it from"),
            ),
        };
        out.add(needed_by(scope, Finding::error(code, message), &waiting).about(names).advise(match is_linked {
            true => "Its link left out the device code of some objects. `fatsaw explain` on the inputs of that link tells why.",
            false => "Give the object with the fat binary too, or go back to the objects from before their device code was stripped.",
        }));
    }
}

/// Device code that an early link has left behind, which only the next device link trips over.
fn stale_code(scope: &Scope<'_>, context: &Context<'_>, others_wait: bool, out: &mut Collector) {
    let waits: HashSet<usize> = scope.waiting.iter().map(|waiting| waiting.part).collect();
    let is_stale = |&&(part, kind): &&(usize, Kind)| {
        let is_left_over = |image: &Image| image.kind == kind && image.container != Container::NvFatbin;
        !waits.contains(&part) && scope.parts[part].unlinked_images().any(is_left_over)
    };
    let stale: Vec<usize> = scope.served.iter().filter(is_stale).map(|served| served.0).collect();
    if stale.is_empty() || !(others_wait || context.links_device_code) {
        return;
    }
    let message = format!(
        "{} is early-linked but still has the device code that was linked. The next device link takes it in again, and fails \
         with \"Invalid encoding\" or makes a second copy",
        listed(scope.members(stale.iter().copied()))
    );
    let parts = || stale.iter().map(|&part| scope.parts[part]);
    // The next link would also define the names that every link uses.
    let command = fix::all([fix::in_place("strip", parts(), ""), fix::dedupe(parts())]);
    out.add(
        Finding::error(Code::StaleDeviceCode, message).at("holds", scope.members(stale.iter().copied())).fix(command),
    );
}

fn mixed_drivers<'p>(scope: &Scope<'p>, context: &Context<'p>, waiting: &[&Waiting<'_>], out: &mut Collector) {
    let mut by_kind: BTreeMap<Kind, BTreeMap<Driver, Vec<&Waiting<'_>>>> = BTreeMap::new();
    for &waiting in waiting {
        by_kind.entry(waiting.kind).or_default().entry(waiting.driver).or_default().push(waiting);
    }
    for drivers in by_kind.into_values().filter(|drivers| drivers.len() > 1) {
        let describe = |(driver, waiting): (&Driver, &Vec<_>)| {
            let origin = match driver {
                Driver::Old => "clang's old driver",
                Driver::New(EntryLayout::Short) => "the new driver of clang 19 or older",
                Driver::New(EntryLayout::Long) => "the new driver of clang 20 or newer",
                Driver::Nvcc => "nvcc or clang's old driver",
            };
            format!("{} from {origin}", places(scope, waiting))
        };
        let message = format!(
            "these rdc objects register in different ways: {}. A compiler's device link serves one way, and the other objects are never registered",
            drivers.iter().map(describe).collect::<Vec<_>>().join("; ")
        );
        let all: Vec<&Waiting<'_>> = drivers.into_values().flatten().collect();
        out.add(relinked(scope, context, needed_by(scope, Finding::error(Code::MixedDrivers, message), &all), &all));
    }
}

/// Where the link's targets are known, `missing-target` says more.
fn uneven_targets(scope: &Scope<'_>, context: &Context<'_>, waiting: &[&Waiting<'_>], out: &mut Collector) {
    let mut sets: BTreeMap<_, Vec<&Waiting<'_>>> = BTreeMap::new();
    for &waiting in waiting.iter().filter(|_| context.targets.is_empty()) {
        let file = (!context.is_program).then_some(scope.parts[waiting.part].file);
        sets.entry((waiting.kind, file)).or_default().push(waiting);
    }
    for ((kind, _), set) in sets {
        let images = |waiting: &Waiting<'_>| {
            Vec::from_iter(scope.parts[waiting.part].unlinked_images().filter(|image| image.kind == kind))
        };
        let all: BTreeSet<Target> = set
            .iter()
            .flat_map(|waiting| images(waiting))
            .map(|image| Target::from_input(&image.target_name()))
            .collect();
        for target in all {
            let lacking: Vec<_> =
                set.iter().copied().filter(|waiting| !unserved(&target, &images(waiting)).is_empty()).collect();
            if !lacking.is_empty() {
                let message = format!(
                    "{} has no code for {}, which other rdc objects have. A device link for that target makes an image without its kernels",
                    places(scope, &lacking),
                    show(target.to_string())
                );
                let finding = Finding::error(Code::UnevenTargets, message).error_if(false);
                let finding = finding.at("holds", lacking.iter().map(|waiting| scope.member(waiting.part)));
                out.add(
                    finding.advise(
                        "Compile all with the same --offload-arch, or link only for the targets that all have.",
                    ),
                );
            }
        }
    }
}

/// Objects whose device code the link does not take in.
fn left_unlinked<'p>(scope: &Scope<'p>, context: &Context<'p>, waiting: &[&Waiting<'_>], out: &mut Collector) {
    let (new, old): (Vec<&Waiting<'_>>, Vec<_>) =
        waiting.iter().partition(|waiting| matches!(waiting.driver, Driver::New(_)));
    let is_doomed = [Code::DuplicateDeviceSymbol, Code::SealedDeviceSymbol, Code::UndefinedDeviceSymbol]
        .iter()
        .any(|&code| out.has(code));
    let is_plain = context.is_plain_link && !is_doomed;
    if is_plain && !old.is_empty() {
        let wanted: Vec<&[u8]> = old.iter().map(|waiting| waiting.wants).collect();
        let message = format!(
            "{} is undefined, and needed by {}. Only a device link defines it for an object with relocatable device code, and this is a plain host link",
            listed_symbols(&wanted),
            places(scope, &old)
        );
        let handles = old
            .iter()
            .flat_map(|waiting| scope.parts[waiting.part].needs())
            .filter(|name| Role::of(name) == Some(Role::Handle));
        let finding = needed_by(scope, Finding::error(Code::NeedsDeviceLink, message), &old).about(handles);
        out.add(relinked(scope, context, finding, waiting));
    }
    // The new driver looks into archives only for the targets that an object outside them has.
    let is_loose = |part: &&&Part<'_>| !part.is_in_archive() || context.whole_archives.contains(&part.file);
    let loose = scope.parts.iter().filter(is_loose).flat_map(|part| part.unlinked_images());
    let started: HashSet<&str> =
        loose.filter(|image| image.container == Container::OffloadBinary).map(|image| &*image.triple).collect();
    let is_left_out = |waiting: &&Waiting<'_>| {
        let is_asked_for = waiting.driver == Driver::New(EntryLayout::Long) && !context.targets.is_empty();
        let is_started = scope.parts[waiting.part].unlinked_images().any(|image| started.contains(&*image.triple));
        is_plain || (context.is_program && !is_asked_for && !is_started)
    };
    let left_out: Vec<&Waiting<'_>> = new.into_iter().filter(is_left_out).collect();
    if !left_out.is_empty() {
        let names: Vec<&[u8]> = left_out.iter().flat_map(|waiting| waiting.names).copied().collect();
        let cause = match is_plain {
            true => "A plain host link drops the device code of the new driver without a word",
            false => {
                "The new driver takes device code from archives only if an object outside them has some, or, from clang 22 on, if the link has --offload-arch"
            }
        };
        let message =
            format!("{} lists {}, and will get no image. {cause}", places(scope, &left_out), listed_symbols(&names));
        let finding = needed_by(scope, Finding::error(Code::EntryWithoutImage, message), &left_out).about(names);
        out.add(relinked(scope, context, finding, if is_plain { waiting } else { &left_out }));
    }
}
