//! Two objects give one device variable different sizes. nvlink refuses that, even if nothing uses
//! the variable. lld takes one of the definitions and says nothing.

use std::collections::HashSet;

use super::common::kernel_excess::LoggedSymbols;
use crate::Format;
use crate::check::model::modules::UnlinkedModule;
use crate::check::model::variable_sizes::Claim;
use crate::check::model::{Fact, Link, nvlink};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};
use crate::format::bitcode::Linkage;
use crate::text::demangle;

const ADVICE: &str = "Compile these objects again, from the same headers and with the same \
                      macros. If the variables are meant to be separate, rename one or make it \
                      static.";

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules]);
    let mut logged = LoggedSymbols::read(link, Code::SizeMismatch, "match for");
    let all = link.modules().all();
    let sizes = link.modules().variable_sizes();
    for &position in &sizes.unknown {
        verdict.skip(all[position].part, "the size of one of its device variables is not known");
    }

    let mut reported = HashSet::new();
    for conflict in &sizes.conflicts {
        let mut claims = conflict.claims.clone();
        claims.retain(|claim| nvlink::is_linked(link, &all[claim.module]));
        let Some(pair) = disagreement(&claims, all) else { continue };
        if reported.insert(&conflict.name) {
            let lines = logged.take(&conflict.name);
            verdict.add(finding(link, &conflict.name, &claims, pair, lines));
        }
    }
    verdict
}

/// Returns the size claim that prevails in lld, and another claim that contradicts it.
fn disagreement(claims: &[Claim], all: &[UnlinkedModule<'_>]) -> Option<[Claim; 2]> {
    let mut strong = claims.iter().filter(|claim| claim.linkage == Linkage::Strong);
    let first_definition = claims.iter().find(|claim| claim.is_definition());
    let prevailing = *strong.next().or(first_definition).or(claims.first())?;
    // Two strong definitions are a duplicate symbol, whatever their sizes.
    if strong.next().is_some() {
        return None;
    }

    for &other in claims.iter().filter(|claim| claim.bytes != prevailing.bytes) {
        // For lld, a strong definition may well be larger than a declaration that ends in a
        // flexible array, or than the weak default that it replaces.
        let is_harmless = prevailing.linkage == Linkage::Strong && other.bytes < prevailing.bytes;
        if all[other.module].image.format == Format::Cubin || !is_harmless {
            return Some([prevailing, other]);
        }
    }
    None
}

fn finding(
    link: &Link<'_>,
    name: &[u8],
    claims: &[Claim],
    [prevailing, other]: [Claim; 2],
    log_lines: Vec<&str>,
) -> Finding {
    let all = link.modules().all();
    let [first, second] = [prevailing, other].map(|claim| &all[claim.module]);
    let is_for_nvlink = [first, second].iter().all(|module| module.image.format == Format::Cubin);
    let outcome = if is_for_nvlink {
        "nvlink refuses to link them together"
    } else {
        "the linker keeps one size without a word, so device code may run past the variable's end \
         or misread it"
    };
    let message = format!(
        "the device variable {} has {} bytes in {} and {} in {}; {outcome}",
        demangle(name),
        prevailing.bytes,
        first.part,
        other.bytes,
        second.part
    );

    // Two files that only repeat a weak definition may end up in separate device links.
    let is_one_link = link.command.links_device_code
        || first.part.file == second.part.file
        || !other.is_definition();
    let is_final_code = nvlink::is_final_code(first) && nvlink::is_final_code(second);
    let (definitions, declarations): (Vec<&Claim>, Vec<&Claim>) =
        claims.iter().partition(|claim| claim.is_definition());
    Finding::error(Code::SizeMismatch, message)
        .error_if(!log_lines.is_empty() || (is_final_code && is_one_link))
        .about([name])
        .at("defines", definitions.iter().map(|claim| all[claim.module].part))
        .at("needs", declarations.iter().map(|claim| all[claim.module].part))
        .quoting(log_lines)
        .advise(ADVICE)
}
