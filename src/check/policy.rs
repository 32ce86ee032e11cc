//! The checks that run on request: which targets, how large, and how like a saved list.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use serde::Deserialize;

use super::images::Summary;
use super::part::Part;
use super::report::{Collector, HAS, listed, size, subject};
use super::scope::{Group, Scope};
use super::{Code, Context, Finding, Options};
use crate::error::{Within, bail};
use crate::target::{Offer, Vendor};
use crate::text::{count, show, show_path};
use crate::{Container, Format, Image, Kind, Result, Selection, Target};

/// The modes of `gpu` in which it can load none of `images`.
pub(super) fn unserved(gpu: &Target, images: &[&Image]) -> Vec<Target> {
    // OpenMP compiles bitcode that names no processor for the GPU that it finds.
    let is_for_any = |image: &&Image| {
        let vendor = Vendor::of(&image.triple, &image.target);
        image.format == Format::Bitcode
            && !image.names_processor()
            && vendor != Vendor::Other
            && vendor == Vendor::of("", gpu)
    };
    if images.iter().any(is_for_any) {
        return Vec::new();
    }
    let offers: Vec<Offer<'_>> = images.iter().map(|image| image.offer()).collect();
    gpu.choose(&offers)
        .into_iter()
        .filter(|choice| choice.image.is_none())
        .map(|choice| choice.gpu)
        .collect()
}

/// A target is asked of the fat binaries of its own vendor, and of all if there is none of those.
pub(super) fn required_targets<'p>(
    scope: &Scope<'p>,
    context: &Context<'p>,
    summaries: &[Summary],
    options: &Options,
    out: &mut Collector,
) {
    let gpus: BTreeSet<&Target> =
        options.required_targets.iter().chain(&context.link_targets).collect();
    if gpus.is_empty() {
        return;
    }
    let selection = &options.selection;
    let selected = |group: &Group<'_>| {
        Vec::from_iter(
            scope
                .images(group)
                .into_iter()
                .filter(|image| selection.has_image_for_any_target(image)),
        )
    };
    let vendor_of = |image: &Image| Vendor::of(&image.triple, &image.target);
    let is_spent = |group: &Group<'_>| {
        let kind = scope.images(group).first().map_or(Kind::None, |image| image.kind);
        group.is_link_input
            && (scope.parts[group.part].is_linked() || scope.served.contains(&(group.part, kind)))
    };
    let is_judged = |group: &Group<'_>| {
        let is_left_out = !selection.is_everything() && selected(group).is_empty();
        selection.has_member(&scope.member(group.part)) && !is_spent(group) && !is_left_out
    };
    let groups: Vec<&Group<'_>> = scope
        .groups
        .iter()
        .zip(summaries)
        .filter(|(group, summary)| !summary.is_empty && is_judged(group))
        .map(|pair| pair.0)
        .collect();
    let vendors: HashSet<Vendor> =
        groups.iter().flat_map(|group| selected(group)).map(vendor_of).collect();
    for gpu in gpus {
        let vendor = Vendor::of("", gpu);
        // On a GPU for which nvcc's device link has no image, the driver links the PTX of its
        // objects.
        let is_prelinked = |group: &&Group<'_>| {
            is_spent(group)
                && scope.images(group).iter().all(|image| image.container == Container::NvFatbin)
        };
        let has_ptx = |group: &Group<'_>| {
            unserved(
                gpu,
                &Vec::from_iter(
                    scope.images(group).into_iter().filter(|image| image.format == Format::Ptx),
                ),
            )
            .is_empty()
        };
        let mut prelinked = scope.groups.iter().filter(is_prelinked).peekable();
        let can_link_ptx = prelinked.peek().is_some() && prelinked.all(has_ptx);

        let mut failing: BTreeMap<bool, Vec<(&Group<'_>, Vec<Target>)>> = BTreeMap::new();
        for &group in &groups {
            let images = selected(group);
            let is_asked = !vendors.contains(&vendor)
                || images.is_empty()
                || images.iter().any(|image| vendor_of(image) == vendor);
            let is_linked_from_ptx = can_link_ptx
                && group.is_device_link
                && images.iter().all(|image| image.container == Container::NvFatbin);
            let modes = unserved(gpu, &images);
            if is_asked && !is_linked_from_ptx && !modes.is_empty() {
                failing.entry(group.is_link_input).or_default().push((group, modes));
            }
        }
        for (is_link_input, failing) in failing {
            // A link's --offload-arch does not bind the code that is finished already.
            let is_demanded = is_link_input || options.required_targets.contains(gpu);
            out.add(missing_target(scope, context, gpu, &failing).error_if(is_demanded));
        }
    }
}

fn missing_target<'p>(
    scope: &Scope<'p>,
    context: &Context<'p>,
    gpu: &Target,
    failing: &[(&Group<'_>, Vec<Target>)],
) -> Finding {
    let targets_of = |group| {
        scope.images(group).iter().map(|image| image.target_name()).collect::<BTreeSet<_>>()
    };
    let has = |group| {
        Some(Vec::from_iter(targets_of(group)).join(", "))
            .filter(|all| !all.is_empty())
            .unwrap_or("nothing".to_owned())
    };
    let modes: BTreeSet<String> =
        failing.iter().flat_map(|(_, modes)| modes).map(|mode| show(mode.to_string())).collect();
    let mut message = format!(
        "{} can load nothing from {}",
        listed(modes),
        listed(failing.iter().map(|(group, _)| scope.label(group)))
    );
    if let [(only, _)] = failing {
        message += &format!(", which has code for {}", has(only));
    }
    let parts = || failing.iter().map(|(group, _)| scope.parts[group.part]);
    let mut finding =
        Finding::error(Code::MissingTarget, message).at("holds", parts().map(|part| part.member));
    if failing.len() > 1 {
        finding.details = failing
            .iter()
            .map(|(group, _)| format!("{} has {}", scope.label(group), has(group)))
            .collect();
    }
    let gpu = show(gpu.to_string());
    match context.links_device_code && failing.iter().all(|(group, _)| group.is_link_input) {
        true => finding
            .advise(format!("The device link makes an image for {gpu} without their kernels. Compile them for it, or link for the targets that they have, as the fix does."))
            .relink(parts()),
        false => finding.advise(format!("Compile these for {gpu} too.")),
    }
}

/// `parts` are all those of one file.
pub(super) fn check_file(parts: &[Part<'_>], options: &Options, out: &mut Collector) {
    let selection = &options.selection;
    let images = || {
        let selected = parts.iter().filter(|part| selection.has_member(&part.member));
        selected
            .flat_map(|part| part.inventory.images().map(move |image| (part, image)))
            .filter(|(_, image)| selection.has_image(image))
    };
    for forbidden in &options.forbidden_targets {
        let found: Vec<_> =
            images().filter(|(_, image)| forbidden.names(&image.triple, &image.target)).collect();
        if !found.is_empty() {
            let (holders, targets) = (
                found.iter().map(|(part, _)| part.member),
                found.iter().map(|(_, image)| image.target_name()),
            );
            let message = format!(
                "{} code for {}, which is forbidden",
                subject(holders.clone(), HAS),
                listed(targets)
            );
            let finding = Finding::error(Code::ForbiddenTarget, message).at("holds", holders);
            out.add(
                finding
                    .advise("Leave that target out of the build, or drop it with `fatsaw prune`."),
            );
        }
    }
    // nvcc's relocatable fatbins stay in a linked file, for the driver.
    let unlinked = || {
        images().filter(|(part, image)| {
            !part.is_linked() && part.is_link_input(&part.inventory.fat_binaries[image.fat_binary])
        })
    };
    if options.no_rdc && unlinked().next().is_some() {
        let holders = || unlinked().map(|(part, _)| part.member);
        let message = format!(
            "{} relocatable device code, which takes part in every later device link",
            subject(holders(), HAS)
        );
        let finding = Finding::error(Code::UnlinkedCode, message).at("holds", holders());
        out.add(
            finding.advise(
                "Link it with `fatsaw relink`. If it is linked already, remove what is left with `fatsaw strip`.",
            ),
        );
    }
    let total: u64 = images().map(|(_, image)| image.stored_size).sum();
    if let Some(limit) = options.max_size.filter(|&limit| total > limit) {
        let mut by_target: BTreeMap<String, u64> = BTreeMap::new();
        images().for_each(|(_, image)| {
            *by_target.entry(image.target_name()).or_default() += image.stored_size
        });
        let file = show_path(parts[0].path());
        let message = format!(
            "{file} has {total} bytes of device code, {} more than the limit of {limit}",
            total - limit
        );
        let mut finding = Finding::error(Code::TooLarge, message)
            .at("holds", images().map(|(part, _)| part.member));
        finding.details = by_target
            .into_iter()
            .map(|(target, bytes)| format!("{} for {target}", size(bytes)))
            .collect();
        out.add(
            finding.advise("`fatsaw prune` drops targets, and `fatsaw compress` shrinks the rest."),
        );
    }
}

/// The images of a saved `fatsaw list --json`.
pub(super) fn read_list(path: &Path) -> Result<Vec<Image>> {
    #[derive(Deserialize)]
    struct List {
        schema: u64,
        images: Vec<Image>,
    }
    let read = || {
        let text = std::fs::read(path).within(|| "cannot read it")?;
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
        match serde_json::from_slice(text)
            .within(|| "it is not what `fatsaw list --json` prints")?
        {
            List { schema: 1, images } => Ok(images),
            List { schema, .. } => bail!("it has schema {schema}, and this fatsaw reads schema 1"),
        }
    };
    read().within(|| show_path(path))
}

/// Sizes, folders and the hashes in relink's member names change from build to build, and do not
/// count.
pub(super) fn compare(
    parts: &[Part<'_>],
    expected: &[Image],
    list: &Path,
    selection: &Selection,
    out: &mut Collector,
) {
    let members = parts.iter().filter(|part| selection.has_member(&part.member));
    let actual: Vec<&Image> = members
        .flat_map(|part| part.inventory.images())
        .filter(|image| selection.has_image(image))
        .collect();
    let is_one_file = |files: HashSet<&String>| files.len() <= 1;
    let names_files = !is_one_file(expected.iter().map(|image| &image.file).collect())
        || !is_one_file(actual.iter().map(|image| &image.file).collect());
    let describe = |image: &Image| {
        let file = image.file.rsplit('/').next().filter(|_| names_files).unwrap_or_default();
        let member = image
            .member
            .as_deref()
            .map(|name| if name.starts_with("fatsaw-") { "fatsaw-*.o" } else { name });
        let place = match (file, member) {
            ("", None) => String::new(),
            ("", Some(name)) | (name, None) => format!("{name}: "),
            (file, Some(member)) => format!("{file}({member}): "),
        };
        let (state, compression) =
            (if image.linked { "linked" } else { "not linked" }, image.compression.name());
        show(format!(
            "{place}{} {} for {}, {state}, compression {compression}",
            image.kind.name(),
            image.format.name(),
            image.target_name()
        ))
    };
    let mut balance: BTreeMap<String, isize> = BTreeMap::new();
    actual.iter().for_each(|image| *balance.entry(describe(image)).or_default() += 1);
    expected.iter().for_each(|image| *balance.entry(describe(image)).or_default() -= 1);
    balance.retain(|_, surplus| *surplus != 0);
    if balance.is_empty() {
        return;
    }
    let total =
        |sign: isize| balance.values().map(|surplus| (surplus * sign).max(0) as usize).sum();
    let message = format!(
        "compared with {}: {} gone, {} new",
        show_path(list),
        count(total(-1), "image"),
        total(1)
    );
    let mut finding = Finding::error(Code::UnexpectedImages, message);
    for (image, surplus) in balance {
        let times =
            if surplus.abs() > 1 { format!(" ({} times)", surplus.abs()) } else { String::new() };
        finding.details.push(format!("{} {image}{times}", if surplus > 0 { '+' } else { '-' }));
    }
    out.add(
        finding.advise("If the change is meant, save the list again with `fatsaw list --json`."),
    );
}
