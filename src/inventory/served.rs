//! Whether a GPU finds code among some images, and which GPUs find code in every fat binary.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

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

    /// Whether this GPU can load one of `images` only with newer releases of CUDA.
    pub(crate) fn needs_newer_cuda_for(&self, images: &[&Image]) -> bool {
        self.choose_in_newer_cuda(&offers(images)).is_some()
            && self.service(images) == Service::None
    }

    /// OpenMP compiles bitcode that names no processor for the GPU that it finds.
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

/// Each known GPU, and after it each of its xnack modes, since ROCm's own libraries have just one
/// of those for some GPUs.
static CANDIDATES: LazyLock<Vec<Target>> = LazyLock::new(|| {
    let mut candidates = Vec::new();
    for gpu in Target::known_gpus() {
        candidates.push(gpu.clone());
        if Vendor::of("", &gpu) == Vendor::Amd && gpu.has_mode("xnack") {
            candidates.extend(['-', '+'].map(|it| Target::from_input(&format!("{gpu}:xnack{it}"))));
        }
    }
    candidates
});

/// Finds the known GPUs that can load something from every fat binary of their own vendor.
#[derive(Debug, Clone, Default)]
pub struct ServedGpus {
    /// The least that each GPU got so far, by its position among the candidates. A GPU has no entry
    /// until a fat binary of its vendor is seen.
    least: BTreeMap<usize, Service>,
}

/// A GPU that every fat binary of its vendor serves.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ServedGpu {
    /// Such as `sm_90`, or `gfx908:xnack-` if only that mode is served.
    pub gpu: Target,
    /// Some fat binary has only PTX, SPIR-V or the like for it.
    pub needs_compiling: bool,
}

impl ServedGpus {
    /// Counts the fat binaries of one member. As in `verify`, the targets of `selection` hide no
    /// image.
    pub fn add(&mut self, inventory: &Inventory<'_>, selection: &Selection) {
        // A library has thousands of fat binaries, but few different lists of targets.
        let mut seen = HashSet::new();
        for mut images in alternatives(inventory) {
            images.retain(|image| selection.has_image_for_any_target(image));
            let ids =
                images.iter().map(|image| (image.format.name(), &image.triple, &image.target));
            if seen.insert(Vec::from_iter(ids)) {
                self.add_fat_binary(&images);
            }
        }
    }

    /// Counts one fat binary, given its images.
    pub fn add_fat_binary(&mut self, images: &[&Image]) {
        for (position, gpu) in CANDIDATES.iter().enumerate() {
            let vendor = Vendor::of("", gpu);
            if images.iter().any(|image| vendor_of(image) == vendor) {
                self.lower(position, gpu.service(images));
            }
        }
    }

    /// Counts the fat binaries that `other` has counted.
    pub fn merge(&mut self, other: &Self) {
        for (&position, &service) in &other.least {
            self.lower(position, service);
        }
    }

    /// Keeps only the GPUs that `other` serves too. A GPU of whose vendor it has seen nothing goes.
    pub fn intersect(&mut self, other: &Self) {
        self.least.retain(|position, _| other.least.contains_key(position));
        for (&position, &service) in &other.least {
            if self.least.contains_key(&position) {
                self.lower(position, service);
            }
        }
    }

    /// AMD's GPUs come first, and each vendor's go from old to new.
    pub fn gpus(&self) -> Vec<ServedGpu> {
        let mut served: Vec<ServedGpu> = Vec::new();
        for (&position, &service) in &self.least {
            let gpu = &CANDIDATES[position];
            let is_named = served.last().is_some_and(|it| it.gpu.processor() == gpu.processor());
            if service != Service::None && !is_named {
                let needs_compiling = service != Service::MachineCode;
                served.push(ServedGpu { gpu: gpu.clone(), needs_compiling });
            }
        }
        served
    }

    fn lower(&mut self, position: usize, service: Service) {
        let least = self.least.entry(position).or_insert(service);
        if *least == Service::MachineCode || service == Service::None {
            *least = service;
        }
    }
}
