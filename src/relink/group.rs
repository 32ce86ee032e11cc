//! Groups: the units that become one fat binary, with what each of its images is linked from.

use std::collections::BTreeSet;

use serde::Serialize;

use super::device::{Device, devices_of};
use super::split::{self, Cluster, Link, Reason, Tie};
use super::unit::{Flavour, Unit};
use super::{Options, Split};
use crate::error::bail;
use crate::text::{demangle, raw};
use crate::{Kind, Result};

pub(super) struct Group<'f> {
    /// All units of its kind. The numbers in the cluster are positions in these.
    units: &'f [Unit<'f>],
    cluster: Cluster<'f>,
    devices: Vec<Device>,
}

/// The objects of one fat binary that [`relink`](super::relink) would make.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GroupSummary {
    /// Its language.
    pub kind: Kind,
    /// It has one image for each.
    pub targets: Vec<String>,
    /// The objects whose kernels and variables it owns.
    pub members: Vec<String>,
    /// The objects that it copies stateless functions from.
    pub borrowed: Vec<String>,
    /// What puts its members together: one for each member but the first.
    pub joins: Vec<Join>,
    /// An estimate of its size, in instructions for one target.
    pub instructions: u64,
}

/// Why two objects are in one image.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Join {
    /// The symbol behind it, not demangled.
    pub symbol: String,
    /// The rule that applies.
    pub reason: Reason,
    /// The member that needs the other.
    pub from: String,
    /// The other.
    pub to: String,
}

/// `units` must be sorted by kind.
pub(super) fn groups_of<'f>(units: &'f [Unit<'f>], options: &Options) -> Result<Vec<Group<'f>>> {
    let mut groups = Vec::new();
    let mut unmatched = options.selection.targets.clone();
    for units in units.chunk_by(|a, b| a.flavour.kind == b.flavour.kind) {
        let devices = devices_of(units, &options.selection.targets)?;
        unmatched.retain(|target| !devices.iter().any(|device| device.is_named_by(target)));
        // Only HIP is split: OpenMP's device runtime has state, and cubins do not tell what they
        // reach.
        let split = options.split == Split::Auto && units[0].flavour.kind == Kind::Hip;
        for cluster in split::partition(units, &devices, split)? {
            let group = Group { units, cluster, devices: devices.clone() };
            group.check_flavours()?;
            groups.push(group);
        }
    }
    match unmatched.first().filter(|_| !units.is_empty()) {
        Some(target) => {
            bail!("no input has code for the target {target}; `fatsaw list` shows what there is")
        }
        None => Ok(groups),
    }
}

impl<'f> Group<'f> {
    pub fn owners(&self) -> impl Iterator<Item = &'f Unit<'f>> + Clone {
        self.cluster.owners.iter().map(|&unit| &self.units[unit])
    }

    pub fn flavour(&self) -> Flavour {
        self.units[self.cluster.owners[0]].flavour
    }

    /// Its first member, and how many more it has, for messages.
    pub fn label(&self) -> String {
        let first = self.units[self.cluster.owners[0]].label();
        if self.cluster.owners.len() == 1 {
            first.to_owned()
        } else {
            format!("{first} and {} more", self.cluster.owners.len() - 1)
        }
    }

    pub fn images(&self) -> impl Iterator<Item = (&Device, &Link<'f>)> {
        self.devices.iter().zip(&self.cluster.links)
    }

    /// The units of one link, in its order.
    pub fn linked_units(&self, link: &Link<'f>) -> Vec<&'f Unit<'f>> {
        self.owners().chain(link.borrowed.iter().map(|loan| &self.units[loan.to])).collect()
    }

    /// The symbols that one link needs and no input defines, each with who needs it.
    pub fn undefined(&self, link: &Link<'f>) -> Vec<(&'f [u8], &'f str)> {
        link.undefined.iter().map(|&(symbol, unit)| (symbol, self.units[unit].label())).collect()
    }

    fn loans(&self) -> impl Iterator<Item = &Tie<'f>> {
        self.cluster.links.iter().flat_map(|link| &link.borrowed)
    }

    fn check_flavours(&self) -> Result<()> {
        let Some(tie) = self
            .cluster
            .ties
            .iter()
            .chain(self.loans())
            .find(|tie| self.units[tie.from].flavour != self.units[tie.to].flavour)
        else {
            return Ok(());
        };
        let [from, to] = [tie.from, tie.to]
            .map(|unit| format!("{} ({})", self.units[unit].label(), self.units[unit].origin()));
        bail!(
            "{from} and {to} cannot be in one image, but both need the device symbol {}; compile them alike",
            demangle(tie.symbol)
        )
    }

    pub fn summary(&self) -> GroupSummary {
        let name = |unit: usize| self.units[unit].object.name.clone();
        let join = |tie: &Tie<'_>| Join {
            symbol: raw(tie.symbol),
            reason: tie.reason,
            from: name(tie.from),
            to: name(tie.to),
        };
        GroupSummary {
            kind: self.flavour().kind,
            targets: self.devices.iter().map(ToString::to_string).collect(),
            members: self.cluster.owners.iter().copied().map(name).collect(),
            borrowed: self
                .loans()
                .map(|loan| loan.to)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .map(name)
                .collect(),
            joins: self.cluster.ties.iter().map(join).collect(),
            instructions: self.cluster.links.iter().map(|link| link.cost).max().unwrap_or(0),
        }
    }
}
