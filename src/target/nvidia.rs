//! The table of NVIDIA's GPUs, and which code each runs.
//!
//! The rule is that of the CUDA programming guide's sections on binary and PTX compatibility. The
//! tests compare the rule with what nvlink accepts.

use super::Target;

/// A release of CUDA, as its major and minor version.
type ToolkitRelease = (u32, u32);

pub(super) struct Gpu {
    /// Ten times the compute capability, as in `sm_90`.
    pub capability: u32,
    /// The guide promises no binary compatibility between a Tegra GPU and any other.
    is_tegra: bool,
    /// The first release whose nvcc compiles for the GPU, and the first that no longer does.
    releases: std::ops::Range<ToolkitRelease>,
}

/// CUDA 13 renamed Thor from `sm_101` to `sm_110`. CUDA 13 still takes code with the old name.
const THOR_IN_CUDA_12: u32 = 101;
const THOR: u32 = 110;

const STILL_SUPPORTED: ToolkitRelease = (u32::MAX, 0);

pub(super) const GPUS: &[Gpu] = &[
    desktop(35, (5, 0)..(12, 0)),
    desktop(37, (6, 5)..(12, 0)),
    desktop(50, (6, 0)..(13, 0)),
    desktop(52, (6, 5)..(13, 0)),
    tegra(53, (7, 0)..(13, 0)),
    desktop(60, (8, 0)..(13, 0)),
    desktop(61, (8, 0)..(13, 0)),
    tegra(62, (8, 0)..(13, 0)),
    desktop(70, (9, 0)..(13, 0)),
    tegra(72, (9, 1)..(13, 0)),
    desktop(75, (10, 0)..STILL_SUPPORTED),
    desktop(80, (11, 0)..STILL_SUPPORTED),
    desktop(86, (11, 1)..STILL_SUPPORTED),
    tegra(87, (11, 4)..STILL_SUPPORTED),
    tegra(88, (13, 0)..STILL_SUPPORTED),
    desktop(89, (11, 8)..STILL_SUPPORTED),
    desktop(90, (11, 8)..STILL_SUPPORTED),
    desktop(100, (12, 8)..STILL_SUPPORTED),
    tegra(THOR_IN_CUDA_12, (12, 8)..(13, 0)),
    desktop(103, (12, 9)..STILL_SUPPORTED),
    // NVIDIA's libraries have code for this GPU from a release after 13.2 on.
    desktop(107, (13, 3)..STILL_SUPPORTED),
    tegra(THOR, (13, 0)..STILL_SUPPORTED),
    desktop(120, (12, 8)..STILL_SUPPORTED),
    desktop(121, (12, 9)..STILL_SUPPORTED),
];

const fn desktop(capability: u32, releases: std::ops::Range<ToolkitRelease>) -> Gpu {
    Gpu { capability, is_tegra: false, releases }
}

const fn tegra(capability: u32, releases: std::ops::Range<ToolkitRelease>) -> Gpu {
    Gpu { capability, is_tegra: true, releases }
}

impl Gpu {
    pub fn target(&self) -> Target {
        target_of(self.capability)
    }
}

fn target_of(capability: u32) -> Target {
    Target::from_input(&format!("sm_{capability}"))
}

/// Returns the target that nvcc compiles for without `-arch`, if that is known.
pub(crate) fn default_target((major, _): ToolkitRelease) -> Option<Target> {
    match major {
        11 | 12 => Some(target_of(52)),
        13 => Some(target_of(75)),
        _ => None,
    }
}

/// Returns the first GPU of each generation, which both `-arch=all` and `-arch=all-major` include.
/// The list is empty for a release that was not compared with the table.
pub(crate) fn major_targets(release: ToolkitRelease) -> Vec<Target> {
    if !matches!(release, (12 | 13, _)) {
        return Vec::new();
    }
    let mut gpus = Vec::from_iter(GPUS.iter().filter(|gpu| gpu.releases.contains(&release)));
    gpus.dedup_by_key(|gpu| gpu.capability / 10);
    gpus.into_iter().map(Gpu::target).collect()
}

/// What a name like `sm_90a` or `compute_90` says. The GPU need not be in the table.
#[derive(Clone, Copy)]
pub(super) struct Architecture {
    pub capability: u32,
    pub scope: ArchitectureScope,
}

/// The GPUs that code is for, from the most to the fewest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ArchitectureScope {
    Baseline,
    /// The suffix `f`.
    Family,
    /// The suffix `a`.
    OneGpu,
}

/// Whether a GPU runs some code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Never,
    InNewerCuda,
    Certain,
}

impl Architecture {
    pub fn parse(name: &str) -> Option<Self> {
        let rest = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_"))?;
        let (digits, scope) = match (rest.strip_suffix('a'), rest.strip_suffix('f')) {
            (Some(digits), _) => (digits, ArchitectureScope::OneGpu),
            (_, Some(digits)) => (digits, ArchitectureScope::Family),
            _ => (rest, ArchitectureScope::Baseline),
        };
        Some(Self { capability: digits.parse().ok()?, scope })
    }

    /// Whether the GPU `self` runs a cubin for `code`, or PTX if `is_portable`.
    pub fn fit(self, code: Self, is_portable: bool) -> Fit {
        let gpu = self.capability;
        let built_for = code.capability;
        if built_for == gpu || (built_for, gpu) == (THOR_IN_CUDA_12, THOR) {
            return Fit::Certain;
        }
        if (built_for, gpu) == (THOR, THOR_IN_CUDA_12) {
            return Fit::InNewerCuda;
        }
        if built_for > gpu || code.scope == ArchitectureScope::OneGpu {
            return Fit::Never;
        }
        if is_portable && code.scope == ArchitectureScope::Baseline {
            return Fit::Certain;
        }

        // The remaining code runs on the later GPUs of its own generation, apart from Tegra.
        if built_for / 10 != gpu / 10 || code.is_tegra() {
            Fit::Never
        } else if !self.is_tegra() {
            Fit::Certain
        } else if gpu / 10 == 8 {
            // nvlink 13.2 takes desktop cubins for Ampere's Tegra GPUs, and nvlink 12.9 does not.
            Fit::InNewerCuda
        } else {
            Fit::Never
        }
    }

    /// Returns how close `code` is to the GPU `self`, which prefers the closer of two images that
    /// fit.
    pub fn closeness(self, code: Self) -> u32 {
        if code.capability == self.capability { u32::MAX } else { code.capability }
    }

    /// Returns the limit on static shared memory. Code for one GPU or family may use all that the
    /// GPU has, which is at most 228 KiB.
    pub fn static_shared_kib(self) -> u64 {
        if self.scope == ArchitectureScope::Baseline { 48 } else { 228 }
    }

    fn is_tegra(self) -> bool {
        GPUS.iter().any(|gpu| gpu.capability == self.capability && gpu.is_tegra)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_has_its_own_generations() {
        let table = [
            ((11, 8), ""),
            ((12, 4), "sm_50 sm_60 sm_70 sm_80 sm_90"),
            ((12, 9), "sm_50 sm_60 sm_70 sm_80 sm_90 sm_100 sm_120"),
            ((13, 2), "sm_75 sm_80 sm_90 sm_100 sm_110 sm_120"),
        ];
        for (release, expected) in table {
            let names = Vec::from_iter(major_targets(release).iter().map(Target::to_string));
            assert_eq!(names.join(" "), expected);
        }
    }
}
