//! What the user can set for the links of a run.

use std::ffi::OsString;
use std::path::PathBuf;

use super::build_name;
use crate::device_link::{self, FunctionPieces};

/// How a stand-in does its link.
pub struct RunSettings {
    /// About how many instructions a piece may have.
    pub piece_size: u64,
    /// When a piece is cut between its functions too.
    pub function_pieces: FunctionPieces,
    /// How many jobs of one build may run at once. By default, one for each core.
    pub jobs: Option<usize>,
    /// The limit on the estimated bytes of all running jobs of one build.
    pub max_memory: Option<u64>,
    /// The command that pieces are compiled through. It may be empty.
    pub launcher: Vec<OsString>,
    /// Where results are kept between links.
    pub cache_dir: Option<PathBuf>,
    /// The size in bytes past which the least recently used results are removed.
    pub cache_size: u64,
    /// Where the work folder is made.
    pub work_dir: Option<PathBuf>,
    /// Whether each link is done both ways, and the linker's own result is kept.
    pub compare: bool,
}

impl RunSettings {
    pub(super) fn for_executor(&self) -> device_link::ExecutorSettings {
        device_link::ExecutorSettings {
            jobs: self.jobs,
            max_memory: self.max_memory,
            launcher: self.launcher.clone(),
            cache_dir: self.cache_dir.clone(),
            cache_size: self.cache_size,
            work_dir: self.work_dir.clone(),
            build_folder: ".".into(),
            save_temps: None,
            shared_with: Some(build_name()),
        }
    }
}
