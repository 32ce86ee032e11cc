//! What the checks found, and what they could not look at.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::{Code, Finding, Place, Severity};
use crate::text::show;
use crate::{Error, PackageSummary, Runtime};

/// Of the outcomes that one check has for several files, the first in this order counts.
const OUTCOMES: [&str; 5] = ["failed", "warned", "allowed", "skipped", "passed"];

/// The outcome of [`verify`](super::verify) or [`explain`](super::explain).
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The findings that are not allowed, in the order of their codes.
    pub findings: Vec<Finding>,
    /// The findings whose codes are allowed.
    pub allowed: Vec<Finding>,
    /// What could not be checked.
    pub skipped: Vec<Skipped>,
    /// The skipped checks that fail the run, because of
    /// [`Options::deny_skipped`](super::Options::deny_skipped).
    pub denied: Vec<Code>,
    /// Each check that was run.
    pub checks: Vec<Check>,
    /// How many device images were read.
    pub images: usize,
    /// What was assumed or left out of the inputs, and what is worth knowing but is no fault.
    pub notes: Vec<String>,
    /// The inputs that could not be read at all, and a log whose error has no explanation. The
    /// report is incomplete unless this list is empty.
    #[serde(serialize_with = "as_texts")]
    pub unreadable: Vec<Error>,
    /// For each vendor, the oldest runtime that loads all the code of the required targets, or of
    /// all targets. A vendor has no entry if the code rules out no release from CUDA 11.0 or ROCm
    /// 5.0 on.
    pub oldest_runtimes: Vec<OldestRuntime>,
    /// A summary of each folder and wheel.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<PackageSummary>,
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
    /// Why the check was skipped.
    pub reason: &'static str,
}

/// The oldest driver or ROCm that loads some code.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OldestRuntime {
    /// The release of the driver or of ROCm.
    pub runtime: Runtime,
    /// The first input that needs this release.
    pub file: String,
    /// What in that input needs this release, in words.
    pub cause: String,
}

impl OldestRuntime {
    /// Returns for each vendor the first of `needs` that asks for the newest runtime.
    pub(super) fn among(needs: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let needs = needs.into_iter().filter(|need| need.runtime.rules_out_any());
        let newest_first = needs.sorted_by_key(|need| std::cmp::Reverse(need.runtime));
        newest_first.unique_by(|need| need.runtime.vendor()).collect()
    }

    pub(super) fn note(&self) -> String {
        let Self { runtime, file, cause } = self;
        format!("the code needs {} or later, since {} has {cause}", runtime.in_words(), show(file))
    }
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

pub(super) fn as_texts<S: serde::Serializer>(
    errors: &[Error],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(errors.iter().map(Error::to_string))
}

fn rank_of(outcome: &&str) -> Option<usize> {
    OUTCOMES.iter().position(|known| known == outcome)
}

impl Report {
    /// Returns how many findings have this severity.
    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }

    /// Joins the reports on different inputs. Which checks are denied is left to the caller.
    pub(super) fn merged(reports: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        let mut outcomes = BTreeMap::new();
        for report in reports {
            all.findings.extend(report.findings);
            all.allowed.extend(report.allowed);
            all.skipped.extend(report.skipped);
            all.images += report.images;
            all.notes.extend(report.notes);
            all.oldest_runtimes.extend(report.oldest_runtimes);
            all.unreadable.extend(report.unreadable);
            for Check { code, outcome } in report.checks {
                let worst = outcomes.entry(code).or_insert(outcome);
                *worst = std::cmp::min_by_key(*worst, outcome, rank_of);
            }
        }

        all.findings.sort_by_key(|finding| finding.code);
        all.allowed.sort_by_key(|finding| finding.code);
        all.skipped.sort_by_key(|skipped| skipped.code);
        all.oldest_runtimes = OldestRuntime::among(all.oldest_runtimes);
        all.notes = all.notes.into_iter().unique().collect();

        for (code, mut outcome) in outcomes {
            if outcome == "passed" && !all.unreadable.is_empty() {
                outcome = "skipped";
            }
            all.checks.push(Check { code, outcome });
        }
        all
    }

    /// Records that no check has looked at `file`.
    pub(super) fn skip_all_checks(&mut self, file: &str, reason: &'static str) {
        for Check { code, outcome } in &mut self.checks {
            self.skipped.push(Skipped {
                code: *code,
                file: file.to_owned(),
                members: Vec::new(),
                reason,
            });
            *outcome = std::cmp::min_by_key(*outcome, "skipped", rank_of);
        }
    }

    /// Adds to `denied` each check that skipped something and is not `allowed`. The outcome alone
    /// does not tell, since a check that warns about one file may still have skipped another.
    pub(super) fn deny_skipped_checks(&mut self, allowed: &[Code]) {
        for &Check { code, outcome } in &self.checks {
            let has_skipped = self.skipped.iter().any(|skipped| skipped.code == code);
            if (outcome == "skipped" || has_skipped) && !allowed.contains(&code) {
                self.denied.push(code);
            }
        }
    }
}

impl Skipped {
    pub(super) fn places(&self) -> Vec<Place> {
        let place = |member| Place { file: self.file.clone(), member, role: "holds" };
        if self.members.is_empty() {
            return vec![place(None)];
        }
        self.members.iter().cloned().map(Some).map(place).collect()
    }
}
