use std::path::PathBuf;

use clap::Args;
use fatsaw::{Result, Runtime, check};

use crate::arguments::{SelectionArguments, TargetList, parse_size};
use crate::findings::ReportArguments;
use crate::status::Status;

/// Find, without a GPU, what would link cleanly and then fail on the GPU
///
/// Checks that containers and archive indexes are sound, that each kernel and variable which the
/// host registers is in its own image for every target, and that early-linked groups share no
/// handle and split no variable. What cannot be checked is reported as skipped.
///
/// The objects and archives are treated as the inputs of one link. Each shared library and
/// executable is checked by itself, and so is each file of a folder or wheel. The exit status is 1
/// if an error is found, and 2 if a file cannot be read.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Objects, archives, shared libraries, executables, containers, images, folders or wheels
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// This GPU must find code to load in each fat binary; gfx90a stands for all its xnack and
    /// sramecc modes, and 90-real does not accept PTX
    #[arg(long, value_name = "ID")]
    require_target: Vec<TargetList>,
    /// There must be no code for this target
    #[arg(long, value_name = "ID")]
    forbid_target: Vec<TargetList>,
    /// This release of the CUDA driver or of ROCm, like cuda-12.2 or rocm-6.1, must load the code
    /// of the required targets, or of all targets if none is required
    #[arg(long, value_name = "RELEASE", value_delimiter = ',')]
    require_runtime: Vec<Runtime>,
    /// There must be no relocatable device code
    #[arg(long)]
    no_rdc: bool,
    /// No file, folder or wheel may have more than SIZE of device code, measured as stored
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// The images must be those of a saved `fatsaw list --json`, whatever their sizes
    #[arg(long, value_name = "LIST.json")]
    expect: Option<PathBuf>,
    /// Check each file by itself, for files that are never linked together
    #[arg(long)]
    separately: bool,
    #[command(flatten)]
    report: ReportArguments,
    #[command(flatten)]
    selection: SelectionArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw verify main.o libalpha.a libbeta.a
  fatsaw verify libfoo.so --require-target gfx90a,gfx942 --no-rdc --max-size 500M
  fatsaw verify dist/foo-*.whl --require-target sm_80,sm_90 --max-size 90M
  fatsaw verify dist/foo-*.whl --require-target sm_90 --require-runtime cuda-12.2
  fatsaw verify libfoo.a --expect images.json --junit report.xml --deny-warnings";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let mut options = self.report.options()?;
        options.required_targets = TargetList::join(&self.require_target);
        options.forbidden_targets = TargetList::join(&self.forbid_target);
        options.required_runtimes = self.require_runtime;
        options.no_rdc = self.no_rdc;
        options.max_size = self.max_size;
        options.expected = self.expect;
        options.separately = self.separately;
        options.selection = self.selection.resolve()?;

        self.report.conclude("verify", &check::verify(&self.files, &options)?)
    }
}
