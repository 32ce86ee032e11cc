//! Walks the bitcode for one device from its entry points, to find which units need each other.

use std::collections::{HashMap, HashSet};

use super::ties::{Demands, UnitId, UnitJoin, Use, with_ids};
use crate::Result;
use crate::device_graph::{Graph, GraphInput, LinkScope, NodeId, NodeMap, Reason, Walker};
use crate::error::bail;
use crate::format::bitcode::{GlobalKind, Linkage};
use crate::rdc::device::Device;
use crate::rdc::unit::Unit;
use crate::text::demangle;

pub(super) fn demands_of<'f>(units: &'f [Unit<'f>], device: &Device) -> Result<Demands<'f>> {
    let mut analysis = Analysis::new(units, device);
    analysis.refuse_duplicates()?;

    analysis.find_unreadable();
    analysis.find_copies();
    analysis.walk_from_roots();

    analysis.tie_function_pointers();
    analysis.tie_users_of_undefined();
    analysis.tie_dynamic_lds();
    analysis.tie_unreached_references();
    Ok(analysis.demands)
}

/// Returns the units that need an image whatever the walk finds. Code that is not bitcode is among
/// them, since only a linker can link it or refuse it.
pub(super) fn always_linked<'f>(units: &'f [Unit<'f>]) -> impl Iterator<Item = UnitId> {
    with_ids(units).filter(|(_, unit)| unit.registers || !unit.is_all_bitcode()).map(|(id, _)| id)
}

struct Analysis<'f> {
    units: &'f [Unit<'f>],
    graph: Graph<'f>,
    /// The unit of each module of the graph.
    unit_of_module: Vec<UnitId>,
    /// For each prevailing definition, the weak definitions of the same symbol that other units may
    /// keep instead.
    copies: NodeMap<Vec<NodeId>>,
    indirect_callers: Vec<Use<'f>>,
    addresses_taken: Vec<Use<'f>>,
    demands: Demands<'f>,
}

impl<'f> Analysis<'f> {
    fn new(units: &'f [Unit<'f>], device: &Device) -> Self {
        // Units of different flavours never share an image, so each prefers definitions of its own.
        let mut modules = Vec::new();
        let mut unit_of_module = Vec::new();
        let mut first_of_flavour = HashMap::new();
        for (id, unit) in with_ids(units) {
            let scope = LinkScope(*first_of_flavour.entry(unit.flavour).or_insert(id.0));
            for module in unit.parts_for(device).into_iter().flat_map(|part| &part.bitcode) {
                modules.push(GraphInput::of_bitcode(module, scope));
                unit_of_module.push(id);
            }
        }

        let graph = Graph::new(modules);
        Self {
            units,
            copies: graph.node_map(Vec::new()),
            graph,
            unit_of_module,
            indirect_callers: Vec::new(),
            addresses_taken: Vec::new(),
            demands: Demands::default(),
        }
    }

    fn refuse_duplicates(&self) -> Result<()> {
        if let Some(&[first, second, ..]) = self.graph.duplicates().next() {
            bail!(
                "the device symbol {} is defined by both {} and {}; remove one definition, or \
                 make both inline or static",
                demangle(self.graph.global(first).name),
                self.units[self.unit_of(first)].label(),
                self.units[self.unit_of(second)].label()
            );
        }
        Ok(())
    }

    fn walk_from_roots(&mut self) {
        let mut roots = Vec::new();
        for module in self.graph.modules() {
            let of_module = self.graph.roots(module);
            if of_module.iter().any(|&root| self.is_entry_point(root)) {
                self.demands.with_entry_points.push(self.unit_of_module[module.0]);
            }
            roots.extend(of_module);
        }
        Walker::new(&self.graph).walk(roots, |node, pending| self.visit(node, pending));
    }

    fn unit_of(&self, node: NodeId) -> UnitId {
        self.unit_of_module[self.graph.module_of(node).0]
    }

    fn use_of(&self, node: NodeId) -> Use<'f> {
        Use { symbol: self.graph.global(node).name, unit: self.unit_of(node) }
    }

    fn tie(&mut self, reason: Reason, from: UnitId, to: Use<'f>) {
        if from != to.unit {
            self.demands.ties.push(UnitJoin { reason, symbol: to.symbol, from, to: to.unit });
        }
    }

    fn find_unreadable(&mut self) {
        let not_bitcode = with_ids(self.units)
            .filter(|(_, unit)| !unit.is_all_bitcode())
            .map(|(id, _)| (id, "device code that is not bitcode"));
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
                GlobalKind::Kernel | GlobalKind::Variable { externally_initialized: true, .. }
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
        let reason = self.reason_to_share(node, definition);
        self.tie(reason, self.unit_of(node), self.use_of(definition));
    }

    /// Says why `node` must be in the image of the `definition` that it resolves to.
    fn reason_to_share(&self, node: NodeId, definition: NodeId) -> Reason {
        let own = self.graph.global(node);
        let prevailing = self.graph.global(definition);
        if prevailing.is_state() {
            Reason::SharedVariable
        } else if prevailing.entity == GlobalKind::Kernel {
            Reason::Kernel
        } else if prevailing.linkage == Linkage::Weak && own.is_exported_definition() {
            Reason::WeakDefinition
        } else {
            Reason::Call
        }
    }

    /// Finds where the code of `node` depends on the address of a function or a variable, or calls
    /// indirectly.
    fn visit_body(&mut self, node: NodeId) {
        let global = self.graph.global(node);
        let unit = self.unit_of(node);
        if global.calls_indirectly {
            self.indirect_callers.push(self.use_of(node));
        }
        for (mentioned, referent) in Vec::from_iter(self.graph.mentions(node)) {
            let target = self.graph.global(referent);
            let reason = match target.entity {
                GlobalKind::Kernel => Reason::Kernel,
                GlobalKind::Variable { .. } if target.is_shared_memory() => continue,
                GlobalKind::Variable { .. } => Reason::SharedVariable,
                GlobalKind::Function(_) | GlobalKind::Alias => {
                    self.addresses_taken.push(Use { symbol: target.name, unit });
                    Reason::FunctionAddress
                }
            };
            if self.graph.global(mentioned).has_identity || reason == Reason::Kernel {
                self.tie(reason, unit, self.use_of(referent));
            }
        }
    }

    /// Joins all units that call indirectly with all that take a function's address, since a
    /// kernel's registers and LDS are budgeted only for the callees in its own image.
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

    /// Joins the units whose declarations of dynamic LDS disagree on its alignment. A link takes
    /// the alignment from the first declaration, so these units must see the same first declaration
    /// as in a link of all units.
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

    /// Joins each linked unit with all units that it refers to. lld keeps some functions that no
    /// kernel reaches: exported ones, and those that are named like a function of the C library.
    /// Their references must resolve too.
    fn tie_unreached_references(&mut self) {
        let mut needs = vec![Vec::new(); self.units.len()];
        for module in self.graph.modules() {
            let only_for_host = HashSet::<NodeId>::from_iter(self.graph.host_references(module));
            for node in self.graph.nodes_of(module).filter(|node| !only_for_host.contains(node)) {
                if let Some(definition) = self.graph.definition(node)
                    && self.graph.global(node).linkage == Linkage::Undefined
                    && self.graph.scope_of(definition) == self.graph.scope_of(node)
                {
                    needs[self.unit_of(node).0].push(self.use_of(definition));
                }
            }
        }

        let mut linked = self.demands.with_entry_points.clone();
        linked.extend(always_linked(self.units));
        linked.extend(self.demands.ties.iter().flat_map(|tie| [tie.from, tie.to]));
        while let Some(unit) = linked.pop() {
            for needed in std::mem::take(&mut needs[unit.0]) {
                self.tie(Reason::Call, unit, needed);
                linked.push(needed.unit);
            }
        }
    }

    /// Joins all users of each undefined symbol. A library that the linker adds may define the
    /// symbol, and it could be a variable, which must exist only once.
    fn tie_users_of_undefined(&mut self) {
        let mut first_users = HashMap::new();
        for used in self.demands.undefined.clone() {
            let first = *first_users.entry(used.symbol).or_insert(used);
            self.tie(Reason::Undefined, used.unit, first);
        }
    }
}
