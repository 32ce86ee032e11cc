//! One call that a compiler has made to a stand-in.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Instant;

use super::compare::LinkComparison;
use super::in_pieces::{Notify, PieceLinker};
use super::link_line::{self, LinkLine};
use super::outcome::{FinishedLink, LinkOutcome};
use super::settings::RunSettings;
use super::{bundler, log, real_tool, wrapper};
use crate::error::{Within, error};
use crate::format::bytes::Rope;
use crate::output::{self, Staged};
use crate::text::show_path;
use crate::toolchain::{Command, LlvmTool, Tool};
use crate::{Error, Result};

/// The program that a stand-in takes the place of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StandIn {
    /// `lld` or `ld.lld`.
    Linker,
    /// `clang-offload-bundler`.
    Bundler,
    /// `clang-linker-wrapper`.
    Wrapper,
}

/// The command line that a stand-in was started with.
pub struct Invocation {
    /// The program that fatsaw was started as.
    pub stand_in: StandIn,
    /// The real program.
    pub(super) tool: PathBuf,
    pub(super) arguments: Vec<OsString>,
}

impl Invocation {
    /// Finds the real program for `name`, which is the name that the stand-in was started by.
    pub fn new(name: &Path, arguments: Vec<OsString>) -> Result<Self> {
        let name = name.file_name().unwrap_or_default();
        let stand_in = match name.to_str() {
            Some(bundler::NAME) => StandIn::Bundler,
            Some(wrapper::NAME) => StandIn::Wrapper,
            _ => StandIn::Linker,
        };
        Ok(Self { stand_in, tool: real_tool::find(name)?, arguments })
    }

    /// Whether lld's `words`, which are its arguments with response files expanded, are for an AMD
    /// GPU.
    pub fn is_device_link(words: &[OsString]) -> bool {
        link_line::is_for_amdgpu(words)
    }

    pub(super) fn command(&self) -> Command {
        Command::new(&self.tool).with(&self.arguments)
    }

    /// Replaces this process with the real program, with the original arguments. Returns only if
    /// that fails.
    pub fn pass_through(&self) -> Error {
        error!("cannot run {}: {}", show_path(&self.tool), self.command().exec(&[]))
    }

    /// Does the same as [`Self::pass_through`] for a link that is already in the log, so that
    /// stand-ins which the real program starts do not count it again.
    pub fn pass_through_uncounted(&self) -> Error {
        let cause = self.command().exec(&[(log::LOGS, OsString::new())]);
        error!("cannot run {}: {cause}", show_path(&self.tool))
    }

    /// Does the link of `words`, and writes nothing unless the outcome is `Linked`. `None` means
    /// that a wrapper has no device link of its own to do.
    pub fn link(
        &self,
        words: &[OsString],
        settings: &RunSettings,
        notify: Notify<'_>,
    ) -> Option<LinkOutcome> {
        surviving_panic(|| match self.stand_in {
            StandIn::Wrapper => self.link_in_wrapper(words, settings, notify).transpose(),
            _ => Some(self.link_as_lld(words, settings, notify)),
        })
    }

    fn link_as_lld(
        &self,
        words: &[OsString],
        settings: &RunSettings,
        notify: Notify<'_>,
    ) -> std::result::Result<FinishedLink, LinkOutcome> {
        let start = Instant::now();
        let line = LinkLine::parse(words)?;
        let lld = probe_lld(&self.tool)?;
        let linked =
            PieceLinker { lld, settings, notify, start, can_link_whole: true }.link(&line)?;
        output::commit(&[Staged::write(&line.output, &Rope::of(&linked.image), None)?])?;
        Ok(linked)
    }

    /// Repeats the link of [`Self::link`] with the real program, whose output replaces fatsaw's.
    /// There is no comparison if the real program fails.
    pub fn link_again_and_compare(
        &self,
        linked: &FinishedLink,
    ) -> Result<(ExitStatus, Option<Result<LinkComparison>>)> {
        let _ = std::fs::remove_file(&linked.output);
        let start = Instant::now();
        let status = self.run_uncounted(self.command())?;
        let seconds = start.elapsed().as_secs_f64();
        Ok((status, status.success().then(|| LinkComparison::new(linked, seconds))))
    }

    pub(super) fn run_uncounted(&self, command: Command) -> Result<ExitStatus> {
        let status = command.run_in_foreground(&[(log::LOGS, OsString::new())]);
        status.within(|| format!("cannot run {}", show_path(&self.tool)))
    }
}

pub(super) fn probe_lld(path: &Path) -> Result<Arc<Tool>> {
    LlvmTool::Lld
        .probe(path)
        .map(Arc::new)
        .ok_or_else(|| error!("{} is not a working lld", show_path(path)))
}

/// Turns a panic in `link` into a failure, since a bug in fatsaw must not fail a link that the real
/// linker can do.
fn surviving_panic(
    link: impl FnOnce() -> Option<std::result::Result<FinishedLink, LinkOutcome>>,
) -> Option<LinkOutcome> {
    match catch_unwind(AssertUnwindSafe(link)) {
        Ok(result) => result.map(|it| {
            it.map_or_else(|outcome| outcome, |linked| LinkOutcome::Linked(linked.into()))
        }),
        Err(_) => Some(LinkOutcome::Failed(error!("fatsaw panicked, which is a bug"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_leaves_the_link_to_the_real_linker() {
        assert!(matches!(surviving_panic(|| panic!("on purpose")), Some(LinkOutcome::Failed(_))));
    }
}
