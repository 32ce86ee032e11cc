//! The words of a command, and which of them go straight to the linker.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::Result;
use crate::response_file::{Expander, Words};

pub(super) struct Word {
    pub text: Vec<u8>,
    /// The word came after `-Wl,` or `-Xlinker`, so the compiler does not look at it.
    pub is_for_linker: bool,
}

/// Takes the linker's options out of `-Wl,` and `-Xlinker`, and reads the linker's response files.
pub(super) fn unwrap_linker_options(
    arguments: Words,
    expander: &mut Expander,
) -> Result<Vec<Word>> {
    let mut words = Vec::new();
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let list = argument.strip_prefix(b"-Wl,").or(argument.strip_prefix(b"-Xlinker="));
        let for_linker = if let Some(list) = list {
            comma_separated(list).map(<[u8]>::to_vec).collect()
        } else if argument == b"-Xlinker" {
            Vec::from_iter(arguments.next())
        } else {
            words.push(Word { text: argument, is_for_linker: false });
            continue;
        };
        let expanded = expander.expand(for_linker)?;
        words.extend(expanded.into_iter().map(|text| Word { text, is_for_linker: true }));
    }
    words.retain(|word| !word.text.is_empty());
    Ok(words)
}

/// Splits `--name=value` into `-name` and the value. Linkers and nvcc take long options with one
/// dash or two.
pub(super) fn name_and_value(option: &[u8]) -> (&[u8], Option<&[u8]>) {
    let option = if option.starts_with(b"--") { &option[1..] } else { option };
    match memchr::memchr(b'=', option) {
        Some(at) => (&option[..at], Some(&option[at + 1..])),
        None => (option, None),
    }
}

pub(super) fn comma_separated(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').filter(|element| !element.is_empty())
}

pub(super) fn as_path(word: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(word))
}

/// Whether `word` is in `table`, which is a list with spaces between its entries.
pub(super) fn is_among(word: &[u8], table: &str) -> bool {
    table.split_ascii_whitespace().any(|entry| entry.as_bytes() == word)
}

pub(super) fn starts_with_any(word: &[u8], table: &str) -> bool {
    table.split_ascii_whitespace().any(|entry| word.starts_with(entry.as_bytes()))
}

pub(super) fn ends_with_any(word: &[u8], table: &str) -> bool {
    table.split_ascii_whitespace().any(|entry| word.ends_with(entry.as_bytes()))
}
