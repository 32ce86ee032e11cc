//! Walks a folder on all cores, and finds each file that may hold device code once.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use ignore::{DirEntry, WalkBuilder, WalkState};

use super::head::{head_of, may_hold_device_code};
use crate::error::error;
use crate::progress::Progress;
use crate::text::show_path;
use crate::{Error, parallel};

pub(super) struct Found {
    /// Relative to the folder.
    pub name: PathBuf,
    pub is_wheel: bool,
    /// A symbolic link leads to it, and it is outside the folder.
    pub is_outside: bool,
}

/// A device and an inode.
pub(super) type Identity = (u64, u64);

enum Sighting {
    File { path: PathBuf, identity: Identity, is_wheel: bool },
    SymbolicLink(PathBuf),
    Failure(Error),
}

#[derive(Default)]
struct Walk {
    found: Vec<Found>,
    errors: Vec<Error>,
    seen: HashSet<Identity>,
    /// The real paths of the folders and files that have been walked.
    covered: HashSet<PathBuf>,
    pending_links: BTreeSet<PathBuf>,
}

/// Symbolic links are followed, since a Spack view has nothing else. They come last, so that a file
/// goes by its real name where it has one in the folder.
pub(super) fn walk(root: &Path) -> (Vec<Found>, Vec<Error>) {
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
                Sighting::File { path, identity, is_wheel } => {
                    files.push((path, identity, is_wheel))
                }
                Sighting::SymbolicLink(path) => _ = self.pending_links.insert(path),
                Sighting::Failure(error) => self.errors.push(error),
            }
        }
        self.covered.insert(real);

        files.sort();
        for (path, identity, is_wheel) in files {
            if self.seen.insert(identity) {
                let name = path.strip_prefix(root).unwrap_or(&path).to_owned();
                self.found.push(Found { name, is_wheel, is_outside: is_link });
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

    let (sender, receiver) = mpsc::channel();
    let mut builder = WalkBuilder::new(start);
    builder.standard_filters(false).threads(parallel::thread_count());
    builder.build_parallel().run(|| {
        let sender = sender.clone();
        Box::new(move |entry| {
            progress.advance(1);
            if let Some(sighting) = look_at_entry(entry) {
                let _ = sender.send(sighting);
            }
            WalkState::Continue
        })
    });
    drop(sender);
    receiver.into_iter().collect()
}

fn look_at_entry(entry: Result<DirEntry, ignore::Error>) -> Option<Sighting> {
    let entry = match entry {
        Ok(entry) => entry,
        Err(error) => return Some(Sighting::Failure(walk_error(error))),
    };
    let file_type = entry.file_type()?;
    if file_type.is_symlink() && entry.depth() > 0 {
        Some(Sighting::SymbolicLink(entry.into_path()))
    } else if file_type.is_file() {
        look_at_file(entry.path())
    } else {
        None
    }
}

fn walk_error(error: ignore::Error) -> Error {
    match error {
        ignore::Error::WithDepth { err, .. } => walk_error(*err),
        ignore::Error::WithPath { path, err } => {
            error!("{}: cannot read it: {err}", show_path(path))
        }
        other => Error::new(other),
    }
}

fn look_at_file(path: &Path) -> Option<Sighting> {
    sniff(path).unwrap_or_else(|error| Some(Sighting::Failure(unreadable(path, error))))
}

fn sniff(path: &Path) -> io::Result<Option<Sighting>> {
    let file = File::open(path)?;
    let head = head_of(&file)?;
    // Many other things are zip files too, such as Java's archives and NumPy's data.
    let is_wheel = path.extension().is_some_and(|it| it == "whl");
    if !is_wheel && !may_hold_device_code(&head) {
        return Ok(None);
    }
    let metadata = file.metadata()?;
    let identity = (metadata.dev(), metadata.ino());
    Ok(Some(Sighting::File { path: path.to_owned(), identity, is_wheel }))
}
