//! Finds the files that `-l` names.

use std::path::{Path, PathBuf};

use super::words::{as_path, starts_with_any};

/// The name prefixes of the libraries that compilers find by themselves, and that affect no
/// finding.
const COMPILERS_LIBRARIES: &str = "stdc++ c++ gcc gomp gfortran omp cudart cudadevrt amdhip";
const SYSTEM_FOLDERS: [&str; 5] = ["/usr/local/lib", "/usr/lib64", "/lib64", "/usr/lib", "/lib"];

/// Returns the folders that are searched after those of `-L`, for a command that runs in `folder`.
pub(super) fn default_folders(folder: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    if let Some(list) = std::env::var_os("LIBRARY_PATH") {
        folders.extend(std::env::split_paths(&list).map(|entry| folder.join(entry)));
    }
    folders.push(format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH).into());
    folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));
    folders
}

/// Returns the library that `-l` finds for `name`. With `is_static`, only archives are considered.
pub(super) fn find(name: &[u8], is_static: bool, folders: &[PathBuf]) -> Option<PathBuf> {
    let mut files = Vec::new();
    if let Some(exact) = name.strip_prefix(b":") {
        files.push(exact.to_vec());
    } else {
        if !is_static {
            files.push([b"lib", name, b".so"].concat());
        }
        files.push([b"lib", name, b".a"].concat());
    }

    folders.iter().find_map(|folder| {
        files.iter().map(|file| folder.join(as_path(file))).find(|path| path.is_file())
    })
}

pub(super) fn comes_with_compiler(name: &[u8]) -> bool {
    starts_with_any(name, COMPILERS_LIBRARIES)
}
