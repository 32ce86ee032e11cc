//! A device link was made for a GPU that its objects lack.

// PLACEHOLDER
use crate::check::model::Link;
use crate::check::verdict::Verdict;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    Verdict::relying_on(link, &[])
}
