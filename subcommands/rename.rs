use clap::Args;
use fatsaw::{Edit, Result};

use crate::editing::{EditArguments, RenameArguments};
use crate::status::Status;

/// Rename sections, with their __start_ and __stop_ symbols
///
/// Those symbols and the section's relocation section are renamed too, in every member. A section
/// that has such symbols must keep a name that is a C identifier.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    renames: RenameArguments,
    #[command(flatten)]
    editing: EditArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw rename foo.o omp_offloading_entries=omp_offloading_entries_foo -o foo-private.o
  fatsaw rename --in-place libfoo.a --regex '^plugins_(.*)=foo_plugins_$1'";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let (files, renames, selection) = self.renames.resolve(false)?;
        self.editing.run(&files, &Edit::Rename(renames), selection)
    }
}
