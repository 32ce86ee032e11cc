//! An image lacks what the loader needs.

// PLACEHOLDER
use crate::check::model::Link;
use crate::check::verdict::Verdict;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    Verdict::relying_on(link, &[])
}
