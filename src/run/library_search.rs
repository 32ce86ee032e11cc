//! Finds the library that `-l` names, as ELF linkers do.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Searches all of `folders`, also those whose `-L` comes after the `-l` on the command line.
pub(super) fn find(name: &OsStr, folders: &[PathBuf]) -> Option<PathBuf> {
    let files = match name.as_bytes().strip_prefix(b":") {
        Some(file) => vec![file.to_vec()],
        None => {
            Vec::from([".so", ".a"].map(|it| [b"lib", name.as_bytes(), it.as_bytes()].concat()))
        }
    };
    let paths =
        folders.iter().flat_map(|it| files.iter().map(|file| it.join(OsStr::from_bytes(file))));
    paths.into_iter().find(|path| path.exists())
}
