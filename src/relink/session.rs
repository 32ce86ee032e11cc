//! What the passes of one relink share: its options, its tools and its executor.

use std::path::Path;

use super::{Event, Options};
use crate::device_link::{Executor, Settings};
use crate::toolchain::{Cuda, Llvm};
use crate::{Result, output};

pub(super) struct Session<'r> {
    pub options: &'r Options,
    pub llvm: Llvm,
    pub cuda: Cuda,
    pub executor: Executor<'r>,
}

impl<'r> Session<'r> {
    pub fn new(
        options: &'r Options,
        destination: &Path,
        notify: &'r (dyn Fn(Event<'_>) + Sync),
    ) -> Result<Self> {
        let work_dir = match &options.work_dir {
            Some(folder) => folder.clone(),
            None if options.launcher.is_empty() => std::env::temp_dir(),
            // Other nodes see the build folder, and seldom this node's TMPDIR.
            None => output::folder_of(destination).to_owned(),
        };
        let settings = Settings {
            jobs: options.jobs,
            max_memory: options.max_memory,
            launcher: options.launcher.clone(),
            cache_dir: options.cache_dir.clone(),
            cache_size: options.cache_size,
            work_dir,
            save_temps: options.save_temps.clone(),
        };
        Ok(Self {
            options,
            llvm: Llvm::new(options.llvm.clone()),
            cuda: Cuda::new(options.cuda.clone()),
            executor: Executor::new(settings, notify)?,
        })
    }

    pub fn notify(&self, event: Event<'_>) {
        (self.executor.notify)(event);
    }
}
