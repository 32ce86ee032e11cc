//! The runtimes that are needed by the images that the required GPUs would load.

use itertools::Itertools;

use super::images::ImageState;
use super::scope::ImageSet;
use super::{Link, Model};
use crate::runtime::RuntimeNeed;
use crate::target::Vendor;
use crate::{Format, Image};

/// One image that a GPU chooses.
pub(in crate::check) struct LoadedImage<'l, 'p> {
    pub set: &'l ImageSet<'p>,
    pub image: &'p Image,
    /// The oldest runtime that loads the image. The error says why that is not known.
    pub need: Result<Option<&'l RuntimeNeed>, &'static str>,
}

pub(in crate::check) fn loaded_images<'l, 'p>(model: &'l Model<'p>) -> Vec<LoadedImage<'l, 'p>> {
    let mut all = Vec::new();
    for link in &model.links {
        let sets = link.selected_image_sets().filter(|set| !link.scope.is_spent_link_input(set));
        all.extend(sets.flat_map(|set| loaded_from(link, set)));
    }
    all
}

/// Returns the images of `set` that the required GPUs load. If no GPU of an image's vendor is
/// required, the image's own target stands for a GPU. So PTX beside a cubin for the same target
/// adds no requirement.
fn loaded_from<'l, 'p>(link: &'l Link<'p>, set: &'l ImageSet<'p>) -> Vec<LoadedImage<'l, 'p>> {
    let facts = &link.image_facts()[set.id.0].images;
    let images = Vec::from_iter(facts.iter().map(|it| it.image));
    let required = &link.options.required_targets;
    let is_required = |vendor| required.iter().any(|gpu| Vendor::of("", gpu) == vendor);
    let others = images.iter().filter(|it| !is_required(Vendor::of(&it.triple, &it.target)));
    let gpus = required.iter().chain(others.map(|image| &image.target).unique());
    let chosen = Vec::from_iter(gpus.flat_map(|gpu| gpu.chosen_from(&images)));

    let loaded = facts.iter().filter(|it| chosen.iter().any(|image| image.is_twin_of(it.image)));
    let described = loaded.map(|it| {
        let need = match it.state {
            ImageState::Read(_) if it.need.is_none() && it.image.format == Format::Cubin => {
                Err("one of its cubins does not name its toolkit")
            }
            ImageState::Read(_) => Ok(it.need.as_ref()),
            _ => it.contents().map(|_| None),
        };
        LoadedImage { set, image: it.image, need }
    });
    described.collect()
}
