//! A GPU can load nothing from a fat binary.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::common::across_files;
use crate::check::command::line::DeviceLink;
use crate::check::finding::FindingCause;
use crate::check::model::nvcc_links::image_for_nvlink;
use crate::check::model::scope::ImageSet;
use crate::check::model::{Fact, Link, Model};
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::format::kernels;
use crate::inventory::served::Service;
use crate::target::Vendor;
use crate::text::{demangle, show};
use crate::{Format, Image, Target};

/// An image set, and the modes in which one GPU can load nothing from the set.
struct Unserved<'l, 'p> {
    set: &'l ImageSet<'p>,
    modes: Vec<Target>,
}

fn required<'p>(model: &Model<'p>) -> &'p [Target] {
    if model.is_in_loose_set { &[] } else { &model.options.required_targets }
}

pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    if !required(model).is_empty() {
        return CheckRequest::Made(if model.is_one_link { "--target" } else { "--require-target" });
    }
    let mut links = model.links.iter();
    CheckRequest::implied_if(
        links.any(|link| !link.line.targets.is_empty() || uses_clangs_default(link)),
    )
}

/// Whether the link falls back on clang's default GPU. Compiler wrappers such as hipcc detect the
/// machine's GPU instead.
fn uses_clangs_default(link: &Link<'_>) -> bool {
    link.line.is_clang
        && link.command.device_link == Some(DeviceLink::Hip)
        && !link.command.has_targets
}

/// Reports the rdc objects that have no code for clang's default GPU. This is only a warning, since
/// a configuration file or `--offload-arch=native` may choose another GPU.
fn unserved_by_clangs_default(link: &Link<'_>) -> Option<Finding> {
    const CLANGS_DEFAULT: &str = "gfx906";
    let gpu = Target::from_input(CLANGS_DEFAULT);
    let unserved = unserved_sets(link, &gpu).remove(&true)?;
    Some(finding(link, &gpu, &unserved).error_if(false).cured_by_relinking([]).advise(format!(
        "Without --offload-arch, clang links for {CLANGS_DEFAULT}, and makes an image without \
         these kernels. Give the link the --offload-arch options of the compiles."
    )))
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    let required = required(model);
    for link in model.all_links() {
        verdict.examine_link(link, &[Fact::Containers]);
        for gpu in BTreeSet::from_iter(required.iter().chain(&link.line.targets)) {
            for (is_link_input, unserved) in unserved_sets(link, gpu) {
                // A link's --offload-arch demands nothing of code that is linked already.
                let is_demanded = is_link_input || required.contains(gpu);
                if !is_demanded && link.line.has_default_target() {
                    continue;
                }
                let mut finding = finding(link, gpu, &unserved).error_if(is_demanded);
                if !required.contains(gpu) {
                    finding = finding.effect_of(FindingCause::Code(Code::EmptyDeviceLink));
                    finding = finding.effect_of(FindingCause::Code(Code::IncompatibleDeviceCode));
                }
                verdict.add(finding);
            }
        }
        if uses_clangs_default(link) {
            verdict.findings.extend(unserved_by_clangs_default(link));
        }
    }

    for gpu in BTreeSet::from_iter(required.iter().filter(|gpu| !gpu.is_virtual())) {
        note_reliance_on_ptx(model, gpu, &mut verdict);
    }

    verdict.findings.extend(across_files::missing_targets(model));

    if model.has_no_device_code() {
        for gpu in required {
            let gpu = show(gpu.to_string());
            let message = format!("{gpu} can load nothing, since no input has device code");
            verdict.add(Finding::error(Code::MissingTarget, message));
        }
    }
    verdict
}

/// Adds a note if `gpu` depends on PTX that the driver must compile. The PTX of a device link's
/// inputs does not count, since nvlink compiles it.
fn note_reliance_on_ptx(model: &Model<'_>, gpu: &Target, verdict: &mut Verdict) {
    let mut labels = Vec::new();
    for link in model.all_links() {
        let can_link_ptx = driver_can_link_ptx(link, gpu);
        let finished = link.scope.image_sets.iter().filter(|set| !set.is_link_input);
        for set in finished.filter(|set| is_judged(link, set)) {
            let relies_on_ptx = match gpu.service(&selected(link, set)) {
                Service::MachineCode => false,
                Service::Compiled(format) => format == Format::Ptx,
                Service::None => can_link_ptx && set.is_device_link && is_nvccs(set),
            };
            if relies_on_ptx {
                labels.push(set.label());
            }
        }
    }

    if !labels.is_empty() {
        let gpu = show(gpu.to_string());
        verdict.note(format!(
            "{gpu} is served only by PTX in {}. The driver compiles it at run time, and refuses it \
             if the driver is older than the toolkit that wrote it. Require {gpu}-real to make \
             this an error",
            listed(labels)
        ));
    }
}

/// Returns the image sets that do not serve `gpu`, keyed by whether they still await a device link.
///
/// A program may have code for AMD's and for NVIDIA's GPUs, so only the sets of the GPU's own
/// vendor must serve it. If that vendor has no set, all sets count as failing.
fn unserved_sets<'l, 'p>(
    link: &'l Link<'p>,
    gpu: &Target,
) -> BTreeMap<bool, Vec<Unserved<'l, 'p>>> {
    let sets = Vec::from_iter(link.scope.image_sets.iter().filter(|set| is_judged(link, set)));
    let vendor = Vendor::of("", gpu);
    let has_own_vendor = sets.iter().any(|set| vendors_of(&selected(link, set)).contains(&vendor));
    let can_link_ptx = driver_can_link_ptx(link, gpu);

    let mut unserved: BTreeMap<bool, Vec<_>> = BTreeMap::new();
    for set in sets {
        let images = selected(link, set);
        let is_of_other_vendor =
            has_own_vendor && !images.is_empty() && !vendors_of(&images).contains(&vendor);
        let is_linked_from_ptx = can_link_ptx && set.is_device_link && is_nvccs(set);
        let is_linked_by_newer_nvlink = set.is_link_input
            && gpu.needs_newer_cuda_for(&images)
            && set.fat_binaries().all(|it| image_for_nvlink(it, gpu).is_some());
        if is_of_other_vendor || is_linked_from_ptx || is_linked_by_newer_nvlink {
            continue;
        }
        let modes = gpu.unserved_modes(&images);
        if !modes.is_empty() && !link.image_facts()[set.id.0].is_empty {
            unserved.entry(set.is_link_input).or_default().push(Unserved { set, modes });
        }
    }
    unserved
}

/// Returns the selected images of `set`, ignoring any selection by target, which must not hide the
/// images that would serve the GPU.
fn selected<'p>(link: &Link<'_>, set: &ImageSet<'p>) -> Vec<&'p Image> {
    set.images().filter(|image| link.options.selection.has_image_for_any_target(image)).collect()
}

fn vendors_of(images: &[&Image]) -> HashSet<Vendor> {
    images.iter().map(|image| Vendor::of(&image.triple, &image.target)).collect()
}

fn is_nvccs(set: &ImageSet<'_>) -> bool {
    set.images().all(|image| image.container.is_of_nvcc())
}

fn is_judged<'p>(link: &Link<'p>, set: &ImageSet<'p>) -> bool {
    let selection = &link.options.selection;
    let is_left_out = !selection.is_everything() && selected(link, set).is_empty();
    selection.has_member(&set.part.member) && !is_left_out && !link.scope.is_spent_link_input(set)
}

/// Whether the driver could link the objects' PTX for `gpu`, as it does if nvcc's device link has
/// no image for that GPU. This counts only for objects that still await the host link, and never in
/// a linked file.
fn driver_can_link_ptx(link: &Link<'_>, gpu: &Target) -> bool {
    let sets = link.scope.image_sets.iter();
    let inputs = Vec::from_iter(sets.filter(|set| {
        link.scope.is_spent_link_input(set) && is_nvccs(set) && !set.part.is_linked()
    }));
    !inputs.is_empty()
        && inputs.iter().all(|set| {
            let ptx = Vec::from_iter(set.images().filter(|image| image.format == Format::Ptx));
            gpu.unserved_modes(&ptx).is_empty()
        })
}

fn finding(link: &Link<'_>, gpu: &Target, unserved: &[Unserved<'_, '_>]) -> Finding {
    let modes = unserved.iter().flat_map(|it| &it.modes).map(|mode| show(mode.to_string()));
    let mut message = format!(
        "{} can load nothing from {}",
        listed(BTreeSet::from_iter(modes)),
        listed(unserved.iter().map(|it| it.set.label()))
    );
    let mut details = Vec::new();
    if let [only] = unserved {
        let has = missing_ptx(gpu, only.set);
        let has = has.unwrap_or_else(|| format!("code for {}", targets_of(only.set.images(), gpu)));
        message += &format!(", which has {has}");
        details
            .extend(a_kernel_of(only.set).map(|kernel| format!("One of its kernels is {kernel}.")));
    } else {
        for Unserved { set, .. } in unserved {
            let has = missing_ptx(gpu, set).unwrap_or_else(|| targets_of(set.images(), gpu));
            let kernel = a_kernel_of(set).map(|kernel| format!(", with the kernel {kernel}"));
            details.push(format!("{} has {has}{}", set.label(), kernel.unwrap_or_default()));
        }
    }

    let mut left_over =
        link.scope.image_sets.iter().filter(|it| it.is_link_input && it.part.is_linked());
    if left_over.any(|set| gpu.unserved_modes(&selected(link, set)).is_empty()) {
        details.push(
            "The file's relocatable code does not count, since it still awaits a device link."
                .to_owned(),
        );
    }
    if unserved.iter().any(|it| gpu.needs_newer_cuda_for(&selected(link, it.set))) {
        details.push(format!(
            "{} is a Tegra GPU. CUDA 13.2 accepts some of this code for it, but CUDA 12 does not.",
            show(gpu.processor())
        ));
    }

    let parts = Vec::from_iter(unserved.iter().map(|it| it.set.part));
    let finding = Finding::error(Code::MissingTarget, message).with_details(details);
    let finding = finding.at("holds", parts.clone());
    let other_vendor = advice_on_other_vendor(link, gpu, unserved);
    let gpu = show(gpu.to_string().replace("-real", ""));
    if !link.command.links_device_code || !unserved[0].set.is_link_input {
        return finding.advise(format!("Compile these for {gpu} too.{other_vendor}"));
    }
    if link.line.has_default_target() && link.options.required_targets.is_empty() {
        return finding.advise(format!(
            "{gpu} is nvcc's default. Give the link the -arch or -gencode options of the compiles."
        ));
    }
    finding.cured_by_relinking(parts).advise(format!(
        "The device link makes an image for {gpu} without their kernels. Compile them for it."
    ))
}

/// Returns the name of one kernel of `set`, to lead the user to the source file.
fn a_kernel_of(set: &ImageSet<'_>) -> Option<String> {
    let in_machine_code = set.fat_binaries().find_map(|fat_binary| {
        let image = fat_binary.images.iter().find(|image| image.has_machine_code())?;
        let kernels = kernels::read(&fat_binary.open().ok()?.image(image).ok()?).ok()?;
        Some(demangle(&kernels.first()?.name))
    });
    let variables: HashSet<&[u8]> = set.variables.iter().map(|variable| variable.name).collect();
    let mut registered = set.names.iter().filter(|(name, _)| !variables.contains(name));
    in_machine_code.or_else(|| Some(demangle(registered.next()?.0)))
}

/// Returns extra advice if all `unserved` code is for the other vendor's GPUs. Each file is judged
/// alone, so a package with files for both vendors fails for every GPU.
fn advice_on_other_vendor(
    link: &Link<'_>,
    gpu: &Target,
    unserved: &[Unserved<'_, '_>],
) -> &'static str {
    let vendors: HashSet<Vendor> =
        unserved.iter().flat_map(|it| vendors_of(&selected(link, it.set))).collect();
    let has_only = |vendor| vendors == HashSet::from([vendor]);
    if !link.options.required_targets.contains(gpu) {
        return "";
    }
    match Vendor::of("", gpu) {
        Vendor::Amd if has_only(Vendor::Nvidia) => {
            " If other files have the code for AMD's GPUs, check only those, with --kind hip."
        }
        Vendor::Nvidia if has_only(Vendor::Amd) => {
            " If other files have the code for NVIDIA's GPUs, check only those, with --kind cuda."
        }
        _ => "",
    }
}

/// Says what `set` has instead, if `gpu` asks for PTX.
fn missing_ptx(gpu: &Target, set: &ImageSet<'_>) -> Option<String> {
    if !gpu.is_virtual() {
        return None;
    }
    let ptx = Vec::from_iter(set.images().filter(|image| image.format == Format::Ptx));
    Some(if ptx.is_empty() {
        format!("no PTX, only code for {}", targets_of(set.images(), gpu))
    } else {
        format!("no PTX for it, only PTX for {}", targets_of(ptx.into_iter(), gpu))
    })
}

/// Lists the targets of `images`. PTX is marked as such if `gpu` requires machine code, since the
/// list would otherwise seem to contain the missing target.
fn targets_of<'i>(images: impl Iterator<Item = &'i Image>, gpu: &Target) -> String {
    let mut targets = BTreeSet::new();
    for image in images {
        let form = if gpu.is_real_only() && image.format == Format::Ptx { " as PTX" } else { "" };
        targets.insert(image.target_name() + form);
    }
    if targets.is_empty() { "nothing".to_owned() } else { Vec::from_iter(targets).join(", ") }
}
