//! Accounts for each error in a link's log: the inputs explain it, its kind alone is known, or it
//! is quoted.

use std::collections::HashSet;

use super::command::log::{self, Complaint, Log, LoggedError};
use super::{Code, Finding, Severity};
use crate::naming::Role;
use crate::text::demangle;

pub(super) const MOST_QUOTED: usize = 10;

const GIVE_THE_INPUTS: &str = "The files that cause it were not found. Run this where the link \
                               ran, and give its inputs beside --log.";

/// The errors of a log that no finding explains.
pub(super) struct Unexplained<'l> {
    pub lines: Vec<&'l str>,
    /// Whether a finding explains at least one of the log's errors.
    pub has_explained_any: bool,
}

/// What the findings say, for looking up the errors of a log.
struct Explanations<'f> {
    symbols: HashSet<String>,
    quoted_lines: HashSet<&'f str>,
    /// The codes of the findings that name files.
    located: HashSet<Code>,
    /// The codes of all errors.
    errors: HashSet<Code>,
}

/// Returns a finding for each error of a known kind that the checks did not find in the inputs.
pub(super) fn not_found_in_inputs(
    log: &Log,
    shown: &[Finding],
    hidden: &[Finding],
) -> Vec<Finding> {
    let explanations = Explanations::of(log, shown, hidden);
    let mut seen = HashSet::new();
    let mut findings = Vec::new();
    for error in &log.errors {
        if !explanations.explains(error, log) && seen.insert(&error.complaint) {
            findings.extend(finding_for(&error.complaint, log));
        }
    }
    findings
}

pub(super) fn unexplained<'l>(
    log: &'l Log,
    shown: &[Finding],
    hidden: &[Finding],
) -> Unexplained<'l> {
    let explanations = Explanations::of(log, shown, hidden);
    let mut lines = Vec::new();
    let mut has_explained_any = false;
    for error in log.errors.iter().filter(|error| error.complaint != Complaint::FollowUp) {
        if explanations.explains(error, log) {
            has_explained_any = true;
        } else {
            lines.push(error.line.as_str());
        }
    }
    // A log that was cut may have nothing but the build system's report of the failure.
    if lines.is_empty() && !has_explained_any {
        lines.extend(log.errors.iter().map(|error| error.line.as_str()));
    }
    Unexplained { lines, has_explained_any }
}

impl Unexplained<'_> {
    /// Returns the first lines, each indented on a line of its own.
    pub fn quoted(&self) -> String {
        let mut text = String::new();
        for line in self.lines.iter().take(MOST_QUOTED) {
            text += &format!("\n  {line}");
        }
        if self.lines.len() > MOST_QUOTED {
            text += &format!("\n  and {} more", self.lines.len() - MOST_QUOTED);
        }
        text
    }
}

impl<'f> Explanations<'f> {
    /// A hidden finding counts too, since its cause is shown. A warning explains no failure.
    fn of(log: &Log, shown: &'f [Finding], hidden: &'f [Finding]) -> Self {
        let (symbols, quoted_lines, located, errors) = Default::default();
        let mut explanations = Self { symbols, quoted_lines, located, errors };
        if log.errors.is_empty() {
            return explanations;
        }
        for finding in shown.iter().chain(hidden) {
            if finding.severity != Severity::Error {
                continue;
            }
            for symbol in &finding.symbols {
                explanations.symbols.extend(log::spellings(symbol.as_bytes()));
                explanations.symbols.insert(log::without_spaces(symbol));
            }
            let lines = finding.relations.log_lines.iter();
            explanations.quoted_lines.extend(lines.map(String::as_str));
            explanations.errors.insert(finding.code);
            if !finding.places.is_empty() {
                explanations.located.insert(finding.code);
            }
        }
        explanations
    }

    fn explains(&self, error: &LoggedError, log: &Log) -> bool {
        if self.quoted_lines.contains(error.line.as_str()) {
            return true;
        }
        match &error.complaint {
            Complaint::Duplicate(symbol) | Complaint::Undefined(symbol) => {
                self.symbols.contains(&log::without_spaces(symbol))
                    || self.has_located_cause_of(symbol, &error.complaint, log)
            }
            Complaint::Overflow => self.errors.contains(&Code::RelocationOverflow),
            Complaint::InvalidBitcode => {
                self.errors.contains(&Code::StaleDeviceCode)
                    || self.errors.contains(&Code::MergedDeviceCode)
            }
            Complaint::FollowUp | Complaint::Other => false,
        }
    }

    /// One cause makes a linker complain of many generated symbols, and a finding names only some.
    fn has_located_cause_of(&self, symbol: &str, complaint: &Complaint, log: &Log) -> bool {
        let (code, _) = cause_of(symbol, matches!(complaint, Complaint::Duplicate(_)), log);
        if Role::of(symbol.as_bytes()).is_some() && self.located.contains(&code) {
            return true;
        }
        if symbol.contains("__device_stub_") && self.located.contains(&Code::DuplicateDeviceSymbol)
        {
            return true;
        }
        code == Code::NeedsDeviceLink && self.located.contains(&Code::FatBinaryName)
    }
}

fn finding_for(complaint: &Complaint, log: &Log) -> Option<Finding> {
    let finding = match complaint {
        Complaint::Duplicate(symbol) => {
            let (code, cause) = cause_of(symbol, true, log);
            let message = format!("{} is defined twice. {cause}", demangle(symbol));
            Finding::error(code, message).about([symbol])
        }
        Complaint::Undefined(symbol) => {
            let (code, cause) = cause_of(symbol, false, log);
            let message = format!("{} is undefined. {cause}", demangle(symbol));
            Finding::error(code, message).about([symbol])
        }
        Complaint::InvalidBitcode => Finding::error(
            Code::StaleDeviceCode,
            "the device link met \"Invalid encoding\". An input has several modules in one \
             section, as `clang -r` and `ld -r` leave them",
        ),
        Complaint::Overflow | Complaint::FollowUp | Complaint::Other => return None,
    };
    Some(finding.advise(GIVE_THE_INPUTS))
}

/// Returns what a symbol's name alone says about why it is duplicated or undefined.
fn cause_of(symbol: &str, is_duplicate: bool, log: &Log) -> (Code, &'static str) {
    const UNKNOWN: &str = "Without those files, fatsaw cannot tell whether offloading causes it";
    match (Role::of(symbol.as_bytes()), is_duplicate) {
        (Some(Role::Cuid), true) => (Code::DuplicateCuid, "Two objects have one compilation id"),
        (Some(Role::Dummy), true) => {
            (Code::DuplicateEntry, "Two device links of clang's new driver define it")
        }
        (Some(Role::Registration), true) => {
            (Code::SharedModule, "One nvcc object is in two device links")
        }
        (Some(Role::FatBinary | Role::Handle), true) => {
            (Code::DuplicateFatBinary, "Two device links use that name")
        }
        (Some(Role::Bound), false) => {
            (Code::EntryWithoutImage, "No object has the entry section that an image registers")
        }
        (Some(_), false) => (
            Code::NeedsDeviceLink,
            "Only a device link defines it for an object with relocatable device code",
        ),
        (_, true) if log.is_of_device_link => {
            (Code::DuplicateDeviceSymbol, "Two objects define it in their device code")
        }
        (_, false) if log.is_of_device_link => (
            Code::UndefinedDeviceSymbol,
            "Device code needs it, and no rdc object of the link has it",
        ),
        (_, true) => (Code::DuplicateSymbol, UNKNOWN),
        (_, false) => (Code::UndefinedSymbol, UNKNOWN),
    }
}
