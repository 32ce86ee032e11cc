//! The check that `relink` makes of its own output.

use std::path::{Path, PathBuf};

use super::verify::{verify, verify_inputs};
use super::{Finding, Options, Severity};
use crate::error::bail;
use crate::input::FileData;
use crate::text::show_path;
use crate::{Input, Result};

/// Fails if `contents`, which a relink of `sources` is about to write to `path`, has an error that
/// `sources` did not have. Returns the errors that the output inherits from `sources`.
pub(crate) fn check_output(
    path: &Path,
    contents: FileData,
    sources: &[PathBuf],
) -> Result<Vec<Finding>> {
    let options = Options::default();
    let mut report =
        verify_inputs(&[Input::of_contents(path, contents)], &[], Vec::new(), &options)?;
    report.findings.retain(|finding| finding.severity == Severity::Error);
    if report.findings.is_empty() && report.unreadable.is_empty() {
        return Ok(Vec::new());
    }

    let files = Vec::from_iter(sources.iter().filter(|source| source.is_file()).cloned());
    let before = verify(&files, &options)?.findings;
    let (inherited, new): (Vec<_>, Vec<_>) =
        report.findings.into_iter().partition(|error| is_among(error, &before));

    let mut lines = String::new();
    for error in new {
        lines += &format!("\n  [{}] {}", error.code.name(), error.message);
    }
    for error in report.unreadable {
        lines += &format!("\n  {error}");
    }
    if !lines.is_empty() {
        bail!(
            "{} is not written, since it fails its check:{lines}\n\
             --no-verify writes it all the same.",
            show_path(path)
        );
    }
    Ok(inherited)
}

fn is_among(error: &Finding, earlier: &[Finding]) -> bool {
    earlier.iter().any(|old| {
        old.code == error.code && error.symbols.iter().all(|symbol| old.symbols.contains(symbol))
    })
}
