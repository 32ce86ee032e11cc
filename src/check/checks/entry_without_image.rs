//! Kernels or variables have no image to be registered with.

use std::collections::HashSet;

use super::common::waiting::{self, IgnoredInput, LINK_LEFT_THEM_OUT};
use crate::Kind;
use crate::check::command::line::DeviceLink;
use crate::check::model::scope::{ObjectDriver, Waiting};
use crate::check::model::{Fact, FileId, Link};
use crate::check::verdict::Verdict;
use crate::check::wording::{NEEDS, VerbForms, listed_symbols, subject};
use crate::check::{Code, Finding};
use crate::naming::EntryLayout;

const CODE: Code = Code::EntryWithoutImage;
const LISTS: VerbForms = ["lists", "list"];

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::ENTRIES]);
    check_objects_without_code(link, &mut verdict);

    let objects = link.rdc_objects().into_iter().filter(|object| waiting::has_entries(object));
    let (unserved, served): (Vec<_>, Vec<_>) =
        objects.partition(|object| waiting::lacks_its_device_link(link, object));
    verdict.findings.extend(dropped_by_old_driver(link, &unserved));
    verdict.findings.extend(left_in_archives(link, served));
    verdict.findings.extend(waiting::overlooked(CODE, link, IgnoredInput::InLazyArchive));
    verdict
}

fn check_objects_without_code(link: &Link<'_>, verdict: &mut Verdict) {
    let unknown_readers = files_with_unknown_entry_readers(link);
    for mut objects in waiting::without_device_code(link) {
        let has_entries = waiting::has_entries(objects[0]);
        if has_entries {
            objects.retain(|object| {
                let file = object.part.file;
                let may_be_read = unknown_readers.contains(&(file, Some(object.kind)))
                    || unknown_readers.contains(&(file, None));
                if may_be_read {
                    let reason = "the code that may register its entries cannot be read";
                    verdict.skip(object.part, reason);
                }
                !may_be_read
            });
        }
        if objects.first().is_some_and(|first| has_entries || !first.part.is_linked()) {
            verdict.add(without_code(&objects));
        }
    }
}

/// Returns the files that may register offload entries in a way that fatsaw cannot read, each with
/// the language of those entries. `None` stands for any language.
fn files_with_unknown_entry_readers(link: &Link<'_>) -> HashSet<(FileId, Option<Kind>)> {
    let mut files = HashSet::new();
    for part in &link.scope.parts {
        for registrar in part.code.registrars.iter().filter(|it| !it.is_understood) {
            files.insert((part.file, Some(registrar.kind)));
        }
        if part.damage.is_some() {
            files.insert((part.file, None));
        }
    }
    files
}

fn without_code(objects: &[&Waiting<'_>]) -> Finding {
    let parts = waiting::parts(objects);
    let names = waiting::registered_names(objects);
    let wanted = listed_symbols(&waiting::wanted(objects));
    let message = if waiting::has_entries(objects[0]) {
        format!(
            "{} {} in {wanted}, but no image registers that section, so the first use fails",
            subject(&parts, LISTS),
            listed_symbols(&names)
        )
    } else {
        format!(
            "{} {wanted}, which no input defines, and there is no device code to make it from",
            subject(&parts, NEEDS)
        )
    };
    let advice = if parts[0].is_linked() {
        LINK_LEFT_THEM_OUT
    } else {
        "Give the object with the fat binary too, or go back to the objects from before their \
         device code was stripped."
    };
    let finding = waiting::needed_by(Finding::error(CODE, message), objects);
    finding.about(names).about(waiting::handles(objects)).advise(advice)
}

fn dropped_by_old_driver(link: &Link<'_>, objects: &[&Waiting<'_>]) -> Option<Finding> {
    // Clang 23 uses the new driver for any HIP link, and its objects look like those of clang 20.
    let is_hip_link =
        matches!(link.command.device_link, Some(DeviceLink::Hip | DeviceLink::HipWithoutRdc));
    let may_be_of_23 = objects
        .iter()
        .all(|it| it.kind == Kind::Hip && it.driver == ObjectDriver::New(EntryLayout::Long));
    let cause = "Up to clang 22, a link without --offload-link, --offload-new-driver or \
                 -fopenmp-targets drops the new driver's device code without a word";
    Some(left_out(objects, cause)?.error_if(!(is_hip_link && may_be_of_23)))
}

/// Reports the objects whose device code stays in their archives. The new driver searches archives
/// only for the triples that an object outside them has.
fn left_in_archives(link: &Link<'_>, mut objects: Vec<&Waiting<'_>>) -> Option<Finding> {
    if !link.command.is_final {
        return None;
    }
    let mut started_triples = HashSet::new();
    for part in link.scope.parts.iter().filter(|part| link.command.takes_unasked(part)) {
        let images = part.unlinked_images().filter(|it| it.container.is_of_new_driver());
        started_triples.extend(images.map(|image| &image.triple));
    }

    objects.retain(|object| {
        let is_asked_for =
            object.driver == ObjectDriver::New(EntryLayout::Long) && link.command.asks_archives;
        let mut images = object.part.unlinked_images();
        !is_asked_for && !images.any(|image| started_triples.contains(&image.triple))
    });
    let cause = "The new driver takes device code from archives only if an object outside them \
                 has some, or, from clang 22 on, if the link has --offload-arch and --hip-link or \
                 -fopenmp";
    left_out(&objects, cause)
}

fn left_out(objects: &[&Waiting<'_>], cause: &str) -> Option<Finding> {
    if objects.is_empty() {
        return None;
    }
    let names = waiting::registered_names(objects);
    let who = subject(waiting::parts(objects), LISTS);
    let what = listed_symbols(&names);
    let message = format!("{who} {what}, and will get no image. {cause}");
    Some(waiting::left_out(Finding::error(CODE, message), objects).about(names))
}
