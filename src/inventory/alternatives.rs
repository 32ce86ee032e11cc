//! The sets of images between which a runtime, or a device link, chooses.

use std::collections::BTreeMap;

use super::{Image, Inventory};
use crate::format::container::SetExtent;

pub(crate) type Alternatives<'i> = Vec<&'i Image>;

/// Returns the sets of alternatives in the order of their first images.
pub(crate) fn alternatives<'i>(inventory: &'i Inventory<'_>) -> Vec<Alternatives<'i>> {
    let mut sets: Vec<Alternatives<'i>> = Vec::new();
    // The position of the latest set, by section and language. The section is `None` for a set that
    // spans the whole object.
    let mut latest = BTreeMap::new();
    for fat_binary in inventory.fat_binaries.iter().filter(|it| !it.images.is_empty()) {
        let extent = fat_binary.container.definition().set_extent;
        let section = match extent {
            SetExtent::Container => {
                sets.push(fat_binary.images.iter().collect());
                continue;
            }
            SetExtent::Section => Some(fat_binary.section),
            SetExtent::Object => None,
        };

        for image in &fat_binary.images {
            let position = latest.entry((section, image.kind)).or_insert(sets.len());
            // Where `ld -r` has joined several objects, a new set starts when a target repeats.
            if extent == SetExtent::Section
                && sets.get(*position).is_some_and(|set| set.iter().any(|it| it.is_twin_of(image)))
            {
                *position = sets.len();
            }
            match sets.get_mut(*position) {
                Some(set) => set.push(image),
                None => sets.push(vec![image]),
            }
        }
    }
    sets
}
