//! `foreign-bundle`: clang's old driver does not recognise the ids in an rdc object.
//!
//! The driver splits each object into its host and device code by their bundle ids, and substitutes
//! an empty file for an id that it does not find. Clang 17 added a field to these ids, and the
//! host's id contains the compiler's triple.

use std::collections::{BTreeMap, BTreeSet};

use super::common::waiting;
use crate::check::command::line::{DeviceLink, FileNaming};
use crate::check::model::scope::{ObjectDriver, Waiting};
use crate::check::model::{Fact, Link, LinkInput, Model};
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, listed, subject};
use crate::check::{Code, Finding};
use crate::format::bundle;
use crate::text::show;

const ADVICE: &str = "Compile and link with one clang and one --target.";

/// An rdc object of the old driver, and the id of its host code without `host-`.
struct OldDriverObject<'l, 'p> {
    object: &'l Waiting<'p>,
    host_id: &'p [u8],
}

impl OldDriverObject<'_, '_> {
    /// Whether the ids have the form of clang 16 or older. From clang 17 on, an id has a dash
    /// before its processor even if the processor is empty.
    fn has_short_ids(&self) -> bool {
        !self.host_id.ends_with(b"-")
    }

    /// Whether the driver extracts the host code by its id. It passes archives to the host linker
    /// unchanged.
    fn host_code_is_unbundled(&self) -> bool {
        !self.object.part.is_in_archive()
    }
}

/// Enables the check if the release of the linking clang is known, or if there is a finding.
/// Without the release, the check can find a fault but cannot rule one out.
pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    let can_judge = |link: &Link<'_>| {
        link.command.device_link == Some(DeviceLink::Hip)
            && (link.line.llvm_release().is_some() || !findings(link).is_empty())
    };
    CheckRequest::implied_if(model.links.iter().any(can_judge))
}

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    verdict.findings = findings(link);
    verdict
}

fn findings(link: &Link<'_>) -> Vec<Finding> {
    let objects = bundled_objects(link);
    let lost_host_code = without_host_code(link, &objects);
    let mut findings = Vec::from_iter(lost_host_code.or_else(|| with_mixed_ids(link, &objects)));
    findings.extend(without_device_code(link, &objects));
    findings
}

fn bundled_objects<'l, 'p>(link: &'l Link<'p>) -> Vec<OldDriverObject<'l, 'p>> {
    let mut all = Vec::new();
    for object in link.rdc_objects() {
        if object.driver == ObjectDriver::Old
            && link.command.naming_of(object.part) != Some(FileNaming::ToLinkerOnly)
            && let Some(host_id) = host_id_of(object.part)
        {
            all.push(OldDriverObject { object, host_id });
        }
    }
    all
}

fn host_id_of<'p>(part: &'p LinkInput<'p>) -> Option<&'p [u8]> {
    let mut sections = part.inventory.elf()?.sections.iter();
    sections.find_map(|section| section.name.strip_prefix(bundle::MAGIC)?.strip_prefix(b"host-"))
}

fn without_device_code(link: &Link<'_>, all: &[OldDriverObject<'_, '_>]) -> Option<Finding> {
    let release @ 21..=22 = link.line.llvm_release()? else { return None };
    let objects = Vec::from_iter(all.iter().filter(|it| it.has_short_ids()).map(|it| it.object));
    if objects.is_empty() {
        return None;
    }
    let message = format!(
        "{} device code under the bundle ids of clang 16 or older. Clang {release} leaves that \
         code out without a word, so its kernels cannot be launched",
        subject(waiting::parts(&objects), HAS)
    );
    Some(finding(message, &objects))
}

/// Reports the objects whose host code the driver drops. The evidence is either the release of the
/// linking clang, or a log that reports one of the object's definitions as undefined.
fn without_host_code(link: &Link<'_>, all: &[OldDriverObject<'_, '_>]) -> Option<Finding> {
    let release = link.line.llvm_release();
    let mut objects = Vec::new();
    let mut missed = Vec::new();
    let mut ids = BTreeSet::new();
    for bundled in all.iter().filter(|it| it.host_code_is_unbundled()) {
        let is_foreign = match release {
            Some(16) => !bundled.has_short_ids(),
            Some(17..=20) => bundled.has_short_ids(),
            _ => false,
        };
        let names = bundled.object.part.definitions().map(|symbol| &*symbol.name);
        let mut logged = Vec::from_iter(names.filter(|name| link.log.calls_undefined(name)));
        // A device link's log proves nothing here, since nvlink and lld report an undefined device
        // symbol even if an object defines the host symbol of that name.
        if link.log.is_of_device_link {
            logged.clear();
        }
        if is_foreign || !logged.is_empty() {
            objects.push(bundled.object);
            ids.insert(show(bundled.host_id));
            missed.extend(logged);
        }
    }
    if objects.is_empty() {
        return None;
    }
    let message = format!(
        "{} host code under the bundle id host-{}, which the link's clang does not look for. It \
         links an empty file in its place, so the symbols are undefined",
        subject(waiting::parts(&objects), HAS),
        listed(ids)
    );
    Some(finding(message, &objects).about(missed))
}

/// Warns about objects whose host ids differ. This is not an error, since clang treats some
/// different triples as equal, such as two with unknown vendors.
fn with_mixed_ids(link: &Link<'_>, all: &[OldDriverObject<'_, '_>]) -> Option<Finding> {
    let mut by_id: BTreeMap<&[u8], Vec<&Waiting<'_>>> = BTreeMap::new();
    for bundled in all.iter().filter(|it| it.host_code_is_unbundled()) {
        by_id.entry(bundled.host_id).or_default().push(bundled.object);
    }
    let triples = BTreeSet::from_iter(by_id.keys().map(|id| id.strip_suffix(b"-").unwrap_or(id)));
    let is_judged_by_release = link.line.llvm_release().is_some() && triples.len() == 1;
    if by_id.len() < 2 || is_judged_by_release {
        return None;
    }

    let mut details = Vec::new();
    for (id, objects) in &by_id {
        details.push(format!("host-{}: {}", show(id), listed(waiting::parts(objects))));
    }
    let message = "these rdc objects have the bundle ids of different compilers. Clang leaves out \
                   the host or device code whose id it does not look for";
    let objects = Vec::from_iter(by_id.into_values().flatten());
    Some(finding(message.to_owned(), &objects).with_details(details).error_if(false))
}

fn finding(message: String, objects: &[&Waiting<'_>]) -> Finding {
    Finding::error(Code::ForeignBundle, message).at("holds", waiting::parts(objects)).advise(ADVICE)
}
