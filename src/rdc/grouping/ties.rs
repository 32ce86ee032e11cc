//! What the analysis of the device code hands to the grouping.

use std::collections::BTreeMap;
use std::ops::Index;

use crate::device_graph::Reason;
use crate::rdc::unit::{Flavour, Unit};

/// A unit's position among those that are grouped, which are all of one kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct UnitId(pub(super) usize);

impl<'f> Index<UnitId> for [Unit<'f>] {
    type Output = Unit<'f>;

    fn index(&self, id: UnitId) -> &Unit<'f> {
        &self[id.0]
    }
}

pub(super) fn with_ids<'f>(units: &'f [Unit<'f>]) -> impl Iterator<Item = (UnitId, &'f Unit<'f>)> {
    units.iter().enumerate().map(|(index, unit)| (UnitId(index), unit))
}

/// The unit `from` needs the unit `to`, because of `symbol`.
#[derive(Clone, Copy)]
pub(crate) struct UnitJoin<'f> {
    pub reason: Reason,
    pub symbol: &'f [u8],
    pub from: UnitId,
    pub to: UnitId,
}

/// A symbol, and the unit whose code uses it.
#[derive(Clone, Copy)]
pub(crate) struct Use<'f> {
    pub symbol: &'f [u8],
    pub unit: UnitId,
}

/// What the code for one device demands of the grouping.
#[derive(Default)]
pub(super) struct Demands<'f> {
    pub ties: Vec<UnitJoin<'f>>,
    pub undefined: Vec<Use<'f>>,
    /// The units that have kernels, constructors or variables for the host.
    pub with_entry_points: Vec<UnitId>,
    /// The first unit of each flavour whose references cannot all be read, with the cause.
    pub unreadable: BTreeMap<Flavour, Use<'f>>,
}
