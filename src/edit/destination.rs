//! Where the results of an edit go, and what they take over from the files that they come from.

use std::collections::HashMap;
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::EditReport;
use crate::error::{Within, bail, error};
use crate::format::bytes::Rope;
use crate::output::{self, Staged};
use crate::text::{count, show_path};
use crate::{Input, Result};

/// Where the results of an edit go. A thin archive becomes an ordinary one, except as said below.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// The result of the one input. `-` is standard output.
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

    pub(super) fn check(&self, inputs: &[Input]) -> Result<()> {
        let is_whole_file = |input: &&Input| {
            !is_standard_stream(input.path())
                && input
                    .path()
                    .metadata()
                    .is_ok_and(|file| file.is_file() && file.len() == input.data().len() as u64)
        };
        match (self, inputs.iter().find(|input| !is_whole_file(input))) {
            (Self::File(_), _) if inputs.len() != 1 => {
                bail!("-o takes one input, not {}; use --out-dir or --in-place", inputs.len())
            }
            (Self::File(_), _) | (_, None) => Ok(()),
            (_, Some(input)) => {
                bail!(
                    "{}: a pipe, or a part of a file, has no place or name for its result; use -o",
                    show_path(input.path())
                )
            }
        }
    }
}

fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

struct Output<'a> {
    path: PathBuf,
    contents: Rope<'a>,
    permissions: Option<Permissions>,
    /// How many other names the file has that this one replaces in place.
    other_links: u64,
}

/// The files that an edit is about to write.
#[derive(Default)]
pub(super) struct Outputs<'a>(Vec<Output<'a>>);

impl<'a> Outputs<'a> {
    pub fn add_new(&mut self, path: &Path, contents: Rope<'a>) {
        self.0.push(Output { path: path.to_owned(), contents, permissions: None, other_links: 0 });
    }

    /// Adds what became of the file `source`, with its mode.
    pub fn add_result(
        &mut self,
        source: &Path,
        destination: &Destination,
        contents: Rope<'a>,
    ) -> Result<()> {
        let path = match destination {
            Destination::File(path) => path.clone(),
            Destination::Folder(folder) => folder.join(
                source
                    .file_name()
                    .ok_or_else(|| error!("{} has no base name", show_path(source)))?,
            ),
            Destination::InPlace | Destination::ThroughThinArchives => source.to_owned(),
        };
        let metadata =
            source.metadata().ok().filter(|file| file.is_file() && !is_standard_stream(source));
        // A copy belongs to whoever makes it, so it must not be set-user-ID.
        let kept_bits = if destination.is_in_place() { 0o7777 } else { 0o777 };
        let permissions =
            metadata.as_ref().map(|file| Permissions::from_mode(file.mode() & kept_bits));
        let other_links = metadata
            .filter(|_| destination.is_in_place())
            .map_or(0, |file| file.nlink().saturating_sub(1));
        self.0.push(Output { path, contents, permissions, other_links });
        Ok(())
    }

    pub fn write(&self, destination: &Destination, report: &mut EditReport) -> Result<()> {
        let outputs = self.distinct()?;
        let new_folder = match destination {
            Destination::Folder(folder) if !folder.is_dir() => Some(folder),
            _ => None,
        };
        if let Some(folder) = new_folder {
            std::fs::create_dir_all(folder)
                .within(|| format!("cannot create {}", show_path(folder)))?;
        }
        let stage = |output: &&Output<'_>| {
            Staged::write(&output.path, &output.contents, output.permissions.clone())
        };
        let staged = outputs.iter().map(stage).collect::<Result<Vec<_>>>();
        output::commit(&staged.inspect_err(|_| drop(new_folder.map(std::fs::remove_dir)))?)?;
        for output in outputs.iter().filter(|output| output.other_links > 0) {
            let links = count(output.other_links as usize, "other hard link");
            report.warnings.push(format!(
                "{} had {links}, which the edit does not reach",
                show_path(&output.path)
            ));
        }
        Ok(())
    }

    /// One output for each file, however many paths lead to it.
    fn distinct(&self) -> Result<Vec<&Output<'a>>> {
        let (mut seen, mut distinct) = (HashMap::new(), Vec::new());
        for output in &self.0 {
            match seen.insert(output::identity(&output.path), output) {
                None => distinct.push(output),
                Some(earlier) if earlier.contents == output.contents => {}
                Some(_) => {
                    bail!("two different results would be written to {}", show_path(&output.path))
                }
            }
        }
        Ok(distinct)
    }
}
