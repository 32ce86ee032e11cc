//! Device code that an early link has left behind, which only the next device link trips over.

use std::collections::HashSet;

use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, subject};
use crate::check::{Code, Finding, fix};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    if !link.command.links_device_code && link.rdc_objects().is_empty() {
        return verdict;
    }

    let waiting: HashSet<&LinkInput<'_>> = link.scope.waiting.iter().map(|it| it.part).collect();
    let mut stale = Vec::new();
    for &(part, kind) in &link.scope.device_linked {
        // nvcc's objects keep their relocatable code, for the driver.
        let mut left_over = part.unlinked_images().filter(|it| !it.container.is_of_nvcc());
        if !waiting.contains(part) && left_over.any(|image| image.kind == kind) {
            stale.push(part);
        }
    }
    if stale.is_empty() {
        return verdict;
    }

    let message = format!(
        "{} device code left over from an early link. The next device link takes it in again, and \
         fails with \"Invalid encoding\" or makes a second copy",
        subject(&stale, HAS)
    );
    // Stripping is not enough, since the next device link would define the names that all device
    // links use a second time.
    let command = fix::all([fix::in_place("strip", stale.clone(), ""), fix::dedupe(stale.clone())]);
    verdict.add(Finding::error(Code::StaleDeviceCode, message).at("holds", stale).fix(command));
    verdict
}
