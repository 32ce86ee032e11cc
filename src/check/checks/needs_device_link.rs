//! An rdc object refers to its fat binary by a symbol that nothing in the link defines.

use super::common::waiting::{self, IgnoredInput, LINK_LEFT_THEM_OUT};
use crate::check::finding::FindingCause;
use crate::check::model::scope::{ObjectDriver, Waiting};
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::wording::{NEEDS, listed_symbols, subject};
use crate::check::{Code, Finding};
use crate::text::{quote, raw};

const CODE: Code = Code::NeedsDeviceLink;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    for objects in waiting::without_device_code(link) {
        if objects[0].part.is_linked() && !waiting::has_entries(objects[0]) {
            verdict.add(linked_without_one(&objects));
        }
    }

    let mut objects = link.rdc_objects();
    objects.retain(|it| !waiting::has_entries(it) && waiting::lacks_its_device_link(link, it));
    if !objects.is_empty() {
        verdict.add(link_has_none(&objects));
    }

    for reason in [IgnoredInput::NamedAsLibrary, IgnoredInput::ForLinkerOnly] {
        verdict.findings.extend(waiting::overlooked(CODE, link, reason));
    }
    verdict
}

fn linked_without_one(objects: &[&Waiting<'_>]) -> Finding {
    let message = format!(
        "{} leaves {} undefined. It was linked from rdc objects without a device link",
        objects[0].part,
        listed_symbols(&waiting::wanted(objects))
    );
    let finding = waiting::needed_by(Finding::error(CODE, message), objects);
    let finding = finding.about(waiting::registered_names(objects));
    if objects.iter().any(|object| object.driver == ObjectDriver::Old) {
        return finding.advise(LINK_LEFT_THEM_OUT);
    }
    // Some builds put nvcc's device link into a library of its own, on purpose.
    finding.error_if(false).advise(
        "It loads only beside another file that has the device link of its objects. Otherwise, \
         link it again with the output of `nvcc -dlink`.",
    )
}

fn link_has_none(objects: &[&Waiting<'_>]) -> Finding {
    let is_clangs = objects[0].driver == ObjectDriver::Old;
    let message = format!(
        "{} {}, which no input defines. Relocatable device code needs a device link, such as {}, \
         and this link has none of that sort",
        subject(waiting::parts(objects), NEEDS),
        listed_symbols(&waiting::wanted(objects)),
        if is_clangs { "clang's with --hip-link -fgpu-rdc" } else { "nvcc's" },
    );
    let advice = if is_clangs {
        let targets = objects[0].part.unlinked_images().map(|image| quote(image.target_name()));
        let options = targets.map(|target| format!(" --offload-arch={target}")).collect::<String>();
        format!("Link with the clang that compiled them, and --hip-link -fgpu-rdc{options}.")
    } else {
        "Link with nvcc, or add the object that `nvcc -dlink` makes of them.".to_owned()
    };
    let finding = waiting::left_out(Finding::error(CODE, message).advise(advice), objects);
    let stale = FindingCause::CodeAbout(Code::StaleDeviceLink, raw(objects[0].wants));
    finding.about(waiting::handles(objects)).effect_of(stale)
}
