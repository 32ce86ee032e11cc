//! There is code for a forbidden target.

use super::common::selected;
use crate::check::model::{LinkInput, Model};
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, listed, subject};
use crate::check::{Code, Finding};

pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    CheckRequest::made_if(!model.options.forbidden_targets.is_empty(), "--forbid-target")
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    for file in model.judged_files() {
        let images = selected::all_images(file.parts, &model.options.selection, &mut verdict);
        for forbidden in &model.options.forbidden_targets {
            let found = images.iter().filter(|(_, image)| image.is_named_by(forbidden));
            let (parts, images): (Vec<_>, Vec<_>) = found.copied().unzip();
            if parts.is_empty() {
                continue;
            }

            let targets = listed(images.iter().map(|image| image.target_name()));
            let message =
                format!("{} code for {targets}, which is forbidden", subject(&parts, HAS));
            let is_listed = |part: &&LinkInput<'_>| {
                part.inventory.images().any(|image| image.is_named_by(forbidden))
            };
            let mut finding = Finding::error(Code::ForbiddenTarget, message);
            if !parts.iter().all(is_listed) {
                finding.details.push("`fatsaw list --scan` shows where it is.".to_owned());
            }
            let advice = "Leave that target out of the build, or drop it with `fatsaw prune`.";
            verdict.add(finding.at("holds", parts).advise(advice));
        }
    }
    verdict
}
