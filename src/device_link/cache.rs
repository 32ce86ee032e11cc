//! The outputs of tools, kept by the hash of their recipes: slices, compiled pieces and images.
//!
//! An entry is a file that is named by its key. It holds the output, the tools' messages, the
//! length of the messages as a u32, and a checksum. Entries appear by a rename and never change, so
//! any number of runs can share the folder without a lock, over NFS too.
//!
//! On NFS, scanning the cache costs a round trip for each entry. So each run appends the number of
//! bytes that it has written to a *ledger*, and a run trims the cache only when the ledger's sum
//! exceeds the capacity.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use blake3::Hash;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::recipe::Made;
use crate::error::Within;
use crate::format::bytes::Rope;
use crate::text::show_path;
use crate::{Result, output};

/// The subfolder for entries. Its version must change whenever old entries would be misread.
const LAYOUT: &str = "results-v3";
/// Earlier layouts are not read, since their entries lack the tools' messages.
const EARLIER_LAYOUTS: [&str; 2] = ["images-v1", "results-v2"];
const LEDGER: &str = "ledger";
/// NFS can lose an appended line, so the entries are counted afresh after this many lines.
const LONGEST_LEDGER: usize = 10_000;
/// A trim leaves this percentage of the capacity in use, so that the next trim is far away.
const FILL_AFTER_TRIM_PERCENT: u128 = 90;
/// A file that is still being written after this long belongs to a run that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);
const GROUP_WRITE: u32 = 0o020;

pub(crate) struct Cache {
    root: PathBuf,
    /// The subfolder with the entries.
    folder: PathBuf,
    capacity: u64,
    /// The bytes that were written, and that the ledger does not show yet.
    unrecorded: AtomicU64,
}

impl Cache {
    pub fn new(folder: &Path, capacity: u64) -> Self {
        let unrecorded = AtomicU64::new(0);
        Self { root: folder.to_owned(), folder: folder.join(LAYOUT), capacity, unrecorded }
    }

    fn path_of(&self, key: &Hash) -> PathBuf {
        self.folder.join(key.to_hex().as_str())
    }

    /// Returns the entry for `key`. A damaged entry counts as a miss.
    pub(super) fn get(&self, key: &Hash) -> Option<Made> {
        let path = self.path_of(key);
        let made = decode(key, std::fs::read(&path).ok()?)?;
        // This marks the entry as used. Unlike a given time, "now" needs only write permission.
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        let _ = utimensat(CWD, &path, &times, AtFlags::empty());
        Some(made)
    }

    pub(super) fn put(&self, key: &Hash, made: &Made) -> Result<()> {
        if !self.folder.is_dir() {
            std::fs::create_dir_all(&self.folder)
                .within(|| format!("cannot create {}", show_path(&self.folder)))?;
            self.share_as_root_is(&self.folder, 0o7777);
        }
        let path = self.path_of(key);
        let entry = encode(key, made);
        output::write_file(&path, &entry)?;
        self.share_as_root_is(&path, 0o666);
        self.unrecorded.fetch_add(entry.len(), Ordering::Relaxed);
        Ok(())
    }

    /// Reads a small fact that [`Self::remember`] has stored.
    pub fn recall<T: DeserializeOwned>(&self, key: &Hash) -> Option<T> {
        serde_json::from_slice(&self.get(key)?.data).ok()
    }

    /// Stores a small fact. A failure is ignored, since a later run can work the fact out again.
    pub fn remember(&self, key: &Hash, fact: &impl Serialize) {
        if let Ok(data) = serde_json::to_vec(fact) {
            let _ = self.put(key, &Made { data, messages: String::new() });
            self.settle();
        }
    }

    /// Gives `path` the permissions of the cache's root if the root is group-writable. Such a cache
    /// belongs to a team, and must work whatever each member's umask is.
    fn share_as_root_is(&self, path: &Path, mask: u32) {
        let mode = self.root.metadata().map_or(0, |root| root.permissions().mode());
        if mode & GROUP_WRITE != 0 {
            let _ = std::fs::set_permissions(path, Permissions::from_mode(mode & mask));
        }
    }

    pub(super) fn remove(&self, key: &Hash) {
        let _ = std::fs::remove_file(self.path_of(key));
    }

    /// Returns the size of each entry, those of earlier layouts included.
    pub fn entry_sizes(&self) -> Vec<u64> {
        let files = self.files().filter(|file| file.file_name() != LEDGER);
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

    fn files(&self) -> impl Iterator<Item = std::fs::DirEntry> {
        self.layouts().flat_map(|folder| folder.read_dir()).flatten().flatten()
    }

    /// Records what this run has written, and trims the cache if that has filled it. A cache
    /// without a usable ledger is trimmed by every run that adds to it.
    pub(super) fn settle(&self) {
        let written = self.unrecorded.swap(0, Ordering::Relaxed);
        if written == 0 {
            return;
        }
        let lines = std::fs::read_to_string(self.folder.join(LEDGER)).unwrap_or_default();
        let amounts = Vec::from_iter(lines.lines().filter_map(|line| line.parse::<u64>().ok()));
        let total = amounts.iter().fold(written, |sum, &amount| sum.saturating_add(amount));

        let ledger = self.open_ledger();
        let is_recorded = ledger.as_ref().is_ok_and(|ledger| add_line(ledger, written).is_ok());
        let is_trusted = is_recorded && (1..LONGEST_LEDGER).contains(&amounts.len());
        let is_being_trimmed = |ledger: &File| {
            // Some cluster file systems have no locks, and two trims at once do no harm.
            matches!(ledger.try_lock(), Err(TryLockError::WouldBlock))
        };
        if (!is_trusted || total > self.capacity) && !ledger.as_ref().is_ok_and(is_being_trimmed) {
            self.trim();
        }
    }

    fn open_ledger(&self) -> io::Result<File> {
        let path = self.folder.join(LEDGER);
        let ledger = File::options().append(true).create(true).open(&path)?;
        self.share_as_root_is(&path, 0o666);
        Ok(ledger)
    }

    /// If the entries exceed the capacity, removes the least recently used ones.
    pub fn trim(&self) {
        let mut entries = Vec::new();
        for file in self.files() {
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

        let total = self.remove_oldest(entries);
        let _ = self.open_ledger().and_then(|ledger| {
            ledger.set_len(0)?;
            add_line(&ledger, total)
        });
    }

    /// Removes the oldest entries if the cache is over its capacity, and returns the bytes left.
    fn remove_oldest(&self, mut entries: Vec<(SystemTime, u64, PathBuf)>) -> u64 {
        let mut total: u64 = entries.iter().map(|&(_, size, _)| size).sum();
        if total <= self.capacity {
            return total;
        }
        entries.sort_unstable();
        for (_, size, path) in entries {
            if u128::from(total) * 100 <= u128::from(self.capacity) * FILL_AFTER_TRIM_PERCENT {
                break;
            }
            let _ = std::fs::remove_file(path);
            total -= size;
        }
        total
    }
}

/// Appends a line with a single write, so that it cannot interleave with those of other runs.
fn add_line(mut ledger: &File, bytes: u64) -> io::Result<()> {
    ledger.write_all(format!("{bytes}\n").as_bytes())
}

/// Serialises an entry. The checksum includes the key, so that a sound entry under the wrong name
/// is a miss too.
fn encode<'m>(key: &Hash, made: &'m Made) -> Rope<'m> {
    let mut entry = Rope::of(&made.data[..]);
    entry.push(made.messages.as_bytes());
    entry.push((made.messages.len() as u32).to_le_bytes().to_vec());

    let mut checksum = blake3::Hasher::new_keyed(key.as_bytes());
    for chunk in entry.chunks() {
        checksum.update(chunk);
    }
    entry.push(checksum.finalize().as_bytes().to_vec());
    entry
}

fn decode(key: &Hash, mut entry: Vec<u8>) -> Option<Made> {
    let (checked, checksum) = entry.split_last_chunk()?;
    if blake3::keyed_hash(key.as_bytes(), checked) != *checksum {
        return None;
    }
    let (rest, length) = checked.split_last_chunk()?;
    let data_size = rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?;
    let messages = String::from_utf8(rest[data_size..].to_vec()).ok()?;
    entry.truncate(data_size);
    Some(Made { data: entry, messages })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_reads_back_and_a_changed_or_cut_one_is_a_miss() {
        let mut random = fastrand::Rng::with_seed(1);
        let key = blake3::hash(b"key");
        for _ in 0..200 {
            let data = Vec::from_iter((0..random.usize(..99)).map(|_| random.u8(..)));
            let messages = String::from_iter((0..random.usize(..9)).map(|_| random.char(..)));
            let made = Made { data, messages };
            let mut entry = encode(&key, &made).to_vec();

            let read = decode(&key, entry.clone()).unwrap();
            assert_eq!((&read.data, &read.messages), (&made.data, &made.messages));
            assert!(decode(&blake3::hash(b"other"), entry.clone()).is_none());
            assert!(decode(&key, entry[..random.usize(..entry.len())].to_vec()).is_none());
            let position = random.usize(..entry.len());
            entry[position] ^= 1;
            assert!(decode(&key, entry).is_none());
        }
    }
}
