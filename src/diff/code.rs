//! Compares the images of files and of targets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::pairing::Pair;
use super::{Amount, Change, FileChange, PropertyChange, TargetChange};
use crate::listing::ListedImage;

/// The old and the new images for each target and format.
type ImagesByTarget<'a> = BTreeMap<(String, &'static str), [Vec<&'a ListedImage>; 2]>;

/// Reads a field of an image, if the listing has it.
type Property = fn(&ListedImage) -> Option<String>;

const PROPERTIES: [(&str, Property); 4] = [
    ("compression", |it| Some(it.image.compression.name().to_owned())),
    ("linked", |it| Some(it.image.linked.to_string())),
    ("kind", |it| Some(it.image.kind.name().to_owned())),
    ("code_object_version", |it| it.code_object_version.map(|version| version.to_string())),
];

pub(super) fn changed_files(pairs: &[Pair<'_>]) -> Vec<FileChange> {
    let mut files = Vec::from_iter(pairs.iter().filter_map(changed_file));
    files.sort_by_key(|file| Reverse(file.old.distance(file.new)));
    files
}

/// Returns the targets that differ in any file. That includes a target that one file has lost and
/// another has gained, even if its sums are unchanged.
pub(super) fn changed_targets(pairs: &[Pair<'_>], files: &[FileChange]) -> Vec<TargetChange> {
    let in_files = files.iter().flat_map(|file| &file.targets);
    let changed = BTreeSet::from_iter(in_files.map(|it| (it.target.as_str(), it.format)));

    let mut targets = Vec::new();
    for ((target, format), [old, new]) in by_target(pairs) {
        if changed.contains(&(target.as_str(), format)) {
            targets.push(target_change(target, format, &old, &new));
        }
    }
    targets.sort_by_key(|target| Reverse(target.old.distance(target.new)));
    targets
}

fn changed_file(pair: &Pair<'_>) -> Option<FileChange> {
    let mut targets = Vec::new();
    for ((target, format), [old, new]) in by_target(std::slice::from_ref(pair)) {
        let change = target_change(target, format, &old, &new);
        // Sums would hide that one image has grown by as much as another has shrunk.
        if sorted_sizes(&old) != sorted_sizes(&new) || !change.properties.is_empty() {
            targets.push(change);
        }
    }
    if targets.is_empty() {
        return None;
    }
    targets.sort_by_key(|target| Reverse(target.old.distance(target.new)));

    let [old, new] = pair.images().map(|images| Amount::of(images.iter().map(|it| &it.image)));
    let change = Change::between(old, new);
    Some(FileChange { file: pair.name().to_owned(), change, old, new, targets })
}

fn by_target<'a>(pairs: &[Pair<'a>]) -> ImagesByTarget<'a> {
    let mut groups = ImagesByTarget::new();
    for pair in pairs {
        for (side, images) in pair.images().into_iter().enumerate() {
            for listed in images {
                let key = (listed.image.target_name(), listed.image.format.name());
                groups.entry(key).or_default()[side].push(listed);
            }
        }
    }
    groups
}

fn sorted_sizes(images: &[&ListedImage]) -> Vec<(u64, u64)> {
    let mut sizes = Vec::from_iter(images.iter().map(|it| (it.image.size, it.image.stored_size)));
    sizes.sort_unstable();
    sizes
}

fn target_change(
    target: String,
    format: &'static str,
    old: &[&ListedImage],
    new: &[&ListedImage],
) -> TargetChange {
    let mut properties = Vec::new();
    for (name, property) in PROPERTIES {
        let old = values_of(property, old);
        let new = values_of(property, new);
        if !old.is_empty() && !new.is_empty() && old != new {
            properties.push(PropertyChange { name, old, new });
        }
    }

    let [old, new] = [old, new].map(|images| Amount::of(images.iter().map(|it| &it.image)));
    TargetChange { target, format, change: Change::between(old, new), old, new, properties }
}

fn values_of(property: Property, images: &[&ListedImage]) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(images.iter().filter_map(|image| property(image))))
}
