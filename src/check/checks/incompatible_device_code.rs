//! Each object is valid, but nvlink cannot link them as requested: an object is from a newer
//! toolkit, needs `-dlto` or is specific to an older GPU, or two objects disagree about a symbol.

use std::collections::{BTreeMap, BTreeSet};

use super::common::kernel_excess::LoggedSymbols;
use crate::check::command::line::DeviceLink;
use crate::check::finding::FindingCause;
use crate::check::model::cubin_interface::{self, CubinDeclaration, Nature};
use crate::check::model::nvcc_links::{self, NvccModule};
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, listed, subject};
use crate::check::{Code, Finding, fix};
use crate::format::cuda_release::CudaRelease;
use crate::text::{demangle, show};
use crate::{Compression, Format, Kind, Target};

/// nvlink gives this line after any error of the compiler that it runs on PTX.
const PTX_FAILURE: &str = "elfLink fatbinary error";
const CANNOT_INFLATE: &str = "Uncompress failed";
const NEEDS_LTO: &str = "LTO objects found, use -dlto";
const UNPORTABLE_PTX: &str = "cannot be compiled to future architecture";
/// What an older toolkit says about a cubin or PTX from a newer one.
const NEWER_TOOLKIT: [&str; 3] =
    ["' newer than toolkit (", "is incompatible with target ABI version", "Unsupported .version"];
/// What an older toolkit says about a cubin for sm_100 and about LTO-IR. These errors may have
/// other causes.
const PERHAPS_NEWER_TOOLKIT: [&str; 2] = ["Internal FNLZR error", "elfLink nvvm error"];

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    let modules = nvcc_links::pending_modules(link);

    verdict.findings.extend(newer_toolkit(link, &modules));
    verdict.findings.extend(unreadable_compression(link, &modules));
    verdict.findings.extend(lto_without_option(link, &modules));
    verdict.findings.extend(unportable_ptx(link, &modules));
    check_declarations(link, &mut verdict);
    verdict
}

/// Reports inputs from a newer toolkit than the linking one, which only the log reveals. The
/// opposite case works: a newer toolkit accepts older objects.
fn newer_toolkit(link: &Link<'_>, modules: &[NvccModule<'_>]) -> Option<Finding> {
    let mut lines = link.log.errors_with_any(&NEWER_TOOLKIT);
    let doubtful = link.log.errors_with_any(&PERHAPS_NEWER_TOOLKIT);
    if lines.is_empty() && doubtful.is_empty() {
        return None;
    }

    let mut by_toolkit: BTreeMap<CudaRelease, Vec<&LinkInput<'_>>> = BTreeMap::new();
    for module in modules {
        if let Some(toolkit) = toolkit_of(module) {
            by_toolkit.entry(toolkit).or_default().push(module.part);
        }
    }
    let is_certain = !lines.is_empty();
    if by_toolkit.len() < if is_certain { 1 } else { 2 } {
        return None;
    }
    lines.extend(doubtful);
    lines.extend(link.log.errors_with(PTX_FAILURE));

    let message = "an input was compiled by a newer CUDA toolkit than the one that links it";
    let mut details = Vec::new();
    for (CudaRelease { major, minor }, parts) in by_toolkit.iter().rev() {
        details.push(format!("CUDA {major}.{minor}: {}", listed(parts)));
    }
    // If all objects have one toolkit, the culprit may be a library that nvcc adds.
    let newest = by_toolkit.values().skip(1).next_back().into_iter().flatten().copied();
    let finding = Finding::error(Code::IncompatibleDeviceCode, message)
        .quoting(lines)
        .with_details(details)
        .at("holds", newest)
        .advise(
            "Link with the newest toolkit that compiled an input, or compile that input again. \
             For libcudadevrt.a, remove the -L that leads to another toolkit.",
        );
    Some(finding)
}

fn unreadable_compression(link: &Link<'_>, modules: &[NvccModule<'_>]) -> Option<Finding> {
    let lines = link.log.errors_with(CANNOT_INFLATE);
    let has_zstd =
        |it: &&NvccModule<'_>| it.images().iter().any(|it| it.compression == Compression::Zstd);
    let parts = Vec::from_iter(modules.iter().filter(has_zstd).map(|module| module.part));
    if lines.is_empty() || parts.is_empty() {
        return None;
    }
    let message = format!(
        "{} code that is compressed with zstd, which nvlink reads only from CUDA 12.8 on",
        subject(&parts, HAS)
    );
    let finding = Finding::error(Code::IncompatibleDeviceCode, message).quoting(lines);
    let finding = finding.fix(fix::in_place("compress", parts.iter().copied(), "--method lz4"));
    Some(
        finding
            .at("holds", parts)
            .advise("Link with a newer toolkit, or compile with --compress-mode=speed."),
    )
}

fn toolkit_of(module: &NvccModule<'_>) -> Option<CudaRelease> {
    let image =
        module.images().iter().find(|it| matches!(it.format, Format::Cubin | Format::Ptx))?;
    CudaRelease::of_image(image.format, &module.data(image).ok()?)
}

fn lto_without_option(link: &Link<'_>, modules: &[NvccModule<'_>]) -> Option<Finding> {
    let lines = link.log.errors_with(NEEDS_LTO);
    let lacks_option =
        link.command.device_link == Some(DeviceLink::Nvcc) && !link.line.has_device_lto;
    if lines.is_empty() && !lacks_option {
        return None;
    }

    let mut holders = Vec::new();
    for module in modules {
        if has_only_lto_code(module, &link.line.targets) {
            holders.push(module.part);
        }
    }
    if holders.is_empty() {
        return None;
    }
    let who = subject(&holders, HAS);
    let message = format!("{who} only LTO-IR for this link's GPU, and the link has no -dlto");
    let finding = Finding::error(Code::IncompatibleDeviceCode, message)
        .at("holds", holders)
        .quoting(lines)
        .advise("Add -dlto to the device link, or compile with code=sm_NN beside code=lto_NN.");
    Some(finding)
}

fn has_only_lto_code(module: &NvccModule<'_>, targets: &[Target]) -> bool {
    if targets.is_empty() {
        let images = module.images();
        return !images.is_empty() && images.iter().all(|image| image.format == Format::LtoIr);
    }
    targets.iter().any(|target| {
        let usable = module.images().iter().filter(|image| nvcc_links::serves(image, target));
        let formats = Vec::from_iter(usable.map(|image| image.format));
        !formats.is_empty() && formats.iter().all(|&format| format == Format::LtoIr)
    })
}

/// Reports PTX for a target such as `sm_90a`, which nvlink cannot compile for any other GPU.
fn unportable_ptx(link: &Link<'_>, modules: &[NvccModule<'_>]) -> Option<Finding> {
    let mut lines = link.log.errors_with(UNPORTABLE_PTX);
    let mut holders = Vec::new();
    let mut built_for = Vec::new();
    let mut wanted = Vec::new();
    for target in &link.line.targets {
        for module in modules {
            if let Some(ptx) = module.unportable_ptx_for(target) {
                holders.push(module.part);
                built_for.push(ptx.target_name());
                wanted.push(show(target.to_string()));
            }
        }
    }
    if holders.is_empty() {
        return None;
    }

    let message = format!(
        "{} PTX that is specific to {}, which nvlink cannot compile for {}",
        subject(&holders, HAS),
        listed(built_for),
        listed(wanted),
    );
    let finding = Finding::error(Code::IncompatibleDeviceCode, message)
        .at("holds", holders)
        .advise("Compile it for each architecture of the link.");
    if lines.is_empty() {
        return Some(
            finding.effect_of(FindingCause::Code(Code::MissingTarget)).explaining_nothing(),
        );
    }
    lines.extend(link.log.errors_with(PTX_FAILURE));
    Some(finding.quoting(lines))
}

/// What the objects for one target say about one symbol.
#[derive(Default)]
struct Claims<'p> {
    definitions: Vec<(Nature, &'p LinkInput<'p>)>,
    uses: Vec<(Nature, &'p LinkInput<'p>)>,
}

fn check_declarations(link: &Link<'_>, verdict: &mut Verdict) {
    let mut logged = LoggedSymbols::read(link, Code::IncompatibleDeviceCode, "match for");
    let mut reported = BTreeSet::new();
    for ((name, _), claims) in collect_claims(link, verdict) {
        // If the definitions disagree, it is unknown which of them a use should match.
        let Some((nature, definer)) = claims.definitions.first() else { continue };
        if claims.definitions.iter().any(|(other, _)| other != nature) {
            continue;
        }
        let mut uses = claims.uses;
        uses.retain(|(used_as, _)| used_as != nature);
        if uses.is_empty() || !reported.insert(name.clone()) {
            continue;
        }

        let lines = logged.take(&name);
        let is_certain = !lines.is_empty()
            || link.command.device_link == Some(DeviceLink::Nvcc)
            || uses.iter().any(|(_, user)| user.file == definer.file);
        let message = format!(
            "{definer} defines {} as {nature}, but {} declares it as {}",
            demangle(&name),
            uses[0].1,
            uses[0].0,
        );
        let finding = Finding::error(Code::IncompatibleDeviceCode, message)
            .advise(
                "Declare the symbol in one header that all these sources include, and compile \
                 them all again.",
            )
            .error_if(is_certain)
            .about([&name])
            .quoting(lines);
        verdict.add(finding.at("defines", [*definer]).at("needs", uses.iter().map(|it| it.1)));
    }
}

fn collect_claims<'p>(
    link: &Link<'p>,
    verdict: &mut Verdict,
) -> BTreeMap<(Vec<u8>, &'p Target), Claims<'p>> {
    let mut all: BTreeMap<_, Claims<'_>> = BTreeMap::new();
    let parts = BTreeSet::from_iter(nvcc_links::pending_modules(link).iter().map(|it| it.part));
    if parts.is_empty() {
        return all;
    }
    verdict.skip_unread_modules(link, |image| image.kind == Kind::Cuda);

    let modules = link.modules().all().iter().filter(|it| it.image.format == Format::Cubin);
    let targets = &link.line.targets;
    for module in modules.filter(|module| parts.contains(module.part)) {
        if !targets.is_empty() && !targets.iter().any(|gpu| nvcc_links::serves(module.image, gpu)) {
            continue;
        }
        let Ok(declarations) = cubin_interface::declarations(&module.data) else {
            verdict.skip(module.part, "its device code is damaged");
            continue;
        };
        for CubinDeclaration { name, nature, is_definition } in declarations {
            let claims = all.entry((name, &module.image.target)).or_default();
            let list = if is_definition { &mut claims.definitions } else { &mut claims.uses };
            list.push((nature, module.part));
        }
    }
    all
}
