//! The lists in which nvcc names the kernels and variables that an object's host code uses.

use std::collections::{BTreeSet, HashMap};

use memchr::memmem;

use crate::format::elf::{Elf, Section};

/// The name prefix of the six sections in which nvcc lists the kernels, variables and constants
/// that host code uses. nvlink drops those that are not listed.
const HOST_REFERENCE_SECTIONS: &[u8] = b".nvHR";

/// The names that host code uses. nvcc writes a `*` for each part of a name that it leaves open.
#[derive(Default)]
pub(crate) struct HostReferences<'p> {
    /// Maps the text before each pattern's first `*` to the rest of the pattern.
    by_start: HashMap<&'p [u8], BTreeSet<&'p [u8]>>,
    start_lengths: BTreeSet<usize>,
}

impl<'p> HostReferences<'p> {
    pub fn of(files: impl IntoIterator<Item = &'p Elf<'p>>) -> Self {
        let mut all = Self::default();
        for pattern in files.into_iter().flat_map(patterns_of) {
            let length = memchr::memchr(b'*', pattern).unwrap_or(pattern.len());
            let (start, rest) = pattern.split_at(length);
            all.by_start.entry(start).or_default().insert(rest);
            all.start_lengths.insert(length);
        }
        all
    }

    pub fn contains(&self, name: &[u8]) -> bool {
        self.start_lengths.range(..=name.len()).any(|&length| {
            let (start, rest) = name.split_at(length);
            self.by_start.get(start).into_iter().flatten().any(|pattern| matches(pattern, rest))
        })
    }
}

/// Whether `text` matches `pattern`, which is empty or starts with a `*`.
fn matches(pattern: &[u8], mut text: &[u8]) -> bool {
    let Some(pattern) = pattern.strip_prefix(b"*") else { return text.is_empty() };
    let mut pieces = pattern.split(|&byte| byte == b'*');
    let last = pieces.next_back().unwrap_or_default();
    for piece in pieces {
        let Some(at) = memmem::find(text, piece) else { return false };
        text = &text[at + piece.len()..];
    }
    text.ends_with(last)
}

pub(crate) fn lists_of<'p>(elf: &'p Elf<'p>) -> impl Iterator<Item = &'p Section<'p>> {
    elf.sections.iter().filter(|section| section.name.starts_with(HOST_REFERENCE_SECTIONS))
}

pub(crate) fn patterns_of<'p>(elf: &'p Elf<'p>) -> impl Iterator<Item = &'p [u8]> {
    let patterns = lists_of(elf).flat_map(|list| list.data.split(|&byte| byte == 0));
    patterns.filter(|pattern| !pattern.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_part_of_a_name() {
        assert!(matches(b"*", b"IiEvPT_") && matches(b"*4step*Pi", b"2ns4stepEPi"));
        assert!(!matches(b"*4step*Pi", b"2ns4stepEPf") && !matches(b"", b"v"));
    }
}
