//! Child processes. No shell is involved, so names from inputs are never more than arguments.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};

use crate::error::Within;
use crate::text::{quote, show_path};
use crate::{Result, interrupt};

/// A program and its arguments. It displays as a line that a shell would read back.
#[derive(Debug, Clone)]
pub(crate) struct Command {
    pub words: Vec<OsString>,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { words: vec![program.as_ref().to_owned()] }
    }

    pub fn with(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    /// This command as the last arguments of `launcher`, which may be empty.
    pub fn under(mut self, launcher: &[OsString]) -> Self {
        self.words.splice(..0, launcher.iter().cloned());
        self
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words.iter().map(quote).collect::<Vec<_>>().join(" "))
    }
}

pub(crate) struct Finished {
    pub status: ExitStatus,
    /// Standard output and standard error together.
    pub output: Vec<u8>,
}

/// Runs commands from any number of threads, and can end them all.
#[derive(Default)]
pub(crate) struct Runner {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: Vec<u32>,
    cancelled: bool,
}

impl Runner {
    /// Runs `command` to its end. Its own temporary files go into `scratch`.
    pub fn run(&self, command: &Command, scratch: Option<&Path>) -> Result<Finished> {
        self.try_run(command, scratch)
            .within(|| format!("cannot run {}", show_path(&command.words[0])))
    }

    fn try_run(&self, command: &Command, scratch: Option<&Path>) -> std::io::Result<Finished> {
        let (mut reader, writer) = std::io::pipe()?;
        let mut child = {
            let mut builder = std::process::Command::new(&command.words[0]);
            builder.args(&command.words[1..]).envs(scratch.map(|folder| ("TMPDIR", folder)));
            // In a group of its own, whatever it starts can be ended with it.
            builder
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .process_group(0);
            let (mut state, mut leftovers) = (self.state(), interrupt::leftovers());
            if state.cancelled {
                return Err(std::io::ErrorKind::Interrupted.into());
            }
            let child = builder.spawn()?;
            state.running.push(child.id());
            leftovers.children.push(child.id());
            child
        };
        let mut output = Vec::new();
        let (read, status) = (reader.read_to_end(&mut output), child.wait());
        self.state().running.retain(|&id| id != child.id());
        interrupt::leftovers().children.retain(|&id| id != child.id());
        read.and(status).map(|status| Finished { status, output })
    }

    /// Ends what is running, and lets nothing more start.
    pub fn cancel(&self) {
        let mut state = self.state();
        state.cancelled = true;
        interrupt::signal_groups(&state.running, libc::SIGTERM);
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
