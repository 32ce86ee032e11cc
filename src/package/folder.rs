//! Walks a folder on all cores, and finds each file that may hold device code once.

use std::collections::{BTreeSet, HashSet};
use std::fs::{File, FileType};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::head::{Sort, head_of, sort_of};
use crate::error::error;
use crate::format::packing::Packing;
use crate::progress::Progress;
use crate::text::show_path;
use crate::{Error, parallel};

pub(super) struct FolderEntry {
    /// The file's path, relative to the folder.
    pub name: PathBuf,
    pub sort: Sort,
    /// Whether the file is outside the folder, and only a symbolic link leads to it.
    pub is_outside: bool,
}

impl FolderEntry {
    pub fn is_wheel(&self) -> bool {
        is_named_like_wheel(&self.name)
    }
}

pub(super) fn is_named_like_wheel(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "whl")
}

/// A device and an inode.
pub(super) type FileIdentity = (u64, u64);

enum Sighting {
    File { path: PathBuf, identity: FileIdentity, sort: Sort },
    SymbolicLink(PathBuf),
    Failure(Error),
}

#[derive(Default)]
struct Walk {
    found: Vec<FolderEntry>,
    errors: Vec<Error>,
    seen: HashSet<FileIdentity>,
    /// The real paths of the folders and files that have been walked.
    covered: HashSet<PathBuf>,
    pending_links: BTreeSet<PathBuf>,
}

/// Returns the files below `root` that may hold device code, and the errors. Symbolic links are
/// followed, since a Spack view has nothing else. Links come last, so that a file goes by its real
/// name if it has one in the folder.
pub(super) fn walk(root: &Path) -> (Vec<FolderEntry>, Vec<Error>) {
    let mut walk = Walk::default();
    let progress = Progress::open_ended("searching", "files");
    walk.enter(root, root, false, &progress);
    while let Some(link) = walk.pending_links.pop_first() {
        walk.enter(root, &link, true, &progress);
    }
    walk.errors.sort_by_key(Error::to_string);
    (walk.found, walk.errors)
}

impl Walk {
    fn enter(&mut self, root: &Path, start: &Path, is_link: bool, progress: &Progress) {
        let real = match start.canonicalize() {
            Ok(real) => real,
            Err(error) if is_link && leads_nowhere(&error) => return,
            Err(error) => return self.errors.push(unreadable(start, error)),
        };
        if real.ancestors().any(|ancestor| self.covered.contains(ancestor)) {
            return;
        }
        // A link such as `up -> ..` or `root -> /` leads to no part of the package.
        if real.is_dir() && is_link && root.canonicalize().is_ok_and(|it| it.starts_with(&real)) {
            return;
        }

        let mut files = Vec::new();
        for sighting in look_at(start, &real, progress) {
            match sighting {
                Sighting::File { path, identity, sort } => files.push((path, identity, sort)),
                Sighting::SymbolicLink(path) => _ = self.pending_links.insert(path),
                Sighting::Failure(error) => self.errors.push(error),
            }
        }
        self.covered.insert(real);

        files.sort_by(|a, b| a.0.cmp(&b.0));
        for (path, identity, sort) in files {
            if self.seen.insert(identity) {
                let name = path.strip_prefix(root).unwrap_or(&path).to_owned();
                self.found.push(FolderEntry { name, sort, is_outside: is_link });
            }
        }
    }
}

fn leads_nowhere(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(libc::ELOOP)
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    error!("{}: cannot read it: {cause}", show_path(path))
}

fn look_at(start: &Path, real: &Path, progress: &Progress) -> Vec<Sighting> {
    if !real.is_dir() {
        progress.advance(1);
        return Vec::from_iter(if real.is_file() { look_at_file(start) } else { None });
    }

    // The walk goes level by level on fatsaw's own threads, so it needs no further threads, which
    // the system might refuse.
    let mut folders = vec![start.to_owned()];
    let mut sightings = Vec::new();
    while !folders.is_empty() {
        let level = std::mem::take(&mut folders);
        let mut files = Vec::new();
        for (folder, entries) in level.iter().zip(parallel::map(&level, |it| entries_of(it))) {
            let entries =
                entries.map_err(|it| sightings.push(Sighting::Failure(unreadable(folder, it))));
            for (path, file_type) in entries.unwrap_or_default() {
                if file_type.is_dir() {
                    folders.push(path);
                } else if file_type.is_file() {
                    files.push(path);
                } else if file_type.is_symlink() {
                    sightings.push(Sighting::SymbolicLink(path));
                }
            }
        }
        let seen = parallel::map(&files, |file| {
            progress.advance(1);
            look_at_file(file)
        });
        sightings.extend(seen.into_iter().flatten());
    }
    sightings
}

fn entries_of(folder: &Path) -> io::Result<Vec<(PathBuf, FileType)>> {
    folder.read_dir()?.map(|entry| entry.and_then(|it| Ok((it.path(), it.file_type()?)))).collect()
}

fn look_at_file(path: &Path) -> Option<Sighting> {
    sniff(path).unwrap_or_else(|error| Some(Sighting::Failure(unreadable(path, error))))
}

fn sniff(path: &Path) -> io::Result<Option<Sighting>> {
    let file = File::open(path)?;
    // A damaged wheel must be reported, whatever it starts with.
    let as_wheel = is_named_like_wheel(path).then_some(Sort::Packed(Packing::Zip));
    let Some(sort) = as_wheel.or(sort_of(path, &head_of(&file)?)) else { return Ok(None) };
    let metadata = file.metadata()?;
    let identity = (metadata.dev(), metadata.ino());
    Ok(Some(Sighting::File { path: path.to_owned(), identity, sort }))
}
