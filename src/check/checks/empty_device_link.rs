//! nvlink leaves out each object that has no code for the link's architecture. It gives at most a
//! warning, and the image then lacks that object's kernels. The usual cause is a link without
//! `-arch`, which takes nvcc's default.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::check::command::line::DeviceLink;
use crate::check::finding::FindingCause;
use crate::check::model::cubin_contents::CubinContents;
use crate::check::model::device::{self, SymbolKind};
use crate::check::model::nvcc_links::{self, LinkedImage, NvccLinks, NvccModule};
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, listed, listed_symbols, subject};
use crate::check::{Code, Finding};
use crate::{Format, Image, Result, Target};

const BEFORE_TARGET_IN_LOG: &str = "SM Arch ('";
const ADVICE: &str = "Give the device link the -arch or -gencode options that the objects were \
                      compiled with. In CMake, set CUDA_ARCHITECTURES on the target that links.";

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    check_command(link, &mut verdict);
    for links in nvcc_links::find(link) {
        for (target, images) in links.images(link) {
            if check_finished(&links, target, &images, &mut verdict).is_err() {
                verdict.skip(links.part, "one of its images cannot be read");
            }
        }
    }
    verdict
}

/// Judges the device link that the command would do.
fn check_command(link: &Link<'_>, verdict: &mut Verdict) {
    let warnings = warnings_by_target(link);
    if link.command.device_link != Some(DeviceLink::Nvcc) && warnings.is_empty() {
        return;
    }

    let modules = nvcc_links::pending_modules(link);
    let mut targets = BTreeSet::from_iter(warnings.keys());
    // Our guess at nvcc's default target is less reliable than a target that the log names.
    if targets.is_empty() || !link.line.has_default_target() {
        targets.extend(&link.line.targets);
    }
    for target in targets {
        let mut left_out = modules.clone();
        left_out.retain(|it| it.image_for(target).is_none());
        left_out.retain(|it| it.unportable_ptx_for(target).is_none());
        if left_out.is_empty() {
            continue;
        }

        let message = format!(
            "the device link is for {target}, but {} code only for {}. nvlink leaves such an \
             object out, so its kernels and variables are not in the image",
            subject(left_out.iter().map(|module| module.part), HAS),
            targets_of(&left_out),
        );
        // An archive member that the host link leaves out registers nothing.
        let is_harmful = left_out.iter().any(|module| link.scope.has_part(module.part));
        let missed = names_that_the_log_misses(link, &left_out);
        if !is_harmful && missed.is_empty() {
            continue;
        }
        let finding = Finding::error(Code::EmptyDeviceLink, message)
            .at("holds", left_out.iter().map(|module| module.part))
            .about(missed)
            .advise(ADVICE);
        verdict.add(match warnings.get(target) {
            Some(lines) => finding.quoting(lines.iter().copied()),
            None if link.line.has_default_target() => finding,
            // `missing-target` reports the same fault for a GPU that the link line names.
            None => finding.effect_of(FindingCause::Code(Code::MissingTarget)).explaining_nothing(),
        });
    }
}

/// Returns the log lines like `SM Arch ('sm_52') not found in 'a.o'`, by target. They are warnings,
/// or errors under `-Werror`.
fn warnings_by_target<'l>(link: &Link<'l>) -> BTreeMap<Target, Vec<&'l str>> {
    let warnings = link.log.warnings.iter().map(String::as_str);
    let mut by_target: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in warnings.chain(link.log.errors_with(BEFORE_TARGET_IN_LOG)) {
        if let Some((_, rest)) = line.split_once(BEFORE_TARGET_IN_LOG)
            && let Some((target, _)) = rest.split_once("') not found in ")
        {
            by_target.entry(Target::from_input(target)).or_default().push(line);
        }
    }
    by_target
}

/// Returns the symbols of the `left_out` modules that the log reports as undefined. The link does
/// fail if another object needs such a symbol.
fn names_that_the_log_misses(link: &Link<'_>, left_out: &[NvccModule<'_>]) -> Vec<Vec<u8>> {
    if link.log.undefined_symbols().next().is_none() {
        return Vec::new();
    }
    let all = left_out.iter().flat_map(|module| names_in(module).ok().flatten()).flatten();
    all.map(|name| name.symbol).filter(|symbol| link.log.calls_undefined(symbol)).collect()
}

/// Judges the images that finished device links have made for `target`.
fn check_finished(
    links: &NvccLinks<'_, '_>,
    target: &Target,
    images: &[LinkedImage<'_>],
    verdict: &mut Verdict,
) -> Result<()> {
    let mut left_out = links.modules.clone();
    left_out.retain(|module| module.image_for(target).is_none());
    if left_out.is_empty() && links.has_all_user_modules() {
        return Ok(());
    }

    let mut linked = HashSet::new();
    let mut has_empty_image = false;
    for image in images {
        let data = image.data()?;
        let definitions = CubinContents::read(&data)?.definitions;
        has_empty_image |= definitions.is_empty();
        linked.extend(definitions.into_iter().map(|definition| definition.name));
    }
    if has_empty_image && !links.has_all_user_modules() {
        verdict.skip(links.part, "an image is empty, and its objects' device code is not given");
    }

    let registered = links.registered_names();
    let mut losers = Vec::new();
    let mut lost = Vec::new();
    for module in left_out {
        let Some(mut names) = names_in(&module)? else {
            if has_empty_image {
                losers.push(module);
            } else {
                verdict.skip(module.part, "its device code is LTO-IR, whose kernels are not read");
            }
            continue;
        };
        // If the image has one of the module's unique symbols, the module was linked, and its code
        // for this target was pruned afterwards.
        if names.iter().any(|name| name.is_unique && linked.contains(&name.symbol)) {
            continue;
        }
        names.retain(|name| name.is_kernel || registered.contains(&*name.symbol));
        names.retain(|name| !linked.contains(&name.symbol));
        if !names.is_empty() {
            losers.push(module);
            lost.extend(names.into_iter().map(|name| name.symbol));
        }
    }
    if losers.is_empty() {
        return Ok(());
    }

    if links.is_made_from_all || has_empty_image {
        // A kernel that the host never launches is no loss.
        let is_harmful = has_empty_image || lost.iter().any(|name| registered.contains(&**name));
        let is_certain = links.is_made_from_all && is_harmful;
        let finding = finished_finding(links, target, &losers, &lost);
        verdict.add(finding.only_suspected_unless(is_certain));
    } else {
        verdict.skip(links.part, "which of several device links serves an object is not recorded");
    }
    Ok(())
}

fn finished_finding(
    links: &NvccLinks<'_, '_>,
    target: &Target,
    losers: &[NvccModule<'_>],
    lost: &[Vec<u8>],
) -> Finding {
    let lost = Vec::from_iter(lost.iter().map(Vec::as_slice));
    let what = if lost.is_empty() { "their code".to_owned() } else { listed_symbols(&lost) };
    let holders = losers.iter().map(|module| module.part);
    let objects = if losers.iter().all(|module| module.part == links.part) {
        "its objects have".to_owned()
    } else {
        subject(holders.clone(), HAS)
    };
    let message = format!(
        "{} was device-linked for {target}, but {objects} code only for {}. The image for \
         {target} lacks {what}",
        links.part,
        targets_of(losers),
    );
    Finding::error(Code::EmptyDeviceLink, message)
        .about(lost)
        .at("holds", [links.part])
        .at("registers", holders.filter(|&holder| holder != links.part))
        .advise(ADVICE)
}

fn targets_of(modules: &[NvccModule<'_>]) -> String {
    let images = modules.iter().flat_map(NvccModule::images);
    listed(BTreeSet::from_iter(images.map(Image::target_name)))
}

struct RegisteredName {
    symbol: Vec<u8>,
    is_kernel: bool,
    /// Whether no other object can define this symbol.
    is_unique: bool,
}

/// Returns what `module` defines, or `None` if it has neither a cubin nor PTX.
fn names_in(module: &NvccModule<'_>) -> Result<Option<Vec<RegisteredName>>> {
    let first_of = |format| module.images().iter().find(|image| image.format == format);
    let mut names = Vec::new();
    if let Some(cubin) = first_of(Format::Cubin) {
        for definition in CubinContents::read(&module.data(cubin)?)?.definitions {
            let is_kernel = definition.is_kernel;
            let is_unique = definition.is_unique();
            names.push(RegisteredName { symbol: definition.name, is_kernel, is_unique });
        }
    } else if let Some(ptx) = first_of(Format::Ptx) {
        let text = module.data(ptx)?;
        let symbols = device::read(Format::Ptx, &text)?.into_iter().flat_map(|code| code.symbols);
        for symbol in symbols.filter(|symbol| symbol.is_defined) {
            let is_kernel = symbol.entity == SymbolKind::Code;
            let is_unique = is_kernel && !symbol.is_weak;
            names.push(RegisteredName { symbol: symbol.name.into_owned(), is_kernel, is_unique });
        }
    } else {
        return Ok(None);
    }
    Ok(Some(names))
}
