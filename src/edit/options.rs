//! The options that all edits share.

use super::destination::Destination;
use crate::Selection;

/// Which members an [`Edit`](crate::Edit) applies to, and where its results go.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EditOptions {
    /// Where the results go. `None` makes a dry run, which writes nothing and reports the plan.
    pub destination: Option<Destination>,
    /// The members to edit. All other members stay as they are. Edits of device code also heed the
    /// selected targets, kinds and sections.
    pub selection: Selection,
    /// Accepts an edit that names something which no input has.
    pub allow_missing: bool,
}
