//! Two objects have one compilation id.

use std::collections::HashSet;

use super::common::host_symbols::{self, SymbolOrigin};
use crate::check::finding::FindingCause;
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::{Code, fix};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::HostSymbols]);
    for duplicate in host_symbols::duplicates(link, SymbolOrigin::NvccModuleId) {
        let cause = "nvcc gave two compilations one module id, or one object is linked twice";
        let finding = duplicate.finding(Code::DuplicateCuid, cause);
        let finding = finding
            .advise("Link the object once, or compile the two sources under different file names.");
        verdict.add(finding.effect_of(FindingCause::Code(Code::SharedModule)));
    }

    let waiting: HashSet<&LinkInput<'_>> = link.scope.waiting.iter().map(|it| it.part).collect();
    for duplicate in host_symbols::duplicates(link, SymbolOrigin::CompilationId) {
        let cause = "They have one compilation id, as from a compiler cache or from one relative \
                     path in two folders";
        let finding = duplicate.finding(Code::DuplicateCuid, cause);
        let finding = finding.advise("For a lasting fix, compile each with a -cuid= of its own.");

        let parts = duplicate.definers;
        if parts.iter().any(|it| waiting.contains(it)) || parts.iter().all(|it| is_unlinked(it)) {
            verdict.add(finding.cured_by_relinking(parts.into_iter().filter(|it| is_unlinked(it))));
        } else {
            verdict.add(finding.fix(fix::dedupe(parts)));
        }
    }
    verdict
}

fn is_unlinked(part: &LinkInput<'_>) -> bool {
    part.unlinked_images().next().is_some() && part.code.fat_binary_names.is_empty()
}
