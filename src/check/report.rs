//! What the checks found, and what they could not look at.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::Code;
use super::code::Occasion;
use super::part::Part;
use crate::text::{demangle, raw};
use crate::{Error, Member};

/// How many names a message spells out. The fields of a finding have all.
const MOST_NAMED: usize = 3;

pub(super) const HAS: [&str; 2] = ["has", "have"];

/// The outcome of [`verify`](super::verify) or [`explain`](super::explain).
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// In the order of their codes, which puts causes before effects.
    pub findings: Vec<Finding>,
    /// The findings whose codes are allowed.
    pub allowed: Vec<Finding>,
    /// What could not be checked.
    pub skipped: Vec<Skipped>,
    /// Each check that was run.
    pub checks: Vec<Check>,
    /// How many device images were read.
    pub images: usize,
    /// What was assumed or left out of the inputs.
    pub notes: Vec<String>,
    /// The inputs that could not be read at all. With any, the report is incomplete.
    #[serde(serialize_with = "as_texts")]
    pub unreadable: Vec<Error>,
}

/// One problem.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The check that found it.
    pub code: Code,
    /// How bad it is.
    pub severity: Severity,
    /// What is wrong and why, safe to print.
    pub message: String,
    /// The symbols that it is about, not demangled.
    pub symbols: Vec<String>,
    /// Every file and member that has a part in it.
    pub places: Vec<Place>,
    /// More lines of facts, such as a difference or sizes.
    pub details: Vec<String>,
    /// What to do about it, in words.
    pub advice: Option<String>,
    /// A shell command that repairs the inputs in place.
    pub fix: Option<String>,
    /// The inputs that must be relinked to repair it. One command does that for all findings.
    #[serde(skip)]
    pub(super) to_relink: Vec<usize>,
}

/// How bad a finding is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The link or the program fails.
    Error,
    /// It may fail, depending on what the files do not show.
    Warning,
}

/// A file or member, and its part in a finding.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The input.
    pub file: String,
    /// The archive member.
    pub member: Option<String>,
    /// `defines`, `needs`, `registers` or `holds`.
    pub role: &'static str,
}

/// A check that could not be made on a file.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// The check.
    pub code: Code,
    /// The input.
    pub file: String,
    /// The members concerned; empty for a file that is no archive.
    pub members: Vec<String>,
    /// Why not.
    pub reason: &'static str,
}

/// How one check ended, over all inputs.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The check.
    pub code: Code,
    /// The first that applies of `failed`, `warned`, `allowed`, `skipped` and `passed`.
    pub outcome: &'static str,
}

fn as_texts<S: serde::Serializer>(errors: &[Error], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(errors.iter().map(Error::to_string))
}

impl Report {
    /// How many findings have this severity.
    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

impl Finding {
    pub(super) fn error(code: Code, message: String) -> Self {
        let (symbols, places, details, advice, fix, to_relink) = Default::default();
        Self {
            code,
            severity: Severity::Error,
            message,
            symbols,
            places,
            details,
            advice,
            fix,
            to_relink,
        }
    }

    pub(super) fn error_if(self, is_certain: bool) -> Self {
        Self { severity: if is_certain { Severity::Error } else { Severity::Warning }, ..self }
    }

    pub(super) fn about(mut self, symbols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.symbols.extend(symbols.into_iter().map(raw));
        self
    }

    pub(super) fn at<'a>(
        mut self,
        role: &'static str,
        members: impl IntoIterator<Item = Member<'a>>,
    ) -> Self {
        let mut seen = HashSet::new();
        let distinct = members.into_iter().filter(|member| seen.insert(member.data.as_ptr()));
        self.places.extend(
            distinct.map(|member| member.json_names()).map(|(file, member)| Place {
                file,
                member,
                role,
            }),
        );
        self
    }

    pub(super) fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    pub(super) fn fix(self, fix: Option<String>) -> Self {
        Self { fix, ..self }
    }

    pub(super) fn relink<'p>(self, parts: impl IntoIterator<Item = &'p Part<'p>>) -> Self {
        Self { to_relink: parts.into_iter().map(|part| part.file).collect(), ..self }
    }
}

/// Gathers a [`Report`].
#[derive(Default)]
pub(super) struct Collector {
    pub report: Report,
    pub allowed: Vec<Code>,
    /// An input is left out, so no check can pass.
    pub is_incomplete: bool,
    found: HashSet<Code>,
    skipped: BTreeMap<(Code, String, &'static str), Vec<String>>,
    /// The checks that were left out, since they would only have found the effects of another
    /// finding.
    overtaken: HashSet<Code>,
}

impl Collector {
    pub fn allowing(allowed: &[Code]) -> Self {
        Self { allowed: allowed.to_vec(), ..Self::default() }
    }

    pub fn add(&mut self, finding: Finding) {
        self.found.insert(finding.code);
        self.report.findings.push(finding);
    }

    pub fn has(&self, code: Code) -> bool {
        self.found.contains(&code)
    }

    /// Whether a finding of `cause` counts, so that the checks for its `effects` are left out.
    pub fn overtakes(&mut self, cause: Code, effects: &[Code]) -> bool {
        let counts = self.has(cause) && !self.allowed.contains(&cause);
        self.overtaken.extend(effects.iter().filter(|_| counts));
        counts
    }

    pub fn skip(&mut self, code: Code, member: Member<'_>, reason: &'static str) {
        let (file, name) = member.json_names();
        let members = self.skipped.entry((code, file, reason)).or_default();
        members.extend(name.filter(|name| members.last() != Some(name)));
    }

    /// For a member whose device code cannot be found: all checks but those of the file around it.
    pub fn skip_all(&mut self, member: Member<'_>, reason: &'static str) {
        let needs_device_code = |code: &&Code| {
            code.occasion() != Occasion::Link
                && ![Code::ReaderMismatch, Code::StaleIndex].contains(code)
        };
        Code::ALL
            .iter()
            .filter(needs_device_code)
            .for_each(|&code| self.skip(code, member, reason));
    }

    pub fn absorb(&mut self, other: Self) {
        other.report.findings.into_iter().for_each(|finding| self.add(finding));
        self.overtaken.extend(other.overtaken);
        self.report.images += other.report.images;
        other
            .skipped
            .into_iter()
            .for_each(|(key, members)| self.skipped.entry(key).or_default().extend(members));
    }

    pub fn finish(self, has_run: impl Fn(Code) -> bool) -> Report {
        let mut report = self.report;
        report.findings.sort_by_key(|finding| finding.code);
        (report.allowed, report.findings) =
            report.findings.into_iter().partition(|finding| self.allowed.contains(&finding.code));
        let skipped = self.skipped.into_iter().filter(|((code, ..), _)| has_run(*code));
        report.skipped = skipped
            .map(|((code, file, reason), members)| Skipped { code, file, members, reason })
            .collect();
        for &code in Code::ALL {
            let has = |severity| {
                report.findings.iter().any(|found| (found.code, found.severity) == (code, severity))
            };
            let outcome = match code {
                _ if has(Severity::Error) => "failed",
                _ if has(Severity::Warning) => "warned",
                _ if report.allowed.iter().any(|finding| finding.code == code) => "allowed",
                _ if !has_run(code) => continue,
                _ if self.is_incomplete
                    || !report.unreadable.is_empty()
                    || self.overtaken.contains(&code) =>
                {
                    "skipped"
                }
                _ if report.skipped.iter().any(|skip| skip.code == code) => "skipped",
                _ => "passed",
            };
            report.checks.push(Check { code, outcome });
        }
        report
    }
}

/// `a`, `a and b`, or `a, b, c and 4 more`. Repeats count once.
pub(super) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut seen = HashSet::new();
    let mut items: Vec<String> = items
        .into_iter()
        .map(|item| item.to_string())
        .filter(|item| seen.insert(item.clone()))
        .collect();
    if items.len() > MOST_NAMED {
        let more = items.len() - MOST_NAMED;
        items.splice(MOST_NAMED.., [format!("{more} more")]);
    }
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// [`listed`], and then the verb in the form for one or for several.
pub(super) fn subject(
    items: impl IntoIterator<Item = impl ToString>,
    [one, several]: [&str; 2],
) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    let verb = if items.iter().all(|item| *item == items[0]) { one } else { several };
    format!("{} {verb}", listed(items))
}

/// [`listed`] for symbols. Only those that are shown are demangled.
pub(super) fn listed_symbols(symbols: &[&[u8]]) -> String {
    let mut seen = HashSet::new();
    let distinct = symbols.iter().filter(|symbol| seen.insert(**symbol)).enumerate();
    listed(distinct.map(|(position, symbol)| {
        if position < MOST_NAMED { demangle(symbol) } else { position.to_string() }
    }))
}

/// A number of bytes for people.
pub(super) fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}
