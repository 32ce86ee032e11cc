//! An object needs a handle that a shared library hides.

// PLACEHOLDER
use crate::check::model::Model;
use crate::check::verdict::Verdict;

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    for link in model.all_links() {
        verdict.examine_link(link, &[]);
    }
    verdict
}
