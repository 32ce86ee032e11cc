//! What the checks found, and what they could not look at.

use serde::Serialize;

use super::{Code, Finding, Place, Severity};
use crate::Error;

/// The outcome of [`verify`](super::verify) or [`explain`](super::explain).
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// In the order of their codes.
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
    /// The inputs that could not be read at all, and a log whose error has no explanation. With
    /// any, the report is incomplete.
    #[serde(serialize_with = "as_texts")]
    pub unreadable: Vec<Error>,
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

impl Skipped {
    pub(super) fn places(&self) -> Vec<Place> {
        let place = |member| Place { file: self.file.clone(), member, role: "holds" };
        if self.members.is_empty() {
            return vec![place(None)];
        }
        self.members.iter().cloned().map(Some).map(place).collect()
    }
}
