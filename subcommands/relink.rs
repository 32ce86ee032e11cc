use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use clap::{Args, ValueEnum, value_parser};
use fatsaw::progress::Progress;
use fatsaw::relink::{self, Emit, Event, Options, Summary};
use fatsaw::text::{count, show_path};
use fatsaw::{Error, Result};

use crate::arguments::{GroupArguments, SelectionArguments};
use crate::render;
use crate::running::Running;
use crate::status::Status;

/// Link the device code of a library once, so that any host linker can use it
///
/// Targets, features and the code object version come from the inputs. The device link uses your
/// own linker: the one in --llvm, or else one in ROCM_PATH, on PATH or in the usual install
/// locations, preferably of the version that compiled the code. The last resort is the Rust
/// toolchain's rust-lld.
///
/// The result is sealed: host code can launch its kernels, but other device code cannot call into
/// it.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    groups: GroupArguments,
    /// The output file: X.a keeps the members separate, X.o is one object, X.hipfb is only the fat
    /// binary
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The form of the output, regardless of its file name
    #[arg(long, value_name = "FORM")]
    emit: Option<OutputForm>,
    /// Write a Make rule to FILE that names every file that was read: inputs, members of thin
    /// archives and linkers
    #[arg(long, value_name = "FILE")]
    depfile: Option<PathBuf>,
    /// Define SYMBOL, so that a link with -u SYMBOL takes each input that was not in an archive
    #[arg(long, value_name = "SYMBOL")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    anchor: Option<String>,
    /// Compress the HIP and CUDA fat binaries with zstd, which needs ROCm 6.2 or a driver for CUDA
    /// 12.4
    #[arg(long)]
    compress: bool,
    /// Write the output without the checks of `fatsaw verify`
    #[arg(long)]
    no_verify: bool,
    /// Do not warn of weak device functions and indirect calls; safe if no other device code relies
    /// on them
    #[arg(long)]
    no_seal_warnings: bool,
    /// Print the groups and their commands, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Print each command
    #[arg(short, long)]
    verbose: bool,
    /// Print the time of each phase
    #[arg(long)]
    timings: bool,
    /// Print no summary and no progress
    #[arg(short, long)]
    quiet: bool,
    /// Print the summary as one JSON object, with the time of each image and piece
    #[arg(long, conflicts_with = "dry_run")]
    json: bool,
    #[command(flatten)]
    linking: Linking,
    #[command(flatten)]
    running: Running,
    /// Work in DIR, and keep the files there
    #[arg(long, value_name = "DIR", help_heading = "Running")]
    save_temps: Option<PathBuf>,
    #[command(flatten)]
    selection: SelectionArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Device link")]
struct Linking {
    /// The optimisation level
    #[arg(short = 'O', value_name = "N", default_value_t = 2, overrides_with = "optimisation")]
    #[arg(value_parser = value_parser!(u8).range(0..=3))]
    optimisation: u8,
    /// The LLVM or ROCm installation to use, or its bin folder
    #[arg(long, value_name = "DIR")]
    llvm: Option<PathBuf>,
    /// The CUDA toolkit to use, or its bin folder [default: CUDA_HOME, or the nvlink on PATH]
    #[arg(long, value_name = "DIR")]
    cuda: Option<PathBuf>,
    /// Above 1, compile HIP code in pieces even with --split none; lld's own partitions are unsafe
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    lto_partitions: u32,
    /// Pass ARG to every device link; also spelled -Xdevice-linker
    #[arg(long = "Xdevice-linker", value_name = "ARG", allow_hyphen_values = true)]
    linker_arguments: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OutputForm {
    Archive,
    Object,
    Hipfb,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw relink libfoo.a -o libfoo-linked.a
  fatsaw relink *.o --target gfx90a -O3 --cache-dir build/fatsaw-cache -o foo.o
  fatsaw relink libfoo.a --launcher 'srun -n1 -c1 --exact --mem=2G' -j 200 -o out.a";

/// Adds a second dash to `-Xdevice-linker`. Compilers spell that option with one dash, which clap
/// would read as a run of short options.
pub fn with_long_options(argument: OsString) -> OsString {
    if argument.as_bytes().starts_with(b"-Xdevice-linker") {
        OsString::from_iter(["-".into(), argument])
    } else {
        argument
    }
}

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let options = self.options()?;
        let progress = Mutex::new(None);
        let outcome = relink::relink(&self.groups.inputs, &self.output, &options, &|event| {
            self.show(event, &progress)
        });
        // The progress bar must be gone before the summary or an error is printed.
        drop(progress);

        let summary = outcome?;
        if self.json {
            render::json(&summary)?;
        } else if !self.quiet && !self.dry_run {
            render::say(self.summary_line(&summary, options.cache_dir.is_some()));
        }
        Ok(Status::Fine)
    }

    fn options(&self) -> Result<Options> {
        let mut outputs = self.depfile.iter().chain([&self.output]);
        if self.json && outputs.any(|path| fatsaw::is_standard_output(path)) {
            return Err(Error::new(
                "--json needs standard output for itself; give the other output a file",
            ));
        }

        let linking = &self.linking;
        let mut options = self.groups.resolve(&self.selection)?;
        options.emit = self.emit.map(|form| match form {
            OutputForm::Archive => Emit::Archive,
            OutputForm::Object => Emit::Object,
            OutputForm::Hipfb => Emit::FatBinary,
        });
        options.depfile.clone_from(&self.depfile);
        options.anchor.clone_from(&self.anchor);
        options.verify = !self.no_verify;
        options.dry_run = self.dry_run;
        options.warn_of_sealing = !self.no_seal_warnings;
        if self.compress {
            options.compress = Some(fatsaw::Compress::default());
        }

        options.optimisation = linking.optimisation;
        options.llvm.clone_from(&linking.llvm);
        options.cuda.clone_from(&linking.cuda);
        options.lto_partitions = linking.lto_partitions;
        options.linker_arguments.clone_from(&linking.linker_arguments);
        options.save_temps.clone_from(&self.save_temps);
        self.running.apply(&mut options)?;
        Ok(options)
    }

    fn show(&self, event: Event<'_>, progress: &Mutex<Option<Progress>>) {
        match event {
            Event::Plan(line) => drop(render::print(format!("{line}\n"))),
            Event::Command(command) if self.verbose => render::say(command),
            Event::Timing { phase, seconds, .. } if self.timings => render::timing(phase, seconds),
            Event::Note(message) => render::note(message),
            Event::Warning(message) => render::warning(message),
            Event::Progress { done, total, .. } if !self.quiet => {
                let mut progress = progress.lock().unwrap_or_else(PoisonError::into_inner);
                let start = || Progress::of_items("compiling", total, "pieces");
                progress.get_or_insert_with(start).set(done, total);
            }
            _ => {}
        }
    }

    fn summary_line(&self, summary: &Summary, has_cache: bool) -> String {
        let hits = if has_cache {
            format!(", {} linked, {}", summary.links, count(summary.cache_hits, "cache hit"))
        } else {
            String::new()
        };
        let mut pieces = String::new();
        if summary.pieces.len() > summary.images {
            let compiled = summary.pieces.iter().filter(|piece| !piece.cached).count();
            pieces = format!(", {compiled} of {} pieces compiled", summary.pieces.len());
        }
        format!(
            "{}: {} in {}{hits}{pieces}, {:.2} s",
            show_path(&self.output),
            count(summary.images, "image"),
            count(summary.groups, "group"),
            summary.seconds
        )
    }
}
