//! The device code of a whole folder or wheel, as it is known after its files have been closed.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::supply::{RuntimeLocation, Ties};
use super::{Package, PackageForm, PackagedFile};
use crate::format::packing::Packing;
use crate::inventory::served::{ServedGpu, ServedGpus};
use crate::inventory::{FatBinary, HostFile};
use crate::target::PresentTargets;
use crate::text::{raw, show, show_path};
use crate::{Container, Format, Image, Inventory, Kind, Selection};

/// What a folder or wheel holds, in sum.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PackageSummary {
    /// The folder or wheel, as it was named.
    pub path: String,
    /// `folder`, `extracted-folder` or `wheel`.
    pub form: &'static str,
    /// How many of the package's files have selected images.
    pub files: usize,
    /// How many images are selected.
    pub images: usize,
    /// The bytes of those images, as they are stored in their files.
    pub stored_size: u64,
    /// Whether all of the package's device code could be read. If not, no GPU counts as served.
    pub complete: bool,
    /// The GPUs that every file with device code serves, whatever the selected targets.
    pub gpus: Vec<ServedGpu>,
    /// The nested packages and file archives, which fatsaw does not open. The other fields say
    /// nothing about their contents.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unopened: Vec<Unopened>,
}

/// A `.deb`, `.rpm`, `.conda`, tar or zip file inside a folder or wheel.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Unopened {
    /// The file's path.
    pub file: String,
    /// The file's format in words, such as "a tar file".
    pub form: &'static str,
}

impl Unopened {
    pub(super) fn new(path: &Path, packing: Packing) -> Self {
        Self { file: raw(path.as_os_str().as_bytes()), form: packing.in_words() }
    }

    /// Returns the warning for the user.
    #[doc(hidden)]
    pub fn warning(&self) -> String {
        let file = show(&self.file);
        let form = self.form;
        format!("{file} is {form}, which fatsaw does not open; it may hold device code")
    }
}

pub(crate) struct PackageCode<'p> {
    pub package: &'p Package,
    pub files: Vec<FileCode>,
}

pub(crate) struct FileCode {
    /// The file's path, as messages show it.
    pub path: PathBuf,
    pub(super) location: RuntimeLocation,
    pub ties: Ties,
    /// The file's name inside the package.
    pub name: String,
    /// The selected images, and those that are left out only because of their targets.
    pub images: Vec<Image>,
    /// The targets of all images of the selected members. Only a listing fills this in.
    pub present: PresentTargets,
    pub duty: Duty,
    served: ServedGpus,
    /// Whether some of the images are in ordinary data sections.
    pub has_unlisted_code: bool,
    /// Whether the file may have more device code than `images`.
    pub is_incomplete: bool,
}

/// What a file must do for a required GPU.
#[derive(Default)]
pub(crate) enum Duty {
    /// The file must serve the GPU by itself.
    #[default]
    Alone,
    InSet(LooseSet),
    /// The file is a kpack archive, and each of its keys belongs to a set.
    Kpack,
    /// Bare bitcode for no processor, such as `ocml.bc`, is for a compiler to read.
    CompilerLibrary,
}

/// Files that each hold code for one GPU, and of which a program loads those that suit its GPU.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LooseSet {
    /// The files lie in one folder, or in folders whose names differ only where they name the GPU.
    SideBySide(PathBuf),
    /// The entries of all kpack archives that have this key.
    Kpack(String),
    /// `extract` took the files from one fat binary.
    Extracted { place: String, host: Option<usize>, set: SetInMember },
}

/// Tells the sets of one member apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SetInMember {
    FatBinary(usize),
    /// Containers that hold one image each make a set for each language.
    Language {
        kind: Kind,
        is_linked: bool,
    },
}

impl SetInMember {
    pub fn of(image: &Image) -> Self {
        if image.container.holds_one_image() {
            Self::Language { kind: image.kind, is_linked: image.linked }
        } else {
            Self::FatBinary(image.fat_binary)
        }
    }
}

impl FileCode {
    pub fn new(file: &PackagedFile) -> Self {
        let name = raw(file.name.as_os_str().as_bytes());
        Self { name, location: RuntimeLocation::of(file), ..Self::of_argument(&file.path) }
    }

    /// Describes a file that is in no package.
    pub fn of_argument(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            location: RuntimeLocation::OnDisk(path.to_owned()),
            ties: Ties::default(),
            name: String::new(),
            images: Vec::new(),
            present: PresentTargets::default(),
            duty: Duty::Alone,
            served: ServedGpus::default(),
            has_unlisted_code: false,
            is_incomplete: false,
        }
    }

    /// Adds one member of `file`, with the containers that its inventory does not list.
    pub fn add_member(
        &mut self,
        file: &PackagedFile,
        inventory: &Inventory<'_>,
        unlisted: &[FatBinary<'_>],
        selection: &Selection,
    ) {
        self.duty = duty_of(file, inventory);
        if !selection.has_member(&inventory.member) {
            return;
        }
        self.ties.add(inventory);
        if matches!(self.duty, Duty::Alone) {
            self.served.add(inventory, selection);
        }

        self.has_unlisted_code |= !unlisted.is_empty();
        let images = inventory.images().chain(unlisted.iter().flat_map(|it| &it.images));
        self.images.extend(images.filter(|it| selection.has_image_for_any_target(it)).cloned());
    }

    /// Returns the GPUs that the file serves, or `None` if the file asks nothing of a GPU.
    fn served_gpus(&self) -> Option<ServedGpus> {
        let mut served = self.served.clone();
        for images in self.ties.kpack.iter().flat_map(|supply| supply.images_by_index.values()) {
            if images.is_empty() {
                return Some(ServedGpus::default());
            }
            served.add_fat_binary(&Vec::from_iter(images));
        }
        if self.ties.lacks_device_link {
            return Some(ServedGpus::default());
        }
        let has_own_code = self.images.iter().any(|image| !image.is_bare_in_data());
        let asks_nothing = served.is_empty() && (self.ties.awaits_device_link() || !has_own_code);
        (!asks_nothing).then_some(served)
    }

    pub fn selected_images(&self, selection: &Selection) -> impl Iterator<Item = &Image> {
        self.images.iter().filter(|image| selection.has_image(image))
    }
}

impl Duty {
    pub fn set_of(&self, image: &Image) -> Option<LooseSet> {
        match self {
            Self::InSet(set) => Some(set.clone()),
            Self::Kpack => image.key.clone().map(LooseSet::Kpack),
            Self::Alone | Self::CompilerLibrary => None,
        }
    }
}

pub(crate) fn duty_of(file: &PackagedFile, inventory: &Inventory<'_>) -> Duty {
    if let Some(set) = &file.extracted_from {
        return Duty::InSet(set.clone());
    }
    if inventory.member.name.is_some() || !matches!(inventory.host, HostFile::None) {
        return Duty::Alone;
    }
    let Some(first) = inventory.images().next() else { return Duty::Alone };
    if first.container == Container::Kpack {
        return Duty::Kpack;
    }
    if !first.names_processor() {
        let is_library = first.container == Container::Bare && first.format == Format::Bitcode;
        return if is_library { Duty::CompilerLibrary } else { Duty::Alone };
    }
    let gpu = first.target.processor();
    if inventory.images().any(|image| image.target.processor() != gpu) {
        return Duty::Alone;
    }

    let mut folder = PathBuf::new();
    for component in file.name.parent().into_iter().flatten() {
        let name = component.to_string_lossy().replace('_', "");
        folder.push(if name.contains(&gpu.replace('_', "")) { "*".as_ref() } else { component });
    }
    Duty::InSet(LooseSet::SideBySide(folder))
}

impl LooseSet {
    pub fn label(&self, package: &Path) -> String {
        match self {
            Self::SideBySide(folder) => {
                let folder = PathBuf::from_iter(package.iter().chain(folder));
                let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { &folder };
                format!("the files for single GPUs in {}", show_path(folder))
            }
            Self::Kpack(key) => format!("the kpack archives with {}", show(key)),
            Self::Extracted { place, .. } => {
                format!("the images of {place} in {}", show_path(package))
            }
        }
    }
}

impl PackageCode<'_> {
    pub fn is_complete(&self) -> bool {
        self.package.errors.is_empty() && !self.files.iter().any(|file| file.is_incomplete)
    }

    pub fn selected_images(&self, selection: &Selection) -> impl Iterator<Item = &Image> {
        self.files.iter().flat_map(|file| file.selected_images(selection))
    }

    /// Whether it is certain that the package has no selected image, apart from its unopened files.
    pub fn has_no_device_code(&self, selection: &Selection) -> bool {
        self.is_complete()
            && self.files.iter().all(|file| file.ties.kpack.is_none())
            && self.selected_images(selection).next().is_none()
    }

    /// Returns the qualifiers that complete the sentence "it has no device code".
    pub fn limits_in_words(&self, selection: &Selection) -> String {
        let selected = if selection.is_everything() { "" } else { " that the selection matches" };
        let opened =
            if self.package.unopened.is_empty() { "" } else { " outside its unopened files" };
        format!("{selected}{opened}")
    }

    pub fn has_only_compiler_libraries(&self) -> bool {
        let mut files = self.files.iter().filter(|file| !file.images.is_empty()).peekable();
        files.peek().is_some() && files.all(|file| matches!(file.duty, Duty::CompilerLibrary))
    }

    pub fn loose_sets(&self) -> BTreeMap<LooseSet, Vec<&Image>> {
        let mut sets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for file in &self.files {
            for image in &file.images {
                if let Some(set) = file.duty.set_of(image) {
                    sets.entry(set).or_default().push(image);
                }
            }
        }
        sets
    }

    pub fn summary(&self, selection: &Selection) -> PackageSummary {
        let files = self.files.iter().filter(|it| it.selected_images(selection).next().is_some());
        let sizes = self.selected_images(selection).map(|image| image.stored_size);
        PackageSummary {
            path: raw(self.package.path.as_os_str().as_bytes()),
            form: match self.package.form {
                PackageForm::Wheel => "wheel",
                PackageForm::ExtractedFolder => "extracted-folder",
                PackageForm::Folder | PackageForm::File => "folder",
            },
            files: files.count(),
            images: self.selected_images(selection).count(),
            stored_size: sizes.fold(0, u64::saturating_add),
            complete: self.is_complete(),
            gpus: if self.is_complete() { self.served_gpus() } else { Vec::new() },
            unopened: self.package.unopened.clone(),
        }
    }

    /// Returns the GPUs that the package serves. Each file is judged alone, so a file with code for
    /// only one vendor rules out all GPUs of the other vendor.
    fn served_gpus(&self) -> Vec<ServedGpu> {
        let alone = self.files.iter().filter(|file| matches!(file.duty, Duty::Alone));
        let mut all = Vec::from_iter(alone.filter_map(FileCode::served_gpus));
        for images in self.loose_sets().into_values() {
            let mut served = ServedGpus::default();
            served.add_fat_binary(&images);
            all.push(served);
        }

        let mut served = all.pop().unwrap_or_default();
        all.iter().for_each(|other| served.intersect(other));
        served.gpus()
    }
}
