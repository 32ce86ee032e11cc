//! Reads a wheel, which is a zip file. Nothing is ever written under a name that the wheel gives.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use zip::ZipArchive;

use super::head::{Sort, head_of, sort_of};
use crate::error::{Within, bail};
use crate::format::archive::THIN_MAGIC;
use crate::input::FileData;
use crate::text::{show, show_path};
use crate::{Result, parallel};

/// A wheel may inflate to this many times its size, and [`INFLATION_ALLOWANCE`] more. Real wheels
/// inflate to less than ten times their size.
const MOST_INFLATION: u64 = 100;
const INFLATION_ALLOWANCE: u64 = 1 << 30;

pub(crate) struct Wheel {
    pub path: PathBuf,
    archive: ZipArchive<SharedFile>,
}

impl Wheel {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).within(|| "cannot read it")?;
        let size = file.metadata().within(|| "cannot read it")?.len();
        let reader = SharedFile { file: Arc::new(file), size, position: 0 };
        let archive = ZipArchive::new(reader).within(|| "damaged wheel")?;
        let wheel = Self { path: path.to_owned(), archive };
        wheel.check_entries(size)?;
        Ok(wheel)
    }

    /// Returns a new reader, so that several threads can inflate at once.
    pub fn archive(&self) -> ZipArchive<SharedFile> {
        self.archive.clone()
    }

    fn check_entries(&self, size: u64) -> Result<()> {
        let mut archive = self.archive();
        // The zip reader shows only one of the entries that share a name.
        if archive.has_duplicate_names() {
            bail!("it has two entries of one name");
        }
        let mut inflated_size = 0u64;
        let mut names = HashSet::new();
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index).within(|| "damaged wheel")?;
            let name = path_of(entry.name_raw());
            if !name.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
                bail!("its entry {} leads outside the wheel", show(entry.name_raw()));
            }
            if !entry.is_dir() && !names.insert(Path::new(".").join(name)) {
                bail!("it has two entries named {}", show(entry.name_raw()));
            }
            inflated_size = inflated_size.saturating_add(entry.size());
        }

        let limit = size.saturating_mul(MOST_INFLATION).saturating_add(INFLATION_ALLOWANCE);
        if inflated_size > limit {
            bail!(
                "it inflates to {inflated_size} bytes, which is over the limit of 1 GiB plus \
                 {MOST_INFLATION} times its size"
            );
        }
        Ok(())
    }

    /// Returns the position, the name and the sort of each entry that may hold device code.
    pub(super) fn entries_with_code(&self) -> Vec<Result<(usize, PathBuf, Sort)>> {
        let indices = Vec::from_iter(0..self.archive.len());
        let found = parallel::map(&indices, |&index| self.sniff(index).transpose());
        found.into_iter().flatten().collect()
    }

    fn sniff(&self, index: usize) -> Result<Option<(usize, PathBuf, Sort)>> {
        let mut archive = self.archive();
        let name =
            path_of(archive.by_index_raw(index).within(|| show_path(&self.path))?.name_raw());
        let place = || show_path(self.path.join(&name));
        let head = head_of(archive.by_index(index).within(place)?).within(place)?;
        if head.starts_with(THIN_MAGIC) {
            bail!("{}: it is a thin archive, whose members are not read in a wheel", place());
        }
        Ok(sort_of(&name, &head).map(|sort| (index, name, sort)))
    }

    /// Inflates an entry into a temporary file without a name, so that memory does not grow with
    /// its size and nothing is left behind.
    pub fn inflate(&self, index: usize, shown_as: &Path) -> Result<FileData> {
        let mut archive = self.archive();
        let entry = archive.by_index(index).within(|| "damaged wheel")?;
        let size = entry.size();
        let mut file = tempfile::tempfile().within(|| "cannot make a temporary file")?;

        // Reading past the end makes the zip reader compare the checksum.
        let mut writer = io::BufWriter::with_capacity(1 << 20, &mut file);
        let copied = io::copy(&mut entry.take(size.saturating_add(1)), &mut writer);
        if copied.within(|| "cannot inflate it")? != size {
            bail!("it does not inflate to the {size} bytes that the wheel gives as its size");
        }
        writer.into_inner().within(|| "cannot inflate it")?;
        file.rewind().within(|| "cannot inflate it")?;
        FileData::of_open(shown_as, file).within(|| "cannot read it")
    }
}

fn path_of(name: &[u8]) -> PathBuf {
    use std::os::unix::ffi::OsStrExt;
    std::ffi::OsStr::from_bytes(name).into()
}

/// An open file with a position of its own. A mapping would count the whole wheel as memory.
#[derive(Clone)]
pub(crate) struct SharedFile {
    file: Arc<File>,
    size: u64,
    position: u64,
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for SharedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
