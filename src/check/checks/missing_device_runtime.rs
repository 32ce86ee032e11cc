//! Device code needs a runtime library that the link lacks.

// PLACEHOLDER
use crate::check::model::Link;
use crate::check::verdict::Verdict;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    Verdict::relying_on(link, &[])
}
