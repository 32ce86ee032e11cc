//! What an edit reports to its caller.

use std::path::PathBuf;

use crate::Result;
use crate::error::error;

/// What an [`Edit`](crate::Edit) did, or would do in a dry run.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EditReport {
    /// How many objects and archive members change.
    pub changed: usize,
    /// After a dry run, one line for each change.
    pub plan: Vec<String>,
    /// What is likely to go wrong with the results.
    pub warnings: Vec<String>,
    /// Notes on effects of the edit that the user might not expect.
    pub notes: Vec<String>,
    /// The sizes of each input, if the edit changes images. A dry run reports them too.
    pub sizes: Vec<Resized>,
}

impl EditReport {
    pub(super) fn append(&mut self, other: Self) {
        self.changed += other.changed;
        self.plan.extend(other.plan);
        self.warnings.extend(other.warnings);
        self.notes.extend(other.notes);
        self.sizes.extend(other.sizes);
    }
}

/// The size of one input and of its result, in bytes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Resized {
    /// The input.
    pub path: PathBuf,
    /// The size of the input. For a thin archive, the size includes the files of its members.
    pub before: u64,
    /// The size of the result, counted in the same way.
    pub after: u64,
    /// Whether `before` and `after` are the inflated sizes of a file in a wheel. The wheel itself
    /// has a separate entry.
    pub is_in_wheel: bool,
}

/// Adds the warnings about device code that fatsaw cannot read. An error gets the warnings too,
/// because the code that the edit did not find may be part of the unreadable code.
pub(super) fn with_warnings(
    outcome: Result<EditReport>,
    passed_over: Vec<String>,
) -> Result<EditReport> {
    match outcome {
        Ok(report) => {
            Ok(EditReport { warnings: [passed_over, report.warnings].concat(), ..report })
        }
        Err(error) if passed_over.is_empty() => Err(error),
        Err(error) => Err(error!("{error}\n{}", passed_over.join("\n"))),
    }
}
