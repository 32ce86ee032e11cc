//! Finds what an edit may change in one of its arguments.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::head::Sort;
use super::{Package, PackageForm, PackagedFile, Unopened, folder, form_of};
use crate::error::bail;
use crate::text::show_path;
use crate::{Error, Inventory, Result, manifest, output};

pub(crate) struct PathArgument {
    pub path: PathBuf,
    pub is_folder: bool,
    pub items: Vec<WorkItem>,
    /// The real paths of the files outside the argument that its symbolic links lead to.
    pub link_targets: Vec<PathBuf>,
}

/// One file on disk, which an edit replaces as a whole.
pub(crate) struct WorkItem {
    pub path: PathBuf,
    /// The file's path relative to the folder argument, or empty if the file was named directly.
    pub name: PathBuf,
    /// The file itself, or the files in it if it is a wheel.
    pub files: Vec<PackagedFile>,
}

pub(crate) fn is_folder_or_wheel(path: &Path) -> bool {
    form_of(path) != PackageForm::File
}

/// Whether `path` is a zip file that the walk of a folder would not open. In a folder, only a file
/// whose name ends in `.whl` counts as a wheel.
pub(crate) fn is_zip_that_walks_miss(path: &Path) -> bool {
    form_of(path) == PackageForm::Wheel && !folder::is_named_like_wheel(path)
}

pub(crate) fn find(path: &Path, warnings: &mut Vec<String>) -> Result<PathArgument> {
    let form = form_of(path);
    let mut link_targets = Vec::new();
    let items = match form {
        PackageForm::ExtractedFolder => bail!(
            "{} is a folder from `fatsaw extract`, whose manifest an edit would invalidate; edit \
             the original files, or give --target to `fatsaw relink`",
            show_path(path)
        ),
        PackageForm::Folder => items_in(path, &mut link_targets, warnings)?,
        PackageForm::File if !path.is_file() => bail!(
            "{}: there is no such regular file; beside a folder or a wheel, no input can be a pipe",
            show_path(path)
        ),
        PackageForm::File | PackageForm::Wheel => {
            vec![WorkItem {
                path: path.to_owned(),
                name: PathBuf::new(),
                files: files_of(path, warnings)?,
            }]
        }
    };
    Ok(PathArgument {
        path: path.to_owned(),
        is_folder: form == PackageForm::Folder,
        items,
        link_targets,
    })
}

fn files_of(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<PackagedFile>> {
    let package = Package::open(path)?;
    fail_on(&package.errors)?;
    warnings.extend(package.unopened.iter().map(Unopened::warning));
    Ok(package.files)
}

fn fail_on(errors: &[Error]) -> Result<()> {
    if !errors.is_empty() {
        bail!("{}", Vec::from_iter(errors.iter().map(Error::to_string)).join("\n"));
    }
    Ok(())
}

fn items_in(
    root: &Path,
    link_targets: &mut Vec<PathBuf>,
    warnings: &mut Vec<String>,
) -> Result<Vec<WorkItem>> {
    let (mut found, errors) = folder::walk(root);
    fail_on(&errors)?;
    found.sort_by(|a, b| a.name.cmp(&b.name));

    let mut items = Vec::new();
    let mut is_extracted = HashMap::new();
    for found in found {
        let is_wheel = found.is_wheel();
        let folder::FolderEntry { name, sort, is_outside } = found;
        let path = root.join(&name);
        if let (Sort::Packed(packing), false) = (sort, is_wheel) {
            warnings.push(Unopened::new(&path, packing).warning());
            continue;
        }
        if is_outside {
            link_targets.extend(path.canonicalize());
            if may_have_device_code(&path) {
                warnings.push(format!(
                    "{} stays as it is: a symbolic link leads to it, and it is outside {}",
                    show_path(&path),
                    show_path(root)
                ));
            }
            continue;
        }

        // `extract` writes all files beside the manifest.
        let parent = output::folder_of(&path);
        let is_extracted = *is_extracted.entry(parent.to_owned()).or_insert_with(|| {
            let is_extracted = manifest::is_in(parent);
            if is_extracted {
                let cause = "stays as it is: it is a folder from `fatsaw extract`";
                warnings.push(format!("{} {cause}", show_path(parent)));
            }
            is_extracted
        });
        if !is_extracted {
            let mut files = files_of(&path, warnings)?;
            // The folder in a file's name tells which set of single-GPU files the file belongs to.
            files
                .iter_mut()
                .filter(|it| !it.is_in_wheel())
                .for_each(|it| it.name.clone_from(&path));
            items.push(WorkItem { files, path, name });
        }
    }
    Ok(items)
}

/// Whether the file or wheel at `path` has device code. An unreadable file counts as having some.
fn may_have_device_code(path: &Path) -> bool {
    let has_code = |file: &PackagedFile| -> Result<bool> {
        for member in file.open()?.members()? {
            let inventory = Inventory::for_reading(&member)?;
            if !inventory.fat_binaries.is_empty() || inventory.unsupported().is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    };
    files_of(path, &mut Vec::new())
        .map_or(true, |files| files.iter().any(|file| has_code(file).unwrap_or(true)))
}
