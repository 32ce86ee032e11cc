//! The rule by which a runtime picks one image of a fat binary for a GPU.

use std::cmp::Reverse;

use super::Target;
use super::amd::{self, MODES};
use super::nvidia::{Architecture, Fit};

/// One image of a fat binary, as a runtime sees it.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    pub triple: &'a str,
    pub target: &'a Target,
    /// PTX, LTO-IR or SPIR-V, which is compiled for the GPU that is found.
    pub is_portable: bool,
}

/// What one GPU takes from one fat binary.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ImageChoice {
    pub gpu: Target,
    /// The position of the chosen offer, or `None` if the GPU can run none of the offers.
    pub image: Option<usize>,
}

/// How well an image suits a GPU. Of the images that a GPU can run, the runtime takes the image
/// with the greatest rank.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct ImageRank {
    is_machine_code: bool,
    /// NVIDIA's compute capability. For AMD, 1 is the GPU's own code and 0 is generic code.
    closeness: u32,
    /// How few GPUs the code is for.
    specificity: usize,
}

impl Target {
    /// Returns which of one fat binary's images the GPU `self` loads, with every driver that knows
    /// it.
    ///
    /// A plain `gfx90a` stands for that GPU in every mode. So there is one choice for each setting
    /// of the features that `self` leaves open and that the images depend on.
    pub(crate) fn choose(&self, offers: &[Offer<'_>]) -> Vec<ImageChoice> {
        let gpus = self.modes_that_matter(offers).into_iter();
        gpus.map(|gpu| ImageChoice { image: gpu.best(offers, Fit::Certain), gpu }).collect()
    }

    /// Returns the image that only newer releases of CUDA load on the GPU `self`, if they prefer it
    /// to the result of [`Self::choose`]. Callers must keep that image, but must not rely on it.
    pub(crate) fn choose_in_newer_cuda(&self, offers: &[Offer<'_>]) -> Option<usize> {
        let newer = self.best(offers, Fit::InNewerCuda);
        if newer == self.best(offers, Fit::Certain) { None } else { newer }
    }

    /// Returns the cubin that nvlink takes for the GPU `self`, or else the cubin that only a newer
    /// nvlink takes.
    pub(crate) fn choose_for_any_nvlink(&self, offers: &[Offer<'_>]) -> Option<usize> {
        self.best(offers, Fit::Certain).or_else(|| self.best(offers, Fit::InNewerCuda))
    }

    fn modes_that_matter(&self, offers: &[Offer<'_>]) -> Vec<Self> {
        let mut gpus = vec![self.clone()];
        for mode in MODES.iter().filter(|mode| !self.has_feature(mode)) {
            let mut dependent = offers.iter().filter(|offer| offer.target.has_feature(mode));
            if dependent.any(|offer| self.rank(offer, Fit::Certain).is_some()) {
                gpus = gpus
                    .iter()
                    .flat_map(|gpu| [false, true].map(|on| gpu.with_feature(mode, on)))
                    .collect();
            }
        }
        gpus
    }

    fn best(&self, offers: &[Offer<'_>], least_fit: Fit) -> Option<usize> {
        let mut ranked = Vec::new();
        for (position, offer) in offers.iter().enumerate() {
            if offer.target.features.iter().all(|feature| self.features.contains(feature))
                && let Some(rank) = self.rank(offer, least_fit)
            {
                ranked.push((rank, Reverse(position)));
            }
        }
        ranked.into_iter().max().map(|(_, position)| position.0)
    }

    /// Returns None if this processor cannot run `offer`, whatever the features.
    fn rank(&self, offer: &Offer<'_>, least_fit: Fit) -> Option<ImageRank> {
        let gpu = self.processor();
        let code = offer.target.processor();
        if !self.accepts_form_of(offer) {
            return None;
        }

        if let (Some(gpu), Some(code)) = (Architecture::parse(gpu), Architecture::parse(code)) {
            if gpu.fit(code, offer.is_portable) < least_fit {
                return None;
            }
            return Some(ImageRank {
                is_machine_code: !offer.is_portable,
                closeness: gpu.closeness(code),
                specificity: code.scope as usize,
            });
        }

        let specificity = offer.target.features.len();
        let generic = amd::Processor::named(gpu).and_then(|processor| processor.generic);
        let is_spirv = code == "amdgcnspirv" || offer.triple.starts_with("spirv64-amd");
        if code == gpu || offer.triple == gpu {
            Some(ImageRank { is_machine_code: true, closeness: 1, specificity })
        } else if generic == Some(code) {
            Some(ImageRank { is_machine_code: true, closeness: 0, specificity })
        } else if is_spirv && gpu.starts_with("gfx") {
            Some(ImageRank::default())
        } else {
            None
        }
    }

    fn has_feature(&self, name: &str) -> bool {
        self.features.iter().any(|feature| feature.0 == name)
    }

    pub(super) fn with_feature(&self, name: &str, on: bool) -> Self {
        let mut target = self.clone();
        target.features.push((name.to_owned(), on));
        target.features.sort();
        target
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns what `gpu` loads in each of its modes. `ptx/` marks portable code.
    fn loaded(gpu: &str, images: &str) -> String {
        let names: Vec<&str> = images.split(' ').collect();
        let targets: Vec<_> =
            names.iter().map(|name| Target::from_input(name.trim_start_matches("ptx/"))).collect();
        let offer = |(name, target): (&&str, _)| Offer {
            triple: "",
            target,
            is_portable: name.starts_with("ptx/"),
        };
        let choices = gpu
            .parse::<Target>()
            .unwrap()
            .choose(&names.iter().zip(&targets).map(offer).collect::<Vec<_>>());
        choices
            .iter()
            .map(|choice| choice.image.map_or("none", |at| names[at]))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_gpu_loads_what_its_runtime_prefers() {
        let table = [
            ("gfx90a:xnack-", "gfx908 gfx90a:xnack+", "none"),
            ("gfx90a:sramecc+:xnack+", "gfx908 gfx90a:xnack+", "gfx90a:xnack+"),
            ("gfx90a", "gfx90a:xnack+", "none gfx90a:xnack+"),
            ("gfx90a", "gfx90a:xnack+ gfx90a:xnack-", "gfx90a:xnack- gfx90a:xnack+"),
            ("gfx90a", "gfx908:xnack- gfx90a", "gfx90a"),
            ("gfx90a", "gfx9-generic gfx9-4-generic", "none"),
            ("gfx1101", "amdgcnspirv gfx11-generic gfx1101", "gfx1101"),
            ("gfx1102", "amdgcnspirv gfx11-generic gfx1101", "gfx11-generic"),
            ("gfx1030", "amdgcnspirv gfx11-generic gfx1101", "amdgcnspirv"),
            ("sm_80", "amdgcnspirv", "none"),
            ("gfx1170", "gfx11-generic gfx11-7-generic", "gfx11-7-generic"),
            ("gfx1154", "gfx11-generic gfx11-7-generic", "gfx11-generic"),
            ("gfx1250", "gfx12-generic", "none"),
            ("sm_87", "sm_80 sm_86 sm_89 ptx/sm_87", "ptx/sm_87"),
            ("sm_89", "sm_80 sm_86 sm_87 sm_88", "sm_86"),
            ("sm_89", "sm_87 ptx/sm_87", "ptx/sm_87"),
            ("sm_103", "sm_100 sm_101", "sm_100"),
            ("sm_110", "sm_100 sm_101a", "sm_101a"),
            ("sm_110", "sm_101 sm_110", "sm_110"),
            ("sm_110", "ptx/sm_100f ptx/sm_101f", "ptx/sm_101f"),
            ("sm_101", "sm_110", "none"),
            ("sm_107", "sm_100f sm_101", "sm_100f"),
            ("sm_90-real", "sm_80 ptx/sm_90", "none"),
            ("sm_90", "sm_89", "none"),
            ("sm_90", "sm_89 ptx/sm_70 ptx/sm_80 ptx/sm_100", "ptx/sm_80"),
            ("sm_90", "sm_90 sm_90a", "sm_90a"),
            ("sm_100", "sm_90a ptx/sm_90a", "none"),
            ("sm_103", "sm_100a sm_100f", "sm_100f"),
            ("sm_101", "sm_100f", "none"),
            ("sm_120", "sm_100f ptx/sm_100f", "none"),
            ("compute_90", "sm_90 ptx/sm_80", "ptx/sm_80"),
        ];
        for (gpu, images, expected) in table {
            assert_eq!(loaded(gpu, images), expected, "{gpu} with {images}");
        }
    }
}
