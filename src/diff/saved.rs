//! Converts a saved listing to a release, as if its files were read now with the selection.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::release::{ListedFile, Release};
use crate::listing::{ListedImage, SavedListing};
use crate::target::PresentTargets;
use crate::text::show;
use crate::{Kernel, Selection};

/// The files of a release, by their paths in the listing.
type SavedFiles = BTreeMap<String, ListedFile>;

pub(super) fn release(
    path: &Path,
    listing: SavedListing,
    selection: &Selection,
    with_kernels: bool,
) -> Release {
    let mut release = Release {
        path: path.to_owned(),
        is_package: listing.images.iter().any(|it| it.path_in_package.is_some()),
        lacks_kernels: listing.kernels.is_none(),
        present: PresentTargets::of(listing.images.iter().map(|it| it.image.offer())),
        ..Release::default()
    };
    let root = only_root(&listing.images).unwrap_or_default().to_owned();

    let mut images = listing.images;
    images.retain(|ListedImage { image, .. }| {
        selection.has_name(image.member.as_ref().unwrap_or(&image.file).as_bytes())
            && selection.has_image(image)
    });

    let mut files = SavedFiles::new();
    if with_kernels {
        for kernel in kernels_in(&images, listing.kernels.unwrap_or_default()) {
            file_at(&mut files, &kernel.file, &root).kernels.push(kernel);
        }
    }
    for listed in images {
        file_at(&mut files, &listed.image.file, &root).images.push(listed);
    }
    for unsupported in listing.unsupported {
        let name = unsupported.member.as_ref().unwrap_or(&unsupported.file);
        if selection.has_name(name.as_bytes()) {
            let file = file_at(&mut files, &unsupported.file, &root);
            if std::mem::replace(&mut file.is_fully_read, false) {
                let file = show(&unsupported.file);
                let reason = show(&unsupported.reason);
                release.problems.push(format!("{file}: unsupported: {reason}"));
            }
        }
    }
    Release { files: files.into_values().collect(), ..release }
}

/// Returns the prefix that all file paths share, if the listing is of a single folder or wheel.
fn only_root(images: &[ListedImage]) -> Option<&str> {
    let mut roots =
        images.iter().map(|it| it.image.file.strip_suffix(it.path_in_package.as_ref()?));
    let first = roots.next()??;
    if roots.all(|root| root == Some(first)) { Some(first) } else { None }
}

/// Returns the `kernels` that belong to `images`. A kernel's row has neither kind nor section, so
/// the kernel's image decides whether it is selected.
fn kernels_in(images: &[ListedImage], mut kernels: Vec<Kernel>) -> Vec<Kernel> {
    let with_code = images.iter().map(|it| &it.image).filter(|it| it.has_machine_code());
    let places: HashSet<_> =
        with_code.map(|it| (&it.file, &it.member, it.fat_binary, &it.target)).collect();
    kernels.retain(|it| places.contains(&(&it.file, &it.member, it.fat_binary, &it.target)));
    kernels
}

fn file_at<'a>(files: &'a mut SavedFiles, path: &str, root: &str) -> &'a mut ListedFile {
    files.entry(path.to_owned()).or_insert_with(|| ListedFile {
        name: path.strip_prefix(root).unwrap_or(path).to_owned(),
        images: Vec::new(),
        kernels: Vec::new(),
        is_fully_read: true,
    })
}
