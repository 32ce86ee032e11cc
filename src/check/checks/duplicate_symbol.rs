//! Two objects define one host symbol that a programmer has named.

use super::common::host_symbols::{self, ONE_DEFINITION, SymbolOrigin, relation_to_offloading};
use crate::check::finding::FindingCause;
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};
use crate::format::binding::Binding;
use crate::text::{demangle, raw};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::HostSymbols]);
    verdict.findings.extend(repeated_objects(link));
    for duplicate in host_symbols::duplicates(link, SymbolOrigin::Programmer) {
        let cause = relation_to_offloading(&duplicate.definers);
        let finding = duplicate.finding(Code::DuplicateSymbol, cause).advise(ONE_DEFINITION);
        // Compilers give each kernel and device variable, and some device functions, a host symbol
        // too. Only a kernel's host stub differs in name from the device symbol.
        let twin = if memchr::memmem::find(duplicate.name, b"__device_stub_").is_some() {
            FindingCause::Code(Code::DuplicateDeviceSymbol)
        } else {
            FindingCause::CodeAbout(Code::DuplicateDeviceSymbol, raw(duplicate.name))
        };
        verdict.add(finding.effect_of(twin));
    }
    verdict
}

fn repeated_objects(link: &Link<'_>) -> Vec<Finding> {
    if link.line.allows_duplicates || link.command.has_only_logged_inputs {
        return Vec::new();
    }
    let is_repeated = |part: &LinkInput<'_>| link.command.mention_count(part) > 1;
    let mut findings = Vec::new();
    for &part in link.offered.iter().filter(|it| !it.is_in_archive() && is_repeated(it)) {
        let strong = part.definitions().filter(|symbol| symbol.binding == Binding::Strong);
        let names = Vec::from_iter(strong.map(|symbol| &*symbol.name));
        if let Some(first) = names.first() {
            let message =
                format!("{part} is linked twice, and so defines {} twice", demangle(first));
            let finding = Finding::error(Code::DuplicateSymbol, message).about(&names);
            findings.push(finding.at("defines", [part]).advise("Name the object only once."));
        }
    }
    findings
}
