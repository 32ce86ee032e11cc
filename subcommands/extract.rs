use std::path::PathBuf;

use clap::Args;
use fatsaw::text::{count, show_path};
use fatsaw::{ExtractOptions, Result};

use crate::arguments::{SelectionArguments, open_all};
use crate::render;
use crate::status::Status;

/// Write device images to a folder, decompressed, with a manifest.json
///
/// Files are named after their member and target. Nothing is written unless all images can be read.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Files with device code, or URIs from `list --uri`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The folder to write into, or - to send a single image to standard output
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Add the host objects, so that `fatsaw relink DIR` can link the folder
    #[arg(long)]
    host: bool,
    /// Also search ordinary data sections for containers
    #[arg(long)]
    scan: bool,
    #[command(flatten)]
    selection: SelectionArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw extract libfoo.so --target gfx90a -o images
  fatsaw extract foo.o --target gfx90a -o - | llvm-dis
  fatsaw extract --host libfoo.a -o foo && fatsaw relink foo -o libfoo-linked.a";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let mut options = ExtractOptions::default();
        options.selection = self.selection.resolve()?;
        options.hosts = self.host;
        options.scan = self.scan;

        let inputs = open_all(&self.files)?;
        let images =
            fatsaw::extract_and_warn(&inputs, &self.output, &options, render::unsupported)?;
        if !fatsaw::is_standard_output(&self.output) {
            render::say(format_args!("{}: {}", show_path(&self.output), count(images, "image")));
        }
        Ok(Status::Fine)
    }
}
