//! Whether a GPU finds code among some images, and which GPUs find code in every fat binary.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use itertools::Itertools;
use serde::Serialize;

use super::alternatives;
use crate::target::{Offer, Target, Vendor};
use crate::{Format, Image, Inventory, Selection};

/// What a GPU gets from one fat binary, in the mode in which it gets the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    None,
    /// Only code in this format, which has yet to be compiled for the GPU.
    Compiled(Format),
    MachineCode,
}

impl Target {
    /// Returns the modes of this GPU in which it can load none of `images`.
    pub(crate) fn unserved_modes(&self, images: &[&Image]) -> Vec<Self> {
        if images.iter().any(|image| self.takes_bitcode_for_any_gpu(image)) {
            return Vec::new();
        }
        let choices = self.choose(&offers(images)).into_iter();
        choices.filter(|choice| choice.image.is_none()).map(|choice| choice.gpu).collect()
    }

    pub(crate) fn service(&self, images: &[&Image]) -> Service {
        let offers = offers(images);
        let mut least = Service::MachineCode;
        for choice in self.choose(&offers) {
            match choice.image {
                Some(at) if offers[at].is_portable => least = Service::Compiled(images[at].format),
                Some(_) => {}
                None if self.unserved_modes(images).is_empty() => {
                    least = Service::Compiled(Format::Bitcode);
                }
                None => return Service::None,
            }
        }
        least
    }

    /// Returns what this GPU chooses from `images` in each of its modes.
    pub(crate) fn chosen_from<'i>(&self, images: &[&'i Image]) -> Vec<&'i Image> {
        let choices = self.choose(&offers(images)).into_iter();
        choices.filter_map(|choice| Some(images[choice.image?])).collect()
    }

    /// Whether this GPU can load one of `images` only with newer releases of CUDA.
    pub(crate) fn needs_newer_cuda_for(&self, images: &[&Image]) -> bool {
        self.choose_in_newer_cuda(&offers(images)).is_some()
            && self.service(images) == Service::None
    }

    /// Whether `image` is bitcode for this GPU's vendor that names no processor. OpenMP compiles
    /// such bitcode for the GPU that it finds.
    fn takes_bitcode_for_any_gpu(&self, image: &Image) -> bool {
        image.format == Format::Bitcode
            && !image.names_processor()
            && vendor_of(image) != Vendor::Other
            && vendor_of(image) == Vendor::of("", self)
    }
}

fn offers<'i>(images: &[&'i Image]) -> Vec<Offer<'i>> {
    images.iter().map(|image| image.offer()).collect()
}

fn vendor_of(image: &Image) -> Vendor {
    Vendor::of(&image.triple, &image.target)
}

static CANDIDATES: LazyLock<Vec<Target>> =
    LazyLock::new(|| Target::known_gpus().flat_map(with_modes).collect());

/// Returns `gpu` followed by each of its xnack modes, since ROCm's own libraries have code for just
/// one mode of some GPUs.
fn with_modes(gpu: Target) -> Vec<Target> {
    let has_modes = Vendor::of("", &gpu) == Vendor::Amd && gpu.has_mode("xnack");
    let modes = ['-', '+'].map(|it| Target::from_input(&format!("{gpu}:xnack{it}")));
    std::iter::once(gpu).chain(modes.into_iter().filter(|_| has_modes)).collect()
}

/// Finds the GPUs that can load something from every fat binary of their own vendor.
#[derive(Debug, Clone, Default)]
pub struct ServedGpus {
    /// One set of images for each distinct list of targets. A library has thousands of fat
    /// binaries, but few different lists of targets.
    sets: BTreeMap<Vec<OfferId>, Vec<Image>>,
    /// The vendors whose GPUs can be served.
    vendors: HashSet<Vendor>,
}

/// The format, the triple and the target of an image.
type OfferId = (&'static str, String, Target);

/// A GPU that every fat binary of its vendor serves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ServedGpu {
    /// The GPU, such as `sm_90`, or `gfx908:xnack-` if only that mode is served.
    pub gpu: Target,
    /// Whether some fat binary has only PTX, SPIR-V or the like for the GPU.
    pub needs_compiling: bool,
}

impl ServedGpus {
    /// Counts the fat binaries of one member. As in `verify`, the targets of `selection` hide no
    /// image.
    pub fn add(&mut self, inventory: &Inventory<'_>, selection: &Selection) {
        for mut images in alternatives(inventory) {
            images.retain(|image| {
                selection.has_image_for_any_target(image)
                    && !inventory.is_left_over_from_link(image)
            });
            self.add_fat_binary(&images);
        }
    }

    /// Counts one fat binary, given its images.
    pub fn add_fat_binary(&mut self, images: &[&Image]) {
        let distinct = images.iter().unique_by(|it| (it.format.name(), &it.triple, &it.target));
        let ids =
            distinct.clone().map(|it| (it.format.name(), it.triple.clone(), it.target.clone()));
        self.sets.entry(ids.collect()).or_insert_with(|| distinct.map(|&it| it.clone()).collect());
        self.vendors.extend(images.iter().map(|image| vendor_of(image)));
    }

    /// Counts the fat binaries that `other` has counted.
    pub fn merge(&mut self, other: &Self) {
        self.sets.extend(other.sets.clone());
        self.vendors.extend(&other.vendors);
    }

    /// Keeps only the GPUs that `other` serves too. A GPU is dropped if `other` has seen no image
    /// of that GPU's vendor.
    pub fn intersect(&mut self, other: &Self) {
        self.sets.extend(other.sets.clone());
        self.vendors.retain(|vendor| other.vendors.contains(vendor));
    }

    /// Whether no image has been counted.
    pub(crate) fn is_empty(&self) -> bool {
        self.vendors.is_empty()
    }

    /// Returns the served GPUs. AMD's GPUs come first, and each vendor's GPUs go from old to new.
    /// Last come the GPUs outside fatsaw's table that have code of their own.
    pub fn gpus(&self) -> Vec<ServedGpu> {
        let images = self.sets.values().flatten();
        let unknown = BTreeSet::from_iter(images.filter_map(|image| image.target.as_unknown_gpu()));
        let mut served: Vec<ServedGpu> = Vec::new();
        for gpu in CANDIDATES.iter().cloned().chain(unknown.into_iter().flat_map(with_modes)) {
            let is_named = served.last().is_some_and(|it| it.gpu.processor() == gpu.processor());
            match self.least_service(&gpu) {
                _ if is_named => {}
                Service::None => {}
                least => {
                    served.push(ServedGpu { gpu, needs_compiling: least != Service::MachineCode })
                }
            }
        }
        served
    }

    fn least_service(&self, gpu: &Target) -> Service {
        let vendor = Vendor::of("", gpu);
        if !self.vendors.contains(&vendor) {
            return Service::None;
        }
        let mut least = Service::MachineCode;
        for images in self.sets.values().filter(|it| it.iter().any(|it| vendor_of(it) == vendor)) {
            match gpu.service(&Vec::from_iter(images)) {
                Service::None => return Service::None,
                Service::MachineCode => {}
                compiled => least = compiled,
            }
        }
        least
    }
}
