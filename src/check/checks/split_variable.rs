//! One device variable has a copy in each of two images.

use std::collections::BTreeMap;

use crate::check::model::scope::ImageSet;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::text::{count, demangle};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::HIP_ORIGIN]);
    let mut holders: BTreeMap<&[u8], Vec<&ImageSet<'_>>> = BTreeMap::new();
    for (set, facts) in link.scope.image_sets.iter().zip(link.image_facts()) {
        if set.is_device_link {
            verdict.examine(set.part, facts.obstacle());
        }
        for name in &facts.shared_state {
            holders.entry(name).or_default().push(set);
        }
    }

    for (name, sets) in holders.into_iter().filter(|(_, sets)| sets.len() > 1) {
        let message = format!(
            "the device variable {} has a copy in each of {}: {}. Kernels of one never see what \
             those of another write",
            demangle(name),
            count(sets.len(), "separately linked image"),
            listed(sets.iter().map(|set| set.label())),
        );
        let finding = Finding::error(Code::SplitVariable, message).about([name]);
        verdict.add(finding.at("defines", sets.iter().map(|set| set.part)).advise(
            "Give the rdc objects of these groups to one `fatsaw relink`. If each is meant to \
             have its own copy, make the variable static.",
        ));
    }
    verdict
}
