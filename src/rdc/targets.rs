//! Chooses the devices to link for, from what the units have and what `--target` asks for.

use std::collections::BTreeSet;

use super::device::Device;
use super::unit::{Unit, UnitModule};
use crate::error::{bail, error};
use crate::text::show;
use crate::{Error, Result, Target};

/// Returns `wanted` without its PTX targets, since a device link makes only machine code. A build's
/// list may name PTX beside the matching GPU, as `9.0+PTX` does, but PTX alone would leave its GPUs
/// with nothing.
pub(crate) fn real_targets(wanted: &[Target]) -> Result<Vec<Target>> {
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

/// Returns the devices that `units`, all of one kind, are linked for: all that they have, or those
/// that `wanted` names.
pub(crate) fn devices_of(units: &[Unit<'_>], wanted: &[Target]) -> Result<Vec<Device>> {
    let available: BTreeSet<Device> =
        units.iter().flat_map(|unit| &unit.parts).map(UnitModule::device).collect();
    let devices = select(&available, wanted)?;

    for unit in units {
        if devices.is_empty() {
            let asked = Vec::from_iter(wanted.iter().map(|target| show(target.to_string())));
            bail!(
                "{}: it has no code for {}, which --target asks for, only for {}",
                unit.label(),
                asked.join(","),
                list(unit.parts.iter().map(UnitModule::device))
            );
        }
        if let Some(lacking) = devices.iter().find(|device| !unit.has_code_for(device)) {
            let common = available
                .into_iter()
                .filter(|device| units.iter().all(|unit| unit.has_code_for(device)));
            return Err(lacking_code(unit, lacking, wanted, &list(common)));
        }
    }
    Ok(devices)
}

fn select(available: &BTreeSet<Device>, wanted: &[Target]) -> Result<Vec<Device>> {
    let mut devices = Vec::new();
    if wanted.is_empty() {
        devices.extend(available.iter().cloned());
    }
    for target in wanted {
        check_modes(target)?;
        let named = Vec::from_iter(available.iter().filter(|device| device.is_named_by(target)));
        if !named.is_empty() {
            devices.extend(named.into_iter().cloned());
        } else if let Some(wider) = available.iter().find(|device| device.target.covers(target)) {
            // Code for `gfx90a` can be linked for `gfx90a:xnack+`.
            devices.push(Device { triple: wider.triple.clone(), target: target.clone() });
        }
    }

    devices.sort_by_key(ToString::to_string);
    devices.dedup_by_key(|device| device.to_string());
    Ok(devices)
}

/// Returns the error for a `unit` without code for `lacking`. `common` lists the devices that all
/// units have code for.
fn lacking_code(unit: &Unit<'_>, lacking: &Device, wanted: &[Target], common: &str) -> Error {
    let why_needed =
        if wanted.is_empty() { "which other members have" } else { "which --target asks for" };
    let advice =
        if common.is_empty() { String::new() } else { format!(", or link with --target {common}") };
    error!(
        "{}: it has no code for {lacking}, {why_needed}, only for {}; recompile it{advice}",
        unit.label(),
        list(unit.parts.iter().map(UnitModule::device))
    )
}

/// Lists `devices` as `--target` takes them.
fn list(devices: impl Iterator<Item = Device>) -> String {
    let names: BTreeSet<String> = devices.map(|device| device.to_string()).collect();
    Vec::from_iter(names).join(",")
}
