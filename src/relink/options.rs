//! The options of `relink`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::device_link::FunctionPieces;
use crate::device_link::{DEFAULT_PIECE_SIZE, ExecutorSettings, is_partitions_option};
use crate::rdc::Emit;
use crate::{Compress, Selection};

/// How to relink. The defaults are usable as they are.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The targets to link for. Members outside the selection pass through unchanged.
    pub selection: Selection,
    /// What to write. By default the output's extension decides.
    pub emit: Option<Emit>,
    /// Whether HIP code may be spread over several images, and code for AMD GPUs compiled in
    /// pieces.
    pub split: Split,
    /// The approximate limit on a piece's instructions. Kernels that cannot be separated may exceed
    /// it.
    pub piece_size: u64,
    /// When to split a piece further into function pieces.
    pub function_pieces: FunctionPieces,
    /// The device linker's optimisation level, 0 to 3.
    pub optimisation: u8,
    /// Above 1, HIP images are compiled in pieces even with [`Split::None`]. lld's own partitions
    /// are never used, since they can give a kernel too few registers.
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
    /// The limit in bytes on the estimated memory of all running device links. By default, most of
    /// the free memory.
    pub max_memory: Option<u64>,
    /// The command that each device link is run through, such as `srun`.
    pub launcher: Vec<OsString>,
    /// Where compiled pieces and images are kept between runs.
    pub cache_dir: Option<PathBuf>,
    /// The cache size in bytes above which the least recently used entries are removed.
    pub cache_size: u64,
    /// Where the work folder is made. By default in `TMPDIR`, or beside the output if there is a
    /// launcher.
    pub work_dir: Option<PathBuf>,
    /// A work folder whose intermediate files are kept after the run.
    pub save_temps: Option<PathBuf>,
    /// Where to write a Make rule that names all files that were read, the linkers among them.
    pub depfile: Option<PathBuf>,
    /// A symbol to define, by which a link can take every input that was not in an archive.
    pub anchor: Option<String>,
    /// Whether the output must pass [`verify`](crate::check::verify) before it is put in place.
    pub verify: bool,
    /// Whether to warn of weak functions and indirect calls, which later device code cannot use.
    pub warn_of_sealing: bool,
    /// Whether to stop after planning, so that nothing is linked or written.
    pub dry_run: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            emit: None,
            split: Split::Auto,
            piece_size: DEFAULT_PIECE_SIZE,
            function_pieces: FunctionPieces::Auto,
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
            anchor: None,
            verify: true,
            warn_of_sealing: true,
            dry_run: false,
        }
    }
}

impl Options {
    /// Returns the settings for the device links of a build in `build_folder`.
    pub(crate) fn settings(&self, build_folder: &Path) -> ExecutorSettings {
        ExecutorSettings {
            jobs: self.jobs,
            max_memory: self.max_memory,
            launcher: self.launcher.clone(),
            cache_dir: self.cache_dir.clone(),
            cache_size: self.cache_size,
            work_dir: self.work_dir.clone(),
            build_folder: build_folder.to_owned(),
            // A dry run writes nothing.
            save_temps: if self.dry_run { None } else { self.save_temps.clone() },
            shared_with: None,
        }
    }

    pub(super) fn asks_for_partitions(&self) -> bool {
        self.lto_partitions > 1
            || self.linker_arguments.iter().any(|argument| is_partitions_option(argument))
    }
}

/// Whether HIP code may be spread over several images, and code for AMD GPUs compiled in pieces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// Splits wherever that is safe and worth the cost.
    Auto,
    /// One image for each target, from one link, as the compiler would make it.
    None,
}
