//! A library launches another library's copy of a kernel.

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
