//! Folders and wheels, as the files with code that they hold.
//!
//! A verb opens each of its arguments as a [`Package`], and then each file of the package as an
//! [`Input`]. A file that is named directly is a package of one file.

mod code;
mod folder;
mod head;
mod names;
pub(crate) mod new_folder;
pub(crate) mod new_wheel;
mod record;
mod supply;
pub(crate) mod wheel;
pub(crate) mod work;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::code::SetInMember;
pub(crate) use self::code::{Duty, FileCode, LooseSet, PackageCode, duty_of};
pub use self::code::{PackageSummary, Unopened};
use self::head::{Sort, head_of, may_hold_device_code};
pub use self::names::without_version;
pub(crate) use self::supply::{KpackSupply, find_supplies};
use self::wheel::Wheel;
use crate::error::{Within, error};
use crate::format::Magic;
use crate::format::packing::{Packing, is_zip};
use crate::manifest::{ExtractedImage, Manifest};
use crate::progress::Progress;
use crate::text::show_path;
use crate::{Error, Input, Member, Result, manifest, parallel};

/// Each open file of a wheel takes its inflated size in the temporary folder.
const MOST_OPEN_FILES: usize = 8;

/// One argument of a verb.
pub struct Package {
    /// The path as the user gave it.
    pub path: PathBuf,
    /// Whether the argument is a file, a folder or a wheel.
    pub form: PackageForm,
    /// The files that are in a format which can hold device code, in the order of their names. A
    /// file with several names is listed once.
    pub files: Vec<PackagedFile>,
    /// The errors for whatever could not be read. If there are any, `files` is incomplete.
    pub errors: Vec<Error>,
    /// The nested packages and file archives, which may hold more device code.
    pub unopened: Vec<Unopened>,
}

/// What an argument is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PackageForm {
    /// Anything that [`Input::open`] takes.
    File,
    /// A folder, with all that is below it.
    Folder,
    /// A folder that `extract` has written.
    ExtractedFolder,
    /// A wheel, or any other zip file.
    Wheel,
}

/// A file in a package.
pub struct PackagedFile {
    /// The path to show. A wheel counts as a folder in this path, as in `dist/a.whl/a/liba.so`.
    pub path: PathBuf,
    /// The file's name inside the package. The name is empty if the file is the package itself.
    pub name: PathBuf,
    pub(crate) source: FileOrigin,
    /// The fat binary that `extract` took the file from.
    extracted_from: Option<LooseSet>,
}

pub(crate) enum FileOrigin {
    Argument,
    InFolder,
    InWheel { wheel: Arc<Wheel>, entry: usize },
}

impl Package {
    /// Finds the files of `path`. Only their first bytes are read.
    pub fn open(path: &Path) -> Result<Self> {
        let form = form_of(path);
        let (files, errors, unopened) = Default::default();
        let mut package = Self { path: path.into(), form, files, errors, unopened };
        match form {
            PackageForm::File => {
                package.add_file(path.into(), PathBuf::new(), FileOrigin::Argument)
            }
            PackageForm::Wheel => package.add_wheel(path, Path::new(""))?,
            PackageForm::Folder => package.add_folder(),
            PackageForm::ExtractedFolder => {
                package.add_folder();
                package.apply_manifest(&Manifest::read(path)?)?;
            }
        }
        package.files.sort_by(|a, b| a.name.cmp(&b.name));
        package.unopened.sort_by(|a, b| a.file.cmp(&b.file));
        Ok(package)
    }

    fn add(&mut self, sort: Sort, path: PathBuf, name: PathBuf, source: FileOrigin) {
        match sort {
            Sort::Code => self.add_file(path, name, source),
            Sort::Packed(packing) => self.unopened.push(Unopened::new(&path, packing)),
        }
    }

    fn add_file(&mut self, path: PathBuf, name: PathBuf, source: FileOrigin) {
        self.files.push(PackagedFile { path, name, source, extracted_from: None });
    }

    /// Notes which images belong together. The host objects have given their device code to those
    /// images, so the host objects are dropped from `files`.
    fn apply_manifest(&mut self, manifest: &Manifest) -> Result<()> {
        let mut origins = HashMap::new();
        for ExtractedImage { path, image, host } in &manifest.images {
            let path = manifest::resolve(&self.path, path)?;
            if !path.is_file() {
                let name = show_path(&path);
                self.errors.push(error!("{name}: it is missing, though the manifest lists it"));
            }
            let set = SetInMember::of(image);
            origins.insert(path, LooseSet::Extracted { place: image.place(), host: *host, set });
        }

        let hosts = manifest.hosts.iter().flatten();
        let hosts: HashSet<_> = hosts.map(|host| self.path.join(&host.path)).collect();
        self.files.retain(|file| !hosts.contains(&file.path));
        for file in &mut self.files {
            file.extracted_from = origins.remove(&file.path);
        }
        Ok(())
    }

    fn add_folder(&mut self) {
        let (found, errors) = folder::walk(&self.path);
        self.errors = errors;
        for found in found {
            let path = self.path.join(&found.name);
            if !found.is_wheel() {
                self.add(found.sort, path, found.name, FileOrigin::InFolder);
            } else if let Err(error) = self.add_wheel(&path, &found.name) {
                self.errors.push(error);
            }
        }
    }

    fn add_wheel(&mut self, path: &Path, name: &Path) -> Result<()> {
        let wheel = Arc::new(Wheel::open(path).within(|| show_path(path))?);
        for found in wheel.entries_with_code() {
            match found {
                Ok((entry, inner, sort)) => {
                    let source = FileOrigin::InWheel { wheel: Arc::clone(&wheel), entry };
                    self.add(sort, path.join(&inner), name.join(&inner), source);
                }
                Err(error) => self.errors.push(error),
            }
        }
        Ok(())
    }
}

impl PackagedFile {
    /// Opens the file. A file in a wheel is inflated into a temporary file, which lasts as long as
    /// the input.
    pub fn open(&self) -> Result<Input> {
        match &self.source {
            FileOrigin::Argument | FileOrigin::InFolder => Input::open(&self.path),
            FileOrigin::InWheel { wheel, entry } => {
                let contents =
                    wheel.inflate(*entry, &self.path).within(|| show_path(&self.path))?;
                Ok(Input::of_contents(&self.path, contents))
            }
        }
    }

    /// Returns the file's name inside its folder or wheel, or `None` if the file was named
    /// directly.
    pub fn name_in_package(&self) -> Option<&Path> {
        if matches!(self.source, FileOrigin::Argument) { None } else { Some(&self.name) }
    }

    pub(crate) fn is_in_wheel(&self) -> bool {
        matches!(self.source, FileOrigin::InWheel { .. })
    }

    /// Whether the file is in a package and is an archive for a system such as macOS or AIX. Such
    /// an archive is skipped, as the objects of those systems are.
    pub(crate) fn is_for_other_system(&self, members: &[Member<'_>]) -> bool {
        self.name_in_package().is_some()
            && members.iter().any(|member| matches!(Magic::of(member.data), Magic::Foreign(_)))
            && !members.iter().any(|member| may_hold_device_code(member.data))
    }
}

/// Does `work` for each of `files` in parallel, with few of them open at once, and shows the
/// progress of that `activity`. The results are in the order of the files.
pub(crate) fn few_at_a_time<'f, F: Sync, T: Send>(
    activity: &str,
    files: &'f [F],
    work: impl Fn(&'f F) -> T + Sync,
) -> Vec<T> {
    let progress = Progress::of_items(activity, files.len(), "files");
    parallel::map_at_most(MOST_OPEN_FILES, files, |file| {
        let result = work(file);
        progress.advance(1);
        result
    })
}

fn form_of(path: &Path) -> PackageForm {
    let is_wheel = |head: &[u8]| is_zip(head) && Packing::of(path, head) != Some(Packing::Conda);
    if path.is_dir() {
        if manifest::is_in(path) { PackageForm::ExtractedFolder } else { PackageForm::Folder }
    } else if path.is_file() && File::open(path).and_then(head_of).is_ok_and(|it| is_wheel(&it)) {
        PackageForm::Wheel
    } else {
        PackageForm::File
    }
}
