//! Device code needs a symbol of an image that is linked already.

use super::common::undefined_on_device::{self, Missing};
use crate::check::model::{Fact, Link, Part};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding, fix};
use crate::text::show_path;

const CODE: Code = Code::SealedDeviceSymbol;
const LINK_TOGETHER: &str = "Device code cannot call into a finished image. Give the library's \
                             rdc objects to the same device link as their callers, or move the \
                             function into a header.";

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules]);
    let finished = link.parts_with_finished_images();
    if finished.is_empty() {
        return verdict;
    }
    for missing in undefined_on_device::find(link).iter().filter(|it| it.is_used_on_device()) {
        if let Some(home) = missing.home {
            verdict.add(found_in(link, missing, home));
        } else if !missing.may_be_in_compilers_library(link) {
            verdict.findings.extend(suspected(link, missing, missing.suspects(&finished)));
        }
    }
    verdict
}

fn found_in(link: &Link<'_>, missing: &Missing<'_, '_>, home: &Part<'_>) -> Finding {
    let finding = if is_compiled_without_rdc(home) {
        let rest = format!(". It is in {home}, which was compiled without relocatable device code");
        missing.finding(CODE, link, &rest).advise(format!("Compile that file with {RDC_FLAGS}."))
    } else {
        let rest = format!(". It is in {home}, whose device code is linked, and so sealed");
        missing.finding(CODE, link, &rest).advise(LINK_TOGETHER)
    };
    finding.at("defines", [home])
}

const RDC_FLAGS: &str = "-fgpu-rdc, or nvcc's -rdc=true";

fn suspected<'p>(
    link: &Link<'_>,
    missing: &Missing<'_, 'p>,
    suspects: Vec<&'p Part<'p>>,
) -> Option<Finding> {
    if suspects.is_empty() {
        return None;
    }
    let mut advice = LINK_TOGETHER.to_owned();
    let without_rdc = Vec::from_iter(suspects.iter().filter(|part| is_compiled_without_rdc(part)));
    if !without_rdc.is_empty() {
        let files = listed(without_rdc);
        advice += &format!(" If it is in {files}, compile that file with {RDC_FLAGS}.");
    }

    let files = fix::files_of(suspects);
    let rest = format!(
        ", and no rdc object defines it. It may come from {}, whose device code is linked, and so \
         sealed: a device link inlines or drops a function, and leaves no name behind",
        listed(files.iter().map(|part| show_path(part.path())))
    );
    Some(missing.finding(CODE, link, &rest).at("holds", files).advise(advice))
}

fn is_compiled_without_rdc(part: &Part<'_>) -> bool {
    let registrars = &part.code.registrars;
    !part.is_linked() && !registrars.is_empty() && registrars.iter().all(|it| !it.is_device_link)
}
