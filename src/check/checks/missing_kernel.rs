//! An image lacks a kernel or variable that the host registers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::check::finding::FindingCause;
use crate::check::model::images::ImageSetFacts;
use crate::check::model::scope::ImageSet;
use crate::check::model::{Fact, FileId, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::{listed, listed_symbols, subject};
use crate::check::{Code, Finding, fix};
use crate::text::raw;
use crate::{Format, Image, Kind};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::REGISTERED_NAMES]);
    let mut finished_sets: HashMap<FileId, usize> = HashMap::new();
    for set in link.scope.image_sets.iter().filter(|set| !set.is_link_input) {
        *finished_sets.entry(set.part.file).or_default() += 1;
    }

    for (set, facts) in link.scope.image_sets.iter().zip(link.image_facts()) {
        if !set.names.is_empty() && is_left_to_the_driver(set) {
            verdict
                .skip(set.part, "its device link has no image, and leaves the PTX to the driver");
        } else if !set.names.is_empty() {
            verdict.examine(set.part, facts.obstacle());
            let is_alone_in_file = finished_sets.get(&set.part.file) == Some(&1);
            if is_for_some_gpus_only(set, facts) {
                verdict.findings.extend(for_some_gpus(link, set, facts));
            } else {
                verdict.findings.extend(finding(set, facts, is_alone_in_file));
            }
        }
    }
    verdict
}

/// Whether `set` is a device link without an image, as from `nvcc -dlink -arch=compute_80`. The
/// driver then links the objects' PTX instead.
fn is_left_to_the_driver(set: &ImageSet<'_>) -> bool {
    let users = BTreeSet::from_iter(set.names.iter().map(|&(_, part)| part));
    set.is_device_link
        && set.images().next().is_none()
        && users.iter().all(|part| part.unlinked_images().any(|image| image.format == Format::Ptx))
}

/// Whether the missing names look deliberate, as when a source compiles a kernel only for the GPUs
/// that launch it. A device link for a GPU that its objects lack looks different: that GPU's image
/// has none of the names.
fn is_for_some_gpus_only(set: &ImageSet<'_>, facts: &ImageSetFacts<'_>) -> bool {
    let missing = &facts.missing_names;
    let is_somewhere = |name: &[u8]| missing.values().any(|names| !names.contains(name));
    let is_empty = |names: &HashSet<&[u8]>| set.names.iter().all(|(name, _)| names.contains(name));
    set.names.iter().all(|(name, _)| is_somewhere(name))
        && !(set.is_device_link && missing.values().any(is_empty))
}

/// Returns one finding for each group of targets that lack the same names.
fn for_some_gpus(link: &Link<'_>, set: &ImageSet<'_>, facts: &ImageSetFacts<'_>) -> Vec<Finding> {
    let images = Vec::from_iter(set.images());
    let required = link.options.required_targets.iter().flat_map(|gpu| gpu.chosen_from(&images));
    let required: HashSet<String> = required.map(Image::target_name).collect();

    let mut targets_by_names: BTreeMap<_, Vec<&String>> = BTreeMap::new();
    for (target, names) in facts.missing_names.iter().filter(|(_, names)| !names.is_empty()) {
        let names = Vec::from_iter(BTreeSet::from_iter(names.iter().copied()));
        targets_by_names.entry((required.contains(target), names)).or_default().push(target);
    }
    let finding = |((is_required, names), targets): ((bool, Vec<&[u8]>), Vec<&String>)| {
        let message = format!(
            "{} has no {} for {}, though other targets have that. A use of it fails on that GPU",
            set.label(),
            listed_symbols(&names),
            listed(targets),
        );
        let finding = Finding::error(Code::MissingKernel, message).error_if(is_required);
        finding.about(names).at("holds", [set.part]).advise(
            "This is harmless if the source has the symbol behind an #if, and the host uses it \
             only on the other GPUs.",
        )
    };
    targets_by_names.into_iter().map(finding).collect()
}

/// Warns about variables that may be in OpenMP's team memory. Such a variable lives in LDS, and
/// nothing in a code object distinguishes it from a lost variable.
fn possibly_in_team_memory(set: &ImageSet<'_>, names: Vec<&[u8]>) -> Finding {
    let message = format!(
        "{} has no symbol for {}, which the host registers. That is right for a variable in team \
         memory, and the runtime then only prints a line. Any other variable is lost",
        set.label(),
        listed_symbols(&names),
    );
    Finding::warning(Code::MissingKernel, message)
        .about(BTreeSet::from_iter(names))
        .at("holds", [set.part])
}

fn finding(set: &ImageSet<'_>, facts: &ImageSetFacts<'_>, is_alone: bool) -> Option<Finding> {
    let missing = &facts.missing_names;
    let mut absent = set.names.clone();
    absent.retain(|(name, _)| missing.values().any(|names| names.contains(name)));
    if absent.is_empty() {
        return None;
    }

    let variables: HashSet<&[u8]> = set.variables.iter().map(|variable| variable.name).collect();
    let is_openmp_for_amd =
        |image: &Image| image.kind == Kind::OpenMp && image.triple.starts_with("amdg");
    let lacking_targets = || {
        set.images()
            .filter(|it| missing.get(&it.target_name()).is_some_and(|names| !names.is_empty()))
    };
    if lacking_targets().next().is_some()
        && lacking_targets().all(is_openmp_for_amd)
        && !set.is_link_input
        && absent.iter().all(|(name, _)| variables.contains(name))
    {
        return Some(possibly_in_team_memory(
            set,
            absent.into_iter().map(|(name, _)| name).collect(),
        ));
    }

    let (names, users): (Vec<&[u8]>, Vec<&LinkInput<'_>>) = absent.into_iter().unzip();
    let (whole, lacking): (Vec<&str>, Vec<&str>) =
        missing.keys().map(String::as_str).partition(|&target| missing[target].is_empty());
    let who = if users.iter().all(|user| user.id == set.part.id) {
        "its host code registers".to_owned()
    } else {
        subject(&users, ["registers", "register"])
    };
    let message = format!(
        "{} has no {} for {}, which {who} with it. The link succeeds, and the program fails on \
         the GPU",
        set.label(),
        listed_symbols(&names),
        listed(&lacking),
    );
    let mut finding = Finding::error(Code::MissingKernel, message);
    for cause in [Code::EmptyDeviceLink, Code::StaleDeviceLink] {
        finding = finding.effect_of(FindingCause::CodeAbout(cause, raw(names[0])));
    }
    let finding = finding.about(BTreeSet::from_iter(names));
    let mut finding = finding.at("holds", [set.part]).at("registers", users);

    if set.is_link_input || !set.is_device_link {
        return Some(finding.advise(
            "Look for a kernel or variable that only the host's pass of the compiler sees, as \
             behind an #if.",
        ));
    }
    if whole.is_empty() {
        return Some(finding.advise(
            "Do the device link again, with exactly these objects and the --offload-arch that \
             they were compiled for.",
        ));
    }
    // Offer pruning only if it cannot also remove unexamined images, or images of the file's other
    // fat binaries.
    if is_alone && facts.obstacle().is_none() && facts.images.len() == set.images().count() {
        finding.fix = fix::prune([set.part], &whole.join(","));
    }
    Some(finding.advise(format!(
        "The device link had an --offload-arch that the objects were not compiled for. Compile \
         them for {}, or drop that image.",
        listed(&lacking)
    )))
}
