//! Writes a wheel in which some files are replaced or removed, with an updated RECORD.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::{Path, PathBuf};

use zip::result::ZipResult;
use zip::write::FullFileOptions;
use zip::{ExtraField, ZipArchive, ZipWriter};

use super::record::{self, FileState, Fingerprint};
use super::wheel::Wheel;
use crate::Result;
use crate::error::Within;
use crate::format::bytes::Rope;
use crate::text::show_path;

/// The writer must know beforehand whether an entry needs zip64, and deflating can add a little.
const SMALLEST_ZIP64_ENTRY: u64 = (4 << 30) - (512 << 20);
const BUFFER_SIZE: usize = 1 << 20;
const NO_TEMPORARY_FILE: &str = "cannot write a temporary file";

pub(crate) struct NewWheel<'w> {
    old: &'w Wheel,
    /// The name of each entry, as [`record::normalized`] gives it.
    names: Vec<PathBuf>,
    /// The new entries wait in a temporary zip file, since the RECORD may come before them.
    replacements: ZipWriter<BufWriter<File>>,
    /// The position among the replacements, for each entry that has one.
    replaced: BTreeMap<usize, usize>,
    fingerprints: BTreeMap<PathBuf, Fingerprint>,
    removed: HashSet<PathBuf>,
}

impl<'w> NewWheel<'w> {
    pub fn new(old: &'w Wheel) -> Result<Self> {
        Ok(Self {
            old,
            names: old.archive().file_names_raw().map(record::normalized).collect(),
            replacements: temporary_zip().within(|| NO_TEMPORARY_FILE)?,
            replaced: BTreeMap::new(),
            fingerprints: BTreeMap::new(),
            removed: HashSet::new(),
        })
    }

    pub fn replace(&mut self, entry: usize, contents: &Rope<'_>) -> Result<()> {
        let name = self.names[entry].clone();
        self.deflate(entry, contents)
            .within(|| format!("{}: {NO_TEMPORARY_FILE}", self.show(&name)))?;
        self.replaced.insert(entry, self.replaced.len());
        self.fingerprints.insert(name, Fingerprint::of(contents));
        Ok(())
    }

    pub fn remove(&mut self, entry: usize) {
        self.removed.insert(self.names[entry].clone());
    }

    pub fn remaining_files(&self) -> impl Iterator<Item = &Path> {
        let is_folder =
            self.old.archive().file_names_raw().map(|it| it.ends_with(b"/")).collect::<Vec<_>>();
        let files = self.names.iter().zip(is_folder).filter(|(_, is_folder)| !is_folder);
        files.map(|(name, _)| name.as_path()).filter(|name| !self.removed.contains(*name))
    }

    fn deflate(&mut self, entry: usize, contents: &Rope<'_>) -> ZipResult<()> {
        let mut archive = self.old.archive();
        let old = archive.by_index_raw(entry)?;
        let mut options: FullFileOptions<'_, '_> = old.options().into_full_options();
        for field in old.extra_data_fields() {
            if let ExtraField::ExtendedTimestamp(times) = field {
                options = options.with_extended_timestamp(times.mod_time(), None, None)?;
            }
        }
        let options = options.large_file(contents.len() >= SMALLEST_ZIP64_ENTRY);
        self.replacements.start_file_with_options(options.name(old.name_raw()))?;
        Ok(contents.write_to(&mut self.replacements)?)
    }

    /// Returns the wheel as a temporary file without a name, or `None` if nothing changes.
    pub fn finish(mut self, warnings: &mut Vec<String>) -> Result<Option<File>> {
        if self.replaced.is_empty() && self.removed.is_empty() {
            return Ok(None);
        }
        self.update_records(warnings)?;
        let path = &self.old.path;
        self.assemble().map(Some).within(|| format!("{}: cannot rewrite it", show_path(path)))
    }

    fn update_records(&mut self, warnings: &mut Vec<String>) -> Result<()> {
        let mut records = Vec::new();
        for (entry, name) in self.names.iter().enumerate() {
            if let Some(base) = record::base_of(name) {
                records.push((entry, base.to_owned()));
            }
        }
        // A vendored package has a RECORD of its own, which the wheel's RECORD lists in turn, so
        // the deepest RECORD is updated first.
        records.sort_by_key(|(_, base)| Reverse(base.iter().count()));

        let edited = Vec::from_iter(self.fingerprints.keys().cloned());
        let mut listed = HashSet::new();
        for (entry, base) in &records {
            self.update_record(*entry, base, &mut listed, warnings)?;
        }
        if !records.is_empty() {
            for name in edited.iter().filter(|&name| !listed.contains(name)) {
                warnings.push(format!("{}: the wheel's RECORD does not list it", self.show(name)));
            }
        }
        Ok(())
    }

    fn update_record(
        &mut self,
        entry: usize,
        base: &Path,
        listed: &mut HashSet<PathBuf>,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let path = self.old.path.join(&self.names[entry]);
        let text = self.old.inflate(entry, &path).within(|| show_path(&path))?;
        let mut update = |removed: &HashSet<PathBuf>| {
            let state_of = |name: &Path| {
                let name = base.join(name);
                match self.fingerprints.get(&name) {
                    Some(new) => {
                        listed.insert(name);
                        FileState::Changed(new.clone())
                    }
                    None if removed.contains(&name) => FileState::Removed,
                    None => FileState::Unchanged,
                }
            };
            record::update(&text, state_of).within(|| show_path(&path))
        };
        let Some(mut updated) = update(&self.removed)? else { return Ok(()) };

        for signature in record::SIGNATURES.map(|name| self.names[entry].with_file_name(name)) {
            if self.names.contains(&signature) {
                warnings.push(format!(
                    "{}: this signature is left out, since the RECORD changes; sign the wheel again",
                    show_path(self.old.path.join(&signature))
                ));
                self.removed.insert(signature);
                updated = update(&self.removed)?.unwrap_or(updated);
            }
        }
        self.replace(entry, &Rope::of(updated))
    }

    fn assemble(self) -> ZipResult<File> {
        let mut old = self.old.archive();
        let mut new = temporary_zip()?;
        let mut replacements = ZipArchive::new(finish_zip(self.replacements)?)?;
        new.set_raw_comment(old.comment().into())?;
        for (entry, name) in self.names.iter().enumerate() {
            if let Some(&position) = self.replaced.get(&entry) {
                new.raw_copy_file(replacements.by_index_raw(position)?)?;
            } else if !self.removed.contains(name) {
                new.raw_copy_file(old.by_index_raw(entry)?)?;
            }
        }
        finish_zip(new)
    }

    fn show(&self, name: &Path) -> String {
        show_path(self.old.path.join(name))
    }
}

fn temporary_zip() -> io::Result<ZipWriter<BufWriter<File>>> {
    Ok(ZipWriter::new(BufWriter::with_capacity(BUFFER_SIZE, tempfile::tempfile()?)))
}

fn finish_zip(writer: ZipWriter<BufWriter<File>>) -> ZipResult<File> {
    let mut file = writer.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.rewind()?;
    Ok(file)
}
