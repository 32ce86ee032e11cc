//! Runs recipes in a work folder, in parallel and through the cache.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError};
use std::time::Instant;

use super::cache::Cache;
use super::recipe::{Environment, Recipe};
use super::schedule::{self, Limits};
use super::slots::Slots;
use super::{Event, memory};
use crate::error::{Within, bail};
use crate::interrupt::Temporary;
use crate::text::show_path;
use crate::toolchain::{Command, Runner};
use crate::{Error, Result, parallel};

pub(crate) struct Settings {
    /// How many jobs may run at once. By default, one for each core.
    pub jobs: Option<usize>,
    /// The bytes that they may be expected to need together. By default, most of what is free.
    pub max_memory: Option<u64>,
    /// The command that device links are run through. It may be empty.
    pub launcher: Vec<OsString>,
    pub cache_dir: Option<PathBuf>,
    pub cache_size: u64,
    /// The folder in which a temporary work folder is made.
    pub work_dir: PathBuf,
    /// A folder to work in instead, whose files are kept.
    pub save_temps: Option<PathBuf>,
    /// If set, the limits hold for all processes of this name together.
    pub shared_with: Option<String>,
}

pub(crate) struct Executor<'r> {
    settings: Settings,
    pub notify: &'r (dyn Fn(Event<'_>) + Sync),
    cache: Option<Cache>,
    /// This comes before `_removal`, so that no child is left when the folder goes.
    runner: Runner,
    folder: PathBuf,
    _removal: Option<Temporary>,
    jobs_started: AtomicUsize,
    outside_files: Mutex<BTreeSet<PathBuf>>,
    /// The cache entries that were read or written.
    keys: Mutex<Vec<blake3::Hash>>,
    cache_warning: Once,
}

/// A recipe, and what is known about running it.
pub(crate) struct Job<'a> {
    pub recipe: Recipe<'a>,
    /// An estimate of its size.
    pub instructions: u64,
    /// It is likely to fail, so it starts before the others.
    pub is_suspect: bool,
    /// Gives a better account of a failure than the tool's own, where it can.
    pub explain: Box<dyn Fn(Error) -> Error + Send + Sync + 'a>,
    /// Judges a new output, before it goes into the cache.
    pub accept: Box<Judge<'a>>,
}

type Judge<'a> = dyn Fn(&[u8]) -> Result<()> + Send + Sync + 'a;

pub(crate) struct Done {
    pub data: Vec<u8>,
    pub seconds: f64,
    pub cached: bool,
}

/// Where and how a batch of jobs runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Batch {
    /// Through the launcher, with progress, and kept in the cache.
    DeviceLinks,
    /// On this machine, and kept in the cache.
    Local,
    /// On this machine, and too cheap for their size to be worth keeping.
    Uncached,
}

/// A job that the cache lacks.
struct Miss<'j, 'a> {
    position: usize,
    job: &'j Job<'a>,
    key: Option<blake3::Hash>,
}

impl<'a> From<Recipe<'a>> for Job<'a> {
    fn from(recipe: Recipe<'a>) -> Self {
        Self {
            recipe,
            instructions: 0,
            is_suspect: false,
            explain: Box::new(|error| error),
            accept: Box::new(|_| Ok(())),
        }
    }
}

impl<'r> Executor<'r> {
    pub fn new(settings: Settings, notify: &'r (dyn Fn(Event<'_>) + Sync)) -> Result<Self> {
        let (folder, removal) = match &settings.save_temps {
            Some(kept) => {
                std::fs::create_dir_all(kept)
                    .within(|| format!("cannot create {}", show_path(kept)))?;
                (kept.clone(), None)
            }
            None => {
                let parent = &settings.work_dir;
                let temporary = Temporary::folder_in(parent, "fatsaw-")
                    .map_err(|error| error.kind())
                    .within(|| format!("cannot make a work folder in {}", show_path(parent)))?;
                (temporary.path().to_owned(), Some(temporary))
            }
        };
        Ok(Self {
            notify,
            cache: settings.cache_dir.as_ref().map(|dir| Cache::new(dir, settings.cache_size)),
            runner: Runner::new()?,
            folder: std::path::absolute(&folder).within(|| show_path(&folder))?,
            _removal: removal,
            jobs_started: AtomicUsize::new(0),
            outside_files: Mutex::default(),
            keys: Mutex::default(),
            cache_warning: Once::new(),
            settings,
        })
    }

    /// The commands that would run for `recipe`, for a dry run.
    pub fn commands(&self, batch: Batch, recipe: &Recipe<'_>) -> Vec<Command> {
        recipe.commands(&self.next_job_folder(), self.launcher(batch))
    }

    /// The tools and libraries of all jobs so far, cached or not.
    pub fn outside_files(&self) -> BTreeSet<PathBuf> {
        self.outside_files.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Removes all results of this run from the cache. One of them is wrong if the whole fails its
    /// check, and it must not fail every later run too.
    pub fn forget_results(&self) {
        let Some(cache) = &self.cache else { return };
        for key in self.keys.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            cache.remove(&key);
        }
    }

    /// Runs `recipe` at once on this machine, for a job that has a share of the limits already.
    pub fn run_within_job(&self, recipe: Recipe<'_>) -> Result<()> {
        self.make(Batch::Uncached, &Miss { position: 0, job: &recipe.into(), key: None }).map(drop)
    }

    pub fn run_one(&self, batch: Batch, recipe: Recipe<'_>) -> Result<Vec<u8>> {
        Ok(self.run(batch, &[&recipe.into()])?.pop().map(|done| done.data).unwrap_or_default())
    }

    /// The outputs of `jobs`, in their order. The first failure ends all others.
    pub fn run(&self, batch: Batch, jobs: &[&Job<'_>]) -> Result<Vec<Done>> {
        self.run_batch(batch, jobs, |result| result)
    }

    /// Like [`Self::run`], but every job runs to its end and has a result of its own.
    pub fn run_each(&self, batch: Batch, jobs: &[&Job<'_>]) -> Result<Vec<Result<Done>>> {
        self.run_batch(batch, jobs, Ok)
    }

    /// `judge` decides whether the result of one job is a failure of the whole batch.
    fn run_batch<T: Send + 'static>(
        &self,
        batch: Batch,
        jobs: &[&Job<'_>],
        judge: fn(Result<Done>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let outside_files = jobs.iter().flat_map(|job| job.recipe.outside_files());
        self.outside_files
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(outside_files.map(Path::to_owned));

        let (mut results, mut misses) = (Vec::new(), Vec::new());
        let looked_up = parallel::map(jobs, |job| self.look_up(batch, &job.recipe));
        for (position, (key, hit)) in looked_up.into_iter().enumerate() {
            match hit {
                Some(data) => {
                    results.push((position, judge(Ok(Done { data, seconds: 0.0, cached: true }))?))
                }
                None => misses.push(Miss { position, job: jobs[position], key }),
            }
        }

        if !misses.is_empty() {
            // The largest start first, so that the cores finish at about the same time.
            misses.sort_by_key(|Miss { job, .. }| {
                Reverse((job.is_suspect, job.instructions, job.recipe.input_size()))
            });
            let made = self.make_all(batch, &misses, judge);
            if let Some(cache) = self.cache(batch) {
                cache.trim();
            }
            results.extend(misses.iter().map(|miss| miss.position).zip(made?));
        }
        results.sort_by_key(|(position, _)| *position);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Returns the key of `recipe`, and its output if the cache has that.
    fn look_up(
        &self,
        batch: Batch,
        recipe: &Recipe<'_>,
    ) -> (Option<blake3::Hash>, Option<Vec<u8>>) {
        let Some(cache) = self.cache(batch) else { return (None, None) };
        let Some(key) = recipe.key() else {
            self.warn_of_cache(
                "the cache is not used, since a linker argument names files that fatsaw cannot \
                 follow; give libraries by their paths",
            );
            return (None, None);
        };
        self.keys.lock().unwrap_or_else(PoisonError::into_inner).push(key);
        // Whoever keeps the temporary files wants all of them.
        let hit = if self.settings.save_temps.is_some() { None } else { cache.get(&key) };
        (Some(key), hit)
    }

    fn make_all<T: Send + 'static>(
        &self,
        batch: Batch,
        misses: &[Miss<'_, '_>],
        judge: fn(Result<Done>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let memory = Vec::from_iter(misses.iter().map(|Miss { job, .. }| {
            memory::needed_by_link(job.instructions, job.recipe.input_size())
        }));
        let finished = AtomicUsize::new(0);
        self.report_progress(batch, 0, misses.len());
        let make = |index: usize| {
            let result = judge(self.make(batch, &misses[index]))?;
            self.report_progress(batch, finished.fetch_add(1, Ordering::Relaxed) + 1, misses.len());
            Ok(result)
        };
        schedule::run_all(&memory, self.limits(batch), make, || self.runner.cancel())
    }

    fn make(&self, batch: Batch, &Miss { job, key, .. }: &Miss<'_, '_>) -> Result<Done> {
        let (start, folder) = (Instant::now(), self.create_job_folder()?);
        let changes_before = job.recipe.outside_changes();
        let environment = Environment {
            runner: &self.runner,
            launcher: self.launcher(batch),
            on_command: &|command| (self.notify)(Event::Command(&command.to_string())),
        };
        let made = job.recipe.run(&folder, &environment).map_err(&job.explain)?;
        if key.is_some()
            && (job.recipe.key_as_run(&folder) != key
                || job.recipe.outside_changes() != changes_before)
        {
            bail!("an input of {} changed while it was read", job.recipe.purpose);
        }
        if !made.messages.is_empty() {
            let warning = format!("{} said:\n{}", job.recipe.purpose, made.messages);
            (self.notify)(Event::Warning(&warning));
        }
        if self.settings.save_temps.is_none() {
            let _ = std::fs::remove_dir_all(folder);
        }
        let seconds = start.elapsed().as_secs_f64();

        (job.accept)(&made.data)?;
        if let (Some(cache), Some(key)) = (self.cache(batch), key)
            && let Err(error) = cache.put(&key, &made.data)
        {
            self.warn_of_cache(&format!("the cache keeps nothing new: {error}"));
        }
        Ok(Done { data: made.data, seconds, cached: false })
    }

    fn cache(&self, batch: Batch) -> Option<&Cache> {
        if batch == Batch::Uncached { None } else { self.cache.as_ref() }
    }

    fn warn_of_cache(&self, warning: &str) {
        self.cache_warning.call_once(|| (self.notify)(Event::Warning(warning)));
    }

    fn report_progress(&self, batch: Batch, done: usize, total: usize) {
        if batch == Batch::DeviceLinks {
            (self.notify)(Event::Progress { done, total });
        }
    }

    fn next_job_folder(&self) -> PathBuf {
        self.folder.join(format!("job-{}", self.jobs_started.fetch_add(1, Ordering::Relaxed)))
    }

    /// Other runs may keep their files in the same folder, so a number that is taken is passed
    /// over.
    fn create_job_folder(&self) -> Result<PathBuf> {
        loop {
            let folder = self.next_job_folder();
            match std::fs::create_dir(&folder) {
                Ok(()) => return Ok(folder),
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                Err(error) => bail!("cannot create {}: {error}", show_path(&folder)),
            }
        }
    }

    fn launcher(&self, batch: Batch) -> &[OsString] {
        if batch == Batch::DeviceLinks { &self.settings.launcher } else { &[] }
    }

    fn limits(&self, batch: Batch) -> Limits {
        let Settings { jobs, max_memory, .. } = self.settings;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let jobs = jobs.unwrap_or(cores);

        // Launched jobs take other machines' cores and memory, so only what the user set limits
        // them.
        let is_launched = !self.launcher(batch).is_empty();
        let (jobs, memory) = if is_launched {
            (jobs, max_memory.unwrap_or(u64::MAX))
        } else if self.settings.launcher.is_empty() {
            (jobs, max_memory.unwrap_or_else(memory::default_budget))
        } else {
            // The user's limits are those of the cluster, and too high for this machine.
            (jobs.min(cores), memory::default_budget().min(max_memory.unwrap_or(u64::MAX)))
        };

        let place = if is_launched { "launched" } else { "local" };
        let shared_with = self.settings.shared_with.as_ref();
        Limits {
            jobs,
            memory,
            jobserver: if is_launched { None } else { schedule::jobserver() },
            slots: shared_with.map(|build| Slots::new(&format!("{build} {place}"), jobs, memory)),
        }
    }
}
