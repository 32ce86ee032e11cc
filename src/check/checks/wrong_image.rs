//! An image is not what its id says.

use crate::Format;
use crate::check::model::images::ImageState;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    for (set, facts) in link.scope.image_sets.iter().zip(link.image_facts()) {
        for image in &facts.images {
            if let ImageState::Misfiled(truth) = &image.state {
                let message = format!("{} {truth}", image.name(set));
                verdict.add(Finding::error(Code::WrongImage, message).at("holds", [set.part]));
                continue;
            }
            match image.contents() {
                Err(reason) => verdict.skip(set.part, reason),
                Ok(it) if !it.has_known_target && image.image.format == Format::CodeObject => {
                    verdict.skip(set.part, "an image names no processor that fatsaw knows");
                }
                Ok(_) => {}
            }
        }
    }
    verdict
}
