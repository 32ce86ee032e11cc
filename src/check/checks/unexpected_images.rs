//! The images differ from a saved list. Sizes, folders and the hashes in relink's member names
//! change from build to build, and do not count. A file in a package is identified by its path
//! within the package.

use std::collections::BTreeMap;

use super::common::selected;
use crate::check::model::{Model, SavedList};
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};
use crate::naming::NV_PRELINKED_SECTION;
use crate::text::{count, show, show_path};
use crate::{Image, package};

/// For each image description, the number of actual images minus the number in the saved list.
type Surplus = BTreeMap<String, isize>;

pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    CheckRequest::made_if(model.saved_list.is_some(), "--expect")
}

/// An image, and the name of its file inside its package.
#[derive(Clone, Copy)]
struct PackagedImage<'a> {
    image: &'a Image,
    path_in_package: Option<&'a str>,
}

/// How much of a file's name takes part in the comparison.
#[derive(Clone, Copy)]
enum Naming {
    /// The name is ignored, since a single file may have been renamed.
    Nothing,
    BaseName,
    /// The path within the package counts, since both sides come from packages.
    PathInPackage,
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    let Some(list) = model.saved_list else { return verdict };
    let selection = &model.options.selection;
    let mut actual = Vec::new();
    for file in model.judged_files() {
        let images = selected::all_images(file.parts, selection, &mut verdict);
        actual.extend(
            images.into_iter().map(|(_, image)| PackagedImage { image, path_in_package: None }),
        );
    }
    if model.is_packaged_file {
        return verdict;
    }
    for file in model.packages.iter().flat_map(|code| &code.files) {
        let path_in_package = Some(file.name.as_str());
        actual.extend(
            file.selected_images(selection).map(|image| PackagedImage { image, path_in_package }),
        );
    }
    let expected = Vec::from_iter(list.images.iter().map(|listed| PackagedImage {
        image: &listed.image,
        path_in_package: listed.path_in_package.as_deref(),
    }));

    // No runtime loads the inputs that a relink has kept, so they count only if the list has them.
    if !expected.iter().any(|entry| is_kept_input(entry.image)) {
        actual.retain(|entry| !is_kept_input(entry.image));
    }
    // Only a list from `--scan` has the bare images in host data, and a list from an earlier fatsaw
    // release never does.
    if !expected.iter().any(|entry| entry.image.is_bare_in_data()) {
        actual.retain(|entry| !entry.image.is_bare_in_data());
    }
    let surplus = compare(&actual, &expected);
    if !surplus.is_empty() {
        let mut packaged_files = model.packages.iter().flat_map(|code| &code.files);
        let has_unlisted = model.judged_parts().any(|part| part.unseen_code().is_some())
            || packaged_files.any(|file| file.has_unlisted_code);
        verdict.add(finding(list, surplus, has_unlisted));
    }
    verdict
}

fn is_kept_input(image: &Image) -> bool {
    image.section.as_ref().is_some_and(|section| section.starts_with(NV_PRELINKED_SECTION))
}

fn compare(actual: &[PackagedImage<'_>], expected: &[PackagedImage<'_>]) -> Surplus {
    let sides = [actual, expected];
    let naming = if sides.iter().all(|side| side.is_empty() || has_packaged_files(side)) {
        Naming::PathInPackage
    } else if sides.into_iter().any(has_several_files) {
        Naming::BaseName
    } else {
        Naming::Nothing
    };

    let mut surplus = Surplus::new();
    for &entry in actual {
        *surplus.entry(describe(entry, naming)).or_default() += 1;
    }
    for &entry in expected {
        *surplus.entry(describe(entry, naming)).or_default() -= 1;
    }
    surplus.retain(|_, difference| *difference != 0);
    surplus
}

fn has_packaged_files(entries: &[PackagedImage<'_>]) -> bool {
    entries.iter().any(|entry| entry.path_in_package.is_some())
}

fn has_several_files(entries: &[PackagedImage<'_>]) -> bool {
    entries.iter().any(|entry| entry.image.file != entries[0].image.file)
}

fn describe(PackagedImage { image, path_in_package }: PackagedImage<'_>, naming: Naming) -> String {
    let file = match (naming, path_in_package) {
        (Naming::Nothing, _) => None,
        (Naming::PathInPackage, Some(path)) => Some(package::without_version(path)),
        _ => image.file.rsplit('/').next().map(str::to_owned),
    };
    let mut member = image.member.as_deref();
    if member.is_some_and(|name| name.starts_with("fatsaw-")) {
        member = Some("fatsaw-*.o");
    }
    let place = match (file.as_deref(), member) {
        (None, None) => String::new(),
        (None, Some(name)) | (Some(name), None) => format!("{name}: "),
        (Some(file), Some(member)) => format!("{file}({member}): "),
    };
    show(format!(
        "{place}{} {} for {}, {}, compression {}",
        image.kind.name(),
        image.format.name(),
        image.target_name(),
        if image.linked { "linked" } else { "not linked" },
        image.compression.name()
    ))
}

fn finding(list: &SavedList<'_>, surplus: Surplus, has_unlisted: bool) -> Finding {
    let mut gone = 0;
    let mut new = 0;
    let mut details = Vec::new();
    for (image, difference) in surplus {
        let times = difference.unsigned_abs();
        let (sign, total) = if difference > 0 { ('+', &mut new) } else { ('-', &mut gone) };
        *total += times;
        let repeats = if times > 1 { format!(" ({times} times)") } else { String::new() };
        details.push(format!("{sign} {image}{repeats}"));
    }

    let path = show_path(list.path);
    let gone = count(gone, "image");
    let message = format!("compared with {path}: {gone} gone, {new} new");
    let command = if has_unlisted { "fatsaw list --json --scan" } else { "fatsaw list --json" };
    let finding = Finding::error(Code::UnexpectedImages, message).with_details(details);
    finding.advise(format!("If the change is meant, save the list again with `{command}`."))
}
