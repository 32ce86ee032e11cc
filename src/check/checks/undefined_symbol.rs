//! A host symbol that the log calls undefined, or that only an archive defines which the linker has
//! passed.

use std::collections::{BTreeMap, HashMap};

use super::common::host_symbols::{is_of_gpu_runtime, relation_to_offloading};
use crate::check::finding::Cause;
use crate::check::model::{Fact, Link, Model, Part};
use crate::check::request::Request;
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::naming::Role;
use crate::text::{demangle, raw};

/// Without a log, a symbol that no input defines may come from a library that the compiler adds.
/// So the check could not pass, and is listed only if it finds something.
pub(super) fn request(model: &Model<'_>) -> Request {
    let has_something_to_say =
        |link: &Link<'_>| link.log.has_failed() || !check(link).findings.is_empty();
    Request::implied_if(model.is_one_link && model.links.iter().any(has_something_to_say))
}

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::HostSymbols]);
    let unresolved = unresolved_symbols(link);
    let mut passed: HashMap<&[u8], &Part<'_>> = HashMap::new();
    for &part in &link.offered {
        for symbol in part.definitions().filter(|symbol| unresolved.contains_key(&*symbol.name)) {
            passed.entry(&symbol.name).or_insert(part);
        }
    }

    // Without a log, other symbols are taken to come from the libraries that compilers add.
    for (name, users) in unresolved {
        let is_in_log = link.log.calls_undefined(name);
        let definer = passed.get(name).copied();
        if is_in_log || definer.is_some() {
            let finding = finding(name, users, definer);
            let finding = finding.error_if(is_in_log || link.line.linker.is_some());
            verdict.add(finding.effect_of(Cause::AnythingAbout(raw(name))));
        }
    }
    verdict
}

/// Returns each symbol that no linked object or shared library defines, and who needs it.
fn unresolved_symbols<'p>(link: &Link<'p>) -> BTreeMap<&'p [u8], Vec<&'p Part<'p>>> {
    let mut users: BTreeMap<&[u8], Vec<&Part<'_>>> = BTreeMap::new();
    for &part in &link.scope.parts {
        for name in part.needs() {
            if link.scope.definitions_of(name).is_empty() && Role::of(name).is_none() {
                users.entry(name).or_default().push(part);
            }
        }
    }
    for symbol in link.shared_libraries.iter().flat_map(|library| library.definitions()) {
        users.remove(&*symbol.name);
    }
    users
}

fn finding(name: &[u8], users: Vec<&Part<'_>>, definer: Option<&Part<'_>>) -> Finding {
    let (cause, advice) = if let Some(definer) = definer {
        let cause = format!(
            "{definer} defines it, but GNU ld and gold have left that archive behind by then"
        );
        (cause, "Put the archive after the files that need it.")
    } else if is_of_gpu_runtime(name) {
        let cause = "It belongs to the GPU's runtime library";
        (cause.to_owned(), "Add -lamdhip64, -lcudart or -lomptarget to the link.")
    } else {
        (relation_to_offloading(&users).to_owned(), "Add the object or library that defines it.")
    };
    let message =
        format!("{} is undefined, and needed by {}. {cause}", demangle(name), listed(&users));
    let finding = Finding::error(Code::UndefinedSymbol, message).about([name]);
    finding.at("needs", users).at("defines", definer).advise(advice)
}
