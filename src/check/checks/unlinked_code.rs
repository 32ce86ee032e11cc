//! There is relocatable device code.

use crate::check::model::Model;
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, subject};
use crate::check::{Code, Finding};

pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    CheckRequest::made_if(model.options.no_rdc, "--no-rdc")
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    let selection = &model.options.selection;
    for file in model.judged_files() {
        let mut holders = Vec::new();
        for part in file.parts {
            // No device link reads a linked file, though nvcc's relocatable fatbins stay in it.
            if part.is_linked() || !selection.has_member(&part.member) {
                verdict.examine(part, None);
                continue;
            }
            verdict.examine(part, part.obstacle);
            if part.unlinked_images().any(|image| selection.has_image(image)) {
                holders.push(part);
            }
        }
        if holders.is_empty() {
            continue;
        }

        let message = format!(
            "{} relocatable device code, which takes part in every later device link",
            subject(&holders, HAS)
        );
        verdict.add(Finding::error(Code::UnlinkedCode, message).at("holds", holders).advise(
            "Link it with `fatsaw relink`. If it is linked already, remove what is left with \
             `fatsaw strip`.",
        ));
    }
    verdict
}
