//! A file, or a folder or wheel in sum, has too many bytes of device code.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use super::common::selected;
use crate::check::model::Model;
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::check::wording::size;
use crate::check::{Code, Finding, Place};
use crate::package::PackageCode;
use crate::text::{show, show_path};
use crate::{Image, Selection};

/// A finding about a package names this many of its files.
const MOST_FILES_NAMED: usize = 5;

pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    CheckRequest::made_if(model.options.max_size.is_some(), "--max-size")
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    let Some(limit) = model.options.max_size else { return verdict };
    let selection = &model.options.selection;
    for file in model.judged_files() {
        let images = selected::all_images(file.parts, selection, &mut verdict);
        if !model.is_packaged_file
            && let Some(finding) = excess(file.input.path(), images.iter().map(|it| it.1), limit)
        {
            verdict.add(finding.at("holds", images.iter().map(|&(part, _)| part)));
        }
    }
    for code in model.packages {
        if let Some(finding) = excess(&code.package.path, code.selected_images(selection), limit) {
            verdict.add(with_largest_files(finding, code, selection));
        }
    }
    verdict
}

fn excess<'i>(path: &Path, images: impl Iterator<Item = &'i Image>, limit: u64) -> Option<Finding> {
    let mut by_target: BTreeMap<String, u64> = BTreeMap::new();
    for image in images {
        *by_target.entry(image.target_name()).or_default() += image.stored_size;
    }
    let total: u64 = by_target.values().sum();
    if total <= limit {
        return None;
    }

    let message = format!(
        "{} has {total} bytes of device code, {} more than the limit of {limit}",
        show_path(path),
        total - limit
    );
    let sizes = by_target.iter().map(|(target, &bytes)| format!("{} for {target}", size(bytes)));
    let finding = Finding::error(Code::TooLarge, message).with_details(sizes);
    Some(finding.advise("`fatsaw prune` drops targets, and `fatsaw compress` shrinks the rest."))
}

fn with_largest_files(
    mut finding: Finding,
    code: &PackageCode<'_>,
    selection: &Selection,
) -> Finding {
    let mut by_file: BTreeMap<&str, u64> = BTreeMap::new();
    for image in code.selected_images(selection) {
        *by_file.entry(&image.file).or_default() += image.stored_size;
    }
    let mut files = Vec::from_iter(by_file);
    files.sort_by_key(|&(_, bytes)| Reverse(bytes));
    files.truncate(MOST_FILES_NAMED);

    let sizes = files.iter().map(|&(file, bytes)| format!("{} in {}", size(bytes), show(file)));
    finding.details.splice(..0, sizes);
    for (file, _) in files {
        finding.places.push(Place { file: file.to_owned(), member: None, role: "holds" });
    }
    finding
}
