//! Name clashes between early links, which `dedupe` resolves by renaming.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::finding::FindingCause;
use crate::check::model::scope::ObjectDriver;
use crate::check::model::{Link, LinkInput};
use crate::check::wording::{NEEDS, listed, subject};
use crate::check::{Code, Finding, fix};
use crate::naming::{self, Role};
use crate::text::show;

pub const DEDUPE_AND_LINK: &str = "Run `fatsaw dedupe` on the early-linked inputs, and link again.";

/// Adds the command that dedupes `parts` to `finding`, or only advice if no command is safe.
pub fn with_dedupe<'p>(
    finding: Finding,
    link: &Link<'_>,
    parts: impl IntoIterator<Item = &'p LinkInput<'p>>,
) -> Finding {
    let parts = Vec::from_iter(parts);
    // A wrapper that is an object of its own defines names for other files. Renaming them would
    // break any such file that is not among the inputs.
    let has_lone_wrapper = parts.iter().any(|part| {
        !part.is_in_archive()
            && part.code.registrars.is_empty()
            && !part.code.fat_binary_names.is_empty()
    });
    match fix::dedupe(parts) {
        Some(command) if !has_lone_wrapper || link.sees_all_inputs() => finding.fix(Some(command)),
        _ => finding.advise(DEDUPE_AND_LINK),
    }
}

pub fn duplicate_name<'p>(
    code: Code,
    link: &Link<'_>,
    name: &[u8],
    definers: &[&'p LinkInput<'p>],
    cause: &str,
) -> Finding {
    let message = format!("{} is defined by {}. {cause}", show(name), listed(definers));
    let finding = Finding::error(code, message).about([name]);
    with_dedupe(finding.at("defines", definers.iter().copied()), link, definers.iter().copied())
}

/// Finds the names with `role` that several inputs define because some clang releases define them
/// in every device link.
pub fn common_names(code: Code, link: &Link<'_>, role: Role, cause: &str) -> Vec<Finding> {
    let scope = &link.scope;
    let mut names = BTreeSet::new();
    for symbol in scope.parts.iter().flat_map(|part| part.definitions()) {
        if naming::is_common_to_all_links(&symbol.name) && Role::of(&symbol.name) == Some(role) {
            names.insert(&*symbol.name);
        }
    }

    let mut findings = Vec::new();
    for name in names {
        let definers = Vec::from_iter(scope.definitions_of(name).iter().map(|it| it.part));
        if definers.len() < 2 {
            continue;
        }
        let mut finding = duplicate_name(code, link, name, &definers, cause);
        // With fewer than two strong definitions the linker silently picks one, and `shared-handle`
        // describes the consequence better.
        if scope.strong_definers(name).count() < 2 {
            finding =
                finding.effect_of(FindingCause::Code(Code::SharedHandle)).explaining_nothing();
        }
        findings.push(finding);
    }
    findings
}

/// Finds the early links that still have a name which rdc objects need for their own image. `verb`
/// says what the early link does with that name.
pub fn captures(
    code: Code,
    link: &Link<'_>,
    verb: &'static str,
    is_of_driver: fn(ObjectDriver) -> bool,
) -> Vec<Finding> {
    let mut victims: BTreeMap<_, Vec<&LinkInput<'_>>> = BTreeMap::new();
    for waiting in link.scope.waiting.iter().filter(|waiting| is_of_driver(waiting.driver)) {
        if let Some(set) = waiting.captured_by {
            victims.entry((link.scope[set].part, waiting.wants)).or_default().push(waiting.part);
        }
    }

    let mut findings = Vec::new();
    for ((holder, name), victims) in victims {
        let message = format!(
            "{holder} is early-linked and {verb} {}, which {} for an image that is still to be \
             linked. Those kernels would be looked for in the wrong image",
            show(name),
            subject(&victims, NEEDS),
        );
        let finding = Finding::error(code, message).about([name]).explaining_nothing();
        findings.push(with_dedupe(finding.at(verb, [holder]).at("needs", victims), link, [holder]));
    }
    findings
}
