//! One nvcc object is in two device links. The stub that a device link generates registers its
//! image only after all of its objects have called it, but each object calls only one stub.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::check::model::{Fact, Link, LinkInput, nvcc_modules};
use crate::check::verdict::Verdict;
use crate::check::wording::{IS, listed, subject};
use crate::check::{Code, Finding, fix};
use crate::naming::Role;
use crate::text::{count, quote, show};

/// For each module id, the objects that have it.
type Copies<'p> = HashMap<&'p [u8], Vec<&'p LinkInput<'p>>>;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    let mut stubs: BTreeMap<&[u8], Vec<&LinkInput<'_>>> = BTreeMap::new();
    for &part in &link.scope.parts {
        for id in nvcc_modules::served_ids(part) {
            stubs.entry(id).or_default().push(part);
        }
    }
    let mut copies = Copies::new();
    for &part in &link.offered {
        for id in nvcc_modules::own_ids(part) {
            copies.entry(id).or_default().push(part);
        }
    }

    let mut contested: BTreeMap<&[&LinkInput<'_>], Vec<&[u8]>> = BTreeMap::new();
    for (id, stubs) in stubs.iter().filter(|(_, stubs)| stubs.len() > 1) {
        // Device links do not conflict if each has a private copy of the object.
        let function = nvcc_modules::registration_function(id);
        let is_public = link.scope.definitions_of(&function).len() > 1;
        if is_public || copies.get(id).map_or(0, Vec::len) < stubs.len() {
            contested.entry(stubs).or_default().push(id);
        }
    }
    for (stubs, ids) in contested {
        verdict.add(finding(link, stubs, &ids, &copies));
    }
    verdict
}

fn finding<'p>(
    link: &Link<'p>,
    stubs: &[&'p LinkInput<'p>],
    ids: &[&[u8]],
    copies: &Copies<'p>,
) -> Finding {
    let symbols = Vec::from_iter(ids.iter().map(|id| nvcc_modules::registration_function(id)));
    let message = format!(
        "{} defined by {} in {}, so they share an nvcc object. That object calls only the first \
         device link; any other waits for the call, and never registers its kernels",
        subject(symbols.iter().map(show), IS),
        count(stubs.len(), "device link"),
        listed(stubs),
    );
    let copies = Vec::from_iter(ids.iter().filter_map(|&id| copies.get(id)));
    let finding = Finding::error(Code::SharedModule, message).about(&symbols);
    let finding = finding.at("defines", stubs.iter().copied());
    let mut finding = finding.at("needs", copies.iter().copied().flatten().copied()).advise(
        "Drop these device links, and device-link all their objects once, with `fatsaw relink` or \
         `nvcc -dlink`.",
    );

    let extra_copies = Vec::from_iter(copies.iter().flat_map(|all| &all[1..]).copied());
    finding.fix = one_device_link(link, stubs, &extra_copies);
    if finding.fix.is_some() {
        finding.details.push(fix::OVERWRITES.to_owned());
    }
    finding
}

/// Returns the command that removes the `stubs` and the `extra_copies` of their objects, and
/// relinks the rest.
fn one_device_link<'p>(
    link: &Link<'p>,
    stubs: &[&'p LinkInput<'p>],
    extra_copies: &[&'p LinkInput<'p>],
) -> Option<String> {
    let is_only_stub =
        |stub: &&LinkInput<'_>| stub.unlinked_images().next().is_none() && !stub.is_linked();
    if !stubs.iter().all(is_only_stub) {
        return None;
    }

    let mut objects = Vec::new();
    for name in stubs.iter().flat_map(|stub| stub.needs()) {
        if Role::of(name) == Some(Role::FatBinary) {
            let definitions = link.scope.definitions_of(name);
            // An object that we do not see would lose its device link.
            if definitions.is_empty() {
                return None;
            }
            objects.extend(definitions.iter().map(|definition| definition.part));
        }
    }
    objects.retain(|part| !extra_copies.contains(part));

    let removals = stubs.iter().chain(extra_copies).map(|part| removal(link, part));
    fix::all(removals.chain([fix::relink_together(objects)]))
}

fn removal(link: &Link<'_>, part: &LinkInput<'_>) -> Option<String> {
    let Some(name) = part.member.name else { return fix::empty(part) };
    // `ar d` deletes the first member with the given name, so the name must be unique.
    let members = link.offered.iter().filter(|other| other.file == part.file);
    if members.filter(|other| other.member.name == Some(name)).count() > 1 {
        return None;
    }
    Some(format!("ar d -- {} {}", fix::word(part.path())?, quote(OsStr::from_bytes(name))))
}
