use std::path::PathBuf;

use clap::Args;
use fatsaw::{Result, Unsupported};

use crate::arguments::{SelectionArguments, open_all};
use crate::render;
use crate::status::Status;

/// Print device bitcode as text (needs the cargo feature `llvm`)
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Objects and archives with relocatable device code, or bitcode files
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Merge the modules of each target into one, and verify it
    #[arg(long)]
    link: bool,
    #[command(flatten)]
    selection: SelectionArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw ir libfoo.a --member solver --target gfx90a
  fatsaw ir --link libfoo.a --target gfx90a > foo.ll";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let inputs = open_all(&self.inputs)?;
        let selection = self.selection.resolve()?;
        render::unsupported(&Unsupported::find(&inputs, &selection));
        render::print(fatsaw::ir(&inputs, &selection, self.link)?)?;
        Ok(Status::Fine)
    }
}
