//! What the kernels and variables of some units reach, and what that demands of their image.

use std::collections::{HashMap, HashSet};

use super::program::{Node, Program, is_state};
use super::{Reason, Tie};
use crate::format::bitcode::{Entity, Linkage};
use crate::relink::unit::Unit;

/// Copies may cost this share of what an image costs by itself.
const COPY_BUDGET_DIVISOR: u64 = 5;
/// Copies of this many instructions are always allowed: the time goes unnoticed.
const FREE_COPIES: u64 = 200;
/// The same for weak definitions, of which the HIP headers put some into every object.
const FREE_WEAK_COPIES: u64 = 3000;
/// The walk gives up this far over budget, so that its time follows the image's own size.
const GIVE_UP_FACTOR: u64 = 4;

/// A symbol, and the unit whose code uses it.
pub type Use<'f> = (&'f [u8], usize);

#[derive(Default)]
pub struct Reach<'f> {
    /// Other units that must be in this image.
    pub ties: Vec<Tie<'f>>,
    /// Other units that it takes stateless code from, in the order of the link.
    pub borrowed: Vec<Tie<'f>>,
    /// The first function that calls through a pointer.
    pub indirect_call: Option<Use<'f>>,
    /// The first function whose address is taken.
    pub escape: Option<Use<'f>>,
    /// The functions whose addresses it takes and could compare.
    pub addresses: Vec<(Node, &'f [u8])>,
    /// What no unit defines.
    pub undefined: Vec<Use<'f>>,
    /// Host code refers to something that is not in this image.
    pub has_outside_host_references: bool,
    /// If copies are over budget: the unit that most is copied from. The rest may then be
    /// incomplete.
    pub costly_lender: Option<Tie<'f>>,
    /// In instructions.
    pub cost: u64,
}

struct Walk<'p, 'f> {
    program: &'p Program<'f>,
    units: &'p [Unit<'f>],
    /// Sorted.
    owners: &'p [usize],
    reach: Reach<'f>,
    present: HashSet<usize>,
    /// For each weak symbol, the first definition in this link.
    prevailing: HashMap<u32, Node>,
    seen: HashSet<Node>,
    /// Nodes to visit, each with the unit that refers to it: first the owners', then borrowed ones.
    pending: [Vec<(Node, usize)>; 2],
    own_cost: u64,
    borrowed_cost: u64,
    weak_cost: u64,
    cost_by_lender: HashMap<usize, (u64, Tie<'f>)>,
}

/// Follows all references from the roots of `owners`, resolving them as the link of their image
/// will.
pub fn reach<'f>(program: &Program<'f>, units: &[Unit<'f>], owners: &[usize]) -> Reach<'f> {
    let mut walk = Walk {
        program,
        units,
        owners,
        reach: Reach::default(),
        present: HashSet::new(),
        prevailing: HashMap::new(),
        seen: HashSet::new(),
        pending: Default::default(),
        own_cost: 0,
        borrowed_cost: 0,
        weak_cost: 0,
        cost_by_lender: HashMap::new(),
    };
    owners.iter().for_each(|&unit| walk.admit(unit));
    for module in owners.iter().flat_map(|&unit| program.modules_of[unit].clone()) {
        let loaded = &program.modules[module as usize];
        loaded.roots.iter().for_each(|&global| walk.refer(Node { module, global }, loaded.unit));
    }
    while let Some((node, user)) = walk.pending[0]
        .pop()
        .or_else(|| walk.pending[1].pop().filter(|_| !walk.is_over_budget(GIVE_UP_FACTOR)))
    {
        walk.visit(node, user);
    }
    walk.finish()
}

fn is_from_headers(name: &[u8]) -> bool {
    name.starts_with(b"__") || matches!(name, b"abort" | b"_Z5abortv")
}

impl<'f> Walk<'_, 'f> {
    fn owns(&self, unit: usize) -> bool {
        self.owners.binary_search(&unit).is_ok()
    }

    fn is_over_budget(&self, factor: u64) -> bool {
        self.borrowed_cost + self.weak_cost.saturating_sub(FREE_WEAK_COPIES)
            > factor * (self.own_cost / COPY_BUDGET_DIVISOR + FREE_COPIES)
    }

    fn tie(&mut self, reason: Reason, symbol: &'f [u8], from: usize, to: usize) {
        if !self.owns(to) {
            self.reach.ties.push(Tie {
                reason,
                symbol,
                from: if self.owns(from) { from } else { self.owner_behind(from) },
                to,
            });
        }
    }

    /// The owner on whose behalf the code of a borrowed unit is in this image.
    fn owner_behind(&self, unit: usize) -> usize {
        self.reach
            .borrowed
            .iter()
            .find(|loan| loan.to == unit)
            .map_or(self.owners[0], |loan| loan.from)
    }

    /// Adds a unit to the end of the link.
    fn admit(&mut self, unit: usize) {
        self.present.insert(unit);
        for module in self.program.modules_of[unit].clone() {
            for (index, global) in
                self.program.modules[module as usize].facts.globals.iter().enumerate()
            {
                let node = Node { module, global: index as u32 };
                if let Some(symbol) =
                    self.program.symbol_of(node).filter(|_| global.linkage == Linkage::Weak)
                {
                    self.prevailing.entry(symbol).or_insert(node);
                }
            }
        }
    }

    /// The first weak definition of `symbol` that this image could take.
    fn first_weak(&self, symbol: u32) -> Option<Node> {
        let definitions = &self.program.symbols[symbol as usize].weak;
        let flavour = self.units[self.owners[0]].flavour;
        definitions
            .iter()
            .find(|&&node| self.units[self.program.unit_of(node)].flavour == flavour)
            .or(definitions.first())
            .copied()
    }

    /// Code of the unit `user` refers to what `node` stands for in its own module.
    fn refer(&mut self, node: Node, user: usize) {
        let global = self.program.global(node);
        let Some(id) = self.program.symbol_of(node) else {
            if !global.is_builtin() {
                self.enqueue(node, user);
            }
            return;
        };
        if global.linkage == Linkage::AvailableExternally {
            self.enqueue(node, user);
        }
        let symbol = &self.program.symbols[id as usize];
        // A variable has one home, however many units define it.
        if let Some(home) = self
            .program
            .definition_in_whole(node)
            .filter(|&home| is_state(self.program.global(home)))
        {
            self.tie(Reason::SharedVariable, symbol.name, user, self.program.unit_of(home));
        }
        // Only the first of several weak definitions counts. The HIP headers' own are all the same.
        let is_contested =
            symbol.strong.is_none() && symbol.weak.len() > 1 && !is_from_headers(symbol.name);
        if let Some(first) = is_contested.then(|| self.first_weak(id)).flatten()
            && self.program.global(first).may_differ
        {
            self.tie(Reason::WeakDefinition, symbol.name, user, self.program.unit_of(first));
        }
        match symbol
            .strong
            .or_else(|| self.prevailing.get(&id).copied())
            .or_else(|| self.first_weak(id))
        {
            Some(definition) => self.enqueue(definition, user),
            // Dynamic shared memory has no definition anywhere.
            None if global.linkage == Linkage::Undefined
                && !global.is_shared_memory()
                && self.seen.insert(node) =>
            {
                self.reach.undefined.push((symbol.name, user));
            }
            None => {}
        }
    }

    fn enqueue(&mut self, node: Node, user: usize) {
        if !self.seen.insert(node) {
            return;
        }
        let unit = self.program.unit_of(node);
        if !self.present.contains(&unit) {
            self.admit(unit);
            let from = if self.owns(user) { user } else { self.owner_behind(user) };
            self.reach.borrowed.push(Tie {
                reason: Reason::Call,
                symbol: self.program.global(node).name,
                from,
                to: unit,
            });
            let mut modules = self.program.modules_of[unit].clone();
            if let Some(symbol) =
                modules.find_map(|module| self.program.modules[module as usize].pinned_by)
            {
                self.tie(Reason::CannotCopy, symbol, user, unit);
            }
        }
        self.pending[usize::from(!self.owns(unit))].push((node, user));
    }

    fn visit(&mut self, node: Node, user: usize) {
        let (global, unit) = (self.program.global(node), self.program.unit_of(node));
        if is_state(global) && global.linkage == Linkage::Local {
            self.tie(Reason::SharedVariable, global.name, user, unit);
        } else if global.entity == Entity::Kernel {
            self.tie(Reason::Kernel, global.name, user, unit);
        }
        self.charge(node, user);

        let (in_assembly, assembly_jumps) = self.program.assembly_references(node);
        if global.calls_indirectly || assembly_jumps {
            self.reach.indirect_call.get_or_insert((global.name, unit));
        }
        for &(callee, _) in &global.calls {
            self.refer(Node { global: callee, ..node }, unit);
        }
        for mentioned in
            global.mentions.iter().map(|&global| Node { global, ..node }).chain(in_assembly)
        {
            let target = self.program.global(mentioned);
            // An alias only gives another name to what it mentions.
            if global.entity != Entity::Alias
                && matches!(target.entity, Entity::Function(_) | Entity::Alias)
            {
                self.reach.escape.get_or_insert((target.name, unit));
                let definition =
                    self.program.definition_in_whole(mentioned).filter(|_| target.has_identity);
                self.reach.addresses.extend(definition.map(|function| (function, target.name)));
            }
            self.refer(mentioned, unit);
        }
    }

    /// Counts the cost of `node` as the image's own, or as that of a copy.
    fn charge(&mut self, node: Node, user: usize) {
        let (global, cost) =
            (self.program.global(node), self.program.costs.in_image(self.program, node));
        let unit = self.program.unit_of(node);
        let first_definer = self
            .program
            .symbol_of(node)
            .filter(|_| global.linkage == Linkage::Weak)
            .and_then(|symbol| self.first_weak(symbol));
        let lender = first_definer
            .filter(|_| self.owns(unit))
            .map_or(unit, |first| self.program.unit_of(first));
        if self.owns(lender) {
            self.own_cost += cost;
            return;
        }
        *(if self.owns(unit) { &mut self.weak_cost } else { &mut self.borrowed_cost }) += cost;
        let from = if self.owns(user) { user } else { self.owners[0] };
        self.cost_by_lender
            .entry(lender)
            .or_insert((
                0,
                Tie { reason: Reason::CostlyCopy, symbol: global.name, from, to: lender },
            ))
            .0 += cost;
    }

    /// Host references keep a kernel alive in whichever module of the link defines it.
    fn check_host_references(&mut self) {
        let program = self.program;
        let linked: Vec<usize> = self
            .owners
            .iter()
            .copied()
            .chain(self.reach.borrowed.iter().map(|loan| loan.to))
            .collect();
        for module in linked.into_iter().flat_map(|unit| program.modules_of[unit].clone()) {
            let loaded = &program.modules[module as usize];
            for node in loaded.host_references.iter().map(|&global| Node { module, global }) {
                let in_link = |id: u32| {
                    program.symbols[id as usize]
                        .strong
                        .or_else(|| self.prevailing.get(&id).copied())
                };
                match program
                    .symbol_of(node)
                    .map_or(Some(node), in_link)
                    .filter(|&found| self.present.contains(&program.unit_of(found)))
                {
                    Some(kernel) if program.global(kernel).entity == Entity::Kernel => {
                        self.tie(
                            Reason::CannotCopy,
                            program.global(kernel).name,
                            program.unit_of(kernel),
                            program.unit_of(kernel),
                        );
                    }
                    Some(_) => {}
                    None => self.reach.has_outside_host_references = true,
                }
            }
        }
    }

    fn finish(mut self) -> Reach<'f> {
        self.check_host_references();
        let heaviest = self
            .cost_by_lender
            .values()
            .max_by_key(|(cost, tie)| (*cost, std::cmp::Reverse(tie.to)));
        let costly_lender = heaviest.filter(|_| self.is_over_budget(1)).map(|(_, tie)| *tie);
        Reach {
            costly_lender,
            cost: self.own_cost + self.borrowed_cost + self.weak_cost,
            ..self.reach
        }
    }
}
