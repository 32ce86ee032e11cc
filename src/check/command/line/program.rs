//! The compiler or linker that a command starts with.

use std::path::PathBuf;

use super::linker::Linker;
use super::words::{as_path, ends_with_any, is_among};
use crate::response_file::Words;

/// The suffixes of the names of compilers and of GNU ld, as in `mpicxx` or `x86_64-linux-gnu-g++`.
const DRIVER_ENDINGS: &str = "cc ++ cxx lang lang-new ld CC fort fortran ftn f77 f90 icx icpx ifx";
const LINKER_ENDINGS: &str = "ld.bfd ld.gold ld.lld ld.mold";
/// These programs run the rest of their command line.
const LAUNCHERS: &str = "ccache sccache distcc icecc env time";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LinkProgram {
    Clang,
    Hipcc,
    Nvcc,
    Linker(Linker),
    Other,
}

pub(super) struct Program {
    pub path: PathBuf,
    pub driver: LinkProgram,
}

impl Program {
    /// Removes the program from the start of `words`, with the launchers before it.
    pub fn take_from(words: &mut Words) -> Option<Self> {
        words.drain(..count_launchers(words));
        let driver = LinkProgram::named(words.first()?)?;
        Some(Self { path: as_path(&words.remove(0)).to_owned(), driver })
    }

    /// Returns the program's default linker, if it is known. ROCm builds its clang with lld as the
    /// default linker. A distribution's own packages of hipcc run the distribution's clang, which
    /// may have any default.
    pub fn usual_linker(&self) -> Option<Linker> {
        let real_path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let is_of_rocm = match self.driver {
            LinkProgram::Hipcc => !real_path.starts_with("/usr/bin"),
            LinkProgram::Clang => real_path.to_string_lossy().starts_with("/opt/rocm"),
            _ => base_name(self.path.as_os_str().as_encoded_bytes()).starts_with(b"amdclang"),
        };
        is_of_rocm.then_some(Linker::Lld)
    }
}

impl LinkProgram {
    pub fn named(word: &[u8]) -> Option<Self> {
        let name = base_name(word);
        if word.starts_with(b"-") || word.starts_with(b"@") {
            return None;
        }

        // Debian names the wrappers of each MPI like `mpicxx.openmpi`.
        let name = name.strip_suffix(b".openmpi").or(name.strip_suffix(b".mpich")).unwrap_or(name);
        if is_among(name, "gold lld mold") || ends_with_any(name, LINKER_ENDINGS) {
            Linker::named(name.rsplit(|&byte| byte == b'.').next()?).map(Self::Linker)
        } else if is_among(name, "nvcc nvcc_wrapper") {
            Some(Self::Nvcc)
        } else if is_among(name, "hipcc hipcc.bin hipcc.pl") {
            Some(Self::Hipcc)
        } else if name.contains(&b'.') || !ends_with_any(name, DRIVER_ENDINGS) {
            None
        } else if name.starts_with(b"clang") {
            Some(Self::Clang)
        } else {
            Some(Self::Other)
        }
    }
}

/// Counts the launchers and the assignments to variables that stand before a command's program.
pub(super) fn count_launchers(words: &[Vec<u8>]) -> usize {
    let mut count = 0;
    loop {
        count += match &words[count..] {
            [word, ..] if is_among(base_name(word), LAUNCHERS) || is_assignment(word) => 1,
            // The CMake module puts `fatsaw run OPTIONS --` before a link.
            rest @ [program, verb, ..] if base_name(program) == b"fatsaw" && verb == b"run" => {
                rest.iter().position(|word| word == b"--").map_or(2, |dashes| dashes + 1)
            }
            _ => return count,
        };
    }
}

fn is_assignment(word: &[u8]) -> bool {
    let name = &word[..memchr::memchr(b'=', word).unwrap_or(0)];
    let is_variable = name.iter().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    !name.is_empty() && is_variable && !as_path(word).exists()
}

/// Returns a program's name without its folder and its version, as in `/usr/bin/clang-19`.
pub(super) fn base_name(word: &[u8]) -> &[u8] {
    let name = word.rsplit(|&byte| byte == b'/').next().unwrap_or(word);
    let dash = memchr::memrchr(b'-', name).unwrap_or(0);
    let is_version = name[dash..].iter().all(|byte| matches!(byte, b'-' | b'.' | b'0'..=b'9'));
    if is_version { &name[..dash] } else { name }
}
