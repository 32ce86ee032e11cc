//! Two device links gave their fat binaries one name.

use super::common::clashes;
use super::common::host_symbols::{self, SymbolOrigin};
use crate::check::Code;
use crate::check::model::scope::ObjectDriver;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::naming::Role;

const CODE: Code = Code::DuplicateFatBinary;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    let cause = "Every device link of clang 15 and 16 gives its fat binary this name, and its \
                 handle one name too, so both must change";
    verdict.findings.extend(clashes::common_names(CODE, link, Role::FatBinary, cause));
    verdict.findings.extend(clashes::captures(CODE, link, "defines", |it| it == ObjectDriver::Old));

    let cause = "Separate device links took in objects with one compilation id";
    for duplicate in host_symbols::duplicates(link, SymbolOrigin::FatBinary) {
        let finding =
            clashes::duplicate_name(CODE, link, duplicate.name, &duplicate.definers, cause);
        verdict.add(finding.explaining_nothing());
    }
    verdict
}
