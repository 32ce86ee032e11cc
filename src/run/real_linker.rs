//! Finds the lld that the compiler would have run, had the stand-in not been there.
//!
//! Clang looks in `COMPILER_PATH`, in the folders of `-B`, beside itself and on `PATH`. A stand-in
//! is its child, so it can read all that from `/proc`, which is much faster than asking clang.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{MARKER, SEARCH_PATH};
use crate::Result;
use crate::error::error;
use crate::text::show_path;
use crate::toolchain::{Command, folders_in, is_program};

/// How the file names of LLVM's compiler drivers begin.
const DRIVERS: [&[u8]; 4] = [b"clang", b"amdclang", b"flang", b"amdflang"];

/// The compiler that started this process.
struct Driver {
    program: PathBuf,
    /// Its command line, from the name that it was started by.
    words: Vec<OsString>,
}

/// `name` is `lld` or `ld.lld`.
pub(super) fn find(name: &OsStr) -> Result<PathBuf> {
    let own_folders = without_stand_ins(SEARCH_PATH);
    first_in(&own_folders, name)
        .or_else(|| Driver::parent()?.linker(name, &own_folders))
        .or_else(|| first_in(&without_stand_ins("PATH"), name))
        .ok_or_else(|| {
            error!(
                "found no {} beside the compiler or on PATH to pass this link to",
                show_path(name)
            )
        })
}

fn without_stand_ins(variable: &str) -> Vec<PathBuf> {
    let mut folders = folders_in(variable).unwrap_or_default();
    folders.retain(|folder| !folder.join(MARKER).exists());
    folders
}

fn first_in(folders: &[PathBuf], name: &OsStr) -> Option<PathBuf> {
    folders.iter().map(|folder| folder.join(name)).find(|path| is_program(path))
}

impl Driver {
    fn parent() -> Option<Self> {
        let process = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
        let program = process.join("exe").read_link().ok()?;
        let file_name = program.file_name()?.as_bytes();
        if !DRIVERS.iter().any(|driver| file_name.starts_with(driver)) {
            return None;
        }
        let line = std::fs::read(process.join("cmdline")).ok()?;
        let words = line.strip_suffix(b"\0")?.split(|&byte| byte == 0);
        Some(Self { program, words: words.map(|word| OsStr::from_bytes(word).into()).collect() })
    }

    /// `None` leaves it to `PATH`.
    fn linker(&self, name: &OsStr, own_folders: &[PathBuf]) -> Option<PathBuf> {
        // Up to version 18, clang looks beside the name that it was started by before it follows
        // symbolic links.
        let started_as = match Path::new(&self.words[0]) {
            path if path.components().count() > 1 => Some(path.to_owned()),
            path => first_in(&folders_in("PATH").unwrap_or_default(), path.as_os_str()),
        };
        let beside_program = Some(self.program.with_file_name(name)).filter(|it| is_program(it));
        let beside_name = started_as.map(|it| it.with_file_name(name)).filter(|it| is_program(it));
        let are_different = beside_name.is_some_and(|other| {
            other.canonicalize().ok()
                != beside_program.as_ref().and_then(|it| it.canonicalize().ok())
        });

        if are_different || self.may_have_prefixes() {
            return self.ask(name, own_folders);
        }
        beside_program
    }

    /// Whether its command line may have `-B`, where we see it or in a file.
    fn may_have_prefixes(&self) -> bool {
        let has_prefix = |text: &[u8]| text.starts_with(b"-B") || text.starts_with(b"--prefix");
        self.words.iter().any(|word| match word.as_bytes() {
            [b'@', path @ ..] => std::fs::read(OsStr::from_bytes(path)).is_ok_and(|text| {
                text.split(|byte| byte.is_ascii_whitespace() || b"\"'".contains(byte))
                    .any(has_prefix)
            }),
            word => has_prefix(word) || word.starts_with(b"--config"),
        })
    }

    /// Runs the driver with its own arguments, but has it only print the linker's path.
    fn ask(&self, name: &OsStr, own_folders: &[PathBuf]) -> Option<PathBuf> {
        let question = OsString::from_iter(["-print-prog-name=".as_ref(), name]);
        let command = Command::new(&self.program).with([question]).with(&self.words[1..]);
        let path = std::env::join_paths(own_folders).ok()?;
        let answer = command.ask_as(&self.words[0], (SEARCH_PATH, &path))?;
        // For a program that it does not find, it prints the bare name.
        let path = Path::new(OsStr::from_bytes(answer.trim_ascii_end()));
        let is_stand_in = path.with_file_name(MARKER).exists();
        (path != name && is_program(path) && !is_stand_in).then(|| path.to_owned())
    }
}
