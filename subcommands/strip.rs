use std::path::PathBuf;

use clap::Args;
use fatsaw::{Edit, Result};

use crate::arguments::SelectionArguments;
use crate::editing::EditArguments;
use crate::status::Status;

/// Remove the device code that is not linked yet
///
/// This removes the bundle sections of clang's old driver and the excluded offloading sections of
/// its new driver. Finished images stay. An early link by clang 15 or 16 leaves both linked and
/// unlinked code in its output, and the next rdc link fails on the unlinked code.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Objects and archives
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    editing: EditArguments,
    #[command(flatten)]
    selection: SelectionArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw strip --in-place alpha.o beta.o
  fatsaw strip libfoo.a --target gfx908 -o libfoo-gfx90a.a
  fatsaw strip libfoo.a --dry-run";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        self.editing.run(&self.files, &Edit::Strip, self.selection.resolve()?)
    }
}
