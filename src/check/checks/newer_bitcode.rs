//! `newer-bitcode`: device bitcode from a newer LLVM than that of the link.
//!
//! LLVM reads the bitcode of older releases, and that of newer ones only by luck. No program is
//! run: the link's release comes from its log, or from the name of its compiler.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::Format;
use crate::check::command::log::Log;
use crate::check::model::{Fact, Link, Model};
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, listed, subject};
use crate::check::{Code, Finding};
use crate::format::bitcode;

/// What lld says if an older driver has found no device code at all, because newer releases name
/// that code differently.
const NO_INPUT: &str = "target emulation unknown";

/// Matches the two releases that LLVM appends to each error of its bitcode reader.
static RELEASES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\(Producer: 'LLVM ?([0-9]+)[^']*' Reader: 'LLVM ?([0-9]+)")
        .expect("the pattern is constant")
});

/// A line of the log in which LLVM rejects bitcode of a later major release than its own.
struct Rejection<'l> {
    line: &'l str,
    producer: u32,
    reader: u32,
}

/// Enables the check only if the link's LLVM release is known, since there is otherwise nothing to
/// compare with.
pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    CheckRequest::implied_if(model.links.iter().any(|link| release_of(link).is_some()))
}

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let Some(reader) = release_of(link) else { return Verdict::default() };
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    let rejections = rejections_in(link.log);

    let mut parts = Vec::new();
    let mut producers = BTreeSet::new();
    for module in link.modules().all() {
        let is_read = link.command.links_device_code && link.device_link_compiles(module);
        if module.image.format != Format::Bitcode || (rejections.is_empty() && !is_read) {
            continue;
        }
        match producer_of(&module.data) {
            Some(producer) if producer > reader => {
                parts.push(module.part);
                producers.insert(producer);
            }
            Some(_) => {}
            None => verdict.skip(module.part, "its device bitcode does not name its compiler"),
        }
    }
    verdict.skip_unread_modules(link, |image| image.format == Format::Bitcode);

    let mut logged = Vec::from_iter(rejections.iter().map(|rejection| rejection.line));
    let holders = if parts.is_empty() {
        // The log names only the driver's temporary files, or the bitcode is the host's.
        producers.extend(rejections.iter().map(|rejection| rejection.producer));
        "an input has bitcode".to_owned()
    } else {
        logged.extend(link.log.errors_with(NO_INPUT));
        format!("{} device bitcode", subject(&parts, HAS))
    };
    let Some(newest) = producers.last() else { return verdict };

    let message = format!(
        "{holders} from LLVM {}, and the link uses LLVM {reader}, which cannot be relied on to \
         read it",
        listed(&producers)
    );
    let advice = format!("Link with clang {newest} or newer, or compile with clang {reader}.");
    let finding = Finding::error(Code::NewerBitcode, message).error_if(!logged.is_empty());
    verdict.add(finding.at("holds", parts).quoting(logged).advise(advice));
    verdict
}

/// Returns the major release of the LLVM that reads the bitcode.
fn release_of(link: &Link<'_>) -> Option<u32> {
    if let Some(rejection) = rejections_in(link.log).first() {
        return Some(rejection.reader);
    }
    link.line.llvm_release()
}

fn rejections_in(log: &Log) -> Vec<Rejection<'_>> {
    let rejections = log.errors_with("(Producer: ").into_iter().filter_map(Rejection::parse);
    rejections.filter(|rejection| rejection.producer > rejection.reader).collect()
}

impl<'l> Rejection<'l> {
    fn parse(line: &'l str) -> Option<Self> {
        let found = RELEASES.captures(line)?;
        Some(Self { line, producer: found[1].parse().ok()?, reader: found[2].parse().ok()? })
    }
}

fn producer_of(data: &[u8]) -> Option<u32> {
    bitcode::BitcodeFile::parse(data).ok()?.producer_version()
}
