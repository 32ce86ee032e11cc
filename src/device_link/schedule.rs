//! Runs jobs in parallel within four limits: a number, a memory budget, make's job tokens, and what
//! the other links of the same build use.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use super::slots::{Lease, Slots};
use crate::error::error;
use crate::{Result, interrupt};

/// How often tokens and slots are asked for while other processes have them. Waiting in a read
/// instead could take a token from make just as a signal ends this process, and lose it.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

static JOBSERVER: OnceLock<Option<jobserver::Client>> = OnceLock::new();

/// Makes every later relink take its turns from the GNU make that started this process, if one did.
///
/// # Safety
///
/// Call this before the process opens any file or pipe. Make may name descriptors that it has not
/// passed on, and they must not have come to mean something else.
pub unsafe fn join_jobserver() {
    // SAFETY: the caller has opened nothing, so the descriptors are make's or closed.
    JOBSERVER.get_or_init(|| unsafe { jobserver::Client::from_env_ext(true) }.client.ok());
}

pub(super) fn jobserver() -> Option<&'static jobserver::Client> {
    JOBSERVER.get()?.as_ref()
}

pub(super) struct Limits {
    pub jobs: usize,
    pub memory: u64,
    pub jobserver: Option<&'static jobserver::Client>,
    pub slots: Option<Slots>,
}

/// Which jobs wait, and what the running ones use.
struct Queue<'m> {
    /// What each job needs.
    memory: &'m [u64],
    limits: Limits,
    waiting: VecDeque<usize>,
    running: usize,
    memory_in_use: u64,
    /// How many of the process's tokens are this queue's. The first job needs none, since make gave
    /// the process a token by starting it.
    tokens: usize,
}

/// Runs `run` for each position in `memory`, which is what that job needs, starting them in order.
/// After the first failure it starts no more, calls `cancel` and returns that failure.
pub(super) fn run_all<T: Send + 'static>(
    memory: &[u64],
    limits: Limits,
    run: impl Fn(usize) -> Result<T> + Sync,
    cancel: impl Fn(),
) -> Result<Vec<T>> {
    let waiting = (0..memory.len()).collect();
    let mut queue = Queue { memory, limits, waiting, running: 0, memory_in_use: 0, tokens: 0 };
    let (sender, finished) = mpsc::channel();
    let mut results: Vec<Option<T>> = memory.iter().map(|_| None).collect();
    let mut failure = None;

    std::thread::scope(|scope| {
        while queue.running > 0 || !queue.waiting.is_empty() {
            while let Some((job, lease)) = queue.start_next() {
                let (own_sender, run) = (sender.clone(), &run);
                // Without a message after a panic, this loop would wait for ever.
                let work = move || {
                    let result = catch_unwind(AssertUnwindSafe(|| run(job)));
                    drop(lease);
                    let result = result.unwrap_or_else(|_| Err(error!("a link's thread panicked")));
                    drop(own_sender.send((job, result)));
                };
                if let Err(cause) = std::thread::Builder::new().spawn_scoped(scope, work) {
                    let error = error!("cannot start a thread for a link: {cause}; lower -j");
                    drop(sender.send((job, Err(error))));
                }
            }
            queue.return_spare_tokens();

            let Ok((job, result)) = finished.recv_timeout(POLL_INTERVAL) else { continue };
            queue.finish(job);
            match result {
                Ok(result) => results[job] = Some(result),
                Err(error) if failure.is_none() => {
                    failure = Some(error);
                    queue.waiting.clear();
                    cancel();
                }
                Err(_) => {}
            }
        }
    });
    queue.return_spare_tokens();
    failure.map_or_else(|| Ok(results.into_iter().flatten().collect()), Err)
}

impl Queue<'_> {
    /// The first waiting job that the limits allow to start now.
    fn start_next(&mut self) -> Option<(usize, Lease)> {
        if self.running >= self.limits.jobs.max(1) {
            return None;
        }
        // A job that is over the budget by itself runs alone.
        let free = self.limits.memory.saturating_sub(self.memory_in_use);
        let position =
            self.waiting.iter().position(|&job| self.running == 0 || self.memory[job] <= free)?;

        let memory = self.memory[self.waiting[position]];
        let lease = match &self.limits.slots {
            Some(slots) => slots.try_take(memory)?,
            None => Lease::default(),
        };
        if let Some(jobserver) = self.limits.jobserver
            && self.running > self.tokens
        {
            // A broken jobserver leaves the token that this process came with.
            let mut leftovers = interrupt::leftovers();
            leftovers.tokens.push(jobserver.try_acquire().ok()??);
            self.tokens += 1;
        }

        self.running += 1;
        self.memory_in_use += memory;
        Some((self.waiting.remove(position)?, lease))
    }

    fn finish(&mut self, job: usize) {
        self.running -= 1;
        self.memory_in_use -= self.memory[job];
    }

    fn return_spare_tokens(&mut self) {
        while self.tokens > self.running.saturating_sub(1) {
            interrupt::leftovers().tokens.pop();
            self.tokens -= 1;
        }
    }
}
