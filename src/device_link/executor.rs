//! Runs recipes in a work folder, through the cache.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once, PoisonError};
use std::time::Instant;

use super::cache::Cache;
use super::job_graph::{JobGraph, JobOutput, JobPlacement, JobResult, JobSpec};
use super::recipe::{Environment, JobFailure, Made, Recipe};
use super::schedule::{self, Limits};
use super::slots::Slots;
use super::{Event, dispatch, memory};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::interrupt::Temporary;
use crate::text::show_path;
use crate::toolchain::{Command, Runner};

pub(crate) struct ExecutorSettings {
    /// How many jobs may run at once. By default, one for each core.
    pub jobs: Option<usize>,
    /// The limit on the estimated bytes of all running jobs. By default, most of the free memory.
    pub max_memory: Option<u64>,
    /// The command that device links are run through. It may be empty.
    pub launcher: Vec<OsString>,
    pub cache_dir: Option<PathBuf>,
    pub cache_size: u64,
    /// The folder in which a temporary work folder is made. By default that is `TMPDIR`, or with a
    /// launcher `build_folder`.
    pub work_dir: Option<PathBuf>,
    pub build_folder: PathBuf,
    /// A folder that replaces the temporary work folder, and whose files are kept.
    pub save_temps: Option<PathBuf>,
    /// If set, the limits are shared by all processes that set the same name.
    pub shared_with: Option<String>,
}

pub(crate) struct Executor<'r> {
    settings: ExecutorSettings,
    pub notify: &'r (dyn Fn(Event<'_>) + Sync),
    cache: Option<Cache>,
    /// Declared before `_removal`, so that all children have ended when the folder is removed.
    runner: Runner,
    folder: PathBuf,
    _removal: Option<Temporary>,
    jobs_started: AtomicUsize,
    outside_files: Mutex<BTreeSet<PathBuf>>,
    /// The cache entries that were read or written.
    keys: Mutex<Vec<blake3::Hash>>,
    cache_warning: Once,
    /// The diagnostics that were already shown. All pieces that copy one function repeat its
    /// warnings.
    tool_messages: Mutex<HashSet<String>>,
}

/// A recipe whose output the cache lacks.
pub(super) struct Task<'a> {
    pub recipe: Recipe<'a>,
    placement: JobPlacement,
    key: Option<blake3::Hash>,
    /// When the tools and libraries were last changed, as of the lookup.
    outside_changes: Vec<(i64, i64)>,
}

pub(super) enum Lookup<'a> {
    Hit(JobOutput),
    Miss(Task<'a>),
}

impl ExecutorSettings {
    fn work_parent(&self) -> PathBuf {
        match &self.work_dir {
            Some(folder) => folder.clone(),
            None if self.launcher.is_empty() => std::env::temp_dir(),
            // Other nodes see the build folder, and seldom this node's TMPDIR.
            None => self.build_folder.clone(),
        }
    }
}

impl<'r> Executor<'r> {
    pub fn new(settings: ExecutorSettings, notify: &'r (dyn Fn(Event<'_>) + Sync)) -> Result<Self> {
        let (folder, removal) = match &settings.save_temps {
            Some(kept) => {
                std::fs::create_dir_all(kept)
                    .within(|| format!("cannot create {}", show_path(kept)))?;
                (kept.clone(), None)
            }
            None => {
                let parent = &settings.work_parent();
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
            tool_messages: Mutex::default(),
            settings,
        })
    }

    /// Returns the commands that would run for `recipe`, for a dry run.
    pub fn commands(&self, placement: JobPlacement, recipe: &Recipe<'_>) -> Vec<Command> {
        recipe.commands(&self.next_job_folder(), self.launcher(placement))
    }

    /// Returns the tools and libraries of all jobs so far, cached or not.
    pub fn outside_files(&self) -> BTreeSet<PathBuf> {
        self.outside_files.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Counts `path` among the outside files, although a job gets only its bytes.
    pub fn note_outside_file(&self, path: &Path) {
        self.outside_files.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned());
    }

    /// Removes all results of this run from the cache. If the final output fails its check, one of
    /// these results is wrong, and it must not fail every later run too.
    pub fn forget_results(&self) {
        let Some(cache) = &self.cache else { return };
        for key in self.keys.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            cache.remove(&key);
        }
    }

    pub fn run_one(&self, placement: JobPlacement, recipe: Recipe<'_>) -> Result<Vec<u8>> {
        Ok(self.run_all(placement, &[recipe])?.pop().unwrap_or_default())
    }

    /// Runs `recipes`, and returns their outputs in order. The first failure cancels all other
    /// jobs.
    pub fn run_all(&self, placement: JobPlacement, recipes: &[Recipe<'_>]) -> Result<Vec<Vec<u8>>> {
        let mut graph = JobGraph::default();
        let spec = JobSpec::new("other tools", placement);
        let jobs = Vec::from_iter(recipes.iter().map(|recipe| graph.add(spec, recipe)));
        let (mut outputs, failed_job) = dispatch::run(self, &graph);
        if let Some(job) = failed_job {
            outputs.get(job)?;
        }
        Ok(jobs.into_iter().map(|job| outputs.take_data(job)).collect())
    }

    pub(super) fn look_up<'a>(&self, placement: JobPlacement, recipe: Recipe<'a>) -> Lookup<'a> {
        let outside_files = recipe.outside_files().map(Path::to_owned);
        self.outside_files.lock().unwrap_or_else(PoisonError::into_inner).extend(outside_files);

        let cache = if placement == JobPlacement::Uncached { None } else { self.cache.as_ref() };
        let key = cache.and_then(|_| self.key_of(&recipe));
        // With `--save-temps` the cache is not read, so that every job leaves its files.
        if let (Some(cache), Some(key), None) = (cache, key, &self.settings.save_temps)
            && let Some(made) = cache.get(&key)
        {
            self.repeat_messages(&recipe, &made.messages);
            return Lookup::Hit(JobOutput { data: made.data, seconds: 0.0, cached: true });
        }
        Lookup::Miss(Task { outside_changes: recipe.outside_changes(), recipe, placement, key })
    }

    fn key_of(&self, recipe: &Recipe<'_>) -> Option<blake3::Hash> {
        let Some(key) = recipe.key() else {
            self.warn_of_cache(
                "the cache is not used, since a linker argument names files that fatsaw cannot \
                 follow; give libraries by their paths",
            );
            return None;
        };
        self.keys.lock().unwrap_or_else(PoisonError::into_inner).push(key);
        Some(key)
    }

    /// Runs `tasks`, and returns the result of each. Several tasks share one launch, or run singly
    /// if that fails.
    pub(super) fn make(&self, tasks: &[Task<'_>]) -> Vec<JobResult> {
        if tasks.len() > 1
            && let Some(results) = self.make_together(tasks)
        {
            return results;
        }
        let mut results: Vec<JobResult> = Vec::new();
        for task in tasks {
            // A launched job's failure ends the run, and further jobs would only delay its report.
            let failure = results.last().and_then(|result| result.as_ref().err());
            results.push(match failure {
                Some(failure) => Err(JobFailure::of(failure.error.clone())),
                None => self.make_alone(task),
            });
        }
        results
    }

    fn make_alone(&self, task: &Task<'_>) -> JobResult {
        let start = Instant::now();
        let folder = self.create_job_folder().map_err(JobFailure::of)?;
        let made =
            self.in_environment(task, |environment| task.recipe.run(&folder, environment))?;
        self.accept(task, &folder, made, start.elapsed().as_secs_f64())
    }

    fn make_together(&self, tasks: &[Task<'_>]) -> Option<Vec<JobResult>> {
        let start = Instant::now();
        let folders: Vec<PathBuf> =
            tasks.iter().map(|_| self.create_job_folder().ok()).collect::<Option<_>>()?;
        let jobs = Vec::from_iter(
            tasks.iter().zip(&folders).map(|(task, folder)| (&task.recipe, &**folder)),
        );
        let all =
            self.in_environment(&tasks[0], |environment| Recipe::run_together(&jobs, environment))?;

        // Only the time of the whole launch is known, so each job gets a share by its size.
        let sizes: u64 = tasks.iter().map(|task| task.recipe.input_size()).sum();
        let seconds_per_byte = start.elapsed().as_secs_f64() / sizes.max(1) as f64;
        let seconds = |task: &Task<'_>| seconds_per_byte * task.recipe.input_size() as f64;
        let done = tasks.iter().zip(&folders).zip(all);
        Some(
            done.map(|((task, folder), made)| self.accept(task, folder, made, seconds(task)))
                .collect(),
        )
    }

    fn in_environment<T>(&self, task: &Task<'_>, run: impl FnOnce(&Environment<'_>) -> T) -> T {
        run(&Environment {
            runner: &self.runner,
            launcher: self.launcher(task.placement),
            on_command: &|command| (self.notify)(Event::Command(&command.to_string())),
        })
    }

    /// Caches the result of the job in `folder`. Fails if an input has changed since the cache key
    /// was computed.
    fn accept(&self, task: &Task<'_>, folder: &Path, made: Made, seconds: f64) -> JobResult {
        let Task { recipe, key, outside_changes, .. } = task;
        if key.is_some()
            && (recipe.key_as_run(folder) != *key || recipe.outside_changes() != *outside_changes)
        {
            let purpose = &recipe.purpose;
            return Err(JobFailure::of(error!("an input of {purpose} changed while it was read")));
        }
        self.repeat_messages(recipe, &made.messages);
        if self.settings.save_temps.is_none() {
            let _ = std::fs::remove_dir_all(folder);
        }

        if let (Some(cache), Some(key)) = (&self.cache, key)
            && let Err(error) = cache.put(key, &made)
        {
            self.warn_of_cache(&format!("cannot add results to the cache: {error}"));
        }
        Ok(JobOutput { data: made.data, seconds, cached: false })
    }

    fn repeat_messages(&self, recipe: &Recipe<'_>, messages: &str) {
        if messages.is_empty() {
            return;
        }
        let warning = format!("{} said:\n{}", recipe.purpose, recipe.in_users_names(messages));
        let mut said = self.tool_messages.lock().unwrap_or_else(PoisonError::into_inner);
        if said.insert(warning.clone()) {
            (self.notify)(Event::Warning(&warning));
        }
    }

    /// Ends the tools that run, and lets no more start.
    pub(super) fn cancel(&self) {
        self.runner.cancel();
    }

    pub(super) fn settle_cache(&self) {
        if let Some(cache) = &self.cache {
            cache.settle();
        }
    }

    fn warn_of_cache(&self, warning: &str) {
        self.cache_warning.call_once(|| (self.notify)(Event::Warning(warning)));
    }

    fn next_job_folder(&self) -> PathBuf {
        self.folder.join(format!("job-{}", self.jobs_started.fetch_add(1, Ordering::Relaxed)))
    }

    /// Creates a numbered job folder. Other runs may keep their files in the same folder, so a
    /// number that is taken is skipped.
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

    fn launcher(&self, placement: JobPlacement) -> &[OsString] {
        if placement == JobPlacement::Launched { &self.settings.launcher } else { &[] }
    }

    /// Returns the limits for this machine and, if there is a launcher, those for the launched
    /// jobs.
    pub(super) fn limits(&self) -> Vec<Limits> {
        let ExecutorSettings { jobs, max_memory, .. } = self.settings;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let jobs = jobs.unwrap_or(cores);
        let limits = |place: &str, jobs, memory, jobserver| {
            let build = self.settings.shared_with.as_ref();
            let slots = build.map(|build| Slots::new(&format!("{build} {place}"), jobs, memory));
            Limits { jobs, memory, jobserver, slots }
        };

        if self.settings.launcher.is_empty() {
            let memory = max_memory.unwrap_or_else(memory::default_budget);
            return vec![limits("local", jobs, memory, schedule::jobserver())];
        }
        // The user's limits are those of the cluster, and too high for this machine. Launched jobs
        // take other machines' cores and memory, so nothing else limits them.
        let cluster_memory = max_memory.unwrap_or(u64::MAX);
        let local_memory = memory::default_budget().min(cluster_memory);
        vec![
            limits("local", jobs.min(cores), local_memory, schedule::jobserver()),
            limits("launched", jobs, cluster_memory, None),
        ]
    }
}
