//! What a caller tells `relink`, and what it hears back.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::Serialize;

use crate::{Compress, Selection};

/// How to relink. The default needs no changes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The targets to link for. Members that it leaves out pass through unchanged.
    pub selection: Selection,
    /// What to write. By default the output's extension decides.
    pub emit: Option<Emit>,
    /// Whether HIP code may be spread over several images.
    pub split: Split,
    /// The device linker's optimisation level, 0 to 3.
    pub optimisation: u8,
    /// Into how many parts lld may cut one image for code generation.
    pub lto_partitions: u32,
    /// More arguments for every device link.
    pub linker_arguments: Vec<OsString>,
    /// How to compress the fat binaries of HIP and CUDA. Those of OpenMP have no compressed form.
    pub compress: Option<Compress>,
    /// The only LLVM installation to use.
    pub llvm: Option<PathBuf>,
    /// The only CUDA toolkit to use.
    pub cuda: Option<PathBuf>,
    /// How many device links may run at once. By default, one for each core.
    pub jobs: Option<usize>,
    /// How many bytes of memory they may be expected to need together. By default, most of what is
    /// free.
    pub max_memory: Option<u64>,
    /// The command that each device link is run through, such as `srun -n1`.
    pub launcher: Vec<OsString>,
    /// Where finished images are kept between runs.
    pub cache_dir: Option<PathBuf>,
    /// The size in bytes past which the least recently used of them are removed.
    pub cache_size: u64,
    /// Where the work folder is made. By default in `TMPDIR`, or beside the output if there is a
    /// launcher.
    pub work_dir: Option<PathBuf>,
    /// A work folder that is kept.
    pub save_temps: Option<PathBuf>,
    /// Where to write a Make rule that names all files that were read, the linkers among them.
    pub depfile: Option<PathBuf>,
    /// Whether the output must pass [`verify`](crate::check::verify) before it is put in place.
    pub verify: bool,
    /// Only plan: link nothing and write nothing.
    pub dry_run: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            emit: None,
            split: Split::Auto,
            optimisation: 2,
            lto_partitions: 1,
            linker_arguments: Vec::new(),
            compress: None,
            llvm: None,
            cuda: None,
            jobs: None,
            max_memory: None,
            launcher: Vec::new(),
            cache_dir: None,
            cache_size: 5 << 30,
            work_dir: None,
            save_temps: None,
            depfile: None,
            verify: true,
            dry_run: false,
        }
    }
}

/// The form of the output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Emit {
    /// The members stay separate, and a linker takes only those that it needs.
    Archive,
    /// One relocatable object.
    Object,
    /// Only a HIP fat binary, with one image for each target.
    FatBinary,
}

/// Whether HIP code may be spread over several images.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// As far as is safe and worth its cost.
    Auto,
    /// One image for each target, as the compiler would link it.
    None,
}

/// News from a running relink.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A line of the plan, in a dry run.
    Plan(&'a str),
    /// A command is about to run.
    Command(&'a str),
    /// Something that the user should know.
    Note(&'a str),
    /// Something that may be wrong, or what a linker said though it succeeded.
    Warning(&'a str),
    /// How far the device links are.
    #[non_exhaustive]
    Progress {
        /// How many are done.
        done: usize,
        /// How many the cache did not have.
        total: usize,
    },
}

/// What a relink did.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// How many groups of objects were linked apart.
    pub groups: usize,
    /// One for each group and target.
    pub images: usize,
    /// How many images were linked now.
    pub links: usize,
    /// How many came from the cache.
    pub cache_hits: usize,
    /// Wall time in all.
    pub seconds: f64,
    /// Wall time while device links ran.
    pub link_seconds: f64,
    /// Each image.
    pub jobs: Vec<JobSummary>,
}

/// What it took to make one image.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct JobSummary {
    /// Its group's position in the list of [`groups`](super::groups), from 0.
    pub group: usize,
    /// Its target.
    pub target: String,
    /// Wall time of its link.
    pub seconds: f64,
    /// Whether it came from the cache.
    pub cached: bool,
    /// Its size in bytes.
    pub size: usize,
}
