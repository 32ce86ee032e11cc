//! The progress bar for long operations. It appears only on a terminal, and only in a program that
//! has called [`enable`].

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Work that ends sooner shows no bar at all.
const TIME_BETWEEN_DRAWINGS: Duration = Duration::from_millis(250);

static IS_ENABLED: AtomicBool = AtomicBool::new(false);
/// The bar on the screen. Only the outermost operation shows a bar.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Lets bars appear on standard error.
pub fn enable() {
    IS_ENABLED.store(std::io::stderr().is_terminal(), Ordering::Relaxed);
}

/// Takes the bar off the screen while `print` runs.
pub fn suspend<T>(print: impl FnOnce() -> T) -> T {
    let bar = shown().clone();
    match bar {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

fn shown() -> MutexGuard<'static, Option<ProgressBar>> {
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The progress of one operation. Dropping this value removes its bar.
pub struct Progress {
    bar: ProgressBar,
    /// The thread that draws the bar, which ends when the sender is dropped.
    painter: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    /// Starts a bar like `reading ███░░░ 3/6 files, 2s`.
    pub fn of_items(activity: &str, total: usize, unit: &str) -> Self {
        Self::start(total as u64, &format!("{activity} {{wide_bar}} {{pos}}/{{len}} {unit}"))
    }

    /// Starts a bar like `writing ███░░░ 3 MiB/6 MiB, 2s`.
    pub fn of_bytes(activity: &str, total: u64) -> Self {
        Self::start(total, &format!("{activity} {{wide_bar}} {{bytes}}/{{total_bytes}}"))
    }

    /// Starts a counter for work whose total is not known, like `searching 300 files, 2s`.
    pub fn open_ended(activity: &str, unit: &str) -> Self {
        Self::start(0, &format!("{activity} {{pos}} {unit}"))
    }

    fn start(total: u64, template: &str) -> Self {
        let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden());
        let mut shown = shown();
        let mut painter = None;
        if IS_ENABLED.load(Ordering::Relaxed)
            && shown.is_none()
            && let Ok(style) = ProgressStyle::with_template(&format!("{template}, {{elapsed}}"))
        {
            let painted = bar.clone().with_style(style);
            let (sender, receiver) = mpsc::channel();
            if let Ok(thread) = thread::Builder::new().spawn(move || paint(&painted, &receiver)) {
                painter = Some((sender, thread));
                *shown = Some(bar.clone());
            }
        }
        Self { bar, painter }
    }

    /// Shows `done` of `total` items, for work whose total grows.
    pub fn set(&self, done: usize, total: usize) {
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
    }

    /// Counts `amount` more items or bytes as done.
    pub fn advance(&self, amount: u64) {
        self.bar.inc(amount);
    }
}

fn paint(bar: &ProgressBar, end: &Receiver<()>) {
    while end.recv_timeout(TIME_BETWEEN_DRAWINGS) == Err(RecvTimeoutError::Timeout) {
        if bar.is_hidden() {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.tick();
    }
    bar.finish_and_clear();
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.painter.take() {
            drop(sender);
            let _ = thread.join();
            *shown() = None;
        }
    }
}
