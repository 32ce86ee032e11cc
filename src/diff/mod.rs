//! Compares the device code of two releases.
//!
//! Only what a listing holds is compared, so a saved listing serves as well as the files that it
//! was made from. Archive members and fat binaries are not matched up, since the users of a file do
//! not care how its code is spread over them.

mod code;
mod kernel_name;
mod kernels;
mod pairing;
mod release;
mod report;
mod saved;
mod source;

use std::path::Path;

pub use self::kernel_name::template_name;
use self::release::Release;
pub use self::report::{
    Amount, Change, FileChange, FunctionsChange, KernelChange, KernelChangeKind, KernelState,
    PropertyChange, ReleaseSummary, Renamed, Report, TargetChange,
};
use self::source::ReleaseSource;
use crate::error::bail;
use crate::text::show_path;
use crate::{Result, Selection};

/// What to compare.
#[derive(Default)]
pub struct Options {
    /// The images to compare, in both releases.
    pub selection: Selection,
    /// Whether to leave the kernels out, so that images need not be inflated.
    pub skips_kernels: bool,
    /// Whether to also compare the instructions of kernels and device functions.
    pub compares_code: bool,
}

/// Compares two files, folders, wheels or saved listings.
pub fn diff(old: &Path, new: &Path, options: &Options) -> Result<Report> {
    let old = ReleaseSource::open(old)?;
    let new = ReleaseSource::open(new)?;
    let with_kernels = !options.skips_kernels && old.has_kernels() && new.has_kernels();
    let mut old = old.read(&options.selection, with_kernels);
    let mut new = new.read(&options.selection, with_kernels);

    // A misspelt target selects nothing, which must not look like two equal releases.
    let mut present = std::mem::take(&mut old.present);
    present.merge(std::mem::take(&mut new.present));
    for target in &options.selection.targets {
        present.check_spelling(target)?;
    }
    if !options.selection.is_everything() && old.is_empty() && new.is_empty() {
        bail!("the selection matches no device code in either release");
    }
    if options.compares_code {
        for release in [&old, &new] {
            let mut kernels = release.files.iter().flat_map(|file| &file.kernels);
            if release.lacks_kernels || kernels.any(|kernel| kernel.code_hash.is_none()) {
                bail!(
                    "{} has no hashes of machine code, which --code needs; save it again with \
                     `fatsaw list --json --kernels`",
                    show_path(&release.path)
                );
            }
        }
    }
    Ok(compare(&old, &new, with_kernels, options.compares_code))
}

fn compare(old: &Release, new: &Release, with_kernels: bool, with_code: bool) -> Report {
    // Skip the files that were not fully read, whose unread code would seem added or removed.
    let (pairs, unread): (Vec<_>, Vec<_>) =
        pairing::pair(old, new).into_iter().partition(|pair| pair.is_known(old, new));

    let files = code::changed_files(&pairs);
    let kernels = kernels::changed_kernels(&pairs, with_code);
    let functions = if with_code { kernels::changed_functions(&pairs) } else { Vec::new() };
    Report {
        differs: !files.is_empty() || !kernels.is_empty() || !functions.is_empty(),
        code_compared: with_code,
        complete: old.is_fully_read() && new.is_fully_read(),
        kernels_compared: with_kernels,
        old: old.side(pairs.iter().filter_map(|pair| pair.old)),
        new: new.side(pairs.iter().filter_map(|pair| pair.new)),
        targets: code::changed_targets(&pairs, &files),
        files,
        kernels,
        functions,
        renamed: pairing::renamed(&pairs, old, new),
        not_compared: unread.iter().map(|pair| pair.name().to_owned()).collect(),
    }
}
