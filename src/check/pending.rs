//! Objects that wait for a device link: whether the link that follows will serve them.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::part::Part;
use super::policy::unserved;
use super::report::{Collector, HAS, listed, listed_symbols, subject};
use super::scope::{Driver, Scope, Waiting};
use super::{Code, Context, DeviceLink, Finding, Named, fix};
use crate::naming::{self, EntryLayout, Role};
use crate::text::{quote, show};
use crate::{Container, Image, Kind, Member, Target};

const NEEDS: [&str; 2] = ["needs", "need"];
const LISTS: [&str; 2] = ["lists", "list"];

/// The last tested clang whose device link takes from an archive only what device code needs, and
/// so no kernel.
const LAZY_ARCHIVES_UNTIL: u32 = 16;
/// The last tested clang that defines no fat binary for the objects that `-l` names.
const NO_LIBRARIES_UNTIL: u32 = 19;

pub(super) fn check<'p>(scope: &Scope<'p>, context: &Context<'p>, out: &mut Collector) {
    let misnamed = misnamed_fat_binaries(scope, context, out);
    let others = scope.waiting.iter().filter(|waiting| !misnamed.contains(&waiting.part));
    let (with_code, without): (Vec<_>, Vec<_>) = others.partition(|waiting| waiting.has_code);
    without_any_image(scope, &without, out);
    stale_code(scope, context, !with_code.is_empty(), out);
    mixed_drivers(scope, &with_code, out);
    uneven_targets(scope, context, &with_code, out);
    if !out.overtakes(Code::MixedDrivers, &[Code::NeedsDeviceLink, Code::EntryWithoutImage]) {
        left_unlinked(scope, context, &with_code, out);
        unseen_by_old_driver(scope, context, &with_code, out);
    }
}

fn relinked(scope: &Scope<'_>, finding: Finding, waiting: &[&Waiting<'_>]) -> Finding {
    let finding =
        finding.advise("Link their device code ahead of this link, with `fatsaw relink`.");
    finding.relink(waiting.iter().map(|waiting| scope.parts[waiting.part]))
}

fn members<'p>(scope: &Scope<'p>, waiting: &[&Waiting<'_>]) -> Vec<Member<'p>> {
    scope.members(waiting.iter().map(|waiting| waiting.part))
}

fn needed_by(scope: &Scope<'_>, finding: Finding, waiting: &[&Waiting<'_>]) -> Finding {
    let wanted: BTreeSet<&[u8]> = waiting.iter().map(|waiting| waiting.wants).collect();
    finding.about(wanted).at("needs", members(scope, waiting))
}

/// A hand-made wrapper for one generation of clang, beside the objects of another. Returns those
/// objects.
fn misnamed_fat_binaries<'p>(
    scope: &Scope<'p>,
    context: &Context<'p>,
    out: &mut Collector,
) -> HashSet<usize> {
    let is_clangs = |name: &[u8]| name.starts_with(naming::FIRST_HIP_NAMES[0].as_bytes());
    let waiting: Vec<_> = scope
        .waiting
        .iter()
        .filter(|waiting| is_clangs(waiting.wants) && waiting.captor.is_none())
        .collect();
    if waiting.is_empty() || scope.parts[waiting[0].part].is_linked() {
        return HashSet::new();
    }
    let needed =
        LazyCell::new(|| scope.parts.iter().flat_map(|part| part.needs()).collect::<HashSet<_>>());
    let alone = context.offered.iter().filter(|part| part.code.registrars.is_empty());
    let mut defined =
        alone.flat_map(|&part| part.code.fat_binary_names.keys().map(move |name| (part, &**name)));
    let Some((wrapper, name)) = defined.find(|(_, name)| is_clangs(name) && !needed.contains(name))
    else {
        return HashSet::new();
    };
    let wanted: Vec<&[u8]> = waiting.iter().map(|waiting| waiting.wants).collect();
    let message = format!(
        "{} defines {}, but {} {}. From clang 19 on, the names of the fat binary and its handle end in each object's compilation id",
        wrapper.member,
        show(name),
        subject(members(scope, &waiting), NEEDS),
        listed_symbols(&wanted),
    );
    let finding =
        Finding::error(Code::FatBinaryName, message).about([name]).at("defines", [wrapper.member]);
    let finding = needed_by(scope, finding, &waiting);
    let handle = naming::handle_of(name)
        .filter(|handle| wrapper.definitions().any(|symbol| *symbol.name == **handle));
    out.add(match handle {
        _ if waiting.iter().all(|waiting| waiting.has_code) => relinked(scope, finding, &waiting),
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
    let mut may_walk: HashSet<(usize, Option<Kind>)> = HashSet::new();
    for part in &scope.parts {
        let unread = part.code.registrars.iter().filter(|registrar| !registrar.is_understood);
        let kinds =
            unread.map(|registrar| Some(registrar.kind)).chain(part.is_damaged.then_some(None));
        may_walk.extend(kinds.map(|kind| (part.file, kind)));
    }
    for &waiting in waiting {
        let (part, has_entries) =
            (scope.parts[waiting.part], matches!(waiting.driver, Driver::New(_)));
        let may_be_walked =
            [Some(waiting.kind), None].iter().any(|&kind| may_walk.contains(&(part.file, kind)));
        if part.is_damaged || (has_entries && may_be_walked) {
            out.skip(
                Code::EntryWithoutImage,
                part.member,
                "the code that may register its entries cannot be read",
            );
        } else {
            by_file.entry((part.file, has_entries)).or_default().push(waiting);
        }
    }
    for ((_, has_entries), waiting) in by_file {
        let (is_linked, who) = (scope.parts[waiting[0].part].is_linked(), members(scope, &waiting));
        let wanted: Vec<&[u8]> = waiting.iter().map(|waiting| waiting.wants).collect();
        let names: Vec<&[u8]> = waiting.iter().flat_map(|waiting| waiting.names).copied().collect();
        let (wanted, kernels) = (listed_symbols(&wanted), listed_symbols(&names));
        let (code, message) = match (has_entries, is_linked) {
            (true, _) => (
                Code::EntryWithoutImage,
                format!(
                    "{} {kernels} in {wanted}, but no image registers that section, so the first use fails",
                    subject(who, LISTS)
                ),
            ),
            (false, true) => (
                Code::NeedsDeviceLink,
                format!(
                    "{} leaves {wanted} undefined. It was linked from rdc objects without a device link",
                    who[0]
                ),
            ),
            (false, false) => (
                Code::EntryWithoutImage,
                format!(
                    "{} {wanted}, which no input defines, and there is no device code to make it from",
                    subject(who, NEEDS)
                ),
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
        let is_left_over =
            |image: &Image| image.kind == kind && image.container != Container::NvFatbin;
        !waits.contains(&part) && scope.parts[part].unlinked_images().any(is_left_over)
    };
    let stale: Vec<usize> = scope.served.iter().filter(is_stale).map(|served| served.0).collect();
    if stale.is_empty() || !(others_wait || context.links_device_code) {
        return;
    }
    let message = format!(
        "{} device code left over from an early link. The next device link takes it in again, and fails \
         with \"Invalid encoding\" or makes a second copy",
        subject(scope.members(stale.iter().copied()), HAS)
    );
    let parts = || stale.iter().map(|&part| scope.parts[part]);
    // The next link would also define the names that every link uses.
    let command = fix::all([fix::in_place("strip", parts(), ""), fix::dedupe(parts())]);
    out.add(
        Finding::error(Code::StaleDeviceCode, message)
            .at("holds", scope.members(stale.iter().copied()))
            .fix(command),
    );
}

fn mixed_drivers(scope: &Scope<'_>, waiting: &[&Waiting<'_>], out: &mut Collector) {
    let mut by_kind: BTreeMap<Kind, BTreeMap<(Driver, bool), Vec<&Waiting<'_>>>> = BTreeMap::new();
    for &waiting in waiting {
        // A wrapper walks one section, and clang 20 and 21 write the same entries to different
        // ones.
        let in_shared_section = waiting.wants.starts_with(naming::SHARED_ENTRY_SECTION.as_bytes());
        let way = (waiting.driver, in_shared_section);
        by_kind.entry(waiting.kind).or_default().entry(way).or_default().push(waiting);
    }
    for drivers in by_kind.into_values().filter(|drivers| drivers.len() > 1) {
        let describe = |(way, waiting): (&(Driver, bool), &Vec<_>)| {
            let origin = match way {
                (Driver::Old, _) => "clang's old driver",
                (Driver::New(EntryLayout::Short), _) => "the new driver of clang 19 or older",
                (Driver::New(EntryLayout::Long), false) => "the new driver of clang 20",
                (Driver::New(EntryLayout::Long), true) => "the new driver of clang 21 or newer",
                (Driver::Nvcc, _) => "nvcc or clang's old driver",
            };
            format!("{} from {origin}", listed(members(scope, waiting)))
        };
        let message = format!(
            "these rdc objects register in different ways: {}. A compiler's device link serves one way, and the other objects are never registered",
            drivers.iter().map(describe).collect::<Vec<_>>().join("; ")
        );
        let all: Vec<&Waiting<'_>> = drivers.into_values().flatten().collect();
        out.add(relinked(
            scope,
            needed_by(scope, Finding::error(Code::MixedDrivers, message), &all),
            &all,
        ));
    }
}

/// Where the link's targets are known, `missing-target` says more.
fn uneven_targets(
    scope: &Scope<'_>,
    context: &Context<'_>,
    waiting: &[&Waiting<'_>],
    out: &mut Collector,
) {
    let mut sets: BTreeMap<_, Vec<&Waiting<'_>>> = BTreeMap::new();
    for &waiting in waiting.iter().filter(|_| !context.has_targets) {
        let file = (!context.is_program).then_some(scope.parts[waiting.part].file);
        sets.entry((waiting.kind, file)).or_default().push(waiting);
    }
    for ((kind, _), set) in sets {
        let images = |waiting: &Waiting<'_>| {
            Vec::from_iter(
                scope.parts[waiting.part].unlinked_images().filter(|image| image.kind == kind),
            )
        };
        let all: BTreeSet<Target> = set
            .iter()
            .flat_map(|waiting| images(waiting))
            .map(|image| Target::from_input(&image.target_name()))
            .collect();
        for target in all {
            let lacking: Vec<_> = set
                .iter()
                .copied()
                .filter(|waiting| !unserved(&target, &images(waiting)).is_empty())
                .collect();
            if !lacking.is_empty() {
                let message = format!(
                    "{} no code for {}, which other rdc objects have. A device link for that target makes an image without those kernels",
                    subject(members(scope, &lacking), HAS),
                    show(target.to_string())
                );
                let finding = Finding::error(Code::UnevenTargets, message).error_if(false);
                let finding = finding.at("holds", members(scope, &lacking));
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
fn left_unlinked(
    scope: &Scope<'_>,
    context: &Context<'_>,
    waiting: &[&Waiting<'_>],
    out: &mut Collector,
) {
    let is_unserved = |waiting: &&Waiting<'_>| {
        let needed = match waiting.driver {
            Driver::Old => DeviceLink::Hip,
            Driver::New(_) => DeviceLink::Offload,
            Driver::Nvcc => DeviceLink::Nvcc,
        };
        context.device_link.is_some_and(|link| link != needed)
    };
    let (unserved, served): (Vec<_>, Vec<_>) = waiting.iter().copied().partition(is_unserved);
    let has_entries = |waiting: &&Waiting<'_>| matches!(waiting.driver, Driver::New(_));
    let (new, old): (Vec<_>, Vec<_>) = unserved.into_iter().partition(has_entries);
    if !old.is_empty() {
        let wanted: Vec<&[u8]> = old.iter().map(|waiting| waiting.wants).collect();
        let how = if old[0].driver == Driver::Old {
            "clang's with --hip-link -fgpu-rdc"
        } else {
            "nvcc's"
        };
        let message = format!(
            "{} {}, which no input defines. For relocatable device code that takes a device link, such as {how}, and this link has none of that sort",
            subject(members(scope, &old), NEEDS),
            listed_symbols(&wanted),
        );
        let needs = old.iter().flat_map(|waiting| scope.parts[waiting.part].needs());
        let handles = needs.filter(|name| Role::of(name) == Some(Role::Handle));
        let finding =
            needed_by(scope, Finding::error(Code::NeedsDeviceLink, message), &old).about(handles);
        out.add(relinked(scope, finding, &old));
    }
    let mut without_image = |left_out: &[&Waiting<'_>], cause: &str, is_certain: bool| {
        let names: Vec<&[u8]> =
            left_out.iter().flat_map(|waiting| waiting.names).copied().collect();
        let (who, what) = (subject(members(scope, left_out), LISTS), listed_symbols(&names));
        let finding = Finding::error(
            Code::EntryWithoutImage,
            format!("{who} {what}, and will get no image. {cause}"),
        );
        out.add(relinked(
            scope,
            needed_by(scope, finding.error_if(is_certain), left_out).about(names),
            left_out,
        ));
    };
    let may_be_of_23 = |waiting: &&Waiting<'_>| {
        (waiting.kind, waiting.driver) == (Kind::Hip, Driver::New(EntryLayout::Long))
    };
    if !new.is_empty() {
        let is_hip_link =
            matches!(context.device_link, Some(DeviceLink::Hip | DeviceLink::HipWithoutRdc));
        let cause = "Up to clang 22, a link without --offload-link, --offload-new-driver or -fopenmp-targets drops the \
                     new driver's device code without a word";
        without_image(&new, cause, !(is_hip_link && new.iter().all(may_be_of_23)));
    }
    // The new driver looks into archives only for the targets that an object outside them has.
    let is_loose =
        |part: &&&Part<'_>| !part.is_in_archive() || context.whole_archives.contains(&part.file);
    let loose = scope.parts.iter().filter(is_loose).flat_map(|part| part.unlinked_images());
    let started: HashSet<&str> = loose
        .filter(|image| image.container == Container::OffloadBinary)
        .map(|image| &*image.triple)
        .collect();
    let is_left_out = |waiting: &&Waiting<'_>| {
        let is_asked_for =
            waiting.driver == Driver::New(EntryLayout::Long) && context.asks_archives;
        let is_started = scope.parts[waiting.part]
            .unlinked_images()
            .any(|image| started.contains(&*image.triple));
        context.is_program && has_entries(waiting) && !is_asked_for && !is_started
    };
    let in_archives: Vec<&Waiting<'_>> = served.into_iter().filter(is_left_out).collect();
    if !in_archives.is_empty() {
        let cause = "The new driver takes device code from archives only if an object outside them has some, or, from \
                     clang 22 on, if the link has --offload-arch and --hip-link or -fopenmp";
        without_image(&in_archives, cause, true);
    }
}

/// The old driver's device link does not see all that the host link takes. An object's compiler
/// stands for the link's.
fn unseen_by_old_driver(
    scope: &Scope<'_>,
    context: &Context<'_>,
    waiting: &[&Waiting<'_>],
    out: &mut Collector,
) {
    let mut by_cause: BTreeMap<(Code, &str, bool), Vec<&Waiting<'_>>> = BTreeMap::new();
    let is_hip_link = context.device_link == Some(DeviceLink::Hip);
    for &waiting in waiting.iter().filter(|waiting| is_hip_link && waiting.driver == Driver::Old) {
        let part = scope.parts[waiting.part];
        let cause = match (context.named.get(&part.file), part.llvm_version().unwrap_or(u32::MAX)) {
            (Some(Named::ToLinkerOnly), _) => (
                Code::NeedsDeviceLink,
                "Clang does not look into a file that stands after -Wl or -Xlinker",
                true,
            ),
            (_, ..=LAZY_ARCHIVES_UNTIL) if part.is_in_archive() => (
                Code::EntryWithoutImage,
                "Up to clang 16, a device link takes from an archive only what other device code needs, and no kernel for the host",
                context.is_clang && context.modules().stands_alone(part.file),
            ),
            (Some(Named::AsLibrary), ..=NO_LIBRARIES_UNTIL) => (
                Code::NeedsDeviceLink,
                "Clang 19 defines no fat binary for the objects that -l names; the archive's path works",
                context.is_clang,
            ),
            _ => continue,
        };
        by_cause.entry(cause).or_default().push(waiting);
    }
    for ((code, cause, is_certain), unseen) in by_cause {
        let message = format!(
            "{} an image that this link does not make. {cause}",
            subject(members(scope, &unseen), NEEDS)
        );
        let needs = unseen.iter().flat_map(|waiting| scope.parts[waiting.part].needs());
        let finding = Finding::error(code, message).error_if(is_certain);
        let finding = finding.about(needs.filter(|name| Role::of(name) == Some(Role::Handle)));
        let mut finding = relinked(scope, needed_by(scope, finding, &unseen), &unseen);
        let is_of_15 = scope.parts[unseen[0].part].llvm_version() == Some(15);
        let caveat = "Clang 15 fails on a device link without input: if no rdc object remains, drop --hip-link -fgpu-rdc.";
        finding.details.extend(is_of_15.then(|| caveat.to_owned()));
        out.add(finding);
    }
}
