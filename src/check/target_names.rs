//! Refuses a misspelt target, which a gate such as `--forbid-target` would never find.

use std::collections::BTreeSet;

use super::Options;
use crate::error::bail;
use crate::text::show;
use crate::{Image, Result, Target};

pub(super) fn check(options: &Options, images: &[&Image]) -> Result<()> {
    let named = [&options.required_targets, &options.forbidden_targets, &options.selection.targets];
    for target in named.into_iter().flatten() {
        if !target.is_well_formed() && !images.iter().any(|image| image.is_named_by(target)) {
            bail!(
                "{} is in no input, and is not the name of a GPU or a triple; did you mean {}?",
                show(target.to_string()),
                nearest(target, images)
            );
        }
    }
    Ok(())
}

fn nearest(target: &Target, images: &[&Image]) -> String {
    let mut present = BTreeSet::new();
    for image in images {
        present.extend([image.target_name(), show(&image.triple)]);
    }

    // Of equally near names the first is taken, so the inputs' own go first.
    let typed = target.to_string().to_lowercase();
    let candidates = present.into_iter().chain(Target::known_gpus().map(|gpu| gpu.to_string()));
    let candidates = candidates.filter(|name| !name.is_empty());
    candidates.min_by_key(|name| strsim::damerau_levenshtein(&typed, name)).unwrap_or_default()
}
