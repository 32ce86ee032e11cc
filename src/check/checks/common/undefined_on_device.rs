//! Device symbols that no rdc object defines.

use crate::check::Code;
use crate::check::finding::FindingCause;
use crate::check::model::modules::Undefined;
use crate::check::model::{Fact, Link};
use crate::check::near_miss::{CodeSide, Miss, Tracing};
use crate::check::verdict::Verdict;
use crate::text::show;

/// Returns the undefined device symbols of the link, including those that only host code names.
pub fn find<'l, 'p>(link: &'l Link<'p>) -> Vec<Undefined<'l, 'p>> {
    let mut undefined = link.modules().undefined();
    // With only a log we see just some of the inputs. If the linker did not report a symbol as
    // undefined, assume that an unseen file defines it.
    if link.command.has_only_logged_inputs {
        undefined.retain(|symbol| link.log.calls_undefined(symbol.name));
    }
    undefined
}

/// Reports the undefined symbols that device code uses. Each symbol's near misses decide whether it
/// is sealed or plainly undefined, and only the kind that `code` asks for is reported.
pub fn check(link: &Link<'_>, code: Code) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules]);
    // Only a finished image can seal a symbol. Most links have none, and this saves them from
    // tracing each symbol for both checks.
    if code == Code::SealedDeviceSymbol && link.parts_with_finished_images().is_empty() {
        return verdict;
    }
    for Undefined { name, users, is_certain, .. } in find(link) {
        let Some(user) = users.first() else { continue };
        let spelling = show(name);
        let tracing = Tracing::of_undefined(link, &spelling, CodeSide::Device);
        let is_logged = link.log.calls_undefined(name);
        let is_sealed = matches!(tracing.nearest(), Some((Miss::Sealed | Miss::WithoutRdc, _)));
        if !is_logged && !is_sealed && user.may_find_elsewhere(name) {
            let reason = "its device code needs symbols that no input defines, but that a library \
                          of the compiler may define";
            if code == Code::UndefinedDeviceSymbol {
                verdict.skip(user.part, reason);
            }
            continue;
        }

        let mut finding = tracing.undefined_finding(link, &spelling);
        let doubt = if !link.modules().gaps().is_empty() || link.line.is_incomplete {
            Some("Device code that fatsaw cannot read may define it.")
        } else {
            (!is_certain).then_some(
                "The link succeeds if link-time optimisation finds that the use is dead.",
            )
        };
        if !is_logged {
            finding = finding.error_if(doubt.is_none()).with_details(doubt.map(str::to_owned));
            finding = finding.effect_of(FindingCause::Code(Code::DamagedContainer));
        }
        if (finding.code == Code::SealedDeviceSymbol) == (code == Code::SealedDeviceSymbol) {
            verdict.add(finding);
        }
    }
    verdict
}
