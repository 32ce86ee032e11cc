//! Tells a saved listing from the files of a release, by its content.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::release::Release;
use super::saved;
use crate::error::{Within, bail};
use crate::listing::{self, SavedListing};
use crate::package::{Package, PackageForm};
use crate::text::show_path;
use crate::{Error, Input, Result, Selection};

pub(super) struct ReleaseSource<'a> {
    path: &'a Path,
    contents: ReleaseContents,
    /// A temporary copy of the data from a pipe, since a pipe can be read only once.
    _copy: Option<File>,
}

enum ReleaseContents {
    Saved(SavedListing),
    Files(Package),
}

impl<'a> ReleaseSource<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let copy =
            copy_if_stream(path).within(|| format!("{}: cannot read it", show_path(path)))?;
        let readable = copy.as_ref().map_or_else(|| path.to_owned(), path_of);
        let contents = if is_json(&readable).within(|| show_path(path))? {
            ReleaseContents::Saved(read_complete_listing(&readable).within(|| show_path(path))?)
        } else {
            let renamed =
                |error: Error| Error::new(with_given_name(&error.to_string(), &readable, path));
            ReleaseContents::Files(open_package(&readable).map_err(renamed)?)
        };
        Ok(Self { path, contents, _copy: copy })
    }

    pub fn has_kernels(&self) -> bool {
        match &self.contents {
            ReleaseContents::Saved(listing) => listing.kernels.is_some(),
            ReleaseContents::Files(_) => true,
        }
    }

    pub fn read(self, selection: &Selection, with_kernels: bool) -> Release {
        let package = match self.contents {
            ReleaseContents::Files(package) => package,
            ReleaseContents::Saved(listing) => {
                return saved::release(self.path, listing, selection, with_kernels);
            }
        };

        let selection = selection.clone();
        let options = listing::Options { selection, kernels: with_kernels, ..Default::default() };
        let mut release = Release::of_package(self.path, &package, &options);
        for problem in &mut release.problems {
            *problem = with_given_name(problem, &package.path, self.path);
        }
        release
    }
}

/// Opens a file, folder or wheel. A single file that cannot be opened is an error, since it leaves
/// nothing to compare.
fn open_package(path: &Path) -> Result<Package> {
    let package = Package::open(path)?;
    if package.form == PackageForm::File {
        Input::open(path)?;
    }
    Ok(package)
}

/// Replaces the path of a stream's temporary copy in `message` with the path that the user gave.
fn with_given_name(message: &str, read_as: &Path, given: &Path) -> String {
    message.replacen(&show_path(read_as), &show_path(given), 1)
}

fn read_complete_listing(path: &Path) -> Result<SavedListing> {
    let listing = SavedListing::read(path)?;
    if let Some(error) = listing.errors.first() {
        bail!("the listing is incomplete, since `fatsaw list` had failed with: {error}");
    }
    Ok(listing)
}

fn copy_if_stream(path: &Path) -> io::Result<Option<File>> {
    let mut stream: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else if path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
        Box::new(File::open(path)?)
    } else {
        return Ok(None);
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut stream, &mut copy)?;
    Ok(Some(copy))
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Whether `path` holds JSON. An unreadable file counts as not JSON, so that the package reader
/// reports the cause.
fn is_json(path: &Path) -> Result<bool> {
    if !path.is_file() {
        return Ok(false);
    }
    let Ok(mut reader) = File::open(path).map(BufReader::new) else { return Ok(false) };
    let head = reader.fill_buf().unwrap_or_default();
    if head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff") {
        bail!("it is text in UTF-16; save the listing as UTF-8");
    }
    Ok(crate::user_text::without_byte_order_mark(head).trim_ascii_start().starts_with(b"{"))
}
