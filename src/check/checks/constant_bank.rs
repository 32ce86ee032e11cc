//! The `__constant__` variables of one NVIDIA device link share a bank of 64 KiB. Each image has a
//! bank of its own, so libraries that each fit can be device-linked separately.

use itertools::Itertools;

use super::common::kernel_excess::MOST_DETAILS;
use crate::check::model::nvlink::{self, UnusedCode};
use crate::check::model::resources::{
    CONSTANT_BANK_SIZE, ConstantBank, Consumer, KernelUse, total,
};
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::text::demangle;

const SHRINK: &str = "Turn the largest __constant__ variables into __device__ const variables.";

/// The variables that overflow one bank.
struct Overflow<'m> {
    bank: &'m ConstantBank,
    variables: Vec<&'m Consumer>,
    is_certain: bool,
}

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules]);
    let log_lines = link.log.errors_with("uses too much global constant data");
    let banks = &link.modules().resources().constant_banks;

    // The targets usually have the same variables, so only one target's overflow is reported.
    let overflows = banks.iter().filter_map(|bank| overflow_of(link, bank, !log_lines.is_empty()));
    if let Some(overflow) = overflows.min_by_key(|overflow| !overflow.is_certain) {
        verdict.add(finding(link, &overflow, log_lines));
    }
    verdict
}

fn bytes_of(variables: &[&Consumer]) -> u64 {
    total(variables.iter().map(|variable| variable.amount))
}

fn overflow_of<'m>(
    link: &Link<'_>,
    bank: &'m ConstantBank,
    is_logged: bool,
) -> Option<Overflow<'m>> {
    let all = link.modules().all();
    if !nvlink::is_linked(link, &all[bank.module]) {
        return None;
    }

    // Count the variables that nvlink keeps for certain, and then those that it may keep.
    let (certain, possible) = match UnusedCode::in_link(link) {
        UnusedCode::Kept => (KernelUse::Unused, KernelUse::Unused),
        UnusedCode::Dropped if !is_logged => (KernelUse::Certain, KernelUse::Possible),
        _ => (KernelUse::Certain, KernelUse::Unused),
    };
    for (least_usage, is_kept) in [(certain, true), (possible, false)] {
        let kept = bank.variables.iter().filter(|(_, usage)| *usage <= least_usage);
        let variables = Vec::from_iter(kept.map(|(variable, _)| variable));
        if bytes_of(&variables) <= CONSTANT_BANK_SIZE {
            continue;
        }
        let mut modules = variables.iter().map(|variable| &all[variable.module]);
        let is_one_link = link.command.links_device_code
            || modules.clone().all(|module| module.part.file == all[variables[0].module].part.file);
        let is_certain = is_kept && is_one_link && modules.all(nvlink::is_final_code);
        return Some(Overflow { bank, variables, is_certain: is_certain || is_logged });
    }
    None
}

fn finding(link: &Link<'_>, overflow: &Overflow<'_>, log_lines: Vec<&str>) -> Finding {
    let all = link.modules().all();
    let variables = &overflow.variables;
    let holders: Vec<&LinkInput<'_>> =
        variables.iter().map(|it| all[it.module].part).unique().collect();
    let message = format!(
        "the __constant__ variables of {} take {} bytes on {}, but one device link has room for \
         {CONSTANT_BANK_SIZE}",
        listed(&holders),
        bytes_of(variables),
        all[overflow.bank.module].image.target_name(),
    );

    let mut details = Vec::new();
    for variable in variables.iter().take(MOST_DETAILS) {
        let name = demangle(&variable.name);
        let part = all[variable.module].part;
        details.push(format!("{} bytes: {name} in {part}", variable.amount));
    }
    if !overflow.is_certain {
        let doubt = "This is harmless if the files are linked apart, or if the link drops \
                     enough of the variables.";
        details.push(doubt.to_owned());
    }

    let finding = Finding::error(Code::ConstantBank, message)
        .error_if(overflow.is_certain)
        .about(variables.iter().map(|variable| &variable.name))
        .at("defines", holders.iter().copied())
        .quoting(log_lines)
        .with_details(details);

    // The variables that stay in the link must fit too, so relink every file that has
    // `__constant__` variables.
    let parts = overflow.bank.variables.iter().map(|(variable, _)| all[variable.module].part);
    finding.advise(SHRINK).cured_by_relinking(parts.filter(|_| overflow.is_certain))
}
