//! Stages a folder in which some files are replaced or removed, either where it is or as a copy.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use ignore::WalkBuilder;

use super::folder::FileIdentity;
use super::record::{self, FileState, Fingerprint};
use crate::Result;
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::output::{self, OutputBody, Staged};
use crate::text::{count, show_path};

pub(crate) struct NewFolder {
    root: PathBuf,
    real_root: PathBuf,
    /// Everything below the root, each folder before its contents. Links are not followed.
    entries: Vec<(PathBuf, Metadata)>,
    /// The positions of the entries of each file that has several hard links.
    hard_links: HashMap<FileIdentity, Vec<usize>>,
    /// The RECORD of each installed Python package that may list files of the folder.
    records: Vec<PathBuf>,
    fingerprints: HashMap<FileIdentity, Fingerprint>,
    /// The files to remove. All their names in the folder are removed, symbolic links included.
    removed: HashSet<FileIdentity>,
    output: FolderOutput,
}

enum FolderOutput {
    Nothing,
    InPlace(Vec<Staged>),
    Copy(Staged),
}

/// What [`NewFolder`] is to make.
#[derive(Clone, Copy)]
pub(crate) enum Goal<'p> {
    DryRun,
    InPlace,
    CopyAt(&'p Path),
}

impl NewFolder {
    pub fn new(root: &Path, goal: Goal<'_>) -> Result<Self> {
        let real_root = root.canonicalize().within(|| show_path(root))?;
        let output = match goal {
            Goal::DryRun => FolderOutput::Nothing,
            Goal::InPlace => FolderOutput::InPlace(Vec::new()),
            Goal::CopyAt(path) => FolderOutput::Copy(start_copy(root, &real_root, path)?),
        };
        let entries = entries_of(root)?;

        let mut hard_links: HashMap<_, Vec<_>> = HashMap::new();
        let mut records = Vec::new();
        for (position, (name, metadata)) in entries.iter().enumerate() {
            if metadata.is_file() && metadata.nlink() > 1 {
                hard_links.entry(identity(metadata)).or_default().push(position);
            }
            if metadata.is_file() && record::base_of(&real_root.join(name)).is_some() {
                records.push(real_root.join(name));
            }
        }
        // A vendored package has a RECORD of its own, which the enclosing package's RECORD lists in
        // turn, so the deepest RECORD is updated first.
        records.sort_by_key(|record| std::cmp::Reverse(record.iter().count()));
        if !matches!(goal, Goal::CopyAt(_)) {
            records.extend(real_root.ancestors().skip(1).flat_map(records_in));
        }

        let root = root.to_owned();
        let fingerprints = HashMap::new();
        let removed = HashSet::new();
        Ok(Self { root, real_root, entries, hard_links, records, fingerprints, removed, output })
    }

    /// Marks the file `name`, which is relative to the folder, for removal.
    pub fn remove(&mut self, name: &Path) -> Result<()> {
        let path = self.root.join(name);
        self.removed.insert(identity(&path.metadata().within(|| show_path(&path))?));
        Ok(())
    }

    fn is_removed(&self, path: &Path) -> bool {
        !self.removed.is_empty()
            && path.metadata().is_ok_and(|it| self.removed.contains(&identity(&it)))
    }

    pub fn remaining_files(&self) -> impl Iterator<Item = &Path> {
        let files = self.entries.iter().filter(|(_, metadata)| !metadata.is_dir());
        files.map(|(name, _)| name.as_path()).filter(|name| !self.is_removed(&self.root.join(name)))
    }

    /// Replaces the file `name`, which is relative to the folder. All of its hard links in the
    /// folder then lead to the new file.
    pub fn replace(
        &mut self,
        name: &Path,
        body: OutputBody<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let path = self.root.join(name);
        let metadata = path.metadata().within(|| show_path(&path))?;
        if !self.records.is_empty() {
            let fingerprint = match body {
                OutputBody::Bytes(contents) => Fingerprint::of(contents),
                OutputBody::File(file) => Fingerprint::of_file(file).within(|| show_path(&path))?,
            };
            self.fingerprints.insert(identity(&metadata), fingerprint);
        }
        let links = self.hard_links.get(&identity(&metadata)).into_iter().flatten();
        let links = links.map(|&position| &self.entries[position].0);
        let other_names = Vec::from_iter(links.filter(|&link| link != name));

        match &mut self.output {
            FolderOutput::Nothing => {}
            FolderOutput::InPlace(staged) => {
                let file = Staged::write_body(&path, body, Some(metadata.permissions()))?;
                for name in &other_names {
                    staged.push(file.hard_link(&self.root.join(name))?);
                }
                staged.push(file);

                let unreached = (metadata.nlink() as usize).saturating_sub(other_names.len() + 1);
                if unreached > 0 {
                    warnings.push(format!(
                        "{} had {} outside the folder, which the edit does not reach",
                        show_path(&path),
                        count(unreached, "hard link")
                    ));
                }
            }
            FolderOutput::Copy(copy) => {
                write_copy(copy.path(), name, &other_names, body, &metadata).within(|| {
                    format!("cannot write {}", show_path(copy.destination().join(name)))
                })?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, warnings: &mut Vec<String>) -> Result<Vec<Staged>> {
        if !self.fingerprints.is_empty() || !self.removed.is_empty() {
            for record in self.records.clone() {
                self.update_record(&record, warnings)?;
            }
        }
        match std::mem::replace(&mut self.output, FolderOutput::Nothing) {
            FolderOutput::Nothing => Ok(Vec::new()),
            FolderOutput::InPlace(mut staged) => {
                let paths = self.entries.iter().map(|(name, _)| self.root.join(name));
                for path in paths.filter(|path| self.is_removed(path)) {
                    staged.push(Staged::removal(&path)?);
                }
                Ok(staged)
            }
            FolderOutput::Copy(copy) => {
                self.copy_the_rest(copy.path(), warnings)?;
                Ok(vec![copy])
            }
        }
    }

    fn update_record(&mut self, path: &Path, warnings: &mut Vec<String>) -> Result<()> {
        let Some(base) = record::base_of(path) else { return Ok(()) };
        let name = path.strip_prefix(&self.real_root);
        let text = match fs::read(path) {
            Err(_) if name.is_err() => return Ok(()),
            text => text.within(|| format!("cannot read {}", show_path(path)))?,
        };
        let updated = record::update(&text, |row| self.state_of(&base.join(row)));
        let Some(updated) = updated.within(|| show_path(path))? else { return Ok(()) };

        let Ok(name) = name else {
            warnings.push(format!(
                "{} is outside the folder, so it keeps the old hashes and sizes; name {} to have \
                 it updated too",
                show_path(path),
                show_path(base)
            ));
            return Ok(());
        };
        for signature in record::SIGNATURES.map(|it| self.root.join(name.with_file_name(it))) {
            if signature.exists() {
                warnings.push(format!(
                    "{}: this signature is of the old RECORD; remove it or sign again",
                    show_path(signature)
                ));
            }
        }
        self.replace(name, OutputBody::Bytes(&Rope::of(updated)), warnings)
    }

    fn state_of(&self, path: &Path) -> FileState {
        let is_inside = || {
            output::folder_of(path).canonicalize().is_ok_and(|it| it.starts_with(&self.real_root))
        };
        if self.is_removed(path) && is_inside() {
            return FileState::Removed;
        }
        let new = path.metadata().ok().and_then(|it| self.fingerprints.get(&identity(&it)));
        match new {
            // A hard link outside the folder keeps the old file.
            Some(new) if path.canonicalize().is_ok_and(|it| it.starts_with(&self.real_root)) => {
                FileState::Changed(new.clone())
            }
            _ => FileState::Unchanged,
        }
    }

    fn copy_the_rest(&self, copy: &Path, warnings: &mut Vec<String>) -> Result<()> {
        for (name, metadata) in &self.entries {
            let path = self.root.join(name);
            if self.is_removed(&path) {
                continue;
            }
            if metadata.is_dir() || metadata.is_file() || metadata.is_symlink() {
                self.copy_entry(name, metadata, copy)
                    .within(|| format!("cannot copy {}", show_path(&path)))?;
            } else {
                let cause = "is a pipe, a socket or a device, and is left out of the copy";
                warnings.push(format!("{} {cause}", show_path(path)));
            }
        }
        Ok(())
    }

    fn copy_entry(&self, name: &Path, metadata: &Metadata, copy: &Path) -> io::Result<()> {
        const OWNER_ALL: u32 = 0o700;
        let old = self.root.join(name);
        let new = copy.join(name);
        if metadata.is_dir() {
            fs::create_dir_all(&new)?;
            // A folder that its owner cannot write could be neither filled nor cleared away.
            return fs::set_permissions(new, Permissions::from_mode(metadata.mode() | OWNER_ALL));
        }
        if metadata.is_symlink() {
            return symlink(self.target_in_copy(name)?, new);
        }
        if new.exists() {
            return Ok(());
        }
        if let Some(links) = self.hard_links.get(&identity(metadata))
            && self.entries[links[0]].0 != name
        {
            return fs::hard_link(copy.join(&self.entries[links[0]].0), new);
        }

        let mut file = File::create_new(new)?;
        file.set_permissions(output::permissions_of_copy(metadata))?;
        io::copy(&mut File::open(old)?, &mut file)?;
        // Python's compiled files are valid only while their sources keep their modification times.
        file.set_modified(metadata.modified()?)?;
        output::close(file)
    }

    /// Returns the target for the copy of the symbolic link `name`. A link that led into the folder
    /// leads into the copy, and any other link leads to the same place as before.
    fn target_in_copy(&self, name: &Path) -> io::Result<PathBuf> {
        let link = self.root.join(name);
        let target = link.read_link()?;
        let depth = name.iter().count() - 1;
        let ups = target.components().filter(|&part| part == Component::ParentDir).count();
        if target.is_relative() && ups <= depth {
            return Ok(target);
        }

        let Ok(real) = link.canonicalize() else { return Ok(target) };
        Ok(match real.strip_prefix(&self.real_root) {
            Ok(inside) if depth == 0 => Path::new(".").join(inside),
            Ok(inside) => PathBuf::from("../".repeat(depth)).join(inside),
            Err(_) if target.is_relative() => real,
            Err(_) => target,
        })
    }
}

fn identity(metadata: &Metadata) -> FileIdentity {
    (metadata.dev(), metadata.ino())
}

fn start_copy(root: &Path, real_root: &Path, destination: &Path) -> Result<Staged> {
    // The root of a new file system has `lost+found`, and still counts as empty.
    let is_unused =
        |entry: io::Result<fs::DirEntry>| entry.is_ok_and(|it| it.file_name() == "lost+found");
    let is_empty_folder = destination.read_dir().is_ok_and(|mut it| it.all(is_unused));
    if output::is_standard_output(destination) {
        bail!("{} is a folder, and cannot go to standard output", show_path(root));
    }
    if destination.exists() && !is_empty_folder {
        bail!(
            "{} exists; the copy of a folder needs a new name or an empty folder",
            show_path(destination)
        );
    }
    if output::identity(destination).starts_with(real_root) {
        bail!("{} cannot be copied into itself, to {}", show_path(root), show_path(destination));
    }
    Staged::folder(destination)
}

/// Returns everything below `root`. The first entry is the root itself, whose name is empty.
fn entries_of(root: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut entries = Vec::new();
    for entry in WalkBuilder::new(root).standard_filters(false).sort_by_file_name(Ord::cmp).build()
    {
        let entry = entry.within(|| show_path(root))?;
        let path = entry.path();
        let metadata = if entry.depth() == 0 { path.metadata() } else { path.symlink_metadata() };
        let name = path.strip_prefix(root).within(|| show_path(path))?;
        entries.push((name.to_owned(), metadata.within(|| show_path(path))?));
    }
    Ok(entries)
}

fn records_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let candidates = entries.map(|entry| entry.path().join("RECORD"));
    let mut records =
        Vec::from_iter(candidates.filter(|path| record::base_of(path).is_some() && path.is_file()));
    records.sort();
    records
}

fn write_copy(
    copy: &Path,
    name: &Path,
    other_names: &[&PathBuf],
    body: OutputBody<'_>,
    old: &Metadata,
) -> io::Result<()> {
    let path = copy.join(name);
    fs::create_dir_all(output::folder_of(&path))?;
    let mut file = File::create_new(&path)?;
    file.set_permissions(output::permissions_of_copy(old))?;
    body.write_to(&mut file)?;
    output::close(file)?;

    for link in other_names.iter().map(|name| copy.join(name)) {
        fs::create_dir_all(output::folder_of(&link))?;
        fs::hard_link(&path, link)?;
    }
    Ok(())
}
