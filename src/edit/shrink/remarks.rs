//! What an edit has to tell the user about one member.

use std::collections::BTreeMap;

use crate::edit::job::EditJob;

#[derive(Default)]
pub(super) struct Remarks {
    /// The positions of the fat binaries that could not change, each with a description of the
    /// reference that holds it.
    pub held: BTreeMap<usize, String>,
    /// The lines that only a dry run shows.
    pub plan: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Remarks {
    pub fn report(&self, job: &mut EditJob<'_>) {
        if job.options.destination.is_none() {
            job.report.plan.extend_from_slice(&self.plan);
        }
        job.report.notes.extend_from_slice(&self.notes);
        job.report.warnings.extend_from_slice(&self.warnings);
    }
}
