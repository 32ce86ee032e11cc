//! What nvlink takes, and what it drops. It takes every member of an archive. If each input lists
//! the kernels and variables that its host code uses, it drops what those do not reach.

use std::collections::{BTreeSet, HashMap};

use memchr::memmem;

use super::device_links::Module;
use super::link::Link;
use super::part::Part;
use crate::Format;
use crate::format::elf::Section;

/// nvcc writes six such sections into each object, for kernels, variables and constants.
const HOST_REFERENCE_SECTIONS: &[u8] = b".nvHR";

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

fn lists_of<'p>(part: &'p Part<'p>) -> impl Iterator<Item = &'p Section<'p>> {
    let sections = part.inventory.elf().into_iter().flat_map(|elf| &elf.sections);
    sections.filter(|section| section.name.starts_with(HOST_REFERENCE_SECTIONS))
}

fn patterns_of<'p>(part: &'p Part<'p>) -> impl Iterator<Item = &'p [u8]> {
    let patterns = lists_of(part).flat_map(|list| list.data.split(|&byte| byte == 0));
    patterns.filter(|pattern| !pattern.is_empty())
}

/// What becomes of the kernels and variables that no host code is seen to use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum UnusedCode {
    Dropped,
    MayBeKept,
    Kept,
}

impl UnusedCode {
    /// One object without lists makes nvlink keep everything, even if it has no device code. So
    /// do lists that are all empty.
    pub fn in_link(link: &Link<'_>) -> Self {
        let mut unlisted = link.offered.clone();
        unlisted.retain(|part| lists_of(part).next().is_none());
        let has_references = link.offered.iter().any(|part| patterns_of(part).next().is_some());

        let has_device_link = link.command.links_device_code;
        if has_device_link && unlisted.iter().any(|part| !part.is_in_archive()) {
            Self::Kept
        } else if !link.sees_all_inputs() || !unlisted.is_empty() {
            Self::MayBeKept
        } else if has_references {
            Self::Dropped
        } else if has_device_link {
            Self::Kept
        } else {
            Self::MayBeKept
        }
    }
}

/// Whether the device link takes `module`, be that nvlink's or another.
pub(in crate::check) fn is_linked(link: &Link<'_>, module: &Module<'_>) -> bool {
    if !link.options.selection.has_image(module.image) {
        return false;
    }
    if module.image.format != Format::Cubin {
        return link.device_link_compiles(module);
    }
    let cubins = module.part.unlinked_images().filter(|image| image.format == Format::Cubin);
    let offers = Vec::from_iter(cubins.map(|image| image.offer()));
    let mut chosen = link.line.targets.iter().filter_map(|gpu| gpu.choose_for_any_nvlink(&offers));
    link.line.targets.is_empty() || chosen.any(|at| *offers[at].target == module.image.target)
}

/// Whether the linker must take the code of `module` as it is. With `-dlto`, nvlink compiles the
/// LTO-IR beside a cubin instead.
pub(in crate::check) fn is_final_code(module: &Module<'_>) -> bool {
    module.image.format == Format::Cubin
        && module.part.unlinked_images().all(|image| image.format != Format::LtoIr)
}
