//! A variable is compiled once for the host and once for each GPU. If a macro or a stale object
//! gives it another size on one side, host and device disagree on how many bytes to copy.

use std::collections::{BTreeMap, HashMap};

use crate::Kind;
use crate::check::model::images::ImageSetFacts;
use crate::check::model::scope::ImageSet;
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::target::Vendor;
use crate::text::demangle;

const ADVICE: &str = "Give the variable one type for the host and for every GPU. Look for a size \
    that depends on a macro such as __HIP_DEVICE_COMPILE__ or __CUDA_ARCH__, and for files that \
    were compiled with different definitions of it.";

/// The registrations of one name with one size, and the images that disagree.
#[derive(Default)]
struct Mismatch<'p> {
    parts: Vec<&'p LinkInput<'p>>,
    /// The targets, by the size that the variable has there.
    targets: BTreeMap<u64, Vec<String>>,
    is_on_gpu: bool,
}

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::REGISTERED_NAMES]);
    for (set, facts) in link.scope.image_sets.iter().zip(link.image_facts()) {
        if let Some(reason) = facts.obstacle()
            && !set.names.is_empty()
        {
            verdict.skip(set.part, reason);
        }
        for ((name, size), mismatch) in mismatches(set, facts, &mut verdict) {
            verdict.add(finding(set, name, size, &mismatch));
        }
    }
    verdict
}

/// Returns the mismatches by name and registered size, and skips what cannot be compared.
fn mismatches<'p>(
    set: &ImageSet<'p>,
    facts: &ImageSetFacts<'p>,
    verdict: &mut Verdict,
) -> BTreeMap<(&'p [u8], u64), Mismatch<'p>> {
    let mut registered: HashMap<&[u8], BTreeMap<u64, Vec<&LinkInput<'_>>>> = HashMap::new();
    for variable in &set.variables {
        let sizes = registered.entry(variable.name).or_default();
        sizes.entry(variable.size).or_default().push(variable.part);
    }

    let mut mismatches: BTreeMap<_, Mismatch<'p>> = BTreeMap::new();
    for variable in &facts.variables {
        let Some(sizes) = registered.get(variable.name) else {
            verdict.skip(set.part, "the size with which a variable is registered cannot be read");
            continue;
        };
        let Some(on_device) = variable.size else {
            verdict.skip(set.part, "one of its images does not tell the size of a variable");
            continue;
        };
        for (&size, parts) in sizes.iter().filter(|(size, _)| **size != on_device) {
            let mismatch = mismatches.entry((variable.name, size)).or_default();
            mismatch.parts.clone_from(parts);
            mismatch.is_on_gpu |=
                Vendor::of(&variable.image.triple, &variable.image.target) != Vendor::Other;
            mismatch.targets.entry(on_device).or_default().push(variable.image.target_name());
        }
    }
    mismatches
}

fn finding(set: &ImageSet<'_>, name: &[u8], size: u64, mismatch: &Mismatch<'_>) -> Finding {
    let on_device =
        mismatch.targets.iter().map(|(size, targets)| format!("{size} for {}", listed(targets)));
    // Only OpenMP's GPU plugins compare the sizes. With other runtimes, a program works if it stays
    // within the smaller size.
    let is_refused = set.kind() == Kind::OpenMp && mismatch.is_on_gpu;
    let effect = if is_refused {
        "the OpenMP runtime refuses the image"
    } else {
        "a copy of the whole variable fails, overruns it or misses a part"
    };
    let message = format!(
        "{}: {} has {size} bytes on the host, but {}, so {effect}",
        set.label(),
        demangle(name),
        listed(on_device)
    );
    Finding::error(Code::VariableSize, message)
        .error_if(is_refused)
        .about([name])
        .at("registers", mismatch.parts.iter().copied())
        .at("holds", [set.part])
        .advise(ADVICE)
}
