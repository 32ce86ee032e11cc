use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use fatsaw::text::{quote, show_path};
use fatsaw::{Edit, Error, Placement, Result};

use crate::arguments::SelectionArguments;
use crate::editing::EditArguments;
use crate::{Status, render};

/// Move fat binaries out of relocation range, so that a link past 2 GiB succeeds
///
/// For GNU ld this writes a linker script, and prints the flag that makes the link use it. For lld
/// it marks the fat binaries' sections as large. Neither works with mold: use `fatsaw prune` there.
///
/// Give all inputs that hold fat binaries. One that code refers to directly has to stay in range,
/// and its section gets the suffix .near.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// The objects and archives of the link
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The linker that will link them
    #[arg(long)]
    linker: Linker,
    /// Where the script for bfd goes, also given as -o FILE.ld [default: fatsaw-place.ld beside the
    /// first result]
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    #[command(flatten)]
    editing: EditArguments,
    #[command(flatten)]
    selection: SelectionArguments,
}

#[derive(Clone, Copy, ValueEnum)]
enum Linker {
    /// GNU ld; lld takes its script too
    Bfd,
    /// lld 17 or later, on x86-64
    Lld,
}

const SCRIPT_NAME: &str = "fatsaw-place.ld";

const EXAMPLES: &str = "\
Examples:
  fatsaw place libbig.a --linker lld --in-place
  fatsaw place libbig.a --linker bfd --script big.ld && c++ main.o libbig.a -Wl,-T,big.ld";

impl Arguments {
    pub fn run(mut self) -> Result<Status> {
        let selection = self.selection.resolve()?;
        if matches!(self.linker, Linker::Lld) {
            if self.script.is_some() {
                return Err(Error::new(
                    "--linker lld writes no script; lld also takes that of --linker bfd",
                ));
            }
            let status =
                self.editing.run(&self.files, &Edit::Place(Placement::LargeFlag), selection)?;
            render::note(
                "an executable that is not position-independent also needs -Wl,-z,lrodata-after-bss",
            );
            return Ok(status);
        }
        let is_script = |path: &mut PathBuf| {
            path.extension().is_some_and(|extension| extension == "ld" || extension == "lds")
        };
        let named = self.script.or_else(|| self.editing.output.take_if(is_script));
        let (script, place): (PathBuf, fn(PathBuf) -> Placement) =
            match (named, self.editing.folder(&self.files[0])) {
                (Some(script), None) => {
                    // No input is written, so this only lets the run go ahead.
                    self.editing.in_place = true;
                    (script, Placement::OnlyScript)
                }
                (None, None) if !self.editing.uses_stdout() => {
                    return Err(Error::new("say where the linker script goes: --script FILE"));
                }
                (named, folder) => (
                    named.unwrap_or_else(|| folder.unwrap_or(Path::new("")).join(SCRIPT_NAME)),
                    Placement::Script,
                ),
            };
        let flag = format!("-Wl,-T,{}", quote(&script));
        let prints_flag = !self.editing.uses_stdout() && !fatsaw::is_standard_output(&script);
        let report =
            self.editing.edit(&self.files, &Edit::Place(place(script.clone())), selection)?;
        crate::editing::print(&report)?;
        if prints_flag {
            render::note(format_args!(
                "wrote {}; the link needs the flag that follows",
                show_path(&script)
            ));
            render::print(flag + "\n")?;
        }
        Ok(Status::Fine)
    }
}
