//! Target ids such as `gfx90a:xnack+` and `sm_90a`, how they relate, and which image a GPU would
//! load.

pub(crate) mod amd;
mod choice;
mod names;
pub(crate) mod nvidia;
mod spelling;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::LazyLock;

use regex::RegexSet;

use self::amd::MODES;
pub(crate) use self::choice::Offer;
pub(crate) use self::names::PresentTargets;
use self::nvidia::Architecture;

/// A processor, with the features that code for it requires to be on or off.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    processor: String,
    /// The features as LLVM spells them, sorted by name, each with whether it is on.
    features: Vec<(String, bool)>,
    /// A user has written `-real`, so that PTX does not count. This is never set in an image's
    /// target.
    is_real_only: bool,
}

impl Target {
    /// Parses any text that an input gives as its target. Text that is not a valid target id
    /// becomes the processor's name as a whole.
    pub(crate) fn from_input(id: &str) -> Self {
        Self::parse_id(id).unwrap_or_else(|_| Self { processor: id.to_owned(), ..Self::default() })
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

    /// Whether a user who typed `self` means that image. Fat binaries file the PTX of `compute_90`
    /// under `sm_90`.
    pub(crate) fn names_image(&self, image: &Offer<'_>) -> bool {
        let is_named = self.names(image.triple, image.target);
        (is_named || self.is_virtual_form_of(image.target)) && self.accepts_form_of(image)
    }

    /// Whether this target accepts the form of `image`. `compute_90` accepts only code that the
    /// driver compiles, and `sm_90-real` only machine code.
    fn accepts_form_of(&self, image: &Offer<'_>) -> bool {
        if image.is_portable { !self.is_real_only } else { !self.is_virtual() }
    }

    pub(crate) fn is_real_only(&self) -> bool {
        self.is_real_only
    }

    pub(crate) fn is_virtual(&self) -> bool {
        self.processor.starts_with("compute_")
    }

    /// Whether `self` is `compute_90`, say, and `other` is `sm_90`.
    pub(crate) fn is_virtual_form_of(&self, other: &Self) -> bool {
        let capability = self.processor.strip_prefix("compute_");
        capability.is_some() && capability == other.processor.strip_prefix("sm_")
    }

    /// Whether the processor can run with `feature` on or off. A processor that is newer than the
    /// table is taken to have every mode.
    pub(crate) fn has_mode(&self, feature: &str) -> bool {
        let processor = amd::Processor::named(&self.processor);
        processor.map_or(MODES, |processor| processor.modes).contains(&feature)
    }

    /// Returns the most static shared memory that a kernel may have, in bytes, if it is known.
    pub(crate) fn shared_memory_limit(&self) -> Option<u64> {
        let kib = match Architecture::parse(&self.processor) {
            Some(architecture) => architecture.static_shared_kib(),
            None if self.processor.starts_with("gfx") => {
                amd::Processor::named(&self.processor).map_or(amd::USUAL_LDS_KIB, |it| it.lds_kib)
            }
            None => return None,
        };
        Some(kib * 1024)
    }

    /// Returns the GPUs of both vendors' tables, oldest first.
    pub(crate) fn known_gpus() -> impl Iterator<Item = Self> {
        let amd = amd::PROCESSORS.iter().filter(|processor| !processor.is_generic());
        let amd = amd.map(|processor| Self::from_input(processor.name));
        amd.chain(nvidia::GPUS.iter().map(nvidia::Gpu::target))
    }

    /// Returns the GPU that this target is for, if the vendors' tables lack that GPU.
    pub(crate) fn as_unknown_gpu(&self) -> Option<Self> {
        let name = match Architecture::parse(&self.processor) {
            Some(architecture) => format!("sm_{}", architecture.capability),
            None if self.is_amd_gpu() => self.processor.clone(),
            None => return None,
        };
        (!self.is_in_tables()).then(|| Self::from_input(&name))
    }

    fn is_amd_gpu(&self) -> bool {
        let name = &self.processor;
        name.starts_with("gfx") && !name.ends_with("-generic") && self.is_well_formed()
    }

    /// Whether it is certain which GPUs run code for this target. An unknown generic target may
    /// serve any GPU.
    pub(crate) fn has_known_reach(&self) -> bool {
        self.is_in_tables() || self.as_unknown_gpu().is_some()
    }

    /// Returns the ids under which AMD's runtime looks for code, for any known GPU and for
    /// `others`.
    pub(crate) fn amd_ids<'t>(others: impl Iterator<Item = &'t Self>) -> BTreeSet<Self> {
        let known = amd::PROCESSORS.iter().map(|processor| processor.name);
        let mut ids = BTreeSet::new();
        for processor in known.chain(others.map(Self::processor)).map(Self::from_input) {
            let mut forms = vec![processor.clone()];
            for mode in MODES.iter().filter(|mode| processor.has_mode(mode)) {
                let settings =
                    forms.iter().flat_map(|it| [false, true].map(|on| it.with_feature(mode, on)));
                forms.extend(Vec::from_iter(settings));
            }
            ids.extend(forms);
        }
        ids
    }

    /// Whether the target's processor is in one of the vendors' tables.
    fn is_in_tables(&self) -> bool {
        match Architecture::parse(&self.processor) {
            Some(it) => nvidia::GPUS.iter().any(|gpu| gpu.capability == it.capability),
            None => amd::Processor::named(&self.processor).is_some(),
        }
    }

    /// Whether the target is shaped like the name of a GPU, present or future, or like a triple.
    pub(crate) fn is_well_formed(&self) -> bool {
        static SHAPES: LazyLock<RegexSet> = LazyLock::new(|| {
            let shapes = [
                r"^gfx[0-9]{2,3}[0-9a-f](-strict)?$",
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

    /// Whether code that was built for `self` may be listed under `id`, which may ask for more
    /// settings. A cubin does not record the `a` or `f` suffix of its target.
    pub(crate) fn may_be_filed_as(&self, id: &Self) -> bool {
        match (Architecture::parse(&self.processor), Architecture::parse(&id.processor)) {
            (Some(built_for), Some(filed_as)) => built_for.capability == filed_as.capability,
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
    /// Returns the vendor of `triple` and `target`. The triple may be empty, or stand in the place
    /// of the processor.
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

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        if self.is_real_only {
            f.write_str("-real")?;
        }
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
