//! Decides which units go into one image.
//!
//! Each image has its own copy of all that is in it. Stateless code may be copied, so an image
//! owns the kernels and variables of some units and borrows functions from others. Every unit
//! starts alone. Each round follows what the clusters reach and merges those that are tied, until
//! nothing changes. All decisions are local, so an edit moves only the clusters that it touches.

mod cost;
mod program;
mod reach;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use self::program::{Program, is_exported};
use self::reach::{Reach, Use, reach};
use super::device::Device;
use super::unit::Unit;
use crate::format::bitcode::Entity;
use crate::{Result, parallel};

/// Clusters that copy too much from one lender merge if this many bits of their names' hashes
/// agree. Each try takes fewer bits; after the last they merge with the lender.
const BATCH_BITS: [u32; 6] = [8, 6, 4, 3, 2, 1];

/// Why two objects are in one image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// Both reach a variable that the device or the host can write.
    SharedVariable,
    /// One calls through a pointer, and the other takes a function's address.
    FunctionPointer,
    /// Both take the address of one function, which would differ between two images.
    FunctionAddress,
    /// One uses a weak symbol of which the other has the definition that counts.
    WeakDefinition,
    /// Device code of one refers to a kernel of the other.
    Kernel,
    /// One uses the other, which no other image needs.
    Call,
    /// One uses the other, which has a constructor or a kernel that a copy could not drop.
    CannotCopy,
    /// Both use code that is too large to compile twice.
    CostlyCopy,
    /// Both need a symbol that no input defines, so nothing is known about it.
    Undefined,
    /// One holds code whose references cannot be read.
    Unreadable,
    /// Both hold OpenMP code as well, and share its entry section.
    SharedEntries,
}

#[derive(Clone, Copy)]
pub(super) struct Tie<'f> {
    pub reason: Reason,
    pub symbol: &'f [u8],
    pub from: usize,
    pub to: usize,
}

/// The units of one fat binary. Numbers are positions in the units that were partitioned.
pub(super) struct Cluster<'f> {
    pub owners: Vec<usize>,
    /// One for each merge.
    pub ties: Vec<Tie<'f>>,
    /// One for each device.
    pub links: Vec<Link<'f>>,
}

/// What the link of one cluster for one device needs.
#[derive(Default)]
pub(super) struct Link<'f> {
    /// They follow the owners in this order, which decides between weak definitions.
    pub borrowed: Vec<Tie<'f>>,
    /// The kernels (true) and variables (false) of the owners.
    pub exports: Vec<(&'f [u8], bool)>,
    pub undefined: Vec<Use<'f>>,
    pub has_outside_host_references: bool,
    /// In instructions.
    pub cost: u64,
}

/// Disjoint sets of units, each known by its first unit.
struct Clusters<'f> {
    parent: Vec<usize>,
    ties: Vec<Tie<'f>>,
    /// For each cluster that needs an image and has not changed since it was walked: its reach on
    /// each device.
    reaches: BTreeMap<usize, Vec<Reach<'f>>>,
    /// How many of [`BATCH_BITS`] each has tried.
    batch_tries: Vec<usize>,
}

/// Partitions `units`, which are of one kind. With `split` false, all of one flavour stay together.
pub(super) fn partition<'f>(
    units: &'f [Unit<'f>],
    devices: &[Device],
    split: bool,
) -> Result<Vec<Cluster<'f>>> {
    let programs = parallel::try_map(devices, |device| Program::new(units, device))?;
    let needs_image = |unit: usize| {
        let in_program = |program: &Program<'_>| {
            program.modules_of[unit]
                .clone()
                .any(|module| program.modules[module as usize].needs_image)
        };
        // What the facts say nothing about must reach a linker, which links it or refuses it.
        let is_opaque = units[unit].parts.iter().any(|part| part.facts.is_none());
        units[unit].registers || is_opaque || programs.iter().any(in_program)
    };
    let needs_image: Vec<bool> = (0..units.len()).map(needs_image).collect();
    let mut clusters = Clusters {
        parent: (0..units.len()).collect(),
        ties: Vec::new(),
        reaches: BTreeMap::new(),
        batch_tries: vec![0; units.len()],
    };
    clusters.merge_inseparable(units, split);

    loop {
        let mut members = clusters.members();
        members.retain(|_, owners| owners.iter().any(|&unit| needs_image[unit]));
        let stale: Vec<_> =
            members.iter().filter(|(first, _)| !clusters.reaches.contains_key(first)).collect();
        let walked = parallel::try_map(&stale, |&(&first, owners)| {
            Ok((first, programs.iter().map(|program| reach(program, units, owners)).collect()))
        })?;
        clusters.reaches.extend(walked);
        // Each kind of merge is judged only once the kinds before it have nothing left to change.
        let changed = clusters.merge_all(clusters.required_ties())
            || clusters.merge_costly(units, &members)
            || clusters.merge_all(clusters.sole_loans());
        if !changed {
            return Ok(clusters.finish(members, &programs));
        }
    }
}

impl<'f> Clusters<'f> {
    fn first_of(&mut self, mut unit: usize) -> usize {
        while self.parent[unit] != unit {
            self.parent[unit] = self.parent[self.parent[unit]];
            unit = self.parent[unit];
        }
        unit
    }

    fn members(&mut self) -> BTreeMap<usize, Vec<usize>> {
        let mut members: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for unit in 0..self.parent.len() {
            members.entry(self.first_of(unit)).or_default().push(unit);
        }
        members
    }

    fn merge(&mut self, a: usize, b: usize) -> bool {
        let (a, b) = (self.first_of(a), self.first_of(b));
        if a != b {
            self.parent[a.max(b)] = a.min(b);
            self.batch_tries[a.min(b)] = self.batch_tries[a].max(self.batch_tries[b]);
            self.reaches.remove(&a);
            self.reaches.remove(&b);
        }
        a != b
    }

    fn merge_all(&mut self, ties: Vec<Tie<'f>>) -> bool {
        let before = self.ties.len();
        for tie in ties {
            if self.merge(tie.from, tie.to) {
                self.ties.push(tie);
            }
        }
        self.ties.len() > before
    }

    fn merge_inseparable(&mut self, units: &'f [Unit<'f>], split: bool) {
        let (mut first_of_flavour, mut first_mixed, mut unreadable) =
            (HashMap::new(), HashMap::new(), HashMap::new());
        for (index, unit) in units.iter().enumerate() {
            if let Some(cause) = unit.parts.iter().find_map(|part| part.obstacle()) {
                unreadable.entry(unit.flavour).or_insert((index, cause));
            }
        }
        for (index, unit) in units.iter().enumerate() {
            let tie = |reason, symbol: &'f str, to| {
                vec![Tie { reason, symbol: symbol.as_bytes(), from: index, to }]
            };
            if !split {
                self.merge(index, *first_of_flavour.entry(unit.flavour).or_insert(index));
            } else if let Some(&(other, cause)) = unreadable.get(&unit.flavour) {
                self.merge_all(tie(Reason::Unreadable, cause, other));
            } else if let Some(section) = unit.shared_entry_section() {
                self.merge_all(tie(
                    Reason::SharedEntries,
                    section,
                    *first_mixed.entry(unit.flavour).or_insert(index),
                ));
            }
        }
    }

    fn all_reaches(&self) -> impl Iterator<Item = (usize, &Reach<'f>)> {
        self.reaches
            .iter()
            .flat_map(|(&first, reaches)| reaches.iter().map(move |reach| (first, reach)))
    }

    /// The ties without which a program could behave differently.
    fn required_ties(&self) -> Vec<Tie<'f>> {
        let mut ties: Vec<Tie<'f>> =
            self.all_reaches().flat_map(|(_, reach)| reach.ties.iter().copied()).collect();
        // Code may be borrowed, so a tie is between the clusters that use it, not the unit that has
        // it.
        let owner = |first: usize, reach: &Reach<'_>, unit: usize| {
            if reach.borrowed.iter().any(|loan| loan.to == unit) { first } else { unit }
        };
        let users = |pick: fn(&Reach<'f>) -> Option<Use<'f>>| -> Vec<Use<'f>> {
            self.all_reaches()
                .filter_map(|(first, reach)| {
                    pick(reach).map(|(symbol, unit)| (symbol, owner(first, reach, unit)))
                })
                .collect()
        };
        let (mut first_taker, mut first_user) = (HashMap::new(), HashMap::new());
        // A kernel's registers and LDS are budgeted only for the callees in its own image.
        let (callers, escapes) = (users(|reach| reach.indirect_call), users(|reach| reach.escape));
        if let (Some(&caller), Some(&escape)) = (callers.first(), escapes.first()) {
            let tie = |(_, from): Use<'f>, (symbol, to): Use<'f>| Tie {
                reason: Reason::FunctionPointer,
                symbol,
                from,
                to,
            };
            ties.extend(escapes.iter().map(|&escape| tie(caller, escape)));
            ties.extend(callers.iter().map(|&caller| tie(caller, escape)));
        }
        for (&first, reaches) in &self.reaches {
            for (device, reach) in reaches.iter().enumerate() {
                for &(function, symbol) in &reach.addresses {
                    let to = *first_taker.entry((device, function)).or_insert(first);
                    ties.push(Tie { reason: Reason::FunctionAddress, symbol, from: first, to });
                }
            }
        }
        for (first, reach) in self.all_reaches() {
            for &(symbol, _) in &reach.undefined {
                ties.push(Tie {
                    reason: Reason::Undefined,
                    symbol,
                    from: first,
                    to: *first_user.entry(symbol).or_insert(first),
                });
            }
        }
        ties
    }

    /// Merges clusters that copy too much. Returns whether there were any.
    fn merge_costly(&mut self, units: &[Unit<'_>], members: &BTreeMap<usize, Vec<usize>>) -> bool {
        let costly = self.reaches.iter().filter_map(|(&first, reaches)| {
            Some((first, reaches.iter().find_map(|reach| reach.costly_lender)?))
        });
        let costly: Vec<(usize, Tie<'f>)> = costly.collect();
        let mut batches = HashMap::new();
        let mut ties = Vec::new();
        for &(first, tie) in &costly {
            let Some(&bits) = BATCH_BITS.get(self.batch_tries[first]) else {
                ties.push(tie);
                continue;
            };
            self.batch_tries[first] += 1;
            let hash = members[&first]
                .iter()
                .map(|&unit| blake3::hash(units[unit].object.member_name).as_bytes()[0])
                .min()
                .unwrap_or(0);
            ties.push(Tie {
                to: *batches
                    .entry((tie.to, bits, u32::from(hash) >> (8 - bits)))
                    .or_insert(tie.from),
                ..tie
            });
        }
        self.merge_all(ties);
        !costly.is_empty()
    }

    /// A unit that needs no image itself and has one borrower is no copy: it belongs to that
    /// borrower.
    fn sole_loans(&self) -> Vec<Tie<'f>> {
        let mut borrowers: BTreeMap<usize, Option<(usize, Tie<'f>)>> = BTreeMap::new();
        for (first, reach) in self.all_reaches() {
            for &loan in reach.borrowed.iter().filter(|loan| {
                self.parent[loan.to] == loan.to && !self.reaches.contains_key(&loan.to)
            }) {
                let sole = borrowers.entry(loan.to).or_insert(Some((first, loan)));
                *sole = sole.filter(|(earlier, _)| *earlier == first);
            }
        }
        borrowers.into_values().flatten().map(|(_, loan)| loan).collect()
    }

    fn finish(
        mut self,
        members: BTreeMap<usize, Vec<usize>>,
        programs: &[Program<'f>],
    ) -> Vec<Cluster<'f>> {
        let mut ties: HashMap<usize, Vec<Tie<'f>>> = HashMap::new();
        for tie in std::mem::take(&mut self.ties) {
            ties.entry(self.first_of(tie.from)).or_default().push(tie);
        }
        let cluster = |(first, owners): (usize, Vec<usize>)| {
            let reaches = self.reaches.remove(&first).unwrap_or_default();
            let links = reaches.into_iter().zip(programs).map(|(reach, program)| {
                let modules = owners.iter().flat_map(|&unit| program.modules_of[unit].clone());
                let exported = modules
                    .flat_map(|module| &program.modules[module as usize].facts.globals)
                    .filter(|global| is_exported(global));
                Link {
                    exports: exported
                        .map(|global| (global.name, global.entity == Entity::Kernel))
                        .collect(),
                    borrowed: reach.borrowed,
                    undefined: reach.undefined,
                    has_outside_host_references: reach.has_outside_host_references,
                    cost: reach.cost,
                }
            });
            Cluster {
                links: links.collect(),
                ties: ties.remove(&first).unwrap_or_default(),
                owners,
            }
        };
        members.into_iter().map(cluster).collect()
    }
}
