//! Two device links define the same dummy entry.

use super::common::clashes;
use super::common::host_symbols::{self, SymbolOrigin};
use crate::check::Code;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::naming::Role;

const CODE: Code = Code::DuplicateEntry;
const CAUSE: &str = "The new driver of clang 15 and 16 defines it in every device link";

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    verdict.findings.extend(clashes::common_names(CODE, link, Role::Dummy, CAUSE));
    for duplicate in host_symbols::duplicates(link, SymbolOrigin::DummyEntry) {
        verdict.add(clashes::duplicate_name(
            CODE,
            link,
            duplicate.name,
            &duplicate.definers,
            CAUSE,
        ));
    }
    verdict
}
