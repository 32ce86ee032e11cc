//! The Make rule that tells a build system which files an output was made from.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::bail;
use crate::text::show_path;

/// Returns the rule `output: inputs…`. Each input also gets an empty rule, so that Make does not
/// fail once that input is removed.
pub(super) fn rule(output: &Path, inputs: impl IntoIterator<Item = PathBuf>) -> Result<Vec<u8>> {
    // Standard input and pipes have no modification time to compare.
    let files: BTreeSet<PathBuf> = inputs.into_iter().filter(|input| input.is_file()).collect();
    let names: Vec<Vec<u8>> = files.iter().map(|file| escaped(file)).collect::<Result<_>>()?;

    let mut text = escaped(output)?;
    text.push(b':');
    for name in &names {
        text.extend(b" \\\n  ");
        text.extend(name);
    }
    text.push(b'\n');

    for name in &names {
        text.extend(name);
        text.extend(b":\n");
    }
    Ok(text)
}

fn escaped(path: &Path) -> Result<Vec<u8>> {
    let mut name = Vec::new();
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b' ' | b'#' | b':' => name.push(b'\\'),
            b'$' => name.push(b'$'),
            ..b' ' | b'\\' | b';' | b'|' | b'*' | b'?' => {
                bail!("a depfile cannot name {}: Make and Ninja would misread it", show_path(path))
            }
            _ => {}
        }
        name.push(byte);
    }
    Ok(name)
}
