//! Tells by its first bytes whether a file may hold device code.

use std::io::Read;

use crate::format::{Magic, bitcode, bundle, ptx};

const LONGEST_MAGIC_NUMBER: usize = bundle::MAGIC.len();

/// Returns as much of a file's start as tells its format.
pub(super) fn head_of(file: impl Read) -> std::io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(Magic::TELLING_BYTES);
    file.take(Magic::TELLING_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

/// Files for other systems, such as the Windows launchers in many wheels, are not ours to judge.
pub(super) fn may_hold_device_code(head: &[u8]) -> bool {
    // Most files of an installation are text, and telling kinds of text apart is slow.
    match Magic::of(&head[..head.len().min(LONGEST_MAGIC_NUMBER)]) {
        Magic::Unknown | Magic::LinkerScript | Magic::Ptx => is_ptx(head),
        Magic::Foreign(_) => false,
        // The compiler's library `libdevice.10.bc`, which is in every CUDA toolkit, is this old.
        Magic::Bitcode => !bitcode::predates_string_tables(head),
        _ => true,
    }
}

/// Source code that quotes PTX is no PTX, whose first directive must be `.version`.
fn is_ptx(head: &[u8]) -> bool {
    ptx::starts_with_version(head) && Magic::of(head) == Magic::Ptx
}
