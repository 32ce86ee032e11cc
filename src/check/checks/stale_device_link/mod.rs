//! The result of `nvcc -dlink` was made from other objects than the ones that it is linked with.
//! If only the code of a kernel has changed, the link succeeds and the old kernel runs.
//!
//! Time stamps are not consulted, since copying and archiving change them.

mod contents;

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::check::command::line::DeviceLink;
use crate::check::finding::FindingCause;
use crate::check::model::nvcc_links::{self, NvccLinks};
use crate::check::model::scope::{ObjectDriver, Waiting};
use crate::check::model::{Fact, FileId, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::{IS, listed, subject};
use crate::check::{Code, Finding};
use crate::naming::{NV_REGISTRATION, NV_WRAPPER};
use crate::text::{raw, show};

const ADVICE: &str = "Run `nvcc -dlink` again, and make its output depend on all its objects and \
                      archives in the build.";

const NO_OBJECTS: &str = "the device code that its device link was made from is not given";

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers, Fact::HostSymbols]);
    let all = nvcc_links::find(link);
    if all.is_empty() {
        return verdict;
    }

    check_module_ids(link, &all, &mut verdict);
    for links in &all {
        if !links.has_all_user_modules() {
            verdict.skip(links.part, NO_OBJECTS);
        }
        if let Some(finding) = contents::check(link, links, &mut verdict) {
            verdict.add(finding.advise(ADVICE));
        }
    }
    verdict
}

/// Compares the modules that each device link names with the objects at hand.
fn check_module_ids(link: &Link<'_>, all: &[NvccLinks<'_, '_>], verdict: &mut Verdict) {
    let mut unserved = Vec::from_iter(&link.scope.waiting);
    unserved.retain(|it| {
        it.driver == ObjectDriver::Nvcc && !nvcc_links::is_of_device_runtime(it.wants)
    });
    let mut by_source: HashMap<&[u8], &Waiting<'_>> = HashMap::new();
    for &waiting in &unserved {
        by_source.extend(source_in(waiting.wants, NV_REGISTRATION).map(|it| (it, waiting)));
    }

    let mut explained = HashSet::new();
    for links in all.iter().filter(|links| !links.part.is_linked()) {
        let mut removed = Vec::new();
        for &symbol in links.absent.iter().filter(|it| !nvcc_links::is_of_device_runtime(it)) {
            match source_in(symbol, NV_WRAPPER).and_then(|source| by_source.get(source)) {
                Some(waiting) => {
                    explained.insert(waiting.part);
                    verdict.add(recompiled_object(link, links.part, symbol, waiting));
                }
                None if link.log.calls_undefined(symbol) => removed.push(symbol),
                None => {}
            }
        }
        if !removed.is_empty() {
            verdict.add(removed_objects(links.part, &removed));
        }
    }

    unserved.retain(|waiting| !explained.contains(waiting.part));
    check_added_objects(link, all, &unserved, verdict);
}

/// Returns the prefix of a module id that identifies the source file: a hash of the path, then the
/// length of the name, then the name, as in `_4bde4dab_4_a_cu`. The rest of the id changes with the
/// file's contents.
fn source_in<'s>(symbol: &'s [u8], prefix: &str) -> Option<&'s [u8]> {
    let id = symbol.strip_prefix(prefix.as_bytes())?;
    let mut fields = id.strip_prefix(b"_")?.splitn(3, |&byte| byte == b'_');
    let _hash = fields.next()?;
    let length = fields.next()?;
    let rest = fields.next()?;
    let length: usize = str::from_utf8(length).ok()?.parse().ok()?;
    Some(&id[..id.len() - rest.get(length..)?.len()])
}

fn recompiled_object(
    link: &Link<'_>,
    device_link: &LinkInput<'_>,
    old_symbol: &[u8],
    object: &Waiting<'_>,
) -> Finding {
    let message = format!(
        "{device_link} was device-linked from another compilation of the source of {}. It needs \
         {}, and does not define {}",
        object.part,
        show(old_symbol),
        show(object.wants),
    );
    // Without such evidence, an unseen input may hold the other compilation.
    let is_certain = link.sees_all_inputs()
        || link.log.calls_undefined(old_symbol)
        || device_link.file == object.part.file;
    let finding = Finding::error(Code::StaleDeviceLink, message).about([old_symbol, object.wants]);
    let finding = finding.at("holds", [device_link]).at("needs", [object.part]).advise(ADVICE);
    finding.only_suspected_unless(is_certain)
}

fn removed_objects(device_link: &LinkInput<'_>, symbols: &[&[u8]]) -> Finding {
    let message = format!(
        "{device_link} was device-linked from an object that is not in this link, so {} undefined",
        subject(symbols.iter().map(show), IS),
    );
    Finding::error(Code::StaleDeviceLink, message)
        .about(symbols)
        .at("needs", [device_link])
        .effect_of(FindingCause::CodeAbout(Code::HiddenHandle, raw(symbols[0])))
        .advise(format!("Add that object, if the program still has it. Otherwise: {ADVICE}"))
}

/// Where an object lies. Objects in one location are assumed to belong to the same device link.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ObjectLocation {
    LinkLine,
    Archive(FileId),
}

impl ObjectLocation {
    /// Returns the location of `part`. Objects outside archives belong together only if the command
    /// does no device link of its own.
    fn of(link: &Link<'_>, part: &LinkInput<'_>) -> Option<Self> {
        if part.is_in_archive() {
            Some(Self::Archive(part.file))
        } else if link.command.device_link == Some(DeviceLink::Absent) {
            Some(Self::LinkLine)
        } else {
            None
        }
    }
}

/// The device links in one location, and the objects there that none of those links includes.
#[derive(Default)]
struct Neighbours<'a, 'p> {
    device_links: Vec<&'a LinkInput<'p>>,
    added: Vec<&'a LinkInput<'p>>,
}

/// Warns about objects that lie beside a device link but are not included in any. They were
/// probably added after the device link was made.
fn check_added_objects(
    link: &Link<'_>,
    all: &[NvccLinks<'_, '_>],
    unserved: &[&Waiting<'_>],
    verdict: &mut Verdict,
) {
    let mut places: BTreeMap<ObjectLocation, Neighbours<'_, '_>> = BTreeMap::new();
    for links in all.iter().filter(|links| links.modules.iter().any(|it| it.part != links.part)) {
        if let Some(place) = ObjectLocation::of(link, links.part) {
            places.entry(place).or_default().device_links.push(links.part);
        }
    }
    for waiting in unserved {
        if let Some(place) = ObjectLocation::of(link, waiting.part)
            && let Some(neighbours) = places.get_mut(&place)
        {
            neighbours.added.push(waiting.part);
        }
    }

    for Neighbours { device_links, added } in places.into_values().filter(|it| !it.added.is_empty())
    {
        let message = format!(
            "{} not in the device link {}, which may be older",
            subject(&added, IS),
            listed(&device_links),
        );
        let finding = Finding::warning(Code::StaleDeviceLink, message).explaining_nothing();
        verdict.add(finding.at("holds", device_links).at("needs", added).advise(ADVICE));
    }
}
