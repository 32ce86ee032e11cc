//! A host symbol is defined only in an archive that the linker has already passed. The symbols that
//! a log reports as undefined are traced separately, after all checks.

use std::collections::{BTreeSet, HashSet};

use crate::check::finding::FindingCause;
use crate::check::model::{Fact, Link, Model};
use crate::check::near_miss::{CodeSide, Tracing};
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::naming::Role;
use crate::text::{raw, show};

/// Enables the check only for a failed link, or if there is a finding. Without a log the check
/// could never pass, since a symbol that no input defines may come from a library that the compiler
/// adds.
pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    let has_something_to_say = |link: &Link<'_>| link.log.has_failed() || !passed(link).is_empty();
    CheckRequest::implied_if(model.is_one_link && model.links.iter().any(has_something_to_say))
}

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::HostSymbols]);
    for name in passed(link) {
        let spelling = show(name);
        let finding = Tracing::of_undefined(link, &spelling, CodeSide::Host)
            .undefined_finding(link, &spelling);
        let finding =
            finding.error_if(link.log.calls_undefined(name) || link.line.linker.is_some());
        verdict.add(finding.effect_of(FindingCause::AnythingAbout(raw(name))));
    }
    verdict
}

fn passed<'p>(link: &Link<'p>) -> BTreeSet<&'p [u8]> {
    let mut needed: HashSet<&[u8]> = link.scope.parts.iter().flat_map(|it| it.needs()).collect();
    needed.retain(|name| link.scope.definitions_of(name).is_empty() && Role::of(name).is_none());
    for symbol in link.shared_libraries.iter().flat_map(|library| library.definitions()) {
        needed.remove(&*symbol.name);
    }
    let offered = link.offered.iter().flat_map(|part| part.definitions());
    offered.filter_map(|symbol| needed.get(&*symbol.name).copied()).collect()
}
