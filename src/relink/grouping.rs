//! Decides which units go into one image.
//!
//! Each image has its own copy of all that is in it, and images cannot call each other. So two
//! units are joined if the code that one needs refers to a definition in the other. The exception
//! is an inline function or a template, of which each unit may keep its own copy.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::device::Device;
use super::unit::{Flavour, Unit};
use crate::device_graph::{DisjointSets, Graph, NodeId, NodeMap, Reason, Scope, Walker};
use crate::error::bail;
use crate::format::bitcode::{Entity, Linkage};
use crate::text::demangle;
use crate::{Result, parallel};

/// A unit's position among those that are grouped.
pub(super) type UnitIndex = usize;

/// The unit `from` needs the unit `to`, because of `symbol`.
#[derive(Clone, Copy)]
pub(super) struct Tie<'f> {
    pub reason: Reason,
    pub symbol: &'f [u8],
    pub from: UnitIndex,
    pub to: UnitIndex,
}

/// A symbol, and the unit whose code uses it.
#[derive(Clone, Copy)]
pub(super) struct Use<'f> {
    pub symbol: &'f [u8],
    pub unit: UnitIndex,
}

/// The units of one fat binary.
pub(super) struct Members<'f> {
    pub units: Vec<UnitIndex>,
    /// One for each unit but the first.
    pub ties: Vec<Tie<'f>>,
    /// For each device, what the units need and no input defines.
    pub undefined: Vec<Vec<Use<'f>>>,
}

/// What the code for one device demands.
#[derive(Default)]
struct Demands<'f> {
    ties: Vec<Tie<'f>>,
    undefined: Vec<Use<'f>>,
    /// The units that have kernels, constructors or variables for the host.
    with_entry_points: Vec<UnitIndex>,
    /// The first unit of each flavour whose references cannot all be read, with the cause.
    unreadable: BTreeMap<Flavour, Use<'f>>,
}

/// Groups `units`, which are of one kind. Without `split`, all of one flavour stay together. Units
/// that no kernel needs are in no group.
pub(super) fn group<'f>(
    units: &'f [Unit<'f>],
    devices: &[Device],
    split: bool,
) -> Result<Vec<Members<'f>>> {
    let demands = parallel::try_map(devices, |device| Ok(Analysis::new(units, device)?.run()))?;

    let mut sets = DisjointSets::new(units.len());
    let mut ties = Vec::new();
    if split {
        ties.extend(inseparable(units, &demands));
    } else {
        let mut first_of_flavour = HashMap::new();
        for (index, unit) in units.iter().enumerate() {
            sets.unite(index, *first_of_flavour.entry(unit.flavour).or_insert(index));
        }
    }
    ties.extend(demands.iter().flat_map(|demands| &demands.ties));
    // Only the first tie between two sets is reported, and a call says the least about them.
    ties.sort_by_key(|tie| tie.reason == Reason::Call);
    ties.retain(|tie| sets.unite(tie.from, tie.to));

    let mut groups = BTreeMap::new();
    let entry_points = demands.iter().flat_map(|demands| &demands.with_entry_points).copied();
    for unit in entry_points.chain((0..units.len()).filter(|&unit| needs_image(&units[unit]))) {
        groups.entry(sets.find(unit)).or_insert_with(|| Members {
            units: Vec::new(),
            ties: Vec::new(),
            undefined: vec![Vec::new(); devices.len()],
        });
    }
    for unit in 0..units.len() {
        groups.entry(sets.find(unit)).and_modify(|group| group.units.push(unit));
    }
    for tie in ties {
        groups.entry(sets.find(tie.from)).and_modify(|group| group.ties.push(tie));
    }
    for (device, demands) in demands.iter().enumerate() {
        for &used in &demands.undefined {
            groups.entry(sets.find(used.unit)).and_modify(|it| it.undefined[device].push(used));
        }
    }
    Ok(groups.into_values().collect())
}

/// What the graph says nothing about must reach a linker, which links it or refuses it.
fn needs_image(unit: &Unit<'_>) -> bool {
    unit.registers || !unit.is_all_bitcode()
}

/// The ties that hold whatever the code refers to.
fn inseparable<'f>(units: &'f [Unit<'f>], demands: &[Demands<'f>]) -> Vec<Tie<'f>> {
    let (mut ties, mut first_with_two_languages) = (Vec::new(), HashMap::new());
    for (from, unit) in units.iter().enumerate() {
        let unreadable = demands.iter().find_map(|demands| demands.unreadable.get(&unit.flavour));
        if let Some(&Use { symbol, unit: to }) = unreadable {
            ties.push(Tie { reason: Reason::Unreadable, symbol, from, to });
        } else if let Some(section) = unit.shared_entry_section() {
            let to = *first_with_two_languages.entry(unit.flavour).or_insert(from);
            ties.push(Tie { reason: Reason::SharedEntries, symbol: section.as_bytes(), from, to });
        }
    }
    ties
}

/// The walk over all bitcode for one device.
struct Analysis<'f> {
    units: &'f [Unit<'f>],
    graph: Graph<'f>,
    /// For each module of the graph.
    unit_of_module: Vec<UnitIndex>,
    /// For each prevailing definition, those of the same symbol that other units may keep instead.
    copies: NodeMap<Vec<NodeId>>,
    indirect_callers: Vec<Use<'f>>,
    addresses_taken: Vec<Use<'f>>,
    demands: Demands<'f>,
}

impl<'f> Analysis<'f> {
    fn new(units: &'f [Unit<'f>], device: &Device) -> Result<Self> {
        // Units of different flavours never share an image, so each prefers definitions of its own.
        let (mut modules, mut unit_of_module) = (Vec::new(), Vec::new());
        let mut first_of_flavour = HashMap::new();
        for (index, unit) in units.iter().enumerate() {
            let scope = Scope(*first_of_flavour.entry(unit.flavour).or_insert(index));
            for facts in unit.parts_for(device).into_iter().flat_map(|part| &part.facts) {
                modules.push((facts, scope));
                unit_of_module.push(index);
            }
        }

        let graph = Graph::new(modules);
        if let Some(&[first, second, ..]) = graph.duplicates().next() {
            let [a, b] =
                [first, second].map(|it| units[unit_of_module[graph.module_of(it).0]].label());
            bail!(
                "the device symbol {} is defined by both {a} and {b}; remove one definition, or \
                 make both inline or static",
                demangle(graph.global(first).name)
            );
        }
        Ok(Self {
            units,
            copies: graph.node_map(Vec::new()),
            graph,
            unit_of_module,
            indirect_callers: Vec::new(),
            addresses_taken: Vec::new(),
            demands: Demands::default(),
        })
    }

    fn run(mut self) -> Demands<'f> {
        self.find_unreadable();
        self.find_copies();

        let mut roots = Vec::new();
        for module in self.graph.modules() {
            let of_module = self.graph.roots(module);
            if of_module.iter().any(|&root| self.is_entry_point(root)) {
                self.demands.with_entry_points.push(self.unit_of_module[module.0]);
            }
            roots.extend(of_module);
        }
        Walker::new(&self.graph).walk(roots, |node, pending| self.visit(node, pending));

        self.tie_function_pointers();
        self.tie_users_of_undefined();
        self.tie_dynamic_lds();
        self.tie_unreached_references();
        self.demands
    }

    fn unit_of(&self, node: NodeId) -> UnitIndex {
        self.unit_of_module[self.graph.module_of(node).0]
    }

    fn use_of(&self, node: NodeId) -> Use<'f> {
        Use { symbol: self.graph.global(node).name, unit: self.unit_of(node) }
    }

    fn tie(&mut self, reason: Reason, from: UnitIndex, to: Use<'f>) {
        if from != to.unit {
            self.demands.ties.push(Tie { reason, symbol: to.symbol, from, to: to.unit });
        }
    }

    fn find_unreadable(&mut self) {
        let not_bitcode = (0..self.units.len())
            .filter(|&unit| !self.units[unit].is_all_bitcode())
            .map(|unit| (unit, "device code that is not bitcode"));
        let with_hidden_references = self.graph.modules().filter_map(|module| {
            Some((self.unit_of_module[module.0], self.graph.hidden_references(module)?))
        });
        for (unit, cause) in not_bitcode.chain(with_hidden_references) {
            let first = Use { symbol: cause.as_bytes(), unit };
            self.demands.unreadable.entry(self.units[unit].flavour).or_insert(first);
        }
    }

    fn find_copies(&mut self) {
        for node in self.graph.nodes() {
            if let Some(definition) = self.graph.definition(node)
                && self.can_stand_in(node, definition)
            {
                self.copies[definition].push(node);
            }
        }
    }

    /// Whether an image may use the weak definition `node` although a link of all units would take
    /// `definition`, without any program noticing.
    fn can_stand_in(&self, node: NodeId, definition: NodeId) -> bool {
        let [own, first] = [node, definition].map(|node| self.graph.global(node));
        if node == definition || own.linkage != Linkage::Weak || first.linkage != Linkage::Weak {
            return false;
        }
        if own.is_state() || first.is_state() {
            return false;
        }
        !self.graph.is_overridable(node) && !self.graph.is_overridable(definition)
    }

    fn is_entry_point(&self, root: NodeId) -> bool {
        self.graph.is_constructor_list(root)
            || matches!(
                self.graph.global(root).entity,
                Entity::Kernel | Entity::Variable { externally_initialized: true, .. }
            )
    }

    fn visit(&mut self, node: NodeId, pending: &mut Vec<NodeId>) {
        pending.extend(self.graph.successors(node));
        // Which copy an image takes depends on the groups, so all copies count as used.
        pending.extend(&self.copies[node]);

        let Some(definition) = self.graph.definition(node) else {
            if self.graph.is_undefined(node) {
                self.demands.undefined.push(self.use_of(node));
            } else if self.graph.has_body(node) {
                self.visit_body(node);
            }
            return;
        };
        if self.can_stand_in(node, definition) {
            pending.extend(self.graph.references(node));
            self.visit_body(node);
            return;
        }

        if self.graph.has_body(node) {
            self.visit_body(node);
        }
        let first = self.graph.global(definition);
        let reason = if first.is_state() {
            Reason::SharedVariable
        } else if first.entity == Entity::Kernel {
            Reason::Kernel
        } else if first.linkage == Linkage::Weak && self.graph.global(node).is_exported_definition()
        {
            Reason::WeakDefinition
        } else {
            Reason::Call
        };
        self.tie(reason, self.unit_of(node), self.use_of(definition));
    }

    /// Finds where the code of `node` treats a function or a constant as more than its contents.
    fn visit_body(&mut self, node: NodeId) {
        let (global, unit) = (self.graph.global(node), self.unit_of(node));
        if global.calls_indirectly {
            self.indirect_callers.push(self.use_of(node));
        }
        for (mentioned, referent) in Vec::from_iter(self.graph.mentions(node)) {
            let target = self.graph.global(referent);
            let reason = match target.entity {
                Entity::Kernel => Reason::Kernel,
                Entity::Variable { .. } if target.is_shared_memory() => continue,
                Entity::Variable { .. } => Reason::SharedVariable,
                Entity::Function(_) | Entity::Alias => {
                    self.addresses_taken.push(Use { symbol: target.name, unit });
                    Reason::FunctionAddress
                }
            };
            if self.graph.global(mentioned).has_identity || reason == Reason::Kernel {
                self.tie(reason, unit, self.use_of(referent));
            }
        }
    }

    /// A kernel's registers and LDS are budgeted only for the callees in its own image.
    fn tie_function_pointers(&mut self) {
        let callers = std::mem::take(&mut self.indirect_callers);
        let taken = std::mem::take(&mut self.addresses_taken);
        let (Some(first_caller), Some(&first_taken)) = (callers.first(), taken.first()) else {
            return;
        };
        for &address in &taken {
            self.tie(Reason::FunctionPointer, first_caller.unit, address);
        }
        for caller in &callers {
            self.tie(Reason::FunctionPointer, caller.unit, first_taken);
        }
    }

    /// A link takes the alignment of dynamic LDS from its first declaration. Where the declarations
    /// disagree, they must all see the same one as in a link of all units.
    fn tie_dynamic_lds(&mut self) {
        let mut first_users = HashMap::new();
        for node in self.graph.nodes() {
            let alignments = self.graph.alignments(node);
            if self.graph.global(node).is_dynamic_lds() && alignments.start() != alignments.end() {
                let used = self.use_of(node);
                let first =
                    *first_users.entry((used.symbol, self.graph.scope_of(node))).or_insert(used);
                self.tie(Reason::SharedVariable, used.unit, first);
            }
        }
    }

    /// lld keeps some functions that no kernel reaches: exported ones, and those that are named
    /// like a function of the C library. So all that a linked unit refers to must be in its image.
    fn tie_unreached_references(&mut self) {
        let mut needs = vec![Vec::new(); self.units.len()];
        for module in self.graph.modules() {
            let only_for_host = HashSet::<NodeId>::from_iter(self.graph.host_references(module));
            for node in self.graph.nodes_of(module).filter(|node| !only_for_host.contains(node)) {
                if let Some(definition) = self.graph.definition(node)
                    && self.graph.global(node).linkage == Linkage::Undefined
                    && self.graph.scope_of(definition) == self.graph.scope_of(node)
                {
                    needs[self.unit_of(node)].push(self.use_of(definition));
                }
            }
        }

        let mut linked = self.demands.with_entry_points.clone();
        linked.extend((0..self.units.len()).filter(|&unit| needs_image(&self.units[unit])));
        linked.extend(self.demands.ties.iter().flat_map(|tie| [tie.from, tie.to]));
        while let Some(unit) = linked.pop() {
            for needed in std::mem::take(&mut needs[unit]) {
                self.tie(Reason::Call, unit, needed);
                linked.push(needed.unit);
            }
        }
    }

    /// A library that the linker adds may define such a symbol, and nothing is known about it.
    fn tie_users_of_undefined(&mut self) {
        let mut first_users = HashMap::new();
        for used in self.demands.undefined.clone() {
            self.tie(Reason::Undefined, used.unit, *first_users.entry(used.symbol).or_insert(used));
        }
    }
}
