//! Checks the output, and puts it and the depfile in place together or not at all.

use std::path::{Path, PathBuf};

use super::depfile;
use super::options::Options;
use super::session::Session;
use crate::device_link::Event;
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::input::FileData;
use crate::output::Staged;
use crate::rdc::source::RdcInput;
use crate::text::show_path;
use crate::{Result, check, output};

/// Refuses, before any time goes into linking, the paths that could not be written afterwards.
pub(super) fn check_paths(destination: &Path, options: &Options) -> Result<()> {
    if let Some(depfile) = &options.depfile {
        output::check_holds_no_code(depfile).within(|| "the depfile")?;
        if output::identity(depfile) == output::identity(destination) {
            bail!("the depfile {} is also the output", show_path(depfile));
        }
    }
    if options.dry_run {
        return Ok(());
    }

    if let Some(depfile) = &options.depfile {
        output::check_writable(depfile)?;
    }
    output::check_writable(destination)
}

pub(super) fn verify_and_commit(
    session: &Session<'_>,
    inputs: &[PathBuf],
    sources: &[RdcInput],
    destination: &Path,
    contents: &Rope<'_>,
) -> Result<()> {
    let mut staged = Vec::new();
    if let Some(path) = &session.options.depfile {
        let files = sources.iter().flat_map(RdcInput::files).cloned();
        let rule = depfile::rule(destination, files.chain(session.executor.outside_files()))?;
        staged.push(Staged::write(path, &Rope::of(rule), None)?);
    }

    if session.options.verify {
        staged.push(Staged::write_checked(destination, contents, |written| {
            verify(session, inputs, destination, written)
        })?);
    } else {
        staged.push(Staged::write(destination, contents, None)?);
    }
    output::commit(&staged)
}

/// Fails if the output has a fault that the inputs lack, and warns of the faults that it inherits
/// from them.
fn verify(
    session: &Session<'_>,
    inputs: &[PathBuf],
    destination: &Path,
    contents: FileData,
) -> Result<()> {
    let inherited = check::check_output(destination, contents, inputs);
    for finding in inherited.inspect_err(|_| session.executor.forget_results())? {
        let warning = format!("as in the inputs, {} [{}]", finding.message, finding.code.name());
        session.notify(Event::Warning(&warning));
    }
    Ok(())
}
