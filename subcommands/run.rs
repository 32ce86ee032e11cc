use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use fatsaw::Result;
use fatsaw::run::{self, Ending};
use fatsaw::text::quote;

use crate::arguments::PieceArguments;
use crate::running::{Running, absolute};
use crate::status::Status;
use crate::{render, run_report, stand_in};

/// Run a build with faster AMDGPU device links, and no other change
///
/// Every device link of HIP or OpenMP bitcode that COMMAND or its children start is compiled in
/// parallel pieces, with the lld that clang would have used and with clang's options. Pieces are
/// cached, so after an edit only the pieces that changed are compiled. The program behaves as it
/// did before.
///
/// All other links pass through untouched. The exit status is that of COMMAND.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// The build or the link, with its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "install")]
    command: Vec<OsString>,
    /// Run nothing, but put the stand-ins for lld and clang's tools into DIR, for use in
    /// COMPILER_PATH
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    install: Option<PathBuf>,
    /// Do each device link both ways, keep the linker's own result, and report the times and each
    /// kernel whose registers, LDS, scratch or OpenMP mode are worse in pieces
    #[arg(long, conflicts_with = "install")]
    compare: bool,
    /// Report the time of each phase of each device link, and its slowest pieces
    #[arg(long, conflicts_with = "install")]
    timings: bool,
    /// Print the commands and phases of each device link, and the reason if a link passes through
    #[arg(short, long)]
    verbose: bool,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    pieces: PieceArguments,
    #[command(flatten)]
    running: Running,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw run make -j16
  fatsaw run cmake --build build
  fatsaw run --cache-size 20G hipcc -fgpu-rdc *.o -o app
  rm app && fatsaw run --compare --cache-dir= make app
  fatsaw run --install /opt/fatsaw/linkers";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        if let Some(folder) = self.install {
            run::install(&folder)?;
            let folder = quote(absolute(folder)?);
            render::print(format!(
                "export COMPILER_PATH={folder}${{COMPILER_PATH:+:$COMPILER_PATH}}\n"
            ))?;
            return Ok(Status::Fine);
        }

        let mut variables = self.running.as_variables()?;
        variables.extend(self.pieces.as_variables());
        let switches = [
            (stand_in::VERBOSE, self.verbose),
            (stand_in::COMPARE, self.compare),
            (stand_in::TIMINGS, self.timings),
        ];
        for (variable, _) in switches.into_iter().filter(|&(_, is_on)| is_on) {
            variables.push((variable, "1".into()));
        }
        match run::run(&self.command, variables, |warning| render::warning(warning))? {
            Ending::Finished(status, report) => {
                report.timings.iter().for_each(render::say);
                for comparison in &report.compared {
                    render::say(run_report::comparison(comparison));
                }
                if !self.quiet {
                    render::say(run_report::summary(&report, status.success()));
                }
                run::exit_as(status)
            }
            Ending::NotStarted(status, error) => {
                render::error(&error);
                std::process::exit(status.into())
            }
        }
    }
}
