//! Decides which units go into one image.
//!
//! Each image has its own copy of all that is in it, and images cannot call each other. So two
//! units are joined if needed code in one unit refers to a definition in the other. The exception
//! is an inline function or a template, of which each unit may keep its own copy.

mod analysis;
mod ties;

use std::collections::{BTreeMap, HashMap};

use self::ties::{Demands, with_ids};
pub(super) use self::ties::{UnitId, UnitJoin, Use};
use super::device::Device;
use super::unit::Unit;
use crate::device_graph::{DisjointSets, Reason};
use crate::{Result, parallel};

/// The units of one fat binary.
pub(super) struct Members<'f> {
    pub units: Vec<UnitId>,
    /// Why the units are together: one join for each unit but the first.
    pub ties: Vec<UnitJoin<'f>>,
    /// For each device, what the units need and no input defines.
    pub undefined: Vec<Vec<Use<'f>>>,
}

/// Groups `units`, which are of one kind. Without `split`, all units of one flavour stay together.
/// Units that no kernel needs are in no group.
pub(super) fn group<'f>(
    units: &'f [Unit<'f>],
    devices: &[Device],
    split: bool,
) -> Result<Vec<Members<'f>>> {
    let demands = parallel::try_map(devices, |device| analysis::demands_of(units, device))?;

    let mut sets = DisjointSets::new(units.len());
    let mut ties = Vec::new();
    if split {
        ties = unconditional_ties(units, &demands);
    } else {
        unite_each_flavour(units, &mut sets);
    }
    ties.extend(demands.iter().flat_map(|demands| &demands.ties));

    // Only the first join between two sets is reported, and a plain call is the least informative.
    ties.sort_by_key(|tie| tie.reason == Reason::Call);
    ties.retain(|tie| sets.unite(tie.from.0, tie.to.0));

    Ok(members_of_needed_sets(units, &demands, &ties, &mut sets))
}

/// Returns the joins that hold whatever the code refers to.
fn unconditional_ties<'f>(units: &'f [Unit<'f>], demands: &[Demands<'f>]) -> Vec<UnitJoin<'f>> {
    let mut ties = Vec::new();
    let mut first_with_two_languages = HashMap::new();
    for (from, unit) in with_ids(units) {
        let unreadable = demands.iter().find_map(|demands| demands.unreadable.get(&unit.flavour));
        if let Some(&Use { symbol, unit: to }) = unreadable {
            ties.push(UnitJoin { reason: Reason::Unreadable, symbol, from, to });
        } else if let Some(section) = unit.shared_entry_section() {
            let to = *first_with_two_languages.entry(unit.flavour).or_insert(from);
            ties.push(UnitJoin {
                reason: Reason::SharedEntries,
                symbol: section.as_bytes(),
                from,
                to,
            });
        }
    }
    ties
}

fn unite_each_flavour(units: &[Unit<'_>], sets: &mut DisjointSets) {
    let mut first_of_flavour = HashMap::new();
    for (index, unit) in units.iter().enumerate() {
        let first = *first_of_flavour.entry(unit.flavour).or_insert(index);
        sets.unite(index, first);
    }
}

/// Makes a group of each set in which some unit needs an image.
fn members_of_needed_sets<'f>(
    units: &'f [Unit<'f>],
    demands: &[Demands<'f>],
    ties: &[UnitJoin<'f>],
    sets: &mut DisjointSets,
) -> Vec<Members<'f>> {
    let with_entry_points = demands.iter().flat_map(|demands| &demands.with_entry_points).copied();
    let mut groups = BTreeMap::new();
    for unit in with_entry_points.chain(analysis::always_linked(units)) {
        groups.entry(sets.find(unit.0)).or_insert_with(|| Members {
            units: Vec::new(),
            ties: Vec::new(),
            undefined: vec![Vec::new(); demands.len()],
        });
    }

    for (unit, _) in with_ids(units) {
        if let Some(group) = groups.get_mut(&sets.find(unit.0)) {
            group.units.push(unit);
        }
    }
    for &tie in ties {
        if let Some(group) = groups.get_mut(&sets.find(tie.from.0)) {
            group.ties.push(tie);
        }
    }
    for (device, demands) in demands.iter().enumerate() {
        for &used in &demands.undefined {
            if let Some(group) = groups.get_mut(&sets.find(used.unit.0)) {
                group.undefined[device].push(used);
            }
        }
    }
    groups.into_values().collect()
}
