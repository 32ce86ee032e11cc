//! Settles the flavours of all units together, and refuses references between flavours.

use std::collections::{HashMap, HashSet};

use crate::Result;
use crate::error::bail;
use crate::rdc::unit::{Flavour, Unit, UnitModule, UnitPart};
use crate::text::demangle;

/// Fills in the entry layout and the code object version where a unit leaves them open. A unit
/// without entries fits either layout, and flang's code fits any code object version. Such a unit
/// follows the units of its language and driver whose compiler version is nearest.
pub(super) fn complete_flavours(units: &mut [Unit<'_>]) {
    let mut known = Vec::new();
    for unit in units.iter() {
        if !known.contains(&(unit.flavour, unit.llvm_version)) {
            known.push((unit.flavour, unit.llvm_version));
        }
    }

    for unit in units {
        let mut peers = known.clone();
        peers.retain(|&(peer, _)| have_same_runtime(peer, unit.flavour));
        peers.sort_by_key(|(_, version)| version.abs_diff(unit.llvm_version));

        let flavour = &mut unit.flavour;
        for (peer, _) in peers {
            flavour.entry_layout = flavour.entry_layout.or(peer.entry_layout);
            if unit.parts.iter().any(UnitModule::is_amd_bitcode) {
                flavour.code_object_version =
                    flavour.code_object_version.or(peer.code_object_version);
            }
        }
    }
}

fn have_same_runtime(a: Flavour, b: Flavour) -> bool {
    a.kind == b.kind && a.driver == b.driver && a.runtime_version == b.runtime_version
}

/// Refuses device code that needs a symbol which only a unit of another flavour defines.
pub(super) fn check_references_between_flavours(units: &[Unit<'_>]) -> Result<()> {
    if units.iter().all(|unit| unit.flavour == units[0].flavour) {
        return Ok(());
    }

    let mut defined_in_flavour = HashSet::new();
    let mut strong_definers = HashMap::new();
    for definer in all_parts(units) {
        for symbol in definer.part.symbols().into_iter().filter(|symbol| symbol.defined) {
            defined_in_flavour.insert((definer.unit.flavour, symbol.name));
            if !symbol.weak {
                strong_definers.entry((definer.part.processor(), symbol.name)).or_insert(definer);
            }
        }
    }

    for user in all_parts(units) {
        for symbol in user.part.symbols() {
            if symbol.weak || defined_in_flavour.contains(&(user.unit.flavour, symbol.name)) {
                continue;
            }
            if let Some(&definer) = strong_definers.get(&(user.part.processor(), symbol.name))
                && !is_left_to_grouping(user, definer)
            {
                bail!(
                    "{} and {} cannot be in one image, but both need the device symbol {}; \
                     compile them alike",
                    describe(user.unit),
                    describe(definer.unit),
                    demangle(symbol.name)
                );
            }
        }
    }
    Ok(())
}

fn all_parts<'f>(units: &'f [Unit<'f>]) -> impl Iterator<Item = UnitPart<'f>> {
    units.iter().flat_map(|unit| unit.parts.iter().map(move |part| UnitPart { unit, part }))
}

/// Whether grouping judges this reference instead. Between bitcode modules of one language,
/// grouping knows which references a kernel reaches, and refuses only those.
fn is_left_to_grouping(user: UnitPart<'_>, definer: UnitPart<'_>) -> bool {
    user.unit.flavour.kind == definer.unit.flavour.kind
        && user.part.bitcode.is_some()
        && definer.part.bitcode.is_some()
}

fn describe(unit: &Unit<'_>) -> String {
    format!("{} ({}, {})", unit.label(), unit.flavour.kind.name(), unit.origin())
}
