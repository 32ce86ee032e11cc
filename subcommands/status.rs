//! The exit statuses.

/// How a verb ended. A verb that returns `Failed` has printed its errors.
#[derive(Clone, Copy)]
pub enum Status {
    Fine = 0,
    FoundErrors = 1,
    Failed = 2,
}
