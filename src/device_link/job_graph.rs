//! Jobs, and which of them wait for which. This runs nothing.

use std::marker::PhantomData;
use std::sync::OnceLock;

use super::recipe::{JobFailure, Recipe};
use crate::Result;
use crate::error::error;

/// A job's position in its graph. A job comes after all jobs that it waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobId(usize);

/// The jobs that make one result together. If one job fails, the rest of its family is useless.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Family(pub usize);

/// Where a job runs, and whether its output is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum JobPlacement {
    /// Through the launcher, with progress, and kept in the cache.
    Launched,
    /// On this machine, and kept in the cache.
    Local,
    /// On this machine, and not worth keeping.
    Uncached,
}

/// What is known of a job before its inputs exist.
#[derive(Clone, Copy)]
pub(super) struct JobSpec {
    /// The phase that `--timings` counts the job under.
    pub phase: &'static str,
    pub placement: JobPlacement,
    /// An estimate of the job's size.
    pub instructions: u64,
    /// The job is likely to fail, so it starts before the others.
    pub is_suspect: bool,
    pub family: Family,
    /// Whether a failure ends all jobs, and not only those of the family.
    pub is_fatal: bool,
}

/// Makes a job's recipe from the outputs that it has waited for. `None` means that there is no
/// work.
type Prepare<'a> = dyn for<'o> Fn(&'o JobOutputs<'a>) -> Result<Option<Recipe<'o>>> + Sync + 'a;

struct GraphJob<'a> {
    spec: JobSpec,
    awaited_count: usize,
    dependents: Vec<JobId>,
    prepare: Box<Prepare<'a>>,
}

#[derive(Default)]
pub(super) struct JobGraph<'a> {
    jobs: Vec<GraphJob<'a>>,
}

#[derive(Default)]
pub(super) struct JobOutput {
    pub data: Vec<u8>,
    pub seconds: f64,
    pub cached: bool,
}

pub(super) type JobResult = std::result::Result<JobOutput, JobFailure>;

/// The result of each job that has ended. The lifetime lets a recipe borrow from the graph too.
pub(super) struct JobOutputs<'a> {
    results: Vec<OnceLock<JobResult>>,
    graph: PhantomData<&'a ()>,
}

/// A job's priority. The job with the greatest urgency starts first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Urgency {
    pub leads_to_suspect: bool,
    /// The instructions of the longest chain of jobs that starts with this job.
    chain: u64,
}

/// Tells which jobs can start, as others end.
pub(super) struct Readiness<'g, 'a> {
    graph: &'g JobGraph<'a>,
    /// For each job, how many others it still waits for.
    awaited_counts: Vec<usize>,
    ready: Vec<JobId>,
}

impl JobSpec {
    pub fn new(phase: &'static str, placement: JobPlacement) -> Self {
        let family = Family::default();
        Self { phase, placement, instructions: 0, is_suspect: false, family, is_fatal: true }
    }

    /// Returns the spec of a job whose failure is not fatal, so that the executor can still fall
    /// back to a link in one go.
    pub fn optional(phase: &'static str, placement: JobPlacement) -> Self {
        Self { is_fatal: false, ..Self::new(phase, placement) }
    }
}

impl<'a> JobGraph<'a> {
    /// Adds a job that starts when all of `awaited` have succeeded.
    pub fn add_after(
        &mut self,
        awaited: &[JobId],
        spec: JobSpec,
        prepare: impl for<'o> Fn(&'o JobOutputs<'a>) -> Result<Option<Recipe<'o>>> + Sync + 'a,
    ) -> JobId {
        let id = JobId(self.jobs.len());
        for earlier in awaited {
            self.jobs[earlier.0].dependents.push(id);
        }
        let prepare = Box::new(prepare);
        self.jobs.push(GraphJob {
            spec,
            awaited_count: awaited.len(),
            dependents: Vec::new(),
            prepare,
        });
        id
    }

    /// Adds a job that waits for nothing.
    pub fn add(&mut self, spec: JobSpec, recipe: &'a Recipe<'a>) -> JobId {
        self.add_after(&[], spec, move |_| Ok(Some(recipe.clone())))
    }

    pub fn spec(&self, job: JobId) -> &JobSpec {
        &self.jobs[job.0].spec
    }

    pub fn recipe<'o>(
        &self,
        job: JobId,
        outputs: &'o JobOutputs<'a>,
    ) -> Result<Option<Recipe<'o>>> {
        (self.jobs[job.0].prepare)(outputs)
    }

    pub fn empty_outputs(&self) -> JobOutputs<'a> {
        let results = self.jobs.iter().map(|_| OnceLock::new()).collect();
        JobOutputs { results, graph: PhantomData }
    }

    /// Returns the length of the critical path: the seconds that the jobs would have taken with
    /// unlimited cores.
    pub fn longest_chain(&self, outputs: &JobOutputs<'_>) -> f64 {
        let mut chains = vec![0.0; self.jobs.len()];
        for (position, job) in self.jobs.iter().enumerate().rev() {
            let later = job.dependents.iter().map(|it| chains[it.0]).fold(0.0, f64::max);
            chains[position] = later + outputs.get(JobId(position)).map_or(0.0, |it| it.seconds);
        }
        chains.into_iter().fold(0.0, f64::max)
    }

    /// Returns a function that gives the urgency of each job.
    pub fn urgencies(&self) -> impl Fn(JobId) -> Urgency + use<> {
        let mut urgencies = vec![Urgency::default(); self.jobs.len()];
        for (position, job) in self.jobs.iter().enumerate().rev() {
            let later = job.dependents.iter().map(|dependent| urgencies[dependent.0]);
            urgencies[position] = Urgency {
                leads_to_suspect: job.spec.is_suspect
                    || later.clone().any(|it| it.leads_to_suspect),
                chain: job.spec.instructions + later.map(|it| it.chain).max().unwrap_or(0),
            };
        }
        move |job| urgencies[job.0]
    }
}

impl JobOutputs<'_> {
    pub fn set(&self, job: JobId, result: JobResult) {
        self.results[job.0].get_or_init(|| result);
    }

    pub fn get(&self, job: JobId) -> Result<&JobOutput> {
        match self.results[job.0].get() {
            Some(Ok(output)) => Ok(output),
            Some(Err(failure)) => Err(failure.error.clone()),
            None => Err(error!("a job has not run")),
        }
    }

    /// Takes the bytes that `job` has made.
    pub fn take_data(&mut self, job: JobId) -> Vec<u8> {
        let output = self.results[job.0].get_mut().and_then(|result| result.as_mut().ok());
        output.map(|output| std::mem::take(&mut output.data)).unwrap_or_default()
    }

    /// Returns the seconds of all jobs together, or the first failure.
    pub fn seconds(&self) -> Result<f64> {
        let ended = (0..self.results.len()).filter(|&job| self.results[job].get().is_some());
        ended.map(|job| Ok(self.get(JobId(job))?.seconds)).sum()
    }

    pub fn failure(&self, job: JobId) -> Option<&JobFailure> {
        self.results[job.0].get()?.as_ref().err()
    }
}

impl<'g, 'a> Readiness<'g, 'a> {
    pub fn new(graph: &'g JobGraph<'a>) -> Self {
        let awaited_counts = Vec::from_iter(graph.jobs.iter().map(|job| job.awaited_count));
        let ready = (0..graph.jobs.len()).filter(|&job| awaited_counts[job] == 0).map(JobId);
        Self { graph, ready: ready.collect(), awaited_counts }
    }

    /// Returns the jobs that have become ready since the last call.
    pub fn take_ready(&mut self) -> Vec<JobId> {
        std::mem::take(&mut self.ready)
    }

    pub fn note_success(&mut self, job: JobId) {
        for &dependent in &self.graph.jobs[job.0].dependents {
            self.awaited_counts[dependent.0] -= 1;
            if self.awaited_counts[dependent.0] == 0 {
                self.ready.push(dependent);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(graph: &mut JobGraph<'_>, awaited: &[JobId], instructions: u64) -> JobId {
        let spec = JobSpec { instructions, ..JobSpec::new("test", JobPlacement::Local) };
        graph.add_after(awaited, spec, |_| Ok(None))
    }

    #[test]
    fn a_job_is_ready_when_all_that_it_waits_for_have_succeeded() {
        let mut graph = JobGraph::default();
        let first = add(&mut graph, &[], 1);
        let second = add(&mut graph, &[], 1);
        let after_first = add(&mut graph, &[first], 1);
        let after_both = add(&mut graph, &[first, second], 1);

        let mut readiness = Readiness::new(&graph);
        assert_eq!(readiness.take_ready(), [first, second]);
        readiness.note_success(first);
        assert_eq!(readiness.take_ready(), [after_first]);
        readiness.note_success(second);
        assert_eq!(readiness.take_ready(), [after_both]);
    }

    #[test]
    fn the_way_to_a_suspect_comes_first_and_then_the_longest_chain() {
        let mut graph = JobGraph::default();
        let large = add(&mut graph, &[], 50);
        let before_largest = add(&mut graph, &[], 1);
        add(&mut graph, &[before_largest], 60);
        let before_suspect = add(&mut graph, &[], 1);
        let suspect = JobSpec { is_suspect: true, ..JobSpec::new("test", JobPlacement::Local) };
        graph.add_after(&[before_suspect], suspect, |_| Ok(None));

        let urgency = graph.urgencies();
        assert!(urgency(before_suspect) > urgency(before_largest));
        assert!(urgency(before_largest) > urgency(large));
    }
}
