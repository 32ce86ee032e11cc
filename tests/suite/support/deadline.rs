//! The time limit on everything that a test waits for.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// Only a hang reaches this limit, even on a slow and busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(10 * 60);

/// A shell command that outlasts the time limit, so that a test fails if it waits for the command.
pub const LONG_SLEEP: &str = "sleep 1800";

/// Runs `work`, which may block, and fails the test if `work` outlasts the time limit.
#[track_caller]
pub fn in_time<T: Send + 'static>(what: &str, work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    let worker = thread::spawn(move || drop(sender.send(work())));
    match receiver.recv_timeout(TIME_LIMIT) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => give_up(what),
        Err(RecvTimeoutError::Disconnected) => resume_unwind(worker.join().unwrap_err()),
    }
}

/// Polls `condition`, and fails the test if `condition` stays false until the time limit.
#[track_caller]
pub fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > TIME_LIMIT {
            give_up(what);
        }
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
fn give_up(what: &str) -> ! {
    panic!("waited {} seconds for {what}", TIME_LIMIT.as_secs())
}
