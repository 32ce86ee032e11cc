//! The sets of images between which a runtime, or a device link, chooses.

use std::collections::BTreeMap;

use super::{Container, Image, Inventory};

pub(crate) type Alternatives<'i> = Vec<&'i Image>;

/// A bundle or a fatbin is one set. Bundle sections and OffloadBinaries have a container for each
/// image; where `ld -r` has joined several objects, a new set starts when a target comes again.
pub(crate) fn alternatives<'i>(inventory: &'i Inventory<'_>) -> Vec<Alternatives<'i>> {
    let mut sets: Vec<Alternatives<'i>> = Vec::new();
    let mut open = BTreeMap::new();
    for fat_binary in
        inventory.fat_binaries.iter().filter(|fat_binary| !fat_binary.images.is_empty())
    {
        let section = match fat_binary.container {
            Container::BundleSection => None,
            Container::OffloadBinary => Some(fat_binary.section),
            _ => {
                sets.push(fat_binary.images.iter().collect());
                continue;
            }
        };
        for image in &fat_binary.images {
            let at = open.entry((section, image.kind)).or_insert(sets.len());
            if section.is_some() && sets.get(*at).is_some_and(|set| has_twin(set, image)) {
                *at = sets.len();
            }
            match sets.get_mut(*at) {
                Some(set) => set.push(image),
                None => sets.push(vec![image]),
            }
        }
    }
    sets
}

fn has_twin(set: &[&Image], image: &Image) -> bool {
    set.iter().any(|other| {
        (other.format, &other.triple, &other.target) == (image.format, &image.triple, &image.target)
    })
}
