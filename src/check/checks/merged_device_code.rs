//! A device link reads one module from each section of an object, but `ld -r` concatenates several
//! modules in one section.

use std::collections::BTreeSet;

use crate::Container;
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    if !link.command.links_device_code {
        return verdict;
    }
    let waiting = BTreeSet::from_iter(link.scope.waiting.iter().map(|waiting| waiting.part));
    for part in waiting.into_iter().filter(|part| is_merged(part)) {
        let message = format!(
            "{part} has several device modules in one section, as `ld -r` joins them. Clang's \
             device link fails on that with \"Invalid encoding\", and nvlink reads only the first"
        );
        let finding = Finding::error(Code::MergedDeviceCode, message).at("holds", [part]);
        verdict.add(finding.cured_by_relinking([part]));
    }
    verdict
}

fn is_merged(part: &LinkInput<'_>) -> bool {
    let mut nvcc_modules = 0;
    for fat_binary in &part.inventory.fat_binaries {
        if fat_binary.container == Container::BundleSection && fat_binary.images.len() > 1 {
            return true;
        }
        if fat_binary.container.is_of_nvcc() && part.is_link_input(fat_binary) {
            nvcc_modules += 1;
        }
    }
    nvcc_modules > 1
}
