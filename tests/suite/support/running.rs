//! A process that has started, and how to signal it, wait for it and end it.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use super::deadline::in_time;
use super::process::Finished;

/// Dropping a process that has not finished kills the process and its descendants.
#[must_use]
pub struct Running {
    program: String,
    id: i32,
    child: Option<Child>,
    has_finished: bool,
}

impl Running {
    pub(super) fn new(program: String, child: Child) -> Self {
        Self { program, id: child.id() as i32, child: Some(child), has_finished: false }
    }

    /// Waits, within the time limit, until the process has ended and its output pipes are closed.
    /// The caller checks the exit status.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let child = self.child.take().unwrap();
        let output = in_time(&format!("the end of {}", self.program), || child.wait_with_output());
        self.has_finished = true;
        let output = output.unwrap();
        Finished {
            status: output.status.code(),
            signal: output.status.signal(),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Sends `signal`, and demands that the process dies of that signal.
    #[track_caller]
    pub fn dies_of(self, signal: i32) {
        assert!(send_signal(self.id, signal));
        let finished = self.finish();
        assert_eq!((finished.status, finished.signal), (None, Some(signal)), "{}", finished.stderr);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_finished {
            kill_with_descendants(self.id);
        }
    }
}

/// Returns whether the signal was sent.
fn send_signal(process: i32, signal: i32) -> bool {
    // SAFETY: kill only sends signals.
    unsafe { libc::kill(process, signal) == 0 }
}

/// A process group for each command would be simpler, but Ctrl-C would not reach such a group.
fn kill_with_descendants(process: i32) {
    // A stopped process starts no further child.
    send_signal(process, libc::SIGSTOP);
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    processes.filter(|&other| parent_of(other) == Some(process)).for_each(kill_with_descendants);
    send_signal(process, libc::SIGKILL);
}

fn parent_of(process: i32) -> Option<i32> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

/// A zombie that nobody has collected yet has ended too.
pub fn has_ended(process: &str) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |stat| stat.contains(") Z "))
}
