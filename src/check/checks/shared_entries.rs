//! Two fat binaries register one entry section.

use super::common::clashes;
use crate::check::finding::FindingCause;
use crate::check::model::scope::ObjectDriver;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::text::show;

const CODE: Code = Code::SharedEntries;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::ENTRY_READERS]);
    let scope = &link.scope;
    for (&(section, _), sets) in scope.entry_section_readers.iter().filter(|it| it.1.len() > 1) {
        let message = format!(
            "the entries in {} are registered with {} fat binaries: {}. Each is asked for the \
             kernels of the others too",
            show(section),
            sets.len(),
            listed(sets.iter().map(|&set| scope[set].label())),
        );
        let holders = Vec::from_iter(sets.iter().map(|&set| scope[set].part));
        let finding = Finding::error(CODE, message).about([section]).at("holds", holders.clone());
        // A duplicate name stops the link first, and its fix ends the sharing too.
        let finding = finding.effect_of(FindingCause::Code(Code::DuplicateEntry));
        verdict.add(clashes::with_dedupe(finding, link, holders));
    }
    verdict
        .findings
        .extend(clashes::captures(CODE, link, "registers", |it| it != ObjectDriver::Old));
    verdict
}
