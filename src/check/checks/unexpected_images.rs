//! The images differ from a saved list. Sizes, folders and the hashes in relink's member names
//! change from build to build, and do not count.

use std::collections::{BTreeMap, HashSet};

use super::Request;
use super::common::selected;
use crate::Image;
use crate::check::model::{Model, SavedList};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};
use crate::naming::NV_LINK_SECTIONS;
use crate::text::{count, show, show_path};

/// For the description of each image, how many more there are than the list has.
type Surplus = BTreeMap<String, isize>;

pub(super) fn request(model: &Model<'_>) -> Request {
    Request::made_if(model.saved_list.is_some(), "--expect")
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    let Some(list) = &model.saved_list else { return verdict };
    let mut actual = Vec::new();
    for file in model.judged_files() {
        let images = selected::all_images(file.parts, &model.options.selection, &mut verdict);
        actual.extend(images.into_iter().map(|(_, image)| image));
    }

    // No runtime loads the inputs that a relink has kept, so they count only if the list has them.
    if !list.images.iter().any(is_kept_input) {
        actual.retain(|image| !is_kept_input(image));
    }
    let surplus = compare(&actual, &list.images);
    if !surplus.is_empty() {
        let has_unlisted = model.judged_parts().any(|part| part.unseen_code().is_some());
        verdict.add(finding(list, surplus, has_unlisted));
    }
    verdict
}

fn is_kept_input(image: &Image) -> bool {
    let (_, after_relink) = NV_LINK_SECTIONS[0];
    image.section.as_ref().is_some_and(|section| section.starts_with(after_relink))
}

fn compare(actual: &[&Image], expected: &[Image]) -> Surplus {
    // A single file may have been renamed.
    let actual_files = HashSet::<_>::from_iter(actual.iter().map(|image| &image.file));
    let expected_files = HashSet::<_>::from_iter(expected.iter().map(|image| &image.file));
    let names_files = actual_files.len() > 1 || expected_files.len() > 1;

    let mut surplus = Surplus::new();
    for image in actual {
        *surplus.entry(describe(image, names_files)).or_default() += 1;
    }
    for image in expected {
        *surplus.entry(describe(image, names_files)).or_default() -= 1;
    }
    surplus.retain(|_, difference| *difference != 0);
    surplus
}

fn describe(image: &Image, names_file: bool) -> String {
    let file = if names_file { image.file.rsplit('/').next() } else { None };
    let mut member = image.member.as_deref();
    if member.is_some_and(|name| name.starts_with("fatsaw-")) {
        member = Some("fatsaw-*.o");
    }
    let place = match (file, member) {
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
    let (mut gone, mut new, mut details) = (0, 0, Vec::new());
    for (image, difference) in surplus {
        let times = difference.unsigned_abs();
        let (sign, total) = if difference > 0 { ('+', &mut new) } else { ('-', &mut gone) };
        *total += times;
        let repeats = if times > 1 { format!(" ({times} times)") } else { String::new() };
        details.push(format!("{sign} {image}{repeats}"));
    }

    let (path, gone) = (show_path(list.path), count(gone, "image"));
    let message = format!("compared with {path}: {gone} gone, {new} new");
    let command = if has_unlisted { "fatsaw list --json --scan" } else { "fatsaw list --json" };
    let finding = Finding::error(Code::UnexpectedImages, message).with_details(details);
    finding.advise(format!("If the change is meant, save the list again with `{command}`."))
}
