use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use fatsaw::text::{quote, show_path};
use fatsaw::{Edit, Error, Placement, Result, Selection};

use crate::arguments::SelectionArguments;
use crate::editing::EditArguments;
use crate::render;
use crate::status::Status;

/// Move fat binaries out of relocation range, so that a link past 2 GiB succeeds
///
/// For GNU ld this writes a linker script, and prints the flag that makes the link use it. For lld
/// it marks the fat binaries' sections as large. Neither works with mold: use `fatsaw prune` there.
///
/// Give all inputs that hold fat binaries. A fat binary that code refers to directly has to stay in
/// range, and its section gets the suffix .near.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// The objects and archives of the link
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The linker that will link them
    #[arg(long)]
    linker: LinkerChoice,
    /// Where to write the linker script for --linker bfd; -o FILE.ld does the same [default:
    /// fatsaw-place.ld beside the first result]
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    #[command(flatten)]
    editing: EditArguments,
    #[command(flatten)]
    selection: SelectionArguments,
}

#[derive(Clone, Copy, ValueEnum)]
enum LinkerChoice {
    /// GNU ld; lld accepts the same script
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
    pub fn run(self) -> Result<Status> {
        let selection = self.selection.resolve()?;
        match self.linker {
            LinkerChoice::Lld => self.mark_sections_large(selection),
            LinkerChoice::Bfd => self.write_script(selection),
        }
    }

    fn mark_sections_large(self, selection: Selection) -> Result<Status> {
        if self.script.is_some() {
            return Err(Error::new(
                "--linker lld writes no script; lld also accepts the script from --linker bfd",
            ));
        }

        let status =
            self.editing.run(&self.files, &Edit::Place(Placement::LargeFlag), selection)?;
        render::note(
            "an executable that is not position-independent also needs -Wl,-z,lrodata-after-bss",
        );
        Ok(status)
    }

    fn write_script(mut self, selection: Selection) -> Result<Status> {
        let (script, placement) = self.choose_script()?;
        let prints_flag = !self.editing.uses_stdout() && !fatsaw::is_standard_output(&script);

        let report = self.editing.edit(&self.files, &Edit::Place(placement), selection)?;
        crate::editing::print(&report)?;
        if prints_flag {
            let path = show_path(&script);
            render::note(format_args!("wrote {path}; the link needs the flag that follows"));
            render::print(format!("-Wl,-T,{}\n", quote(&script)))?;
        }
        Ok(Status::Fine)
    }

    /// Returns where the script goes, and whether the inputs are edited too. `-o FILE.ld` names the
    /// script, so it is then taken out of the arguments for the results.
    fn choose_script(&mut self) -> Result<(PathBuf, Placement)> {
        let named = match &self.script {
            Some(script) => Some(script.clone()),
            None => self.editing.output.take_if(|output| is_linker_script(output)),
        };

        let script = match (named, self.editing.folder(&self.files[0])) {
            (Some(script), None) => {
                // An edit needs a destination, although this edit writes only the script.
                self.editing.in_place = true;
                return Ok((script.clone(), Placement::OnlyScript(script)));
            }
            (Some(script), Some(_)) => script,
            (None, Some(folder)) => folder.join(SCRIPT_NAME),
            (None, None) if self.editing.uses_stdout() => PathBuf::from(SCRIPT_NAME),
            (None, None) => {
                return Err(Error::new("say where the linker script goes: --script FILE"));
            }
        };
        Ok((script.clone(), Placement::Script(script)))
    }
}

fn is_linker_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "ld" || extension == "lds")
}
