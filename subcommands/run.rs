use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use fatsaw::Result;
use fatsaw::run::{self, Ending, Report};
use fatsaw::text::{count, quote};

use crate::arguments::PieceArguments;
use crate::running::{PIECE_SIZE, Running, absolute};
use crate::status::Status;
use crate::{render, stand_in};

/// Run a build with faster AMDGPU device links, and no other change
///
/// Every device link of HIP bitcode that COMMAND or its children start is compiled in parallel
/// pieces, on the lld that clang would have used and with clang's options. Pieces are cached, so
/// after an edit only those that changed are compiled. The program means what it meant before.
///
/// All other links pass through untouched. The exit status is that of COMMAND.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// The build or the link, with its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, required_unless_present = "install")]
    command: Vec<OsString>,
    /// Run nothing, but put the stand-ins for lld into DIR, for use in COMPILER_PATH
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    install: Option<PathBuf>,
    /// Print each command of a device link, its phases, and why it passes through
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
        variables.push((PIECE_SIZE, self.pieces.piece_size.to_string().into()));
        if self.verbose {
            variables.push((stand_in::VERBOSE, "1".into()));
        }
        match run::run(&self.command, variables)? {
            Ending::Finished(status, report) => {
                if !self.quiet {
                    render::say(format_args!("fatsaw: {}", summary(&report, status.success())));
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

fn summary(report: &Report, has_succeeded: bool) -> String {
    let Report { linked, pieces, cached, seconds, host_links, .. } = *report;
    if linked == 0 && report.passed_through.is_empty() {
        let reason = if !has_succeeded {
            "the command failed before any"
        } else if host_links > 0 {
            "the code that was linked is probably not built with -fgpu-rdc for an AMD GPU"
        } else {
            "either all was up to date, or nothing is built with -fgpu-rdc for an AMD GPU, or the \
             build resets COMPILER_PATH or gives clang another lld with -B"
        };
        return format!("no device link came by; {reason}");
    }

    let mut line = format!("{} made faster", count(linked, "device link"));
    if linked > 0 {
        let pieces = count(pieces, "piece");
        line += &format!(" ({cached} of {pieces} from the cache, {seconds:.2} s)");
    }
    let mut reasons = Vec::from_iter(
        report.passed_through.iter().map(|(reason, links)| format!("{links} with {reason}")),
    );
    if host_links > 0 {
        reasons.push(count(host_links, "host link"));
    }
    if !reasons.is_empty() {
        line += &format!("; passed through: {}", reasons.join(", "));
    }
    line
}
