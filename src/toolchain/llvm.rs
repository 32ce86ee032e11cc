//! Where LLVM's programs are looked for, and which of several is taken.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Command, Tool, children, folders_in, is_program, number_after};
use crate::Result;
use crate::error::bail;
use crate::text::show_path;

/// Replaces [`USUAL_PLACES`].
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
        match self {
            Self::Lld
                if path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld.")) =>
            {
                Tool::probe(path, &[], &["LLD "])
            }
            Self::Lld => Tool::probe(path, &["-flavor", "gnu"], &["LLD "]),
            Self::Clang => Tool::probe(path, &[], &["clang version "]),
            Self::Link => Tool::probe(path, &[], &["LLVM version "]),
        }
    }
}

/// The LLVM programs of one run. Each is looked for once.
pub(crate) struct Llvm {
    /// From `--llvm`. Nothing else is searched then.
    prefix: Option<PathBuf>,
    found: Mutex<HashMap<Wanted, Arc<Tool>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Wanted {
    tool: LlvmTool,
    version: u32,
    release: Option<String>,
}

impl Llvm {
    pub fn new(prefix: Option<PathBuf>) -> Self {
        Self { prefix, found: Mutex::default() }
    }

    /// A `tool` that reads the bitcode of LLVM `version`: of that version if possible, or the next
    /// newer.
    pub fn find(&self, tool: LlvmTool, version: u32) -> Result<Arc<Tool>> {
        self.find_release(tool, version, None)
    }

    /// Like [`Self::find`], but of the tools of that version one of `release` is preferred,
    /// wherever it is. AMD's LLVM, which calls itself x.0.0, and upstream's reject each other's
    /// bitcode at times.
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

    fn search(&self, &Wanted { tool, version, ref release }: &Wanted) -> Result<Tool> {
        let stages: &[&dyn Fn() -> Vec<PathBuf>] = match &self.prefix {
            Some(prefix) => &[&|| program_folders([prefix.clone()])],
            None => &[
                &|| program_folders(folders_in("ROCM_PATH").unwrap_or_default()),
                &|| {
                    [folders_in("PATH").unwrap_or_default(), program_folders(installations())]
                        .concat()
                },
                &|| if tool == LlvmTool::Lld { rust_folders() } else { Vec::new() },
            ],
        };

        let (mut too_old, mut of_other_release) = (Vec::new(), None);
        for folders in stages {
            let mut newer = Vec::new();
            for found in
                candidates(tool, version, &folders()).iter().filter_map(|it| tool.probe(it))
            {
                match found.major_version.cmp(&version) {
                    Ordering::Less => too_old.push(found),
                    Ordering::Greater => newer.push(found),
                    Ordering::Equal if release.as_ref().is_none_or(|it| *it == found.release) => {
                        return Ok(found);
                    }
                    Ordering::Equal => of_other_release = of_other_release.or(Some(found)),
                }
            }
            if let Some(closest) = newer.into_iter().min_by_key(|found| found.major_version)
                && of_other_release.is_none()
            {
                return Ok(closest);
            }
        }
        if let Some(found) = of_other_release {
            return Ok(found);
        }

        let name = tool.names()[0];
        let advice = format!("give --llvm the folder of LLVM {version} or newer");
        match (too_old.iter().max_by_key(|found| found.major_version), &self.prefix) {
            (Some(old), _) => bail!(
                "{} is version {}, too old for the bitcode of LLVM {version}; {advice}",
                show_path(&old.path),
                old.major_version
            ),
            (None, Some(prefix)) => {
                bail!("found no working {name} in {}; {advice}", show_path(prefix))
            }
            (None, None) => {
                bail!(
                    "found no {name} in ROCM_PATH, on PATH or in the usual places; install it, or {advice}"
                )
            }
        }
    }
}

/// Each program once, those first whose paths suggest the version, since asking one takes 20 ms.
fn candidates(tool: LlvmTool, version: u32, folders: &[PathBuf]) -> Vec<PathBuf> {
    let suffixed = (version..=version.saturating_add(SUFFIXES_AHEAD))
        .map(|suffix| format!("{}-{suffix}", tool.names()[0]));
    let names: Vec<String> =
        tool.names().iter().map(|&name| name.to_owned()).chain(suffixed).collect();
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    for path in folders
        .iter()
        .flat_map(|folder| names.iter().map(|name| folder.join(name)))
        .filter(|path| is_program(path))
    {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        let is_another_version =
            number_after(&real.to_string_lossy(), "llvm-").is_some_and(|hint| hint != version);
        if seen.insert(real) {
            found.push((is_another_version, path));
        }
    }
    found.sort_by_key(|(is_another_version, _)| *is_another_version);
    found.into_iter().map(|(_, path)| path).collect()
}

fn program_folders(installations: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    installations
        .into_iter()
        .flat_map(|prefix| PROGRAM_FOLDERS.map(|folder| prefix.join(folder)))
        .collect()
}

fn installations() -> Vec<PathBuf> {
    let usual = || {
        USUAL_PLACES.iter().flat_map(|(parent, start)| children(Path::new(parent), start)).collect()
    };
    folders_in(PLACES_VARIABLE).unwrap_or_else(usual)
}

/// Rust ships a whole lld, with the AMDGPU back end.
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
