//! Target ids such as `gfx90a:xnack+` and `sm_90a`, how they relate, and which image a GPU would
//! load.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::RegexSet;

use crate::error::bail;
use crate::{Error, Result};

/// AMD's generic targets, and the processors that run each.
const GENERIC_TARGETS: [(&str, &[&str]); 6] = [
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx940", "gfx941", "gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx1010", "gfx1011", "gfx1012", "gfx1013"]),
    (
        "gfx10-3-generic",
        &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"],
    ),
    (
        "gfx11-generic",
        &["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"],
    ),
    ("gfx12-generic", &["gfx1200", "gfx1201"]),
];

/// The features that an AMD GPU runs with either on or off.
const MODES: [&str; 2] = ["sramecc", "xnack"];

/// A processor, with the features that code for it requires to be on or off.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    processor: String,
    /// Sorted by name, as LLVM spells them.
    features: Vec<(String, bool)>,
}

impl Target {
    /// Takes any text that an input calls its target. What is no feature stays in the processor's
    /// name.
    pub(crate) fn from_input(id: &str) -> Self {
        id.parse().unwrap_or_else(|_| Self { processor: id.to_owned(), features: Vec::new() })
    }

    pub(crate) fn processor(&self) -> &str {
        &self.processor
    }

    pub(crate) fn features(&self) -> &[(String, bool)] {
        &self.features
    }

    /// Whether a user who typed `self` means that device. A triple names all its targets.
    pub(crate) fn names(&self, triple: &str, target: &Self) -> bool {
        self.covers(target) || self.processor == triple
    }

    /// Whether `self` is `compute_90`, say, and `other` is `sm_90`, as fat binaries call its PTX.
    pub(crate) fn is_virtual_form_of(&self, other: &Self) -> bool {
        let capability = self.processor.strip_prefix("compute_");
        capability.is_some() && capability == other.processor.strip_prefix("sm_")
    }

    /// Whether it is shaped like the name of a GPU, present or future, or like a triple.
    pub(crate) fn is_well_formed(&self) -> bool {
        static SHAPES: LazyLock<RegexSet> = LazyLock::new(|| {
            let shapes = [
                r"^gfx[0-9]{2,3}[0-9a-f]$",
                r"^gfx[0-9]{1,2}(-[0-9])?-generic$",
                r"^(sm|compute)_[0-9]{2,3}[af]?$",
                r"^amdgcnspirv$",
                r"^[a-z][a-z0-9_.]*-(amd|nvidia|intel|pc|unknown|ibm)(-[a-z0-9_.]+){1,2}$",
            ];
            RegexSet::new(shapes).expect("the patterns are constant")
        });
        SHAPES.is_match(&self.processor)
            && self.features.iter().all(|(name, _)| MODES.contains(&name.as_str()))
    }

    /// Whether `other` is this processor with at least these settings: `gfx90a` covers
    /// `gfx90a:xnack+`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.processor == other.processor
            && self.features.iter().all(|feature| other.features.contains(feature))
    }
}

impl Target {
    /// Whether code that was built for `self` is right under the id `id`, which may ask for more
    /// settings. A cubin does not tell its `a` or `f`.
    pub(crate) fn may_be_filed_as(&self, id: &Self) -> bool {
        match (nvidia_processor(&self.processor), nvidia_processor(&id.processor)) {
            (Some((built_for, _)), Some((filed_as, _))) => built_for == filed_as,
            _ => self.covers(id),
        }
    }
}

/// Whose runtime loads an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Vendor {
    Amd,
    Nvidia,
    Other,
}

impl Vendor {
    /// The triple may be empty, or stand in the place of the processor.
    pub(crate) fn of(triple: &str, target: &Target) -> Self {
        let starts = |starts: &[&str]| {
            starts
                .iter()
                .any(|start| triple.starts_with(start) || target.processor.starts_with(start))
        };
        match (starts(&["gfx", "amdg", "spirv64-amd"]), starts(&["sm_", "compute_", "nvptx"])) {
            (true, _) => Self::Amd,
            (_, true) => Self::Nvidia,
            _ => Self::Other,
        }
    }
}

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
pub(crate) struct Choice {
    pub gpu: Target,
    /// A position among the offers; None if the GPU can run none of them.
    pub image: Option<usize>,
}

impl Target {
    /// Which of one fat binary's images the GPU `self` would load.
    ///
    /// A plain `gfx90a` stands for that GPU in every mode. So there is one choice for each setting
    /// of the features that `self` leaves open and that the images depend on.
    pub(crate) fn choose(&self, offers: &[Offer<'_>]) -> Vec<Choice> {
        let mut gpus = vec![self.clone()];
        for mode in MODES.into_iter().filter(|mode| !self.has_feature(mode)) {
            if offers
                .iter()
                .any(|offer| offer.target.has_feature(mode) && self.processor_rank(offer).is_some())
            {
                gpus = gpus
                    .iter()
                    .flat_map(|gpu| [false, true].map(|on| gpu.with_feature(mode, on)))
                    .collect();
            }
        }
        let choose = |gpu: Self| {
            let runs = |offer: &Offer<'_>| {
                offer.target.features.iter().all(|feature| gpu.features.contains(feature))
            };
            let ranked = offers.iter().enumerate().filter(|(_, offer)| runs(offer)).filter_map(
                |(position, offer)| {
                    Some((
                        gpu.processor_rank(offer)?,
                        offer.target.features.len(),
                        Reverse(position),
                    ))
                },
            );
            Choice { image: ranked.max().map(|(.., position)| position.0), gpu }
        };
        gpus.into_iter().map(choose).collect()
    }

    fn has_feature(&self, name: &str) -> bool {
        self.features.iter().any(|feature| feature.0 == name)
    }

    fn with_feature(&self, name: &str, on: bool) -> Self {
        let mut target = self.clone();
        target.features.push((name.to_owned(), on));
        target.features.sort();
        target
    }

    /// How much this processor likes `offer`, whatever the features; None if it cannot run it.
    fn processor_rank(&self, offer: &Offer<'_>) -> Option<[u32; 3]> {
        let (gpu, code) = (&*self.processor, &*offer.target.processor);
        if let (Some((capability, _)), Some((built_for, suffix))) =
            (nvidia_processor(gpu), nvidia_processor(code))
        {
            let is_same_major = built_for / 10 == capability / 10;
            let (runs, specificity) = match suffix {
                "a" => (built_for == capability, 2),
                // Thor, 10.1 until CUDA 13 made it 11.0, is a family of its own.
                "f" => (is_same_major && (built_for == 101) == (capability == 101), 1),
                _ => (is_same_major || offer.is_portable, 0),
            };
            // `compute_90` asks for what the driver can compile.
            let runs =
                runs && built_for <= capability && (offer.is_portable || gpu.starts_with("sm_"));
            return runs.then_some([u32::from(!offer.is_portable), built_for, specificity]);
        }
        let preference = match code {
            _ if code == gpu || offer.triple == gpu => 2,
            _ if GENERIC_TARGETS
                .iter()
                .any(|(generic, members)| *generic == code && members.contains(&gpu)) =>
            {
                1
            }
            _ if gpu.starts_with("gfx")
                && (code == "amdgcnspirv" || offer.triple.starts_with("spirv64-amd")) =>
            {
                0
            }
            _ => return None,
        };
        Some([preference, 0, 0])
    }
}

/// The compute capability and the suffix of a name like `sm_90a`.
fn nvidia_processor(name: &str) -> Option<(u32, &str)> {
    let rest = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_"))?;
    let digits = rest.trim_end_matches(['a', 'f']);
    Some((digits.parse().ok()?, &rest[digits.len()..]))
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        let mut parts = id.split(':');
        let processor = parts.next().unwrap_or_default().to_owned();
        if processor.is_empty() {
            bail!("a target starts with a processor, like gfx90a or sm_80");
        }
        // PTX would serve a mistyped GPU of the far future, and so let it pass.
        if nvidia_processor(&processor)
            .is_some_and(|(capability, _)| !(10..300).contains(&capability))
        {
            bail!("there is no such NVIDIA GPU; compute capability 9.0 is sm_90");
        }
        let mut features = Vec::new();
        for part in parts {
            match (part.strip_suffix('+'), part.strip_suffix('-')) {
                (Some(name), _) | (_, Some(name)) => {
                    features.push((name.to_owned(), part.ends_with('+')))
                }
                _ => bail!(
                    "the feature `{}` needs a + or a -, as in gfx90a:xnack+",
                    crate::text::show(part)
                ),
            }
        }
        features.sort();
        if features.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            bail!("a target names each feature once");
        }
        Ok(Self { processor, features })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        self.features
            .iter()
            .try_for_each(|(name, on)| write!(f, ":{name}{}", if *on { '+' } else { '-' }))
    }
}

impl serde::Serialize for Target {
    fn serialize<S: serde::Serializer>(
        &self,
        serializer: S,
    ) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Target {
    fn deserialize<D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> std::result::Result<Self, D::Error> {
        Ok(Self::from_input(&String::deserialize(deserializer)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `gpu` loads in each of its modes. `ptx/` marks portable code.
    fn loaded(gpu: &str, images: &str) -> String {
        let names: Vec<&str> = images.split(' ').collect();
        let targets: Vec<_> =
            names.iter().map(|name| Target::from_input(name.trim_start_matches("ptx/"))).collect();
        let offer = |(name, target): (&&str, _)| Offer {
            triple: "",
            target,
            is_portable: name.starts_with("ptx/"),
        };
        let choices = Target::from_input(gpu)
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
            ("sm_87", "sm_80 sm_86 sm_89 ptx/sm_87", "sm_86"),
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

    #[test]
    fn features_are_a_set() {
        let target = Target::from_input;
        assert_eq!(target("gfx90a:xnack-:sramecc+").to_string(), "gfx90a:sramecc+:xnack-");
        assert!(target("gfx90a").covers(&target("gfx90a:xnack+")));
        assert!(!target("gfx90a:xnack+").covers(&target("gfx90a")));
        assert!(!target("gfx90a:xnack-").covers(&target("gfx90a:xnack+")));
        assert!("gfx90a:xnack".parse::<Target>().is_err());
    }
}
