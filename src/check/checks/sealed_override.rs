//! Device code overrides a weak function of a relinked library, whose kernels still call the weak
//! definition.

use super::common::seals::{self, Seal};
use crate::check::model::Link;
use crate::check::model::device_links::TargetLink;
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};
use crate::format::bitcode::Linkage;
use crate::text::demangle;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    seals::check(link, |seal| !seal.weak_functions.is_empty(), overrides)
}

fn overrides(link: &Link<'_>, target: &TargetLink<'_>, seals: &[Seal<'_>]) -> Vec<Finding> {
    let modules = link.modules().all();
    let graph = &target.graph;
    let mut findings = Vec::new();
    for seal in seals.iter().filter(|seal| seal.has_kind_of(&modules[target.first_module()])) {
        for &name in &seal.weak_functions {
            let Some(node) = graph.first_definition(name) else { continue };
            let module = &modules[target.module_of(node)];
            if graph.global(node).linkage != Linkage::Strong || !link.device_link_takes(module) {
                continue;
            }
            let message = format!(
                "{} overrides the weak device function {}, but the kernels of {} are linked \
                 already, and do not call that definition",
                module.part,
                demangle(name),
                seal.part
            );
            let finding = Finding::warning(Code::SealedOverride, message).about([name]);
            findings.push(finding.at("defines", [module.part]).at("holds", [seal.part]));
        }
    }
    findings
}
