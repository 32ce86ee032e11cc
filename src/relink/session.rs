//! What the passes of one relink share: its options, its tools and its executor.

use std::path::Path;

use super::options::Options;
use crate::device_link::{Event, Executor};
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
        let settings = options.settings(output::folder_of(destination));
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
