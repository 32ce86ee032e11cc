//! The devices that images are linked for.

use std::fmt;

use crate::Target;
use crate::target::Offer;
use crate::text::show;

/// What an image is linked for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Device {
    pub triple: String,
    pub target: Target,
}

impl Device {
    pub fn is_amd(&self) -> bool {
        self.triple.starts_with("amdg")
    }

    pub fn is_nvidia(&self) -> bool {
        self.triple.starts_with("nvptx64")
    }

    pub fn is_cpu(&self) -> bool {
        self.triple.contains("-linux")
    }

    pub fn is_named_by(&self, target: &Target) -> bool {
        target.names(&self.triple, &self.target)
    }

    /// Returns the newest NVIDIA GPU in `others` whose code nvlink accepts for this device, such as
    /// sm_80 for sm_86. Where that depends on nvlink's release, nvlink itself refuses or accepts
    /// the cubin.
    pub fn best_older(&self, others: &[Self]) -> Option<Self> {
        let plain: Vec<&Self> = others
            .iter()
            .filter(|other| other.is_nvidia() && !other.target.processor().ends_with('a'))
            .collect();
        let offers: Vec<Offer<'_>> = plain
            .iter()
            .map(|other| Offer { triple: "", target: &other.target, is_portable: false })
            .collect();
        Some(plain[self.target.choose_for_any_nvlink(&offers)?].clone())
    }

    /// Whether code for this device can be linked for `other`. A processor's name settles the
    /// vendor, however the triple is spelled.
    pub fn covers(&self, other: &Self) -> bool {
        self.target.covers(&other.target)
            && (self.triple == other.triple || !self.target.processor().is_empty())
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.target.processor().is_empty() {
            f.write_str(&show(&self.triple))
        } else {
            f.write_str(&show(self.target.to_string()))
        }
    }
}
