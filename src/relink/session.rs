//! What the passes of one relink share: its options, its tools and its work folder.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use super::cache::Cache;
use super::recipe::{Kitchen, Recipe};
use super::schedule::{self, Limits};
use super::{Event, Options, memory};
use crate::error::Within;
use crate::interrupt::Temporary;
use crate::text::show_path;
use crate::toolchain::{Command, Cuda, Llvm, Runner};
use crate::{Error, Result, output, parallel};

pub(super) struct Session<'r> {
    pub options: &'r Options,
    pub llvm: Llvm,
    pub cuda: Cuda,
    pub notify: &'r (dyn Fn(Event<'_>) + Sync),
    cache: Option<Cache>,
    folder: PathBuf,
    _removal: Option<Temporary>,
    jobs_started: AtomicUsize,
    outside_files: Mutex<BTreeSet<PathBuf>>,
}

/// A recipe, and what is known about running it.
pub(super) struct Job<'a> {
    pub recipe: Recipe<'a>,
    /// An estimate of its size.
    pub instructions: u64,
    /// Gives a better account of a failure than the tool's own, where it can.
    pub explain: Box<dyn Fn(Error) -> Error + Send + Sync + 'a>,
}

pub(super) struct Done {
    pub data: Vec<u8>,
    pub seconds: f64,
    pub cached: bool,
}

/// Where and how a batch of jobs runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Batch {
    /// Through the launcher, with progress, and kept in the cache.
    DeviceLinks,
    /// On this machine, and kept in the cache.
    Compilations,
    /// On this machine, and too cheap for their size to be worth keeping.
    HostLinks,
}

impl<'a> From<Recipe<'a>> for Job<'a> {
    fn from(recipe: Recipe<'a>) -> Self {
        Self { recipe, instructions: 0, explain: Box::new(|error| error) }
    }
}

impl<'r> Session<'r> {
    pub fn new(
        options: &'r Options,
        destination: &Path,
        notify: &'r (dyn Fn(Event<'_>) + Sync),
    ) -> Result<Self> {
        let (folder, removal) = match &options.save_temps {
            Some(kept) => (kept.clone(), None),
            None => {
                // Other nodes see the build folder, and seldom this node's TMPDIR.
                let default = if options.launcher.is_empty() {
                    std::env::temp_dir()
                } else {
                    output::folder_of(destination).to_owned()
                };
                let parent = options.work_dir.clone().unwrap_or(default);
                let made = Temporary::folder_in(&parent, "fatsaw-").map_err(|error| error.kind());
                let temporary =
                    made.within(|| format!("cannot make a work folder in {}", show_path(&parent)))?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        Ok(Self {
            options,
            llvm: Llvm::new(options.llvm.clone()),
            cuda: Cuda::new(options.cuda.clone()),
            notify,
            cache: options.cache_dir.as_ref().map(|folder| Cache::new(folder, options.cache_size)),
            folder: std::path::absolute(&folder).within(|| show_path(&folder))?,
            _removal: removal,
            jobs_started: AtomicUsize::new(0),
            outside_files: Default::default(),
        })
    }

    /// The commands that [`Self::run`] would run for device links.
    pub fn commands(&self, position: usize, job: &Job<'_>) -> Vec<Command> {
        job.recipe.commands(&self.folder.join(format!("job-{position}")), &self.options.launcher)
    }

    /// The tools and libraries of all jobs so far, cached or not.
    pub fn outside_files(&self) -> BTreeSet<PathBuf> {
        self.outside_files.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn run_one(&self, batch: Batch, recipe: Recipe<'_>) -> Result<Vec<u8>> {
        Ok(self.run(batch, &[recipe.into()])?.pop().map(|done| done.data).unwrap_or_default())
    }

    /// The outputs of `jobs`, in their order. What the cache lacks is made in parallel, largest
    /// first.
    pub fn run(&self, batch: Batch, jobs: &[Job<'_>]) -> Result<Vec<Done>> {
        let outside_files =
            jobs.iter().flat_map(|job| job.recipe.outside_files()).map(Path::to_owned);
        self.outside_files.lock().unwrap_or_else(PoisonError::into_inner).extend(outside_files);
        let cache = self.cache.as_ref().filter(|_| batch != Batch::HostLinks);
        let looked_up = parallel::try_map(jobs, |job| {
            let key = cache.and_then(|_| job.recipe.key());
            // Whoever keeps the temporary files wants all of them.
            let hit = cache
                .zip(key)
                .filter(|_| self.options.save_temps.is_none())
                .and_then(|(cache, key)| cache.get(&key));
            Ok((key, hit.map(|data| Done { data, seconds: 0.0, cached: true })))
        })?;
        let (keys, mut done): (Vec<_>, Vec<_>) = looked_up.into_iter().unzip();
        if cache.is_some() && keys.contains(&None) {
            (self.notify)(Event::Warning(
                "the cache is not used, since a linker argument names files that fatsaw cannot follow; give libraries by their paths",
            ));
        }
        let mut misses: Vec<usize> = (0..jobs.len()).filter(|&job| done[job].is_none()).collect();
        misses.sort_by_key(|&job| Reverse((jobs[job].instructions, jobs[job].recipe.input_size())));

        let finished = AtomicUsize::new(0);
        let report_progress = |done| {
            (batch == Batch::DeviceLinks)
                .then(|| (self.notify)(Event::Progress { done, total: misses.len() }))
        };
        let launcher = if batch == Batch::DeviceLinks { &self.options.launcher[..] } else { &[] };
        let runner = Runner::default();
        let kitchen = Kitchen {
            runner: &runner,
            launcher,
            on_command: &|command| (self.notify)(Event::Command(&command.to_string())),
        };
        let first_number = self.jobs_started.fetch_add(jobs.len(), Ordering::Relaxed);
        let cache_failure = std::sync::OnceLock::new();
        let make = |position: usize| {
            let job = misses[position];
            let done = self.make(&jobs[job], first_number + job, &kitchen)?;
            if let Some(Err(error)) =
                cache.zip(keys[job]).map(|(cache, key)| cache.put(&key, &done.data))
            {
                cache_failure.get_or_init(|| {
                    (self.notify)(Event::Warning(&format!("the cache keeps nothing new: {error}")))
                });
            }
            report_progress(finished.fetch_add(1, Ordering::Relaxed) + 1);
            Ok(done)
        };
        if !misses.is_empty() {
            report_progress(0);
            let memory: Vec<u64> = misses
                .iter()
                .map(|&job| {
                    memory::needed_by_link(jobs[job].instructions, jobs[job].recipe.input_size())
                })
                .collect();
            let made = schedule::run_all(&memory, self.limits(!launcher.is_empty()), make, || {
                runner.cancel()
            });
            cache.inspect(|cache| cache.trim());
            misses.iter().zip(made?).for_each(|(&job, made)| done[job] = Some(made));
        }
        Ok(done.into_iter().flatten().collect())
    }

    fn make(&self, job: &Job<'_>, number: usize, kitchen: &Kitchen<'_>) -> Result<Done> {
        let (start, folder) = (Instant::now(), self.folder.join(format!("job-{number}")));
        let made = job.recipe.run(&folder, kitchen).map_err(&job.explain)?;
        if !made.messages.is_empty() {
            (self.notify)(Event::Warning(&format!(
                "{} said:\n{}",
                job.recipe.purpose, made.messages
            )));
        }
        if self.options.save_temps.is_none() {
            let _ = std::fs::remove_dir_all(folder);
        }
        Ok(Done { data: made.data, seconds: start.elapsed().as_secs_f64(), cached: false })
    }

    /// Launched jobs take other machines' cores and memory, so only what the user set limits them.
    fn limits(&self, is_launched: bool) -> Limits {
        Limits {
            jobs: self
                .options
                .jobs
                .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
            memory: self
                .options
                .max_memory
                .unwrap_or_else(|| if is_launched { u64::MAX } else { memory::default_budget() }),
            jobserver: schedule::jobserver().filter(|_| !is_launched),
        }
    }
}
