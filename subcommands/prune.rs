use std::path::PathBuf;

use clap::Args;
use fatsaw::{Edit, Prune, Result};

use crate::arguments::{SelectionArguments, TargetList};
use crate::compress::CompressionArguments;
use crate::editing::EditArguments;
use crate::status::Status;

/// Drop the images that your GPUs would not load
///
/// Each fat binary keeps what the runtime would choose from it: the GPU's own code, else an older
/// cubin that it runs or a generic target, else PTX or SPIR-V. A fat binary that has nothing for
/// any of the GPUs is reported and left whole. Images outside the selection stay.
///
/// Shared libraries and executables shrink too, and no code or data in them moves. A fat binary
/// that something other than a wrapper refers to stays as it is.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
#[command(mut_group("compression", |group| group.requires("compress")))]
pub struct Arguments {
    /// Objects, archives, shared libraries, executables, containers, wheels or folders
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The GPUs that must still work, like sm_90,gfx90a or "8.0;9.0+PTX"; gfx90a:xnack- is that GPU
    /// in one mode
    #[arg(long, required = true, value_name = "ID")]
    keep: Vec<TargetList>,
    /// Also keep all PTX and SPIR-V, which can be compiled for other GPUs
    #[arg(long)]
    keep_ptx: bool,
    /// Empty the fat binaries that have nothing for these GPUs
    #[arg(long)]
    allow_empty: bool,
    /// In a folder or wheel, leave out each file that is only device code and serves none of these
    /// GPUs
    #[arg(long)]
    remove_files: bool,
    /// Also compress the remaining images, as `compress` would, in the same rewrite
    #[arg(long)]
    compress: bool,
    #[command(flatten)]
    compression: CompressionArguments,
    #[command(flatten)]
    editing: EditArguments,
    #[command(flatten)]
    selection: SelectionArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw prune libcusparse.so.12 --keep sm_80,sm_90 --out-dir small
  fatsaw prune libfoo.a libbar.so --keep gfx90a --in-place
  fatsaw prune libnccl.so.2 --keep sm_90 --compress --level 19 --in-place
  fatsaw prune foo-1.0-py3-none-any.whl --keep sm_100 --remove-files --out-dir sm_100
  fatsaw prune libfoo.so --keep sm_90 --keep-ptx --dry-run";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let mut prune = Prune::default();
        prune.keep = TargetList::join(&self.keep);
        prune.keep_portable = self.keep_ptx;
        prune.allow_empty = self.allow_empty;
        prune.remove_files = self.remove_files;
        if self.compress {
            prune.compress = Some(self.compression.resolve());
        }
        self.editing.run(&self.files, &Edit::Prune(prune), self.selection.resolve()?)
    }
}
