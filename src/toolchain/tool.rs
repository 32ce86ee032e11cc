//! A compiler or a linker, with what it says about its version.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::folders::children;
use super::process::Command;
use crate::text::release_in;

/// A program that was found, and has answered `--version`.
#[derive(Debug, Clone)]
pub(crate) struct Tool {
    pub path: PathBuf,
    /// The arguments that every command line of the tool starts with.
    pub leading_arguments: Vec<OsString>,
    pub major_version: u32,
    /// The whole version, such as `19.1.7`.
    pub release: String,
    /// A text that differs between any two builds of the tool, so that a cache can tell them apart.
    pub identity: String,
    /// The text that introduces the path of a response file, such as `@`.
    pub response_file_prefix: &'static str,
}

impl Tool {
    /// Asks the program for `--version`, whose answer has the number after one of `markers`.
    pub fn probe(path: &Path, leading_arguments: &[&str], markers: &[&str]) -> Option<Self> {
        // The path is not resolved: LLVM's programs decide what they are by the name that they are
        // called by.
        let metadata = path.metadata().ok()?;
        let path = std::path::absolute(path).ok()?;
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

        let files = std::iter::once(metadata).chain(tool.shared_libraries());
        let stamps: BTreeSet<(u64, i64)> = files.map(|file| (file.len(), file.mtime())).collect();
        tool.identity = format!("{line} {stamps:?}");
        Some(tool)
    }

    /// Returns the metadata of LLVM's shared libraries beside the tool. They hold the code
    /// generator if they exist, so they are part of the tool's identity.
    fn shared_libraries(&self) -> Vec<Metadata> {
        let mut libraries = Vec::new();
        for folder in self.library_folders() {
            for path in [children(&folder, "libLLVM"), children(&folder, "liblld")].concat() {
                if memchr::memmem::find(path.as_os_str().as_bytes(), b".so").is_some()
                    && let Ok(metadata) = path.metadata()
                {
                    libraries.push(metadata);
                }
            }
        }
        libraries
    }

    pub fn command(&self) -> Command {
        Command::new(&self.path).with(&self.leading_arguments)
    }

    /// Returns the `lib` folders beside the tool's `bin` folder, both before and after following
    /// symbolic links.
    pub fn library_folders(&self) -> Vec<PathBuf> {
        let paths = std::iter::once(self.path.clone()).chain(self.path.canonicalize());
        let prefixes = paths.filter_map(|path| Some(path.parent()?.parent()?.to_owned()));
        prefixes
            .flat_map(|prefix| ["lib", "lib64"].map(|name| prefix.join(name)))
            .filter(|path| path.is_dir())
            .collect()
    }
}

/// Returns the whole number that follows `marker` in `text`.
pub(crate) fn number_after(text: &str, marker: &str) -> Option<u32> {
    text.split(marker)
        .skip(1)
        .find_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}
