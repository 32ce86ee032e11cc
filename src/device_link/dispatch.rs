//! Runs a graph of jobs: looks each ready job up in the cache, and starts the cache misses as the
//! limits allow, longest chain first.

use std::cmp::Reverse;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

use super::executor::{Executor, Lookup, Task};
use super::job_graph::{Family, JobGraph, JobId, JobOutput, JobOutputs, JobPlacement, JobResult};
use super::job_graph::{Readiness, Urgency};
use super::recipe::JobFailure;
use super::schedule::{Queue, Turn};
use super::{Event, memory};
use crate::error::error;
use crate::parallel;

/// How often tokens and slots are asked for while other processes have them. Waiting in a read
/// instead could take a token from make just as a signal ends this process, and lose it.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

const LOCAL_QUEUE: usize = 0;
/// This size and the next two are in instructions, of which lld compiles about 10,000 in a second.
/// A busy Slurm takes a second or two to start a job step.
const SMALLEST_LAUNCH: u64 = 20_000;
const LARGEST_BATCH: u64 = 200_000;
const TOOL_START: u64 = 300;

/// Of equally urgent jobs, the one with the larger input starts first.
type JobRank = (Urgency, u64, Reverse<JobId>);

/// What a thread reports when its jobs have ended.
struct Ended {
    queue: usize,
    turn: Turn,
    results: Vec<(JobId, JobResult)>,
}

/// When the first job of a phase became ready, and when its last job ended.
struct PhaseSpan {
    phase: &'static str,
    start: Instant,
    end: Instant,
}

struct Dispatcher<'d, 'a> {
    executor: &'d Executor<'d>,
    graph: &'d JobGraph<'a>,
    outputs: &'d JobOutputs<'a>,
    readiness: Readiness<'d, 'a>,
    /// The queue of this machine and, if there is a launcher, the launcher's.
    queues: Vec<Queue<JobRank, (JobId, Task<'d>)>>,
    failed_families: Vec<Family>,
    fatal_failure: Option<JobId>,
    spans: Vec<PhaseSpan>,
    launched_count: usize,
    launched_done: usize,
}

/// Returns the result of each job that has ended, and the job whose failure has ended all others.
pub(super) fn run<'a>(
    executor: &Executor<'_>,
    graph: &JobGraph<'a>,
) -> (JobOutputs<'a>, Option<JobId>) {
    let outputs = graph.empty_outputs();
    let mut dispatcher = Dispatcher {
        executor,
        graph,
        outputs: &outputs,
        readiness: Readiness::new(graph),
        queues: executor.limits().into_iter().map(Queue::new).collect(),
        failed_families: Vec::new(),
        fatal_failure: None,
        spans: Vec::new(),
        launched_count: 0,
        launched_done: 0,
    };
    dispatcher.run_to_end();
    executor.settle_cache();

    for PhaseSpan { phase, start, end } in &dispatcher.spans {
        (executor.notify)(Event::Timing { phase, seconds: (*end - *start).as_secs_f64() });
    }
    let fatal_failure = dispatcher.fatal_failure;
    drop(dispatcher);
    (outputs, fatal_failure)
}

impl<'d> Dispatcher<'d, '_> {
    fn run_to_end(&mut self) {
        let urgency = self.graph.urgencies();
        let (sender, receiver) = mpsc::channel();
        std::thread::scope(|scope| {
            loop {
                self.queue_ready_jobs(&urgency);
                self.start_jobs(scope, &sender);
                if self.queues.iter().all(Queue::is_idle) {
                    return;
                }
                let first = receiver.recv_timeout(POLL_INTERVAL).ok();
                for ended in first.into_iter().chain(receiver.try_iter()) {
                    self.finish(ended);
                }
            }
        });
    }

    /// Queues each ready job that the cache lacks. A cache hit ends its job at once, which may make
    /// more jobs ready.
    fn queue_ready_jobs(&mut self, urgency: &impl Fn(JobId) -> Urgency) {
        let executor = self.executor;
        let graph = self.graph;
        let outputs = self.outputs;
        loop {
            let mut ready = self.readiness.take_ready();
            ready.retain(|&job| self.is_wanted(job));
            if ready.is_empty() {
                return;
            }

            let start = Instant::now();
            let lookups = parallel::map(&ready, |&job| {
                let recipe = graph.recipe(job, outputs)?;
                Ok(recipe.map(|recipe| executor.look_up(graph.spec(job).placement, recipe)))
            });
            for (job, lookup) in ready.into_iter().zip(lookups) {
                if !matches!(lookup, Ok(None)) {
                    self.open_span(graph.spec(job).phase, start);
                }
                match lookup {
                    Ok(Some(Lookup::Miss(task))) => self.enqueue(job, task, urgency(job)),
                    Ok(Some(Lookup::Hit(output))) => self.record(job, Ok(output)),
                    Ok(None) => self.record(job, Ok(JobOutput::default())),
                    Err(error) => self.record(job, Err(JobFailure::of(error))),
                }
            }
        }
    }

    fn is_wanted(&self, job: JobId) -> bool {
        self.fatal_failure.is_none() && !self.failed_families.contains(&self.graph.spec(job).family)
    }

    fn enqueue(&mut self, job: JobId, task: Task<'d>, urgency: Urgency) {
        if !self.is_wanted(job) {
            return;
        }
        let spec = self.graph.spec(job);
        let input_size = task.recipe.input_size();
        let mut queue = LOCAL_QUEUE;
        if spec.placement == JobPlacement::Launched {
            queue = self.queues.len() - 1;
            self.launched_count += 1;
            self.report_progress();
        }
        let memory = memory::needed_by_link(spec.instructions, input_size);
        self.queues[queue].push((urgency, input_size, Reverse(job)), (job, task), memory);
    }

    fn start_jobs<'s>(&mut self, scope: &'s Scope<'s, '_>, sender: &Sender<Ended>)
    where
        'd: 's,
    {
        let executor = self.executor;
        for queue in 0..self.queues.len() {
            while let Some((turn, batch)) = self.next_batch(queue) {
                let (jobs, tasks): (Vec<JobId>, Vec<Task<'_>>) = batch.into_iter().unzip();
                let first = jobs[0];
                let failure = move |error| Ended {
                    queue,
                    turn,
                    results: vec![(first, Err(JobFailure::of(error)))],
                };
                let own_sender = sender.clone();
                // Without a message after a panic, the dispatcher would wait for ever.
                let work = move || {
                    let ended = match catch_unwind(AssertUnwindSafe(|| executor.make(&tasks))) {
                        Ok(results) => {
                            Ended { queue, turn, results: jobs.into_iter().zip(results).collect() }
                        }
                        Err(_) => failure(error!("a link's thread panicked")),
                    };
                    drop(own_sender.send(ended));
                };
                if let Err(cause) = std::thread::Builder::new().spawn_scoped(scope, work) {
                    drop(sender.send(failure(error!(
                        "cannot start a thread for a link: {cause}; lower -j"
                    ))));
                }
            }
            self.queues[queue].tend();
        }
    }

    /// Returns the next jobs to start together. A launch can take longer than compiling a piece, so
    /// the launcher gets several small jobs at once.
    fn next_batch(&mut self, position: usize) -> Option<(Turn, Vec<(JobId, Task<'d>)>)> {
        let is_local_work_left = !self.queues[LOCAL_QUEUE].is_idle();
        let queue = &mut self.queues[position];
        if position == LOCAL_QUEUE {
            return queue.start_next().map(|(turn, job)| (turn, vec![job]));
        }

        let weight = |job: JobId| self.graph.spec(job).instructions + TOOL_START;
        let backlog: u64 = queue.waiting().map(|(_, &(job, _))| weight(job)).sum();
        let ((urgency, ..), _) = queue.waiting().next()?;
        if backlog < SMALLEST_LAUNCH && is_local_work_left && !urgency.leads_to_suspect {
            return None;
        }

        let (turn, first) = queue.start_next()?;
        let share = (backlog / queue.most_at_once() as u64).clamp(SMALLEST_LAUNCH, LARGEST_BATCH);
        let mut room =
            if urgency.leads_to_suspect { 0 } else { share.saturating_sub(weight(first.0)) };
        let mut companions = Vec::new();
        for (rank, (job, task)) in queue.waiting() {
            if weight(*job) <= room.min(weight(first.0))
                && first.1.recipe.can_share_launch_with(&task.recipe)
            {
                room -= weight(*job);
                companions.push(rank);
            }
        }
        let companions = companions.into_iter().filter_map(|rank| queue.take(rank));
        Some((turn, [first].into_iter().chain(companions).collect()))
    }

    fn finish(&mut self, Ended { queue, turn, results }: Ended) {
        self.queues[queue].finish(turn);
        for (job, result) in results {
            if self.graph.spec(job).placement == JobPlacement::Launched && result.is_ok() {
                self.launched_done += 1;
                self.report_progress();
            }
            self.record(job, result);
        }
    }

    fn record(&mut self, job: JobId, result: JobResult) {
        let graph = self.graph;
        let spec = graph.spec(job);
        if let Some(span) = self.spans.iter_mut().find(|span| span.phase == spec.phase) {
            span.end = Instant::now();
        }
        let has_failed = result.is_err();
        self.outputs.set(job, result);

        if !has_failed {
            self.readiness.note_success(job);
        } else if !spec.is_fatal {
            self.failed_families.push(spec.family);
            for queue in &mut self.queues {
                queue.drop_waiting(|&(other, _)| graph.spec(other).family == spec.family);
            }
        } else if self.fatal_failure.is_none() {
            self.fatal_failure = Some(job);
            self.queues.iter_mut().for_each(|queue| queue.drop_waiting(|_| true));
            self.executor.cancel();
        }
    }

    fn open_span(&mut self, phase: &'static str, start: Instant) {
        if self.spans.iter().all(|span| span.phase != phase) {
            self.spans.push(PhaseSpan { phase, start, end: start });
        }
    }

    fn report_progress(&self) {
        let done = self.launched_done;
        let total = self.launched_count;
        (self.executor.notify)(Event::Progress { done, total });
    }
}
