//! Runs jobs in parallel within three limits: a number, a memory budget, and make's job tokens.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{OnceLock, mpsc};

use crate::Result;
use crate::error::{Within, error};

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

pub(super) fn jobserver() -> Option<jobserver::Client> {
    JOBSERVER.get().cloned().flatten()
}

pub(super) struct Limits {
    pub jobs: usize,
    pub memory: u64,
    pub jobserver: Option<jobserver::Client>,
}

enum Message<T> {
    Token(std::io::Result<jobserver::Acquired>),
    Done(usize, Result<T>),
}

/// Runs `run` for each position in `memory`, which is what that job needs, starting them in order.
/// After the first failure it starts no more, calls `cancel` and returns that failure.
pub(super) fn run_all<T: Send + 'static>(
    memory: &[u64],
    limits: Limits,
    run: impl Fn(usize) -> Result<T> + Sync,
    cancel: impl Fn(),
) -> Result<Vec<T>> {
    let (sender, messages) = mpsc::channel();
    let token_sender = sender.clone();
    let token_source = limits.jobserver.map(|client| {
        client.into_helper_thread(move |token| drop(token_sender.send(Message::Token(token))))
    });
    let mut token_source = token_source.transpose().within(|| "cannot use make's jobserver")?;

    let mut waiting: VecDeque<usize> = (0..memory.len()).collect();
    let mut results: Vec<Option<T>> = memory.iter().map(|_| None).collect();
    let (mut running, mut memory_in_use, mut failure) = (0, 0u64, None);
    // Make gave this process one token by starting it.
    let (mut tokens, mut token_is_requested) = (Vec::new(), false);
    std::thread::scope(|scope| {
        loop {
            while running < limits.jobs.max(1) {
                // A job that is over the budget by itself runs alone.
                let fits = |&job: &usize| {
                    running == 0 || memory_in_use.saturating_add(memory[job]) <= limits.memory
                };
                let Some(position) = waiting.iter().position(fits) else { break };
                if let Some(source) = token_source.as_ref().filter(|_| running > tokens.len()) {
                    if !std::mem::replace(&mut token_is_requested, true) {
                        source.request_token();
                    }
                    break;
                }
                let Some(job) = waiting.remove(position) else { break };
                (running, memory_in_use) = (running + 1, memory_in_use + memory[job]);
                let (sender, run) = (sender.clone(), &run);
                let unstarted = sender.clone();
                // Without a message, this loop would wait for ever.
                let work = move || {
                    let result = catch_unwind(AssertUnwindSafe(|| run(job)));
                    sender.send(Message::Done(
                        job,
                        result.unwrap_or_else(|_| Err(error!("a link's thread panicked"))),
                    ))
                };
                if let Err(cause) = std::thread::Builder::new().spawn_scoped(scope, work) {
                    let error = error!("cannot start a thread for a link: {cause}; lower -j");
                    drop(unstarted.send(Message::Done(job, Err(error))));
                }
            }
            tokens.truncate(running.saturating_sub(1));
            match (running > 0).then(|| messages.recv().ok()).flatten() {
                None => break,
                Some(Message::Token(Ok(token))) => {
                    tokens.push(token);
                    token_is_requested = false;
                }
                // A broken jobserver leaves the token that this process came with; the request
                // stays open.
                Some(Message::Token(Err(_))) => {}
                Some(Message::Done(job, result)) => {
                    (running, memory_in_use) = (running - 1, memory_in_use - memory[job]);
                    match result {
                        Ok(result) => results[job] = Some(result),
                        Err(error) => {
                            failure.get_or_insert(error);
                            waiting.clear();
                            cancel();
                        }
                    }
                }
            }
        }
    });
    drop(token_source.take());
    failure.map_or_else(|| Ok(results.into_iter().flatten().collect()), Err)
}
