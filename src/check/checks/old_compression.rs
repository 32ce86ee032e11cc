//! A compressed bundle has version 1, on which ROCm 6.2 crashes.

use crate::Container;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding, fix};
use crate::format::compressed;
use crate::inventory::FatBinary;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    for set in link.selected_image_sets().filter(|set| set.fat_binaries().any(is_of_version_1)) {
        let message = format!(
            "{} has a compressed bundle of version 1, which has no total size. ROCm 6.2 crashes \
             on it, and earlier runtimes read no compressed bundle",
            set.label()
        );
        let finding = Finding::warning(Code::OldCompression, message).at("holds", [set.part]);
        verdict.add(finding.fix(fix::in_place("compress", [set.part], "")));
    }
    verdict
}

fn is_of_version_1(fat_binary: &FatBinary<'_>) -> bool {
    fat_binary.container == Container::CompressedBundle
        && compressed::parse(&fat_binary.stored).is_ok_and(|bundle| bundle.version == 1)
}
