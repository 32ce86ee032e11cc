//! The results of `nvcc -dlink` among the inputs, and the modules that they were made from.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::link::Link;
use super::nvcc_modules;
use super::part::LinkInput;
use super::scope::ImageSet;
use crate::check::command::line::DeviceLink;
use crate::format::cuda_release::CudaRelease;
use crate::inventory::FatBinary;
use crate::inventory::registration::FatBinaryRoute;
use crate::naming::NV_WRAPPER;
use crate::target::Offer;
use crate::{Format, Image, Kind, Result, Target};

/// The source file of libcudadevrt.a's only member, as its module id spells it.
const DEVICE_RUNTIME_SOURCE: &[u8] = b"_cuda_device_runtime_";

/// From this release on, nvlink takes a desktop cubin for a Tegra GPU of its generation.
const FIRST_RELEASE_TO_MIX_TEGRA: CudaRelease = CudaRelease { major: 13, minor: 2 };

/// The results of nvcc's device links in one input. A linked file may have several.
pub(in crate::check) struct NvccLinks<'l, 'p> {
    pub part: &'p LinkInput<'p>,
    pub image_sets: Vec<&'l ImageSet<'p>>,
    pub modules: Vec<NvccModule<'p>>,
    /// The wrapper symbols of the modules that the device links were made from and that no input
    /// has.
    pub absent: Vec<&'p [u8]>,
    /// There is one device link, and it was made from every one of `modules`.
    pub is_made_from_all: bool,
    /// How many modules the device links were made from, according to their stubs.
    pub linked_module_count: usize,
}

/// The relocatable device code of one compilation.
#[derive(Clone, Copy)]
pub(in crate::check) struct NvccModule<'p> {
    pub part: &'p LinkInput<'p>,
    pub fat_binary: &'p FatBinary<'p>,
}

pub(in crate::check) fn find<'l, 'p>(link: &'l Link<'p>) -> Vec<NvccLinks<'l, 'p>> {
    let scope = &link.scope;
    let mut sets: BTreeMap<&LinkInput<'_>, BTreeSet<_>> = BTreeMap::new();
    for registration in &scope.registrations {
        let registrar = registration.registrar;
        // Clang's device links for CUDA read an entry section, and nvcc's do not.
        if registrar.kind == Kind::Cuda
            && registrar.is_device_link
            && registrar.walks.is_none()
            && matches!(registrar.route, FatBinaryRoute::Here(_))
        {
            sets.entry(registration.part).or_default().insert(registration.image_set);
        }
    }

    let waiting: HashSet<_> = scope.waiting.iter().map(|waiting| waiting.part).collect();
    let mut all = Vec::new();
    for (part, ids) in sets {
        let mut holders = BTreeSet::from([part]);
        let mut absent = Vec::new();
        for symbol in part.needs().filter(|name| name.starts_with(NV_WRAPPER.as_bytes())) {
            match scope.definition_for(part, symbol) {
                Some(definition) => _ = holders.insert(definition.part),
                None => absent.push(symbol),
            }
        }

        let modules = Vec::from_iter(holders.iter().flat_map(|holder| modules_of(holder)));
        let linked_module_count = nvcc_modules::served_ids(part).count();
        // An object from `ld -r` may also hold modules that this link did not take.
        let is_made_from_all = ids.len() == 1
            && modules.len() + absent.len() <= linked_module_count
            && !holders.iter().any(|holder| waiting.contains(holder));
        let image_sets = ids.into_iter().map(|id| &scope[id]).collect();
        all.push(NvccLinks {
            part,
            image_sets,
            modules,
            absent,
            is_made_from_all,
            linked_module_count,
        });
    }
    all
}

/// Returns the modules that are still to be linked. nvlink also takes the archive members that the
/// host link leaves out.
pub(in crate::check) fn pending_modules<'p>(link: &Link<'p>) -> Vec<NvccModule<'p>> {
    let mut parts = BTreeSet::from_iter(link.scope.waiting.iter().map(|waiting| waiting.part));
    if link.command.device_link == Some(DeviceLink::Nvcc) {
        let pending = link.modules().all().iter().map(|module| module.part);
        parts.extend(pending.filter(|part| !link.scope.has_part(part)));
    }
    parts.into_iter().flat_map(modules_of).collect()
}

/// Returns the modules of `part`, including those that a relink has hidden from later device links.
fn modules_of<'p>(part: &'p LinkInput<'p>) -> impl Iterator<Item = NvccModule<'p>> {
    let all = part.inventory.fat_binaries.iter().chain(&part.unlisted);
    let of_nvcc = all.filter(|it| it.container.is_of_nvcc());
    let unlinked = of_nvcc.filter(|it| part.is_link_input(it));
    unlinked.map(move |fat_binary| NvccModule { part, fat_binary })
}

/// Whether `symbol` has the module id of libcudadevrt.a.
pub(in crate::check) fn is_of_device_runtime(symbol: &[u8]) -> bool {
    memchr::memmem::find(symbol, DEVICE_RUNTIME_SOURCE).is_some()
}

impl<'p> NvccLinks<'_, 'p> {
    /// Whether all modules that the device links were made from are at hand, except perhaps the
    /// device runtime's.
    pub fn has_all_user_modules(&self) -> bool {
        self.absent.iter().all(|symbol| is_of_device_runtime(symbol))
            && self.modules.len() + self.absent.len() >= self.linked_module_count
    }

    /// Returns the names that host code is known to register with the device links.
    pub fn registered_names(&self) -> HashSet<&'p [u8]> {
        self.image_sets.iter().flat_map(|set| &set.names).map(|&(name, _)| name).collect()
    }

    /// Returns the selected images of the device links, by target.
    pub fn images(&self, link: &Link<'_>) -> BTreeMap<&'p Target, Vec<LinkedImage<'p>>> {
        let selection = &link.options.selection;
        let mut by_target: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for fat_binary in self.image_sets.iter().flat_map(|set| set.fat_binaries()) {
            for image in &fat_binary.images {
                if selection.has_member(&self.part.member) && selection.has_image(image) {
                    let linked = LinkedImage { fat_binary, image };
                    by_target.entry(&image.target).or_default().push(linked);
                }
            }
        }
        by_target
    }
}

pub(in crate::check) struct LinkedImage<'p> {
    fat_binary: &'p FatBinary<'p>,
    image: &'p Image,
}

impl LinkedImage<'_> {
    pub fn data(&self) -> Result<Vec<u8>> {
        data_of(self.fat_binary, self.image)
    }
}

impl<'p> NvccModule<'p> {
    pub fn images(&self) -> &'p [Image] {
        &self.fat_binary.images
    }

    /// Returns the image that nvlink takes for `target`.
    pub fn image_for(&self, target: &Target) -> Option<&'p Image> {
        image_for_nvlink(self.fat_binary, target)
    }

    /// Returns the PTX that nvlink would take for `target` and then fail to compile, because it is
    /// specific to an older architecture or family.
    pub fn unportable_ptx_for(&self, target: &Target) -> Option<&'p Image> {
        if self.image_for(target).is_some() {
            return None;
        }
        self.images().iter().find(|image| {
            let plain = Target::from_input(image.target.processor().trim_end_matches(['a', 'f']));
            let offer = Offer { target: &plain, ..image.offer() };
            image.format == Format::Ptx && target.choose(&[offer])[0].image.is_some()
        })
    }

    pub fn data(&self, image: &Image) -> Result<Vec<u8>> {
        data_of(self.fat_binary, image)
    }
}

/// Returns the image that nvlink takes for `target`, which it chooses as the CUDA driver does.
/// nvlink is assumed to be of the release that made the image, since it refuses the images of a
/// later release.
pub(in crate::check) fn image_for_nvlink<'p>(
    fat_binary: &'p FatBinary<'_>,
    target: &Target,
) -> Option<&'p Image> {
    let offers = Vec::from_iter(fat_binary.images.iter().map(Image::offer));
    if let Some(position) = target.choose_in_newer_cuda(&offers) {
        let image = &fat_binary.images[position];
        let data = data_of(fat_binary, image).unwrap_or_default();
        if CudaRelease::of_image(image.format, &data) >= Some(FIRST_RELEASE_TO_MIX_TEGRA) {
            return Some(image);
        }
    }
    Some(&fat_binary.images[target.choose(&offers).first()?.image?])
}

fn data_of(fat_binary: &FatBinary<'_>, image: &Image) -> Result<Vec<u8>> {
    fat_binary.open()?.image(image).map(Cow::into_owned)
}

/// Whether nvlink can make code for `target` from `image`.
pub(in crate::check) fn serves(image: &Image, target: &Target) -> bool {
    target.choose(&[image.offer()]).iter().any(|choice| choice.image.is_some())
}
