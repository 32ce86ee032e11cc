//! Finds compilers and linkers, and is the only place that starts a process.

mod llvm;
mod process;

use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub(crate) use self::llvm::{Llvm, LlvmTool};
pub(crate) use self::process::{Command, Finished, Runner};

/// A program that was found, and has answered.
#[derive(Debug, Clone)]
pub(crate) struct Tool {
    pub path: PathBuf,
    /// What every command line for it starts with.
    pub leading_arguments: Vec<OsString>,
    pub major_version: u32,
    /// Differs between any two builds of it, so that a cache can tell them apart.
    pub identity: String,
}

impl Tool {
    /// Asks the program for `--version`, whose answer has the number after one of `markers`.
    pub fn probe(path: &Path, leading_arguments: &[&str], markers: &[&str]) -> Option<Self> {
        // The path is not resolved: LLVM's programs decide what they are by the name that they are called by.
        let (path, metadata) = (std::path::absolute(path).ok()?, path.metadata().ok()?);
        let leading_arguments: Vec<OsString> = leading_arguments.iter().map(Into::into).collect();
        let mut tool = Self { path, leading_arguments, major_version: 0, identity: String::new() };
        let answer = Runner::default()
            .run(&tool.command().with(["--version"]), None)
            .ok()
            .filter(|answer| answer.status.success())?;
        let answer = String::from_utf8_lossy(&answer.output);
        let (line, marker) =
            answer.lines().find_map(|line| Some((line, markers.iter().find(|marker| line.contains(**marker))?)))?;
        tool.major_version = number_after(line, marker)?;
        tool.identity = format!("{line} {} {}", metadata.len(), metadata.mtime());
        Some(tool)
    }

    pub fn command(&self) -> Command {
        Command::new(&self.path).with(&self.leading_arguments)
    }
}

/// The whole number that follows `marker` in `text`.
pub(crate) fn number_after(text: &str, marker: &str) -> Option<u32> {
    text.split(marker).skip(1).find_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// The folders in a variable like PATH.
fn folders_in(variable: &str) -> Option<Vec<PathBuf>> {
    Some(std::env::split_paths(&std::env::var_os(variable)?).filter(|folder| !folder.as_os_str().is_empty()).collect())
}
