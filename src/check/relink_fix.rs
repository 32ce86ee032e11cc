//! The one `fatsaw relink` command that repairs all findings of a link which need a relink.

use std::collections::HashMap;

use super::model::{FileId, Link, LinkInput, Model};
use super::{Code, Finding, fix};
use crate::rdc::{self, Emit};
use crate::{Error, naming};

const SEALS_UNSEEN_CALLERS_OUT: &str = "There is no fix in place, since device code that fatsaw \
                                        has not seen may call into these files. Relink them only if none does.";

/// Adds the relink command to `findings`, which are in the order of their codes. A file can be
/// relinked only once, so the first finding that needs a relink gets one command for all findings.
pub(super) fn add(model: &Model<'_>, findings: &mut [Finding]) {
    let mut by_link: Vec<Vec<&mut Finding>> = model.links.iter().map(|_| Vec::new()).collect();
    let mut refusals = HashMap::new();
    for finding in findings {
        let Some(&file) = finding.relations.files_to_relink.first() else { continue };
        let Some(link) = model.link_of(file) else { continue };
        let files = &finding.relations.files_to_relink;
        if !link.modules().can_be_linked(files) {
            continue;
        }
        let mut sets = link.modules().linked_with(files).into_iter();
        match sets
            .find_map(|set| refusals.entry(set[0].file).or_insert_with(|| refusal(set)).clone())
        {
            Some(error) => finding.details.push(format!("`fatsaw relink` cannot help: {error}")),
            None => by_link[link.id.0].push(finding),
        }
    }
    for (link, mut curable) in model.links.iter().zip(by_link) {
        add_for_link(link, &mut curable);
    }
}

/// Returns why `relink` would refuse `set`, by its own rules. A file in a wheel cannot be given to
/// `relink`, so it is not tested and gets no fix.
fn refusal(set: &[&LinkInput<'_>]) -> Option<Error> {
    let paths = Vec::from_iter(set.iter().map(|part| part.path().to_owned()));
    let emit = if set.iter().any(|it| it.is_in_archive()) { Emit::Archive } else { Emit::Object };
    paths.iter().all(|path| path.is_file()).then(|| rdc::check_relinkable(&paths, emit).err())?
}

fn add_for_link(link: &Link<'_>, curable: &mut [&mut Finding]) {
    let files = curable.iter().flat_map(|finding| &finding.relations.files_to_relink);
    let files: Vec<FileId> = files.copied().collect();
    let is_safe = link.sees_all_inputs() || log_names_all_rdc_objects(link, curable);
    let Some((first, others)) = curable.split_first_mut() else { return };

    let sets = link.modules().linked_with(&files);
    if is_safe {
        first.fix = fix::all(sets.iter().map(|set| fix::relink_together(set.iter().copied())));
    } else {
        first.details.push(SEALS_UNSEEN_CALLERS_OUT.to_owned());
    }
    if first.fix.is_none() {
        first.details.extend(fix::relink_into_new_file(sets.into_iter().flatten().copied()));
        return;
    }

    // What the build can do by itself comes first, since a relink seals the device code.
    first.advice = Some(match first.advice.take() {
        Some(advice) => format!("{advice} Or link their device code ahead of this link:"),
        None => "Link their device code ahead of this link:".to_owned(),
    });
    if sets.iter().any(|set| set.len() > 1) {
        first.details.push(fix::OVERWRITES.to_owned());
    }
    for other in others {
        other.details.push("The relink above cures this too.".to_owned());
    }
}

/// Whether the log names all objects that could call into the relinked files. A link without a
/// device link leaves a symbol undefined in every rdc object that has a kernel, so its log names
/// them all unless the log is abridged.
fn log_names_all_rdc_objects(link: &Link<'_>, curable: &[&mut Finding]) -> bool {
    // From clang 19 on, and with nvcc, each object misses a symbol of its own.
    let objects_share_a_name =
        link.scope.waiting.iter().any(|object| naming::is_common_to_all_links(object.wants));
    let is_abridged = link.log.omits_errors || (link.log.omits_references && objects_share_a_name);
    link.command.has_only_logged_inputs
        && !is_abridged
        && curable.iter().all(|finding| finding.code == Code::NeedsDeviceLink)
}
