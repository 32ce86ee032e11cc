//! The events that are reported to the caller while device links run.

use std::time::Instant;

/// An event of a running relink.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A line of the plan, in a dry run.
    Plan(&'a str),
    /// A command is about to run.
    Command(&'a str),
    /// Something that the user should know.
    Note(&'a str),
    /// Something that may be wrong, or what a linker said though it succeeded.
    Warning(&'a str),
    /// How many pieces are compiled. An image that is linked in one go counts as one piece.
    #[non_exhaustive]
    Progress {
        /// How many pieces have been compiled.
        done: usize,
        /// How many pieces the cache did not have. This grows as further pieces are looked up.
        total: usize,
    },
    /// A phase of the work has ended.
    #[non_exhaustive]
    Timing {
        /// What was done, such as `compile pieces`.
        phase: &'a str,
        /// The phase's wall time. The phases that run tools overlap.
        seconds: f64,
    },
}

/// Does `work`, and reports how long it took.
pub(crate) fn timed<T>(notify: &dyn Fn(Event<'_>), phase: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    notify(Event::Timing { phase, seconds: start.elapsed().as_secs_f64() });
    result
}
