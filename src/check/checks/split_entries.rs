//! A linked file has two output sections with the name of one entry section.

use std::collections::BTreeMap;

use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};
use crate::format::elf::Elf;
use crate::naming::EntrySection;
use crate::text::show;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    for &part in link.scope.parts.iter().chain(&link.shared_libraries) {
        let Some(elf) = part.inventory.elf().filter(|elf| !elf.is_relocatable()) else { continue };
        for name in split_sections(elf) {
            let message = format!(
                "{part} has several sections named {}, and registers the entries of only one. The \
                 other kernels and variables are not found when the program runs",
                show(name)
            );
            let finding = Finding::error(Code::SplitEntries, message).about([name]);
            verdict.add(finding.at("holds", [part]).advise(
                "gold and mold split a section whose inputs differ in their flags. Link with GNU \
                 ld or lld, or run relink or dedupe again if an earlier fatsaw wrote the inputs.",
            ));
        }
    }
    verdict
}

/// Returns the names of the entry sections that occur more than once. Even an empty duplicate
/// counts, since the `__start_` and `__stop_` symbols may point to it.
fn split_sections<'e>(elf: &'e Elf<'_>) -> Vec<&'e [u8]> {
    let mut sizes: BTreeMap<&[u8], Vec<u64>> = BTreeMap::new();
    for section in elf.sections.iter().filter(|section| EntrySection::of(&section.name).is_some()) {
        sizes.entry(&section.name).or_default().push(section.header.sh_size);
    }
    sizes.retain(|_, sizes| sizes.len() > 1 && sizes.iter().any(|&size| size > 0));
    sizes.into_keys().collect()
}
