//! A kernel calls a function that needs more registers than it may have.

// PLACEHOLDER
use crate::check::model::Link;
use crate::check::verdict::Verdict;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    Verdict::relying_on(link, &[])
}
