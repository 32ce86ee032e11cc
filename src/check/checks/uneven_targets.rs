//! An rdc object lacks a target that others have.

use std::collections::{BTreeMap, BTreeSet};

use super::common::waiting;
use crate::check::model::scope::Waiting;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, subject};
use crate::check::{Code, Finding};
use crate::text::show;
use crate::{Image, Target};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    // Where the link's targets are known, `missing-target` says more.
    if link.command.has_targets {
        return verdict;
    }

    // Files that are not known to make one program may be meant for different GPUs.
    let mut linked_together: BTreeMap<_, Vec<&Waiting<'_>>> = BTreeMap::new();
    for object in link.rdc_objects() {
        let file = if link.command.is_final { None } else { Some(object.part.file) };
        linked_together.entry((object.kind, file)).or_default().push(object);
    }

    for objects in linked_together.into_values() {
        let images = objects.iter().flat_map(|object| images_of(object));
        for target in BTreeSet::from_iter(images.map(|it| Target::from_input(&it.target_name()))) {
            let mut lacking = objects.clone();
            lacking.retain(|object| !target.unserved_modes(&images_of(object)).is_empty());
            if !lacking.is_empty() {
                verdict.add(finding(&target, &lacking));
            }
        }
    }
    verdict
}

fn images_of<'p>(object: &Waiting<'p>) -> Vec<&'p Image> {
    object.part.unlinked_images().filter(|image| image.kind == object.kind).collect()
}

fn finding(target: &Target, lacking: &[&Waiting<'_>]) -> Finding {
    let parts = waiting::parts(lacking);
    let message = format!(
        "{} no code for {}, which other rdc objects have. A device link for that target makes an \
         image without those kernels",
        subject(&parts, HAS),
        show(target.to_string())
    );
    Finding::warning(Code::UnevenTargets, message).at("holds", parts).advise(
        "Compile all objects with the same --offload-arch, or link only for the targets that they \
         all have.",
    )
}
