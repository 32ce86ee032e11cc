//! The devices that images are linked for.

use std::collections::BTreeSet;
use std::fmt;

use super::unit::{Part, Unit};
use crate::error::{bail, error};
use crate::target::Offer;
use crate::text::show;
use crate::{Result, Target};

/// What an image is linked for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Device {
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

    /// Of code for other NVIDIA GPUs, the newest that nvlink takes for this one, such as sm_80 for
    /// sm_86. Where that depends on nvlink's release, nvlink itself refuses or accepts the cubin.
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

    /// A processor's name settles the vendor, however the triple is spelled.
    pub fn covers(&self, other: &Self) -> bool {
        self.target.covers(&other.target)
            && (self.triple == other.triple || !self.target.processor().is_empty())
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&show(if self.target.processor().is_empty() {
            self.triple.clone()
        } else {
            self.target.to_string()
        }))
    }
}

/// An image holds machine code only. A build's list may name PTX beside it, as `9.0+PTX` does, but
/// PTX alone would leave its GPUs with nothing.
pub(super) fn real_targets(wanted: &[Target]) -> Result<Vec<Target>> {
    let (virtual_targets, real): (Vec<_>, Vec<_>) =
        wanted.iter().cloned().partition(Target::is_virtual);
    for target in virtual_targets {
        if !real.iter().any(|real| target.is_virtual_form_of(real)) {
            let target = show(target.to_string());
            let real = target.replacen("compute_", "sm_", 1);
            bail!("--target {target}: a device link makes no PTX; name the GPU {real} instead");
        }
    }
    Ok(real)
}

fn check_modes(target: &Target) -> Result<()> {
    for (feature, _) in target.features() {
        if !target.has_mode(feature) {
            let [target, processor, feature] =
                [&target.to_string(), target.processor(), feature].map(show);
            bail!("--target {target}: {processor} has no mode {feature}");
        }
    }
    Ok(())
}

/// The devices that `units`, all of one kind, are linked for: all that they have, or those that
/// `wanted` names.
pub(super) fn devices_of(units: &[Unit<'_>], wanted: &[Target]) -> Result<Vec<Device>> {
    let all: BTreeSet<Device> =
        units.iter().flat_map(|unit| &unit.parts).map(Part::device).collect();
    let mut devices: Vec<Device> = all.iter().filter(|_| wanted.is_empty()).cloned().collect();
    for target in wanted {
        check_modes(target)?;
        let named = all.iter().filter(|device| device.is_named_by(target));
        // Code for `gfx90a` can be linked for `gfx90a:xnack+`.
        let narrowed = all
            .iter()
            .find(|device| device.target.covers(target))
            .map(|device| Device { target: target.clone(), ..device.clone() });
        let before = devices.len();
        devices.extend(named.cloned());
        devices.extend(narrowed.filter(|_| devices.len() == before));
    }
    devices.sort_by_key(ToString::to_string);
    devices.dedup_by_key(|device| device.to_string());

    let list = |devices: &mut dyn Iterator<Item = Device>| {
        devices
            .map(|device| device.to_string())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
            .join(",")
    };
    for unit in units {
        let has = || list(&mut unit.parts.iter().map(Part::device));
        if devices.is_empty() {
            let asked =
                wanted.iter().map(|target| show(target.to_string())).collect::<Vec<_>>().join(",");
            bail!(
                "{}: it has no code for {asked}, which --target asks for, only for {}",
                unit.label(),
                has()
            );
        }
        if let Some(lacking) = devices.iter().find(|device| unit.parts_for(device).is_empty()) {
            let common = list(
                &mut all
                    .iter()
                    .filter(|device| units.iter().all(|unit| !unit.parts_for(device).is_empty()))
                    .cloned(),
            );
            let advice = if common.is_empty() {
                String::new()
            } else {
                format!(", or link with --target {common}")
            };
            let others = if wanted.is_empty() {
                "which other members have"
            } else {
                "which --target asks for"
            };
            return Err(error!(
                "{}: it has no code for {lacking}, {others}, only for {}; recompile it{advice}",
                unit.label(),
                has()
            ));
        }
    }
    Ok(devices)
}
