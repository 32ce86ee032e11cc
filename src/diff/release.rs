//! One side of a comparison, as the images and kernels of each of its files.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Amount, ReleaseSummary};
use crate::listing::{self, ListedImage, Listing};
use crate::package::{Package, PackageForm, PackagedFile};
use crate::target::PresentTargets;
use crate::text::raw;
use crate::{Kernel, Unopened, Unsupported};

#[derive(Default)]
pub(super) struct Release {
    pub path: PathBuf,
    pub file_size: Option<u64>,
    /// Whether the release is a folder or a wheel, or a saved listing of either.
    pub is_package: bool,
    /// Whether the release is a listing that was saved without kernels.
    pub lacks_kernels: bool,
    /// Whether a part of the release could not be searched, so that `files` may be incomplete.
    pub may_lack_files: bool,
    /// The files that have, or may have, selected device code.
    pub files: Vec<ListedFile>,
    /// All targets in the release, selected or not.
    pub present: PresentTargets,
    pub problems: Vec<String>,
    pub unopened: Vec<Unopened>,
}

pub(super) struct ListedFile {
    /// The file's path inside its package, where that is known.
    pub name: String,
    pub images: Vec<ListedImage>,
    pub kernels: Vec<Kernel>,
    pub is_fully_read: bool,
}

impl Release {
    /// Reads `package` as a release. `path` is the name that the user gave for it.
    pub fn of_package(path: &Path, package: &Package, options: &listing::Options) -> Self {
        let metadata = package.path.metadata().ok().filter(|it| it.is_file());
        let mut release = Self {
            path: path.to_owned(),
            file_size: metadata.map(|it| it.len()),
            is_package: package.form != PackageForm::File,
            may_lack_files: !package.errors.is_empty(),
            problems: package.errors.iter().map(ToString::to_string).collect(),
            unopened: package.unopened.clone(),
            ..Self::default()
        };

        let listings = Listing::of_files(&Vec::from_iter(&package.files), options);
        for (file, (listing, code)) in package.files.iter().zip(listings) {
            release.add(file, listing);
            release.present.merge(code.present);
        }
        release
    }

    fn add(&mut self, file: &PackagedFile, listing: Listing) {
        self.problems.extend(listing.errors.iter().map(ToString::to_string));
        self.problems.extend(Unsupported::warnings(&listing.unsupported));

        let is_fully_read = listing.errors.is_empty() && listing.unsupported.is_empty();
        if !listing.images.is_empty() || !is_fully_read {
            self.files.push(ListedFile {
                name: raw(file.name_in_package().unwrap_or(&self.path).as_os_str().as_bytes()),
                images: listing.images,
                kernels: listing.kernels.unwrap_or_default(),
                is_fully_read,
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.is_fully_read()
    }

    pub fn is_fully_read(&self) -> bool {
        self.problems.is_empty()
    }

    pub fn is_one_file(&self) -> bool {
        !self.is_package && self.files.len() == 1
    }

    /// Sums up the files of this release that were `compared`.
    pub fn side<'a>(
        &self,
        compared: impl Iterator<Item = &'a ListedFile> + Clone,
    ) -> ReleaseSummary {
        let images = compared.clone().flat_map(|file| &file.images).map(|it| &it.image);
        ReleaseSummary {
            path: raw(self.path.as_os_str().as_bytes()),
            file_size: self.file_size,
            lacks_kernels: self.lacks_kernels,
            files: compared.count(),
            amount: Amount::of(images.clone()),
            images_without_machine_code: images.filter(|it| !it.has_machine_code()).count(),
            problems: self.problems.clone(),
            unopened: self.unopened.clone(),
        }
    }
}
