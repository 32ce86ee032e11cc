//! Two objects define one device symbol.

use super::common::host_symbols::ONE_DEFINITION;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::text::demangle;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules]);
    for (name, mut definers) in link.modules().duplicates() {
        definers.retain(|module| link.device_link_takes(module));
        if definers.len() < 2 {
            continue;
        }
        let parts = Vec::from_iter(definers.iter().map(|module| module.part));
        let message = format!(
            "the device symbol {} is defined by {}, which go into one device link",
            demangle(name),
            listed(&parts)
        );
        let finding = Finding::error(Code::DuplicateDeviceSymbol, message).about([name]);
        let finding = finding.at("defines", parts.clone()).advise(ONE_DEFINITION);

        // Relinking each file separately lets each keep its own device symbol, but does not resolve
        // a duplicate host symbol.
        let is_on_host_too = link.scope.strong_definers(name).count() > 1;
        verdict.add(if is_on_host_too { finding } else { finding.cured_by_relinking(parts) });
    }
    verdict
}
