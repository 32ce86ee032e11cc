//! A device-link object was made from older objects.

// PLACEHOLDER
use crate::check::model::Link;
use crate::check::verdict::Verdict;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    Verdict::relying_on(link, &[])
}
