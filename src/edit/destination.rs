//! Where the results of an edit go, and what they inherit from their input files.

use std::collections::HashMap;
use std::fs::Permissions;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Within, bail, error};
use crate::format::bytes::Rope;
use crate::output::{self, OutputBody, Staged};
use crate::text::{count, show_path};
use crate::{Input, Result};

/// Where the results of an edit go. A thin archive becomes an ordinary archive, except with
/// [`Self::ThroughThinArchives`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// The file for the result of the only input. `-` is standard output.
    File(PathBuf),
    /// A folder, made if need be, in which each result has the base name of its input.
    Folder(PathBuf),
    /// Each input that changes is replaced.
    InPlace,
    /// In place, but a thin archive stays thin and the files of its members are replaced.
    ThroughThinArchives,
}

impl Destination {
    pub(super) fn is_in_place(&self) -> bool {
        matches!(self, Self::InPlace | Self::ThroughThinArchives)
    }

    pub(super) fn check_count(&self, inputs: usize) -> Result<()> {
        if matches!(self, Self::File(_)) && inputs != 1 {
            bail!("-o takes one input, not {inputs}; use --out-dir or --in-place");
        }
        Ok(())
    }

    /// Returns the path for the result of the file or folder `source`.
    pub(super) fn path_for(&self, source: &Path) -> Result<PathBuf> {
        Ok(match self {
            Self::File(path) => path.clone(),
            Self::Folder(folder) => {
                // `.` and `..` have a base name only once they are resolved.
                let real = source.canonicalize().unwrap_or_default();
                let name = source.file_name().or(real.file_name());
                folder.join(name.ok_or_else(|| error!("{} has no base name", show_path(source)))?)
            }
            Self::InPlace | Self::ThroughThinArchives => source.to_owned(),
        })
    }

    pub(super) fn check(&self, inputs: &[Input]) -> Result<()> {
        self.check_count(inputs.len())?;
        if matches!(self, Self::File(_)) {
            return Ok(());
        }
        if let Some(input) = inputs.iter().find(|input| !is_whole_file(input)) {
            bail!(
                "{}: cannot derive an output path from a pipe or a part of a file; use -o",
                show_path(input.path())
            );
        }
        Ok(())
    }
}

fn is_whole_file(input: &Input) -> bool {
    if is_standard_stream(input.path()) {
        return false;
    }
    let size = input.data().len() as u64;
    input.path().metadata().is_ok_and(|file| file.is_file() && file.len() == size)
}

fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Calls `write` once the folder of `destination` exists. If `write` fails, a folder that this call
/// has created is removed again.
pub(super) fn with_folder(
    destination: Option<&Destination>,
    write: impl FnOnce() -> Result<()>,
) -> Result<()> {
    match destination {
        Some(Destination::Folder(folder)) if !folder.is_dir() => {
            std::fs::create_dir_all(folder)
                .within(|| format!("cannot create {}", show_path(folder)))?;
            write().inspect_err(|_| drop(std::fs::remove_dir(folder)))
        }
        _ => write(),
    }
}

/// Where one output goes, and what it inherits from its input.
pub(super) struct OutputFile {
    path: PathBuf,
    permissions: Option<Permissions>,
    /// In an edit in place, how many other hard links keep the old contents.
    other_links: u64,
}

impl OutputFile {
    /// Describes the result of the file `source`, which gets the same mode.
    pub fn for_result(source: &Path, destination: &Destination) -> Result<Self> {
        let path = destination.path_for(source)?;
        let (permissions, other_links) = match source.metadata() {
            Ok(file) if file.is_file() && !is_standard_stream(source) => {
                if destination.is_in_place() {
                    (Some(file.permissions()), file.nlink().saturating_sub(1))
                } else {
                    (Some(output::permissions_of_copy(&file)), 0)
                }
            }
            _ => (None, 0),
        };
        Ok(Self { path, permissions, other_links })
    }

    pub fn stage(&self, body: OutputBody<'_>, warnings: &mut Vec<String>) -> Result<Staged> {
        if self.other_links > 0 {
            let links = count(self.other_links as usize, "other hard link");
            let path = show_path(&self.path);
            warnings.push(format!("{path} had {links}, which the edit does not reach"));
        }
        Staged::write_body(&self.path, body, self.permissions.clone())
    }
}

struct PendingOutput<'a> {
    file: OutputFile,
    contents: Rope<'a>,
}

/// The files that an edit is about to write.
#[derive(Default)]
pub(super) struct Outputs<'a>(Vec<PendingOutput<'a>>);

impl<'a> Outputs<'a> {
    pub fn add_new(&mut self, path: &Path, contents: Rope<'a>) {
        let file = OutputFile { path: path.to_owned(), permissions: None, other_links: 0 };
        self.0.push(PendingOutput { file, contents });
    }

    pub fn add_result(
        &mut self,
        source: &Path,
        destination: &Destination,
        contents: Rope<'a>,
    ) -> Result<()> {
        self.0.push(PendingOutput { file: OutputFile::for_result(source, destination)?, contents });
        Ok(())
    }

    pub fn write(&self, destination: &Destination, warnings: &mut Vec<String>) -> Result<()> {
        let outputs = self.distinct()?;
        with_folder(Some(destination), || {
            let mut staged = Vec::new();
            for PendingOutput { file, contents } in outputs {
                staged.push(file.stage(OutputBody::Bytes(contents), warnings)?);
            }
            output::commit(&staged)
        })
    }

    /// Returns the contents of the last output, for a caller that writes them itself.
    pub fn pop(&mut self) -> Option<Rope<'a>> {
        self.0.pop().map(|output| output.contents)
    }

    /// Returns one output for each file, however many paths lead to it.
    fn distinct(&self) -> Result<Vec<&PendingOutput<'a>>> {
        let mut seen = HashMap::new();
        let mut distinct = Vec::new();
        for output in &self.0 {
            match seen.insert(output::identity(&output.file.path), output) {
                None => distinct.push(output),
                Some(earlier) if earlier.contents == output.contents => {}
                Some(_) => {
                    bail!(
                        "two different results would be written to {}",
                        show_path(&output.file.path)
                    )
                }
            }
        }
        Ok(distinct)
    }
}
