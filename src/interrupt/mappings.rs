//! The input files that are mapped. Another process can change one under us, as `ar r` does, and
//! what we have read of it is then worthless.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Result;
use crate::error::bail;
use crate::text::show_path;

/// The mapped files, by the start address of their mappings.
static MAPPED: Mutex<BTreeMap<usize, (PathBuf, Metadata)>> = Mutex::new(BTreeMap::new());

fn mapped() -> MutexGuard<'static, BTreeMap<usize, (PathBuf, Metadata)>> {
    MAPPED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct MappedFile(memmap2::Mmap);

impl MappedFile {
    pub fn new(path: &Path, file: &File, metadata: Metadata) -> std::io::Result<Self> {
        // SAFETY: a change to the file cannot be ruled out, as for any linker. It either raises
        // SIGBUS or is noticed before an output is put in place. Our own outputs replace files by
        // renaming, which leaves the mapping as it was.
        let map = unsafe { memmap2::Mmap::map(file) }?;
        mapped().insert(map.as_ptr().addr(), (path.to_owned(), metadata));
        Ok(Self(map))
    }
}

impl std::ops::Deref for MappedFile {
    type Target = memmap2::Mmap;

    fn deref(&self) -> &memmap2::Mmap {
        &self.0
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        mapped().remove(&self.0.as_ptr().addr());
    }
}

/// Returns the file that is mapped at `address`.
pub(super) fn file_at(address: usize) -> Option<PathBuf> {
    // This runs after a fault, and the thread that faulted may hold the lock for ever.
    let mapped = MAPPED.try_lock().ok()?;
    let (start, (path, metadata)) = mapped.range(..=address).next_back()?;
    (((address - start) as u64) < metadata.len()).then(|| path.clone())
}

/// Fails if any mapped file has been written to since it was mapped.
pub(crate) fn check_unchanged() -> Result<()> {
    mapped().values().try_for_each(|(path, then)| check_same(path, then))
}

/// Fails if the file at `path` has been written to since the metadata `then` was read.
pub(crate) fn check_same(path: &Path, then: &Metadata) -> Result<()> {
    // A file that was replaced or removed lives on unchanged in its mapping.
    let Ok(now) = path.metadata() else { return Ok(()) };
    let is_same_file = (now.dev(), now.ino()) == (then.dev(), then.ino());
    if is_same_file && (now.len(), now.modified().ok()) != (then.len(), then.modified().ok()) {
        bail!("{}: the file changed while it was read", show_path(path));
    }
    Ok(())
}
