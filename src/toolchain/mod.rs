//! Finds compilers and linkers, and is the only place that starts a process.

mod cuda;
mod llvm;
mod process;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::cuda::{Cuda, CudaTool};
pub(crate) use self::llvm::{Llvm, LlvmTool};
pub(crate) use self::process::{Command, Finished, Runner};

use crate::text::release_in;

/// A program that was found, and has answered.
#[derive(Debug, Clone)]
pub(crate) struct Tool {
    pub path: PathBuf,
    /// What every command line for it starts with.
    pub leading_arguments: Vec<OsString>,
    pub major_version: u32,
    /// Its whole version, such as `19.1.7`.
    pub release: String,
    /// Differs between any two builds of it, so that a cache can tell them apart.
    pub identity: String,
    /// What it wants in front of the path of a file of arguments.
    pub response_file_prefix: &'static str,
}

impl Tool {
    /// Asks the program for `--version`, whose answer has the number after one of `markers`.
    pub fn probe(path: &Path, leading_arguments: &[&str], markers: &[&str]) -> Option<Self> {
        // The path is not resolved: LLVM's programs decide what they are by the name that they are
        // called by.
        let (path, metadata) = (std::path::absolute(path).ok()?, path.metadata().ok()?);
        let leading_arguments: Vec<OsString> = leading_arguments.iter().map(Into::into).collect();
        let mut tool = Self {
            path,
            leading_arguments,
            major_version: 0,
            release: String::new(),
            identity: String::new(),
            response_file_prefix: "@",
        };
        let answer = tool.command().with(["--version"]).ask()?;
        let answer = String::from_utf8_lossy(&answer);
        let (line, marker) = answer.lines().find_map(|line| {
            Some((line, markers.iter().find(|marker| line.contains(**marker))?))
        })?;
        tool.major_version = number_after(line, marker)?;
        tool.release = release_in(line.split_once(marker)?.1)?.to_owned();
        // Where LLVM is built as shared libraries, those hold the code generator.
        let folders = tool.library_folders();
        let libraries = folders
            .iter()
            .flat_map(|folder| [children(folder, "libLLVM"), children(folder, "liblld")])
            .flatten();
        let shared = libraries
            .filter(|path| memchr::memmem::find(path.as_os_str().as_bytes(), b".so").is_some());
        let files = std::iter::once(metadata).chain(shared.flat_map(|path| path.metadata()));
        let stamps: BTreeSet<(u64, i64)> = files.map(|file| (file.len(), file.mtime())).collect();
        tool.identity = format!("{line} {stamps:?}");
        Some(tool)
    }

    pub fn command(&self) -> Command {
        Command::new(&self.path).with(&self.leading_arguments)
    }

    /// The `lib` folders beside the `bin` that it was found in, and beside the one that it links
    /// to.
    pub fn library_folders(&self) -> Vec<PathBuf> {
        let paths = std::iter::once(self.path.clone()).chain(self.path.canonicalize());
        let prefixes = paths.filter_map(|path| Some(path.parent()?.parent()?.to_owned()));
        prefixes
            .flat_map(|prefix| ["lib", "lib64"].map(|name| prefix.join(name)))
            .filter(|path| path.is_dir())
            .collect()
    }
}

/// GCC for this machine, for those who have no LLVM.
pub(crate) fn system_compiler() -> Option<Arc<Tool>> {
    on_path(&["gcc", "cc"])
}

/// GNU ld for this machine, for those who have no LLVM.
pub(crate) fn system_linker() -> Option<Arc<Tool>> {
    on_path(&["ld.bfd", "ld"])
}

fn on_path(names: &[&str]) -> Option<Arc<Tool>> {
    let folders = folders_in("PATH")?;
    let mut paths =
        names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    paths.find_map(|path| Tool::probe(&path, &[], &[" "])).map(Arc::new)
}

/// The whole number that follows `marker` in `text`.
pub(crate) fn number_after(text: &str, marker: &str) -> Option<u32> {
    text.split(marker)
        .skip(1)
        .find_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

pub(crate) fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

fn children(parent: &Path, start: &str) -> Vec<PathBuf> {
    let entries = parent.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().as_bytes().starts_with(start.as_bytes()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

/// The folders in a variable like PATH.
pub(crate) fn folders_in(variable: &str) -> Option<Vec<PathBuf>> {
    Some(
        std::env::split_paths(&std::env::var_os(variable)?)
            .filter(|folder| !folder.as_os_str().is_empty())
            .collect(),
    )
}
