//! Decides when a job may start, within four limits: a job count, a memory budget, make's job
//! tokens, and what the other links of the same build use.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::slots::{Lease, Slots};
use crate::interrupt;

static JOBSERVER: OnceLock<Option<jobserver::Client>> = OnceLock::new();

/// Makes every later relink take job tokens from the GNU make that started this process, if there
/// is one.
///
/// # Safety
///
/// Call this before the process opens any file or pipe. Make may name descriptors that it has not
/// passed on, and their numbers must not have been reused for other files.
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

/// A running job's share of the limits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn(usize);

/// Which tasks wait, and what the running ones use. The task with the greatest key `K` is next.
pub(super) struct Queue<K, T> {
    limits: Limits,
    /// Each task, with the memory that it needs.
    waiting: BTreeMap<K, (T, u64)>,
    running: BTreeMap<Turn, (Lease, u64)>,
    turns_given: usize,
    memory_in_use: u64,
    /// How many of the process's job tokens this queue holds. The first job needs none, since make
    /// gave the process a token by starting it.
    tokens: usize,
}

impl<K: Ord + Copy, T> Queue<K, T> {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            turns_given: 0,
            memory_in_use: 0,
            tokens: 0,
        }
    }

    pub fn push(&mut self, key: K, task: T, memory: u64) {
        self.waiting.insert(key, (task, memory));
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn drop_waiting(&mut self, is_dropped: impl Fn(&T) -> bool) {
        self.waiting.retain(|_, (task, _)| !is_dropped(task));
    }

    pub fn most_at_once(&self) -> usize {
        self.limits.jobs.max(1)
    }

    /// Returns the waiting tasks, starting with the next.
    pub fn waiting(&self) -> impl Iterator<Item = (K, &T)> {
        self.waiting.iter().rev().map(|(&key, (task, _))| (key, task))
    }

    /// Removes a waiting task, so that it can share the turn of a larger task.
    pub fn take(&mut self, key: K) -> Option<T> {
        Some(self.waiting.remove(&key)?.0)
    }

    /// Starts the turn of the first waiting task that fits the limits now, and returns that task.
    pub fn start_next(&mut self) -> Option<(Turn, T)> {
        if self.running.len() >= self.most_at_once() {
            return None;
        }
        // A job that is over the budget by itself runs alone.
        let free = self.limits.memory.saturating_sub(self.memory_in_use);
        let mut waiting = self.waiting.iter().rev();
        let (&key, &(_, memory)) =
            waiting.find(|(_, (_, memory))| self.running.is_empty() || *memory <= free)?;

        let lease = match &mut self.limits.slots {
            Some(slots) => slots.try_take(memory)?,
            None => Lease::default(),
        };
        if let Some(jobserver) = self.limits.jobserver
            && self.running.len() > self.tokens
        {
            // If the jobserver is broken, jobs still run one at a time on the implicit token.
            let mut leftovers = interrupt::leftovers();
            leftovers.tokens.push(jobserver.try_acquire().ok()??);
            self.tokens += 1;
        }

        let turn = Turn(self.turns_given);
        self.turns_given += 1;
        self.running.insert(turn, (lease, memory));
        self.memory_in_use += memory;
        Some((turn, self.waiting.remove(&key)?.0))
    }

    pub fn finish(&mut self, turn: Turn) {
        if let Some((_lease, memory)) = self.running.remove(&turn) {
            self.memory_in_use -= memory;
        }
    }

    /// Gives spare tokens back to make, and shows the other links that this process still runs.
    pub fn tend(&mut self) {
        while self.tokens > self.running.len().saturating_sub(1) {
            interrupt::leftovers().tokens.pop();
            self.tokens -= 1;
        }
        for (lease, _) in self.running.values() {
            lease.answer_pings();
        }
    }
}

impl<K, T> Drop for Queue<K, T> {
    fn drop(&mut self) {
        for _ in 0..self.tokens {
            interrupt::leftovers().tokens.pop();
        }
    }
}
