//! Tells by its first bytes whether a file may hold device code.

use std::io::Read;
use std::path::Path;

use crate::format::packing::Packing;
use crate::format::{Magic, bitcode, bundle, ptx, windows};

const LONGEST_MAGIC_NUMBER: usize = bundle::MAGIC.len();

/// Returns as much of a file's start as tells its format.
pub(super) fn head_of(file: impl Read) -> std::io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(Magic::TELLING_BYTES);
    file.take(Magic::TELLING_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// What a file in a folder or wheel is to fatsaw.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sort {
    Code,
    /// The file holds other files.
    Packed(Packing),
}

/// Classifies a file by its name and first bytes. Returns `None` for a file that cannot hold device
/// code.
pub(super) fn sort_of(path: &Path, head: &[u8]) -> Option<Sort> {
    let code = || may_hold_device_code(head).then_some(Sort::Code);
    Packing::of(path, head).map(Sort::Packed).or_else(code)
}

/// Whether a file that starts with `head` may hold device code. Files for systems other than Linux
/// and Windows never count.
pub(super) fn may_hold_device_code(head: &[u8]) -> bool {
    // Most files of an installation are text, and telling kinds of text apart is slow.
    match Magic::of(&head[..head.len().min(LONGEST_MAGIC_NUMBER)]) {
        Magic::Unknown | Magic::LinkerScript | Magic::Ptx => is_ptx(head),
        Magic::Foreign(_) => windows::starts_windows_file(head),
        // Skip bitcode as old as the compiler's library `libdevice.10.bc`, which is in every CUDA
        // toolkit.
        Magic::Bitcode => !bitcode::predates_string_tables(head),
        _ => true,
    }
}

/// Whether `head` starts a PTX file. The first directive must be `.version`, so source code that
/// quotes PTX does not count.
fn is_ptx(head: &[u8]) -> bool {
    ptx::starts_with_version(head) && Magic::of(head) == Magic::Ptx
}
