mod contents;
mod markdown;
mod terminal;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use fatsaw::diff::{self, Options};
use fatsaw::{Error, Result};

use crate::arguments::SelectionArguments;
use crate::render;
use crate::status::Status;

/// The default number of rows in each table for a human reader, who wants only the largest changes.
const DEFAULT_ROWS: usize = 25;

/// Show how the device code of two releases differs
///
/// It shows the files, targets, bytes and kernels that were added or removed, and the kernels whose
/// registers, LDS or scratch changed. The largest changes come first. Path prefixes, and the
/// versions and hashes in the names of files and kernels, do not count as differences.
///
/// Without --code, instructions are not compared, so equal sizes do not prove equal code.
///
/// The exit status is 0 if nothing differs, 1 if something does, and 2 if anything could not be
/// read.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// The old release: a file, a folder, a wheel, or the saved output of `fatsaw list --json
    /// [--kernels]`
    old: PathBuf,
    /// The new release, in any of the same forms; it need not have the form of OLD
    new: PathBuf,
    /// Print one JSON object with all changes instead of tables
    #[arg(long, conflicts_with_all = ["markdown", "rows"])]
    json: bool,
    /// Print Markdown that fits into a comment on a pull request
    #[arg(long)]
    markdown: bool,
    /// Show at most N rows of each table [default: 25, or all rows in a pipe without --markdown]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,
    /// Do not compare kernels, which is much faster for compressed code
    #[arg(long)]
    no_kernels: bool,
    /// Count it as a difference if a kernel or a device function has different instructions
    #[arg(long, conflicts_with = "no_kernels")]
    code: bool,
    #[command(flatten)]
    selection: SelectionArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw diff libfoo.so.1.2 libfoo.so.1.3
  fatsaw diff --target sm_90 /opt/foo-1.2 /opt/foo-1.3
  fatsaw list --json --kernels foo-1.2-*.whl > released.json
  fatsaw diff --markdown released.json foo-1.3-*.whl > comment.md";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let options = Options {
            selection: self.selection.resolve()?,
            skips_kernels: self.no_kernels,
            compares_code: self.code,
        };
        let report = diff::diff(&self.old, &self.new, &options)?;

        if self.json {
            render::json(&report)?;
        } else if self.markdown {
            render::print(markdown::comment(&report, self.rows.unwrap_or(DEFAULT_ROWS)))?;
        } else {
            let default = if io::stdout().is_terminal() { DEFAULT_ROWS } else { usize::MAX };
            terminal::print(&report, self.rows.unwrap_or(default))?;
        }

        for unopened in report.old.unopened.iter().chain(&report.new.unopened) {
            render::warning(unopened.warning());
        }
        for problem in report.old.problems.iter().chain(&report.new.problems) {
            render::error(&Error::new(problem));
        }
        if !report.complete {
            Ok(Status::Failed)
        } else if report.differs {
            Ok(Status::FoundErrors)
        } else {
            Ok(Status::Fine)
        }
    }
}
