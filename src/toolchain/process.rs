//! Child processes. No shell is involved, so names from inputs are never more than arguments.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::error::Within;
use crate::interrupt::ProcessGroup;
use crate::text::{quote, show_path};
use crate::{Result, interrupt};

/// A program and its arguments. It displays as a line that a shell would read back.
#[derive(Debug, Clone)]
pub(crate) struct Command {
    pub words: Vec<OsString>,
    folder: Option<PathBuf>,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { words: vec![program.as_ref().to_owned()], folder: None }
    }

    pub fn with(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    /// Sets the folder that the command runs in.
    pub fn in_folder(self, folder: &Path) -> Self {
        Self { folder: Some(folder.to_owned()), ..self }
    }

    /// Returns this command as the last arguments of `launcher`, which may be empty.
    pub fn under(mut self, launcher: &[OsString]) -> Self {
        self.words.splice(..0, launcher.iter().cloned());
        self
    }

    fn builder(&self) -> std::process::Command {
        let mut builder = std::process::Command::new(&self.words[0]);
        builder.args(&self.words[1..]);
        if let Some(folder) = &self.folder {
            builder.current_dir(folder);
        }
        builder
    }

    /// Runs the command for an answer such as its version, and returns its output if it succeeds.
    pub fn ask(&self) -> Option<Vec<u8>> {
        let answer = Runner::new().ok()?.run(self, None).ok()?;
        answer.status.success().then_some(answer.output)
    }

    /// Runs the command with `name` as `argv[0]` and one more environment variable, and returns its
    /// standard output.
    pub fn ask_as(&self, name: &OsStr, (variable, value): (&str, &OsStr)) -> Option<Vec<u8>> {
        let answer = self.builder().arg0(name).env(variable, value).output().ok()?;
        answer.status.success().then_some(answer.stdout)
    }

    /// Replaces this process with the command, with `variables` set. Returns only if that fails.
    pub fn exec(&self, variables: &[(&str, OsString)]) -> io::Error {
        self.builder().envs(variables.iter().cloned()).exec()
    }

    /// Runs the command in our place, with our streams and our terminal. The child gets the signals
    /// that are sent to us, and SIGTERM if we are killed.
    pub fn run_in_foreground(&self, variables: &[(&str, OsString)]) -> io::Result<ExitStatus> {
        let mut builder = self.builder();
        builder.envs(variables.iter().cloned());
        // SAFETY: the child only makes a system call.
        unsafe { builder.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };

        let mut child = {
            let mut leftovers = interrupt::leftovers();
            let child = builder.spawn()?;
            leftovers.foreground = Some(child.id());
            child
        };
        let status = child.wait();
        interrupt::leftovers().foreground = None;
        status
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

/// Runs commands from any number of threads, and can end them all. No child outlives the runner.
pub(crate) struct Runner {
    group: ProcessGroup,
    is_cancelled: AtomicBool,
}

impl Runner {
    pub fn new() -> Result<Self> {
        let group = ProcessGroup::new().within(|| "cannot start a process")?;
        Ok(Self { group, is_cancelled: AtomicBool::new(false) })
    }

    /// Runs `command` to its end, with `scratch` as its `TMPDIR`.
    pub fn run(&self, command: &Command, scratch: Option<&Path>) -> Result<Finished> {
        self.try_run(command, scratch)
            .within(|| format!("cannot run {}", show_path(&command.words[0])))
    }

    fn try_run(&self, command: &Command, scratch: Option<&Path>) -> io::Result<Finished> {
        // With a pipe we would wait for any helper that the command leaves running.
        let mut messages = file_in_memory()?;
        let mut builder = command.builder();
        builder
            .envs(scratch.map(|folder| ("TMPDIR", folder)))
            .process_group(self.group.id.0.as_raw_pid());
        builder.stdin(Stdio::null()).stdout(messages.try_clone()?).stderr(messages.try_clone()?);

        let mut child = {
            let _uninterrupted = interrupt::leftovers();
            if self.is_cancelled.load(Ordering::Relaxed) {
                return Err(io::ErrorKind::Interrupted.into());
            }
            builder.spawn()?
        };
        let status = child.wait()?;

        let mut output = Vec::new();
        messages.rewind()?;
        messages.read_to_end(&mut output)?;
        Ok(Finished { status, output })
    }

    /// Ends what is running, and lets nothing more start.
    pub fn cancel(&self) {
        {
            // Children start under this lock, so each either sees the flag or is in the group.
            let _no_child_starts = interrupt::leftovers();
            self.is_cancelled.store(true, Ordering::Relaxed);
        }
        self.group.id.end();
    }
}

fn file_in_memory() -> io::Result<File> {
    Ok(memfd_create("messages", MemfdFlags::CLOEXEC)?.into())
}
