use std::path::PathBuf;

use clap::Args;
use fatsaw::{Edit, Result, Selection};

use crate::editing::EditArguments;
use crate::status::Status;

/// Give early-linked objects and archives offload names of their own
///
/// Each FILE is one early-linked group. Its fat binary and handle, cuids, dummy entries and entry
/// sections are renamed where they would clash with another group or with a later device link.
/// Other duplicate symbols are reported and left alone. A second run changes nothing.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Early-linked objects and archives
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    editing: EditArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw dedupe --in-place alpha.o libbeta.a
  fatsaw dedupe alpha.o beta.o --dry-run";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        self.editing.run(&self.files, &Edit::Dedupe, Selection::default())
    }
}
