//! Device code may pass a function pointer to a relinked library, whose kernels have reserved no
//! registers or LDS for that function.

use super::common::seals::{self, Seal};
use crate::check::model::Link;
use crate::check::model::device_links::TargetLink;
use crate::check::verdict::Verdict;
use crate::check::wording::listed_symbols;
use crate::check::{Code, Finding};
use crate::text::demangle;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    seals::check(link, |seal| !seal.indirect_callers.is_empty(), calls)
}

fn calls(link: &Link<'_>, target: &TargetLink<'_>, seals: &[Seal<'_>]) -> Vec<Finding> {
    let modules = link.modules().all();
    let graph = &target.graph;
    let live = graph.reach(target.roots(modules, |module| link.device_link_takes(module)));
    let mut bodies = live.into_iter().filter(|&node| graph.has_body(node));
    let Some((_, function)) = bodies.find_map(|node| graph.addresses_taken(node).next()) else {
        return Vec::new();
    };

    let name = graph.global(function).name;
    let module = &modules[target.module_of(function)];
    let mut findings = Vec::new();
    for seal in seals.iter().filter(|seal| seal.has_kind_of(module)) {
        let message = format!(
            "{} takes the address of the device function {}, and {} calls through pointers in {}. \
             Its kernels are linked already, and have no registers or LDS for a function that is \
             passed in, as a pointer or in an object with virtual functions",
            module.part,
            demangle(name),
            seal.part,
            listed_symbols(&seal.indirect_callers)
        );
        let finding = Finding::warning(Code::SealedIndirectCall, message);
        let finding = finding.about(&seal.indirect_callers).about([name]);
        findings.push(finding.at("defines", [module.part]).at("holds", [seal.part]));
    }
    findings
}
