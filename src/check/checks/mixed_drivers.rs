//! The rdc objects come from different drivers, so no single device link registers them all.

use std::collections::BTreeMap;

use super::common::waiting;
use crate::Kind;
use crate::check::model::scope::{ObjectDriver, Waiting};
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::naming::{self, EntryLayout};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::ENTRIES]);
    let mut by_kind: BTreeMap<Kind, BTreeMap<_, Vec<&Waiting<'_>>>> = BTreeMap::new();
    for object in link.rdc_objects() {
        // A wrapper reads one section, and clang 20 and 21 write the same entries to different
        // sections.
        let is_in_shared_section =
            object.wants.starts_with(naming::SHARED_ENTRY_SECTION.as_bytes());
        let way = (object.driver, is_in_shared_section);
        by_kind.entry(object.kind).or_default().entry(way).or_default().push(object);
    }

    for by_way in by_kind.into_values().filter(|ways| ways.len() > 1) {
        let mut origins = Vec::new();
        for (&(driver, is_in_shared_section), objects) in &by_way {
            let origin = origin(driver, is_in_shared_section);
            origins.push(format!("{} from {origin}", listed(waiting::parts(objects))));
        }
        let message = format!(
            "these rdc objects register in different ways: {}. A compiler's device link serves \
             one way, and the other objects are never registered",
            origins.join("; ")
        );
        let objects = Vec::from_iter(by_way.into_values().flatten());
        let finding = waiting::needed_by(Finding::error(Code::MixedDrivers, message), &objects);
        let finding = finding.advise("Compile them with one compiler and one driver.");
        verdict.add(finding.cured_by_relinking(waiting::parts(&objects)));
    }
    verdict
}

fn origin(driver: ObjectDriver, is_in_shared_section: bool) -> &'static str {
    match driver {
        ObjectDriver::Old => "clang's old driver",
        ObjectDriver::New(EntryLayout::Short) => "the new driver of clang 19 or older",
        ObjectDriver::New(EntryLayout::Long) if is_in_shared_section => {
            "the new driver of clang 21 or newer"
        }
        ObjectDriver::New(EntryLayout::Long) => "the new driver of clang 20",
        ObjectDriver::Nvcc => "nvcc or clang's old driver",
    }
}
