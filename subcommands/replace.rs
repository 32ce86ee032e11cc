use std::path::PathBuf;

use clap::Args;
use fatsaw::{Edit, Replace, Result};

use crate::arguments::SelectionArguments;
use crate::editing::EditArguments;
use crate::status::Status;

/// Swap one device image for another
///
/// The new image replaces the one selected image that has the same format and target, and is
/// compressed in the same way. In a shared library or an executable, the new image has to fit into
/// the existing space.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// An object, archive, shared library, executable or container
    file: PathBuf,
    /// The new code object, cubin, PTX, bitcode or SPIR-V
    #[arg(long, value_name = "IMAGE")]
    with: PathBuf,
    /// Only the images of the Nth fat binary of a member, from 0, as `list --json` numbers them
    #[arg(long, value_name = "N")]
    fat_binary: Option<usize>,
    #[command(flatten)]
    editing: EditArguments,
    #[command(flatten)]
    selection: SelectionArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw replace libfoo.so --target gfx90a --with tuned.hsaco -o libfoo-tuned.so
  fatsaw replace libfoo.a --member '^gemm' --with gemm.sm_90.cubin --in-place";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let mut replace = Replace::default();
        replace.image = self.with;
        replace.fat_binary = self.fat_binary;
        self.editing.run(&[self.file], &Edit::Replace(replace), self.selection.resolve()?)
    }
}
