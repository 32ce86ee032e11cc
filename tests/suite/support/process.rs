//! Running a command in a sandbox and judging how it ended.

use std::ffi::OsStr;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::Sandbox;
use super::running::Running;

#[must_use]
pub struct Process<'a> {
    sandbox: &'a Sandbox,
    command: Command,
    /// The file for standard input, which each run reads from its start.
    stdin: Option<PathBuf>,
}

pub struct Finished {
    /// The exit status, or `None` after a signal.
    pub status: Option<i32>,
    pub signal: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}

impl<'a> Process<'a> {
    pub(super) fn new(sandbox: &'a Sandbox, program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.current_dir(sandbox.path("")).stdin(Stdio::null());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("TMPDIR", sandbox.temporary_folder()).env("LC_ALL", "C");
        command.env("XDG_STATE_HOME", sandbox.state_folder());
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("FATSAW_") || text == "ROCM_PATH" || text.ends_with("MAKEFLAGS") {
                command.env_remove(name);
            }
        }
        Self { sandbox, command, stdin: None }
    }

    /// Adds the arguments that white space separates in `line`.
    pub fn args(mut self, line: &str) -> Self {
        self.command.args(line.split_whitespace());
        self
    }

    /// Adds one argument as it is.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, file: &str) -> Self {
        self.stdin = Some(self.sandbox.path(file));
        self
    }

    pub fn stdout(mut self, sink: impl Into<Stdio>) -> Self {
        self.command.stdout(sink);
        self
    }

    /// Starts the command in the background. No test starts a process in any other way.
    #[track_caller]
    pub fn start(&mut self) -> Running {
        // The test harness shows the command only when the test fails.
        println!(
            "$ {:?} {:?}",
            self.command.get_program(),
            self.command.get_args().collect::<Vec<_>>()
        );
        if let Some(path) = &self.stdin {
            self.command.stdin(File::open(path).unwrap());
        }
        let program = self.command.get_program().display().to_string();
        match self.command.spawn() {
            Ok(child) => Running::new(program, child),
            Err(error) => panic!("cannot run {program}: {error}; try scripts/install-tools"),
        }
    }

    /// Runs to the end, within the time limit. The caller checks the exit status.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        self.start().finish()
    }

    /// Demands an exit status other than 0. Death by a signal does not count.
    #[track_caller]
    pub fn fails(mut self) -> Finished {
        let finished = self.finish();
        assert!(
            matches!(finished.status, Some(1..)),
            "status {:?}, signal {:?}; stderr:\n{}",
            finished.status,
            finished.signal,
            finished.stderr
        );
        finished
    }

    #[track_caller]
    pub fn exits(mut self, status: i32) -> Finished {
        let finished = self.finish();
        assert_eq!(finished.status, Some(status), "exit status; stderr:\n{}", finished.stderr);
        finished
    }

    #[track_caller]
    pub fn succeeds(self) -> Finished {
        self.exits(0)
    }

    /// Runs a fatsaw verb with `--json`.
    #[track_caller]
    pub fn json(self) -> Value {
        let document: Value =
            serde_json::from_slice(&self.arg("--json").succeeds().stdout).unwrap();
        assert_eq!(document["schema"], 1);
        document
    }

    /// Demands exit status 2, a message with all of `words`, and no file made, temporary or not.
    #[track_caller]
    pub fn refuses(self, words: &[&str]) -> String {
        let sandbox = self.sandbox;
        let before = sandbox.files("");
        let message = self.exits(2).stderr;
        assert_mentions(&message, words);
        assert_eq!(sandbox.files(""), before, "files were left behind");
        message
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no mention of {word:?} in:\n{text}");
    }
}
