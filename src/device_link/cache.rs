//! The outputs of tools, kept by the hash of their recipes: slices, compiled pieces and images.
//!
//! An entry is a checksum and the image, in a file named by its key. Entries appear by a rename and
//! never change, so any number of runs can share the folder without a lock, over NFS too.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use blake3::Hash;

use crate::error::Within;
use crate::format::bytes::Rope;
use crate::text::show_path;
use crate::{Result, output};

/// Changes whenever old entries would be misread.
const LAYOUT: &str = "results-v2";
/// Earlier layouts are not read, since they could hold results that were never checked.
const EARLIER_LAYOUTS: [&str; 1] = ["images-v1"];
/// A file that is still being written after this long belongs to a run that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Cache {
    root: PathBuf,
    /// The subfolder with the entries.
    folder: PathBuf,
    capacity: u64,
}

impl Cache {
    pub fn new(folder: &Path, capacity: u64) -> Self {
        Self { root: folder.to_owned(), folder: folder.join(LAYOUT), capacity }
    }

    /// A damaged entry is a miss.
    pub fn get(&self, key: &Hash) -> Option<Vec<u8>> {
        let path = self.folder.join(key.to_hex().as_str());
        let mut entry = std::fs::read(&path).ok()?;
        let image = entry.split_off(blake3::OUT_LEN.min(entry.len()));
        if checksum(key, &image) != *entry {
            return None;
        }
        // Marks it as used. Another user's entry may refuse, and then only ages sooner.
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(image)
    }

    pub fn put(&self, key: &Hash, image: &[u8]) -> Result<()> {
        std::fs::create_dir_all(&self.folder)
            .within(|| format!("cannot create {}", show_path(&self.folder)))?;
        let mut entry = Rope::of(checksum(key, image).as_bytes().to_vec());
        entry.push(image);
        output::write_file(&self.folder.join(key.to_hex().as_str()), &entry)
    }

    pub fn remove(&self, key: &Hash) {
        let _ = std::fs::remove_file(self.folder.join(key.to_hex().as_str()));
    }

    /// The size of each entry, those of earlier layouts included.
    pub fn entry_sizes(&self) -> Vec<u64> {
        let files = self.layouts().flat_map(|folder| folder.read_dir()).flatten().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len())).collect()
    }

    /// Removes all entries, and nothing else that the user's folder may hold.
    pub fn clear(&self) -> Result<()> {
        for folder in self.layouts().filter(|folder| folder.exists()) {
            std::fs::remove_dir_all(&folder)
                .within(|| format!("cannot remove {}", show_path(&folder)))?;
        }
        Ok(())
    }

    fn layouts(&self) -> impl Iterator<Item = PathBuf> {
        EARLIER_LAYOUTS.into_iter().chain([LAYOUT]).map(|layout| self.root.join(layout))
    }

    /// Removes the least recently used entries until the rest fit. Another run may be doing the
    /// same.
    pub fn trim(&self) {
        let mut entries = Vec::new();
        for file in self.folder.read_dir().into_iter().flatten().flatten() {
            let Ok((size, used)) =
                file.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?)))
            else {
                continue;
            };
            let name = file.file_name();
            if Hash::from_hex(name.as_encoded_bytes()).is_ok() {
                entries.push((used, size, file.path()));
            } else if name.as_encoded_bytes().starts_with(b".fatsaw-")
                && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                let _ = std::fs::remove_file(file.path());
            }
        }
        entries.sort_unstable_by(|a, b| b.cmp(a));
        let mut total = 0;
        for (_, size, path) in entries {
            total += size;
            if total > self.capacity {
                let _ = std::fs::remove_file(path);
            }
        }
    }
}

/// Includes the key, so that a sound entry under the wrong name is a miss too.
fn checksum(key: &Hash, image: &[u8]) -> Hash {
    blake3::keyed_hash(key.as_bytes(), image)
}
