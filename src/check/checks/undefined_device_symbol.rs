//! Device code needs a symbol that nothing defines.

use super::common::undefined_on_device;
use crate::check::Code;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules]);
    let finished = link.parts_with_finished_images();
    for missing in undefined_on_device::find(link).iter().filter(|it| it.is_used_on_device()) {
        if missing.may_be_in_compilers_library(link) {
            let reason = "its device code needs symbols that no input defines, and that a library \
                          of the compiler may";
            verdict.skip(missing.symbol.users[0].part, reason);
        } else if missing.home.is_none() && missing.suspects(&finished).is_empty() {
            let finding =
                missing.finding(Code::UndefinedDeviceSymbol, link, ", and no input defines it");
            verdict.add(finding.advise(
                "Add the object or library that defines it, compiled with relocatable device code.",
            ));
        }
    }
    verdict
}
