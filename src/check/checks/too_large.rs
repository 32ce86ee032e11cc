//! A file has too many bytes of device code.

use std::collections::BTreeMap;

use super::Request;
use super::common::selected;
use crate::check::model::Model;
use crate::check::verdict::Verdict;
use crate::check::wording::size;
use crate::check::{Code, Finding};
use crate::text::show_path;

pub(super) fn request(model: &Model<'_>) -> Request {
    Request::made_if(model.options.max_size.is_some(), "--max-size")
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    let Some(limit) = model.options.max_size else { return verdict };
    for file in model.judged_files() {
        let images = selected::all_images(file.parts, &model.options.selection, &mut verdict);
        let mut by_target: BTreeMap<String, u64> = BTreeMap::new();
        for (_, image) in &images {
            *by_target.entry(image.target_name()).or_default() += image.stored_size;
        }
        let total: u64 = by_target.values().sum();
        if total <= limit {
            continue;
        }

        let message = format!(
            "{} has {total} bytes of device code, {} more than the limit of {limit}",
            show_path(file.input.path()),
            total - limit
        );
        let sizes =
            by_target.iter().map(|(target, &bytes)| format!("{} for {target}", size(bytes)));
        let finding = Finding::error(Code::TooLarge, message).with_details(sizes);
        let advice = "`fatsaw prune` drops targets, and `fatsaw compress` shrinks the rest.";
        verdict.add(finding.at("holds", images.iter().map(|&(part, _)| part)).advise(advice));
    }
    verdict
}
