//! Where LLVM's programs are looked for, and which of several is taken.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::folders::{children, folders_in, is_program};
use super::process::Command;
use super::tool::{Tool, number_after};
use crate::error::error;
use crate::text::show_path;
use crate::{Error, Result};

/// The environment variable whose folders replace [`USUAL_PLACES`].
const PLACES_VARIABLE: &str = "FATSAW_LLVM_DIRS";

/// Folders, and how the names of the installations in them begin.
const USUAL_PLACES: [(&str, &str); 6] = [
    ("/opt", "rocm"),
    ("/usr/lib", "llvm"),
    ("/usr/lib64", "llvm"),
    ("/usr/lib64", "rocm"),
    ("/usr/local", "llvm"),
    ("/opt", "llvm"),
];

/// Where an installation of LLVM or ROCm keeps its programs.
const PROGRAM_FOLDERS: [&str; 4] = ["llvm/bin", "lib/llvm/bin", "bin", ""];

/// How many versions past the wanted one are tried as a suffix, as in `ld.lld-22`.
const SUFFIXES_AHEAD: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum LlvmTool {
    Lld,
    Clang,
    Link,
}

impl LlvmTool {
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Lld => &["ld.lld", "lld", "rust-lld"],
            Self::Clang => &["clang", "amdclang"],
            Self::Link => &["llvm-link"],
        }
    }

    pub fn probe(self, path: &Path) -> Option<Tool> {
        // lld takes its flavour from its name, and needs `-flavor` under any name but `ld.*`.
        let names_flavour =
            path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld."));
        match self {
            Self::Lld if names_flavour => Tool::probe(path, &[], &["LLD "]),
            Self::Lld => Tool::probe(path, &["-flavor", "gnu"], &["LLD "]),
            Self::Clang => Tool::probe(path, &[], &["clang version "]),
            Self::Link => Tool::probe(path, &[], &["LLVM version "]),
        }
    }
}

/// The LLVM programs of one run. Each is looked for once.
pub(crate) struct Llvm {
    /// The folder from `--llvm`. If it is set, no other folder is searched.
    prefix: Option<PathBuf>,
    found: Mutex<HashMap<Wanted, Arc<Tool>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Wanted {
    tool: LlvmTool,
    version: u32,
    release: Option<String>,
}

impl Wanted {
    fn accepts_release_of(&self, found: &Tool) -> bool {
        self.release.as_ref().is_none_or(|release| *release == found.release)
    }
}

/// Folders that are searched together. Listing them takes time, so a stage is listed only when the
/// search reaches it.
enum Stage<'a> {
    Prefix(&'a Path),
    RocmPath,
    PathAndUsualPlaces,
    Rust,
}

impl Stage<'_> {
    fn folders(&self, tool: LlvmTool) -> Vec<PathBuf> {
        match self {
            Self::Prefix(prefix) => program_folders([prefix.to_path_buf()]),
            Self::RocmPath => program_folders(folders_in("ROCM_PATH").unwrap_or_default()),
            Self::PathAndUsualPlaces => {
                [folders_in("PATH").unwrap_or_default(), program_folders(installations())].concat()
            }
            Self::Rust if tool == LlvmTool::Lld => rust_folders(),
            Self::Rust => Vec::new(),
        }
    }
}

impl Llvm {
    pub fn new(prefix: Option<PathBuf>) -> Self {
        Self { prefix, found: Mutex::default() }
    }

    /// Finds a `tool` that reads the bitcode of LLVM `version`: of that version if possible, or
    /// else of the next newer one.
    pub fn find(&self, tool: LlvmTool, version: u32) -> Result<Arc<Tool>> {
        self.find_release(tool, version, None)
    }

    /// Does the same as [`Self::find`], but prefers a tool of exactly `release`, wherever it is.
    /// AMD's LLVM, which calls itself x.0.0, and upstream's reject each other's bitcode at times.
    pub fn find_release(
        &self,
        tool: LlvmTool,
        version: u32,
        release: Option<&str>,
    ) -> Result<Arc<Tool>> {
        let wanted = Wanted { tool, version, release: release.map(str::to_owned) };
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = found.get(&wanted) {
            return Ok(known.clone());
        }
        let best = Arc::new(self.search(&wanted)?);
        found.insert(wanted, best.clone());
        Ok(best)
    }

    fn search(&self, wanted: &Wanted) -> Result<Tool> {
        let stages = match &self.prefix {
            Some(prefix) => vec![Stage::Prefix(prefix)],
            None => vec![Stage::RocmPath, Stage::PathAndUsualPlaces, Stage::Rust],
        };

        let mut too_old = Vec::new();
        let mut of_other_release = None;
        for stage in stages {
            let mut newer = Vec::new();
            for path in candidates(wanted.tool, wanted.version, &stage.folders(wanted.tool)) {
                let Some(found) = wanted.tool.probe(&path) else { continue };
                match found.major_version.cmp(&wanted.version) {
                    Ordering::Less => too_old.push(found),
                    Ordering::Greater => newer.push(found),
                    Ordering::Equal if wanted.accepts_release_of(&found) => return Ok(found),
                    Ordering::Equal => of_other_release = of_other_release.or(Some(found)),
                }
            }

            // Another release of the wanted version is better than a newer version.
            if of_other_release.is_none()
                && let Some(closest) = newer.into_iter().min_by_key(|found| found.major_version)
            {
                return Ok(closest);
            }
        }
        of_other_release.ok_or_else(|| self.not_found(wanted, &too_old))
    }

    fn not_found(&self, wanted: &Wanted, too_old: &[Tool]) -> Error {
        let name = wanted.tool.names()[0];
        let version = wanted.version;
        let advice = format!("give --llvm the folder of LLVM {version} or newer");
        if let Some(old) = too_old.iter().max_by_key(|found| found.major_version) {
            error!(
                "{} is version {}, too old for the bitcode of LLVM {version}; {advice}",
                show_path(&old.path),
                old.major_version
            )
        } else if let Some(prefix) = &self.prefix {
            error!("found no working {name} in {}; {advice}", show_path(prefix))
        } else {
            error!(
                "found no {name} in ROCM_PATH, on PATH or in the usual places; install it, or \
                 {advice}"
            )
        }
    }
}

/// Returns each candidate for `tool` in `folders` once. Asking a program for its version takes 20
/// ms, so those whose paths suggest another version come last.
fn candidates(tool: LlvmTool, version: u32, folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut names = Vec::from_iter(tool.names().iter().map(|&name| name.to_owned()));
    for suffix in version..=version.saturating_add(SUFFIXES_AHEAD) {
        names.push(format!("{}-{suffix}", tool.names()[0]));
    }
    let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));

    let mut seen = HashSet::new();
    let mut likely = Vec::new();
    let mut unlikely = Vec::new();
    for path in paths.filter(|path| is_program(path)) {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let suggested_version = number_after(&real.to_string_lossy(), "llvm-");
        if !seen.insert(real) {
            continue;
        }
        if suggested_version.is_none_or(|suggested| suggested == version) {
            likely.push(path);
        } else {
            unlikely.push(path);
        }
    }
    [likely, unlikely].concat()
}

fn program_folders(installations: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    installations
        .into_iter()
        .flat_map(|prefix| PROGRAM_FOLDERS.map(|folder| prefix.join(folder)))
        .collect()
}

fn installations() -> Vec<PathBuf> {
    if let Some(folders) = folders_in(PLACES_VARIABLE) {
        return folders;
    }
    USUAL_PLACES.iter().flat_map(|(parent, start)| children(Path::new(parent), start)).collect()
}

/// Returns the Rust toolchain's program folders. Rust ships a whole lld, with the AMDGPU back end.
fn rust_folders() -> Vec<PathBuf> {
    let Some(answer) = Command::new("rustc").with(["--print", "sysroot"]).ask() else {
        return Vec::new();
    };
    // rustup may say something first.
    let sysroot = answer.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    children(&Path::new(OsStr::from_bytes(sysroot)).join("lib/rustlib"), "")
        .iter()
        .map(|target| target.join("bin"))
        .collect()
}
