//! The lists in which nvcc names the kernels and variables that an object's host code uses.

use std::collections::{BTreeSet, HashMap};

use memchr::memmem;

use super::part::Part;
use crate::format::elf::Section;
use crate::inventory::registration::HOST_REFERENCE_SECTIONS;

/// The names that host code uses. nvcc writes a `*` for each part of a name that it leaves open.
#[derive(Default)]
pub(super) struct HostReferences<'p> {
    /// What follows the start of each pattern, by the text in front of its first `*`.
    by_start: HashMap<&'p [u8], BTreeSet<&'p [u8]>>,
    start_lengths: BTreeSet<usize>,
}

impl<'p> HostReferences<'p> {
    pub fn of(parts: &[&'p Part<'p>]) -> Self {
        let mut all = Self::default();
        for pattern in parts.iter().flat_map(|part| patterns_of(part)) {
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

/// `pattern` is empty or starts with a `*`.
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

pub(super) fn lists_of<'p>(part: &'p Part<'p>) -> impl Iterator<Item = &'p Section<'p>> {
    let sections = part.inventory.elf().into_iter().flat_map(|elf| &elf.sections);
    sections.filter(|section| section.name.starts_with(HOST_REFERENCE_SECTIONS))
}

pub(super) fn patterns_of<'p>(part: &'p Part<'p>) -> impl Iterator<Item = &'p [u8]> {
    let patterns = lists_of(part).flat_map(|list| list.data.split(|&byte| byte == 0));
    patterns.filter(|pattern| !pattern.is_empty())
}
