//! The selected images, which gates such as `--max-size` examine.

use crate::check::model::LinkInput;
use crate::check::verdict::Verdict;
use crate::{Image, Selection};

/// Returns every selected image of `parts`, also those that `list` shows only with `--scan`.
pub fn all_images<'p>(
    parts: &'p [LinkInput<'p>],
    selection: &Selection,
    verdict: &mut Verdict,
) -> Vec<(&'p LinkInput<'p>, &'p Image)> {
    let mut images = Vec::new();
    for part in parts {
        if !selection.has_member(&part.member) {
            verdict.examine(part, None);
            continue;
        }
        verdict.examine(part, part.obstacle);
        let selected = part.all_images().filter(|image| selection.has_image(image));
        images.extend(selected.map(|image| (part, image)));
    }
    images
}
