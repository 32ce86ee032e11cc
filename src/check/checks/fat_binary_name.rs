//! A wrapper defines a fat binary under another name than its objects want.

use super::common::waiting;
use crate::check::model::{Fact, Link, MisnamedWrapper};
use crate::check::verdict::Verdict;
use crate::check::wording::{NEEDS, listed_symbols, subject};
use crate::check::{Code, Finding, fix};
use crate::naming;
use crate::text::{quote, show};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    verdict.findings.extend(link.misnamed_wrapper().map(finding));
    verdict
}

fn finding(MisnamedWrapper { wrapper, name, objects }: MisnamedWrapper<'_, '_>) -> Finding {
    let message = format!(
        "{wrapper} defines {}, but {} {}. From clang 19 on, the names of the fat binary and its \
         handle end in each object's compilation id",
        show(name),
        subject(waiting::parts(&objects), NEEDS),
        listed_symbols(&waiting::wanted(&objects)),
    );
    let finding = Finding::error(Code::FatBinaryName, message).about([name]);
    let finding = waiting::needed_by(finding.at("defines", [wrapper]), &objects);
    if objects.iter().all(|object| object.has_code) {
        return finding.cured_by_relinking(waiting::parts(&objects));
    }

    let Some(handle) = naming::handle_of(name).filter(|handle| wrapper.defines(handle)) else {
        return finding.advise(
            "Have the wrapper define each of these names and its __hip_gpubin_handle, or make it \
             with `fatsaw relink`.",
        );
    };
    let [fat_binary_stem, handle_stem] = naming::FIRST_HIP_NAMES;
    let rules = format!("--regex {} {}", rule(fat_binary_stem, name), rule(handle_stem, &handle));
    finding.fix(fix::in_place("redefine", waiting::parts(&objects), &rules))
}

/// Returns the rule that renames `stem`, with any compilation id, to `new`.
fn rule(stem: &str, new: &[u8]) -> String {
    quote(format!("^{stem}(_[0-9a-f]+)?$={}", show(new)))
}
