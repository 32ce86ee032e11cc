//! Accounts for each error in a log. Either a check explains the error, its symbol is traced, the
//! table of known messages has it, or the report quotes it.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::command::known_messages::KnownMessage;
use super::command::log::{self, Complaint, SymbolFault};
use super::model::Link;
use super::near_miss::{CodeSide, Tracing};
use super::symbol_findings::{known_symbol, request_for_inputs};
use super::{Code, Finding, Severity};
use crate::format::binding::Binding;
use crate::naming::Role;
use crate::text::{demangle, raw};

/// The errors of a log that no finding explains.
#[derive(Default)]
pub(super) struct Unexplained<'l> {
    pub lines: Vec<&'l str>,
    /// Whether a finding explains at least one of the log's errors.
    pub has_explained_any: bool,
}

/// What the checks have found. A hidden finding counts too, since its cause is shown. A warning
/// explains no failure.
#[derive(Default)]
struct Explanations {
    /// For each spelling of a symbol, the position of the first finding about the symbol.
    symbols: HashMap<String, usize>,
    quoted_lines: HashSet<String>,
    /// The codes of the findings that name files, and whether one of those findings quotes the log.
    located: HashMap<Code, bool>,
}

/// Adds a finding for each logged error that the checks did not find in the inputs, and adds near
/// misses to the findings for the errors that the checks did find.
pub(super) fn account_for<'l>(
    link: &Link<'l>,
    shown: &mut Vec<Finding>,
    hidden: &[Finding],
) -> Unexplained<'l> {
    let explanations = Explanations::of(shown.iter().chain(hidden));
    let shown_by_checks = shown.len();
    let lacks_near_misses = Vec::from_iter(shown.iter().map(|it| it.near_misses.is_empty()));
    let mut unexplained = Unexplained::default();
    let mut known_lines: Vec<(&KnownMessage, Vec<&str>)> = Vec::new();
    let mut seen = HashSet::new();
    // A log may spell one symbol in two ways.
    let mut traced_names = HashSet::new();

    for error in link.log.errors.iter().filter(|error| error.complaint != Complaint::FollowUp) {
        let is_quoted = explanations.quoted_lines.contains(&error.line);
        match &error.complaint {
            &Complaint::Symbol(fault, ref symbol) if seen.insert(&error.complaint) => {
                let side = side_of(&error.line, link);
                let tracing = match fault {
                    SymbolFault::Duplicate => Tracing::of_duplicate(link, symbol, side),
                    SymbolFault::Undefined => Tracing::of_undefined(link, symbol, side),
                };
                let mut spellings =
                    [log::without_spaces(symbol)].into_iter().chain(tracing.name.map(raw));
                let explained_by = spellings.find_map(|it| explanations.symbols.get(&it).copied());
                if let Some(position) = explained_by {
                    if lacks_near_misses.get(position) == Some(&true)
                        && traced_names.insert((fault, tracing.name))
                    {
                        shown[position].near_misses.extend(tracing.near_misses());
                    }
                } else if !is_quoted && !explanations.has_cause_of(symbol, fault) {
                    shown.push(match fault {
                        SymbolFault::Duplicate => tracing.duplicate_finding(link, symbol),
                        SymbolFault::Undefined => tracing.undefined_finding(link, symbol),
                    });
                }
            }
            Complaint::Known(known)
                if !is_quoted && !explanations.has_cause_without_quote(known) =>
            {
                match known_lines.iter_mut().find(|(row, _)| row == known) {
                    Some((_, lines)) => lines.push(&error.line),
                    None => known_lines.push((known, vec![&error.line])),
                }
            }
            Complaint::Other if !is_quoted => {
                unexplained.lines.push(&error.line);
                continue;
            }
            _ => {}
        }
        unexplained.has_explained_any = true;
    }
    shown.extend(known_lines.into_iter().map(|(known, lines)| known_finding(link, known, lines)));

    // A check may have warned of a symbol without recognising the linker's spelling of it.
    let traced = shown[shown_by_checks..].iter().flat_map(|it| it.symbols.first().cloned());
    let traced = HashSet::<String>::from_iter(traced);
    shown.retain(|it| {
        it.severity == Severity::Error
            || !matches!(&it.symbols[..], [name] if traced.contains(name))
    });

    // A truncated log may have nothing but the build system's report of the failure.
    if unexplained.lines.is_empty() && !unexplained.has_explained_any {
        unexplained.lines.extend(link.log.errors.iter().map(|error| error.line.as_str()));
    }
    unexplained
}

/// Returns whether `line` is about host or device code. One log may cover several links, and lld
/// does both host and device links, so the rest of the log decides for lld's lines.
fn side_of(line: &str, link: &Link<'_>) -> CodeSide {
    let is_of_gnu = line.contains("undefined reference") || line.contains("multiple definition");
    if link.log.is_of_device_link && !is_of_gnu { CodeSide::Device } else { CodeSide::Host }
}

impl Explanations {
    fn of<'f>(findings: impl Iterator<Item = &'f Finding>) -> Self {
        let mut all = Self::default();
        for (position, finding) in
            findings.enumerate().filter(|it| it.1.severity == Severity::Error)
        {
            for spelling in finding.symbols.iter().flat_map(|it| log::spellings(it.as_bytes())) {
                all.symbols.entry(spelling).or_insert(position);
            }
            let lines = &finding.relations.log_lines;
            all.quoted_lines.extend(lines.iter().cloned());
            if !finding.places.is_empty() {
                *all.located.entry(finding.code).or_default() |= !lines.is_empty();
            }
        }
        all
    }

    /// Whether a finding reports the cause of the error about `symbol`. One cause makes a linker
    /// complain of many generated symbols, and a finding names only some of them.
    fn has_cause_of(&self, symbol: &str, fault: SymbolFault) -> bool {
        if symbol.contains("__device_stub_") && fault == SymbolFault::Duplicate {
            return self.located.contains_key(&Code::DuplicateDeviceSymbol);
        }
        let known = Role::of(symbol.as_bytes()).and(known_symbol(fault, CodeSide::Host, symbol));
        known.is_some_and(|known| known.codes.iter().any(|code| self.located.contains_key(code)))
    }

    /// Whether a finding that quotes no line of the log explains `known`. A check that does quote
    /// the log has already claimed every line that it explains.
    fn has_cause_without_quote(&self, known: &KnownMessage) -> bool {
        known.codes.iter().any(|code| self.located.get(code) == Some(&false))
    }
}

/// Returns the finding for the `lines` that match a known message. Its symbols are taken from those
/// lines, where tools put them in single quotes.
fn known_finding(link: &Link<'_>, known: &KnownMessage, lines: Vec<&str>) -> Finding {
    let message = format!("a message of {} shows that {}", known.tool, known.cause);
    let mut finding = Finding::error(known.codes[0], message).advise(known.advice);
    let words = lines.iter().flat_map(|line| line.split('\'')).unique();
    for word in words {
        let places = link.symbol_index().spelled(word).flat_map(|symbol| &symbol.occurrences);
        let definers =
            Vec::from_iter(places.filter(|it| it.binding != Binding::Undefined).map(|it| it.part));
        if word.starts_with("_Z") || !definers.is_empty() {
            finding = finding.about([word]).at("defines", definers);
        }
    }
    finding.places = finding.places.into_iter().unique().collect();
    if let Some(symbol) = finding.symbols.first() {
        finding.message += &format!(". The symbol is {}", demangle(symbol));
    }
    let is_of_link = link.log.linker.is_some() || link.log.is_of_device_link;
    finding.quoting(lines).with_details(request_for_inputs(link).filter(|_| is_of_link))
}
