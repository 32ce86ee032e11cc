use clap::Args;
use fatsaw::{Edit, Result};

use crate::editing::{EditArguments, RenameArguments};
use crate::status::Status;

/// Rename symbols
///
/// Definitions, references and COMDAT signatures change together, in every member. Give the mangled
/// names, as the linker sees them.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    renames: RenameArguments,
    /// Append _SUFFIX to every offload entry section, its __start_ and __stop_ symbols and its
    /// dummy entry
    #[arg(long, value_name = "SUFFIX")]
    entries: Option<String>,
    #[command(flatten)]
    editing: EditArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw redefine --in-place foo.o __hip_fatbin=foo_fatbin __hip_gpubin_handle=foo_handle
  fatsaw redefine libfoo.a --regex '^solve_(.*)=v2_solve_$1' -o libfoo2.a
  fatsaw redefine libfoo.a --map renames.txt --out-dir renamed
  fatsaw redefine --in-place foo.o --entries foo";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let (files, mut renames, selection) = self.renames.resolve(self.entries.is_some())?;
        self.entries.iter().try_for_each(|suffix| renames.add_entry_suffix(suffix))?;
        self.editing.run(&files, &Edit::Redefine(renames), selection)
    }
}
