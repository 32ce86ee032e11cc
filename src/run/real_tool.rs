//! Finds the program that the compiler would have run, had the stand-in not been there.
//!
//! Clang looks in the folders of `-B`, in `COMPILER_PATH`, beside itself and on `PATH`. Since clang
//! has found the stand-in, the folders of `-B` lack the tool. A stand-in is clang's child, and can
//! read clang's path from `/proc`, which is much faster than asking clang.

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::SEARCH_PATH;
use super::folder::MARKER;
use crate::Result;
use crate::error::error;
use crate::format::bytes::until_nul;
use crate::text::show_path;
use crate::toolchain::{Command, children, folders_in, is_program};

/// How the file names of LLVM's compiler drivers begin.
const DRIVERS: [&[u8]; 4] = [b"clang", b"amdclang", b"flang", b"amdflang"];

/// The compiler that started this process.
struct CallingCompiler {
    program: PathBuf,
    /// The name or path that the compiler was started by.
    started_as: OsString,
}

/// Finds the real program for the stand-in `name`.
pub(super) fn find(name: &OsStr) -> Result<PathBuf> {
    let own_folders = without_stand_ins(SEARCH_PATH);
    first_in(&own_folders, name)
        .or_else(|| CallingCompiler::parent()?.linker(name, &own_folders))
        .or_else(|| first_in(&without_stand_ins("PATH"), name))
        .or_else(|| newest_with_suffix(name))
        .ok_or_else(|| {
            error!(
                "found no {} beside the compiler or on PATH to pass this call to",
                show_path(name)
            )
        })
}

/// Returns the `name-N` on `PATH` with the highest version. A build may have saved the stand-in's
/// path, and start it without a compiler. Debian has only names such as `ld.lld-19` on `PATH`, and
/// the newest lld reads the bitcode of all others.
fn newest_with_suffix(name: &OsStr) -> Option<PathBuf> {
    let start = format!("{}-", name.to_str()?);
    let folders = without_stand_ins("PATH");
    let programs = folders.iter().flat_map(|folder| children(folder, &start));
    let numbered = programs.filter_map(|path| {
        let version: u32 = path.file_name()?.to_str()?.strip_prefix(&start)?.parse().ok()?;
        is_program(&path).then_some((version, path))
    });
    numbered.min_by_key(|&(version, _)| Reverse(version)).map(|(_, path)| path)
}

/// Returns a text that differs between any two builds of the program at `path`.
pub(super) fn stamp(path: &Path) -> String {
    let file = path.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
    format!("{path:?} {file:?}")
}

fn without_stand_ins(variable: &str) -> Vec<PathBuf> {
    let mut folders = folders_in(variable).unwrap_or_default();
    folders.retain(|folder| !folder.join(MARKER).exists());
    folders
}

fn first_in(folders: &[PathBuf], name: &OsStr) -> Option<PathBuf> {
    folders.iter().map(|folder| folder.join(name)).find(|path| is_program(path))
}

impl CallingCompiler {
    fn parent() -> Option<Self> {
        let process = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
        let program = process.join("exe").read_link().ok()?;
        let file_name = program.file_name()?.as_bytes();
        if !DRIVERS.iter().any(|driver| file_name.starts_with(driver)) {
            return None;
        }
        let line = std::fs::read(process.join("cmdline")).ok()?;
        Some(Self { program, started_as: OsStr::from_bytes(until_nul(&line)).into() })
    }

    /// Returns the tool `name` that this compiler would run, or `None` if `PATH` is to decide.
    fn linker(&self, name: &OsStr, own_folders: &[PathBuf]) -> Option<PathBuf> {
        // Up to version 18, clang looks beside the name that it was started by before it follows
        // symbolic links.
        let started_as = match Path::new(&self.started_as) {
            path if path.components().count() > 1 => Some(path.to_owned()),
            path => first_in(&folders_in("PATH").unwrap_or_default(), path.as_os_str()),
        };
        let beside_program = Some(self.program.with_file_name(name)).filter(|it| is_program(it));
        let beside_name = started_as.map(|it| it.with_file_name(name)).filter(|it| is_program(it));
        let are_different = beside_name.is_some_and(|other| {
            other.canonicalize().ok()
                != beside_program.as_ref().and_then(|it| it.canonicalize().ok())
        });

        if are_different {
            return self.ask(name, own_folders);
        }
        beside_program
    }

    fn ask(&self, name: &OsStr, own_folders: &[PathBuf]) -> Option<PathBuf> {
        let question = OsString::from_iter(["-print-prog-name=".as_ref(), name]);
        let command = Command::new(&self.program).with([question]);
        let path = std::env::join_paths(own_folders).ok()?;
        let answer = command.ask_as(&self.started_as, (SEARCH_PATH, &path))?;
        // Clang prints the bare name of a program that it does not find.
        let path = Path::new(OsStr::from_bytes(answer.trim_ascii_end()));
        let is_stand_in = path.with_file_name(MARKER).exists();
        (path != name && is_program(path) && !is_stand_in).then(|| path.to_owned())
    }
}
