//! What hipcc adds to its arguments from the environment.

use std::os::unix::ffi::OsStringExt;

use super::words::starts_with_any;
use crate::Result;
use crate::error::Within;
use crate::response_file::{self, Words};
use crate::text::show;

const MORE_FLAGS: &str = "HIPCC_LINK_FLAGS_APPEND";
const DEFAULT_TARGETS: &str = "HCC_AMDGPU_TARGET";

/// Appends the arguments that hipcc takes from environment variables. The link may have run in
/// another environment, so each variable that is used gets a note.
pub(super) fn add_environment(words: &mut Words, notes: &mut Vec<String>) -> Result<()> {
    let names_targets =
        words.iter().any(|word| starts_with_any(word, "--offload-arch= --amdgpu-target="));
    if !names_targets && let Some(targets) = variable(DEFAULT_TARGETS, notes) {
        words.push([&b"--offload-arch="[..], &targets].concat());
    }
    if let Some(flags) = variable(MORE_FLAGS, notes) {
        words.extend(response_file::split(&flags).within(|| MORE_FLAGS)?);
    }
    Ok(())
}

fn variable(name: &str, notes: &mut Vec<String>) -> Option<Vec<u8>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?.into_vec();
    notes.push(format!("hipcc reads {name}, which is set to {}", show(&value)));
    Some(value)
}
