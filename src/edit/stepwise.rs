//! Edits that can take their inputs one at a time, as the files of a folder or a wheel come.

use std::collections::BTreeSet;

use super::job::EditJob;
use crate::package::PackagedFile;
use crate::{Input, Result, Selection, Target};

/// An edit that sees its inputs in turn. Some conditions concern all inputs together, such as that
/// one of them serves a GPU. The edit gathers findings for such conditions, and judges them at the
/// end.
pub(super) trait Stepwise {
    type Findings: Default;

    /// Whether the edit of one object depends on the others, so that [`Self::survey`] is needed.
    const NEEDS_SURVEY: bool = false;

    /// Sees every input that may be part of a device link, before any is edited.
    fn survey(&self, _job: &EditJob<'_>, _findings: &mut Self::Findings) -> Result<()> {
        Ok(())
    }

    /// Whether the edit may leave files out of a folder or wheel.
    fn removes_files(&self) -> bool {
        false
    }

    /// Returns the GPUs that a file of a folder or wheel is for, if that file is to be left out.
    fn removes(
        &self,
        _: &PackagedFile,
        _: &Input,
        _: &Selection,
        _: &mut Self::Findings,
    ) -> Result<Option<BTreeSet<String>>> {
        Ok(None)
    }

    /// Returns the GPUs that the result is for, or an empty list if the edit does not select GPUs.
    fn kept_gpus(&self) -> &[Target] {
        &[]
    }

    /// Edits the job's inputs, and returns whether they have a selected image.
    fn apply(&self, job: &mut EditJob<'_>, findings: &mut Self::Findings) -> Result<bool>;

    /// Judges the findings after the last input. `job` receives the report, and may have no inputs.
    fn conclude(&self, job: &mut EditJob<'_>, findings: Self::Findings) -> Result<()>;

    /// Runs the survey, the edit and the conclusion on a job that holds all inputs.
    fn run(&self, job: &mut EditJob<'_>) -> Result<()> {
        let mut findings = Self::Findings::default();
        self.survey(job, &mut findings)?;
        self.apply(job, &mut findings)?;
        self.conclude(job, findings)
    }
}
