//! Which function may call which in one device link, also through pointers.

use std::collections::HashMap;

use super::device_links::TargetLink;
use crate::device_graph::NodeId;
use crate::format::bitcode::GlobalKind;
use crate::format::cubin::{Cubin, CubinSymbol};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum CallRoute {
    Direct,
    /// nvlink assumes that such a call reaches every function of the same prototype whose address
    /// is taken. LLVM does not even compare the prototypes.
    ThroughPointer,
}

/// The call graph. Its vertices are the nodes of the device graph, followed by one vertex for each
/// prototype. The prototype vertices keep the number of edges linear.
pub(super) struct Calls {
    pub callees: Vec<Vec<usize>>,
    node_count: usize,
}

/// A device link, with the facts that only its cubins provide.
pub(super) struct LinkedCode<'l, 'f> {
    pub link: &'l TargetLink<'f>,
    /// The cubin of each module, indexed by the module's position.
    pub cubins: &'l [Option<Cubin<'f>>],
}

impl<'l, 'f> LinkedCode<'l, 'f> {
    pub fn cubin_symbol(&self, node: NodeId) -> Option<&'l CubinSymbol<'f>> {
        let cubin = self.cubins[self.link.module_of(node)].as_ref()?;
        cubin.symbols.get(self.link.graph.index_in_module(node) as usize)
    }

    pub fn kernels(&self) -> impl Iterator<Item = NodeId> {
        let graph = &self.link.graph;
        graph
            .nodes()
            .filter(|&it| graph.global(it).entity == GlobalKind::Kernel && graph.prevails(it))
    }

    /// Returns the address-taken functions that `node` records, each with a prototype. A cubin
    /// marks the function itself, while bitcode marks the global that takes the address.
    pub fn pointers(&self, node: NodeId) -> Vec<(&'f [u8], NodeId)> {
        let graph = &self.link.graph;
        let mut pointers = Vec::new();
        if let Some(symbol) = self.cubin_symbol(node) {
            pointers.extend(symbol.pointer_prototypes.iter().map(|&prototype| (prototype, node)));
        } else if graph.has_body(node) && !graph.global(node).is_builtin() {
            let mentions = graph.global(node).mentions.iter();
            pointers.extend(mentions.map(|&index| (&[][..], graph.neighbour(node, index))));
        }

        let mut functions = Vec::new();
        for (prototype, target) in pointers {
            if let Some(target) = graph.referent(target)
                && matches!(graph.global(target).entity, GlobalKind::Function(_))
            {
                functions.push((prototype, target));
            }
        }
        functions
    }

    fn indirect_calls(&self, node: NodeId) -> Vec<&'f [u8]> {
        match self.cubin_symbol(node) {
            Some(symbol) => symbol.indirect_calls.clone(),
            None if self.link.graph.global(node).calls_indirectly => vec![&[]],
            None => Vec::new(),
        }
    }
}

impl Calls {
    pub fn new(code: &LinkedCode<'_, '_>) -> Self {
        let graph = &code.link.graph;
        let node_count = graph.node_count();
        let mut callees = vec![Vec::new(); node_count];
        let mut vertex_of_prototype = HashMap::new();
        for (prototype, target) in graph.nodes().flat_map(|node| code.pointers(node)) {
            let vertex = *vertex_of_prototype.entry(prototype).or_insert(callees.len());
            callees.resize(callees.len().max(vertex + 1), Vec::new());
            callees[vertex].push(target.0);
        }

        for node in graph.nodes().filter(|&node| graph.has_body(node)) {
            for &(callee, _) in &graph.global(node).calls {
                callees[node.0]
                    .extend(graph.referent(graph.neighbour(node, callee)).map(|it| it.0));
            }
            for prototype in code.indirect_calls(node) {
                callees[node.0].extend(vertex_of_prototype.get(prototype));
            }
        }
        Self { callees, node_count }
    }

    /// Returns `None` for the vertex of a prototype.
    pub fn node(&self, vertex: usize) -> Option<NodeId> {
        (vertex < self.node_count).then_some(NodeId(vertex))
    }

    /// Whether a walk by `route` may enter `vertex`.
    pub fn is_on(&self, route: CallRoute, vertex: usize) -> bool {
        route == CallRoute::ThroughPointer || vertex < self.node_count
    }

    /// Returns for each vertex the first of `targets` that it reaches.
    pub fn first_reached(&self, targets: &[NodeId], route: CallRoute) -> Vec<Option<NodeId>> {
        let mut callers = vec![Vec::new(); self.callees.len()];
        for (caller, callees) in self.callees.iter().enumerate() {
            for &callee in callees.iter().filter(|&&callee| self.is_on(route, callee)) {
                callers[callee].push(caller);
            }
        }

        let mut reached = vec![None; callers.len()];
        for &target in targets {
            let mut pending = vec![target.0];
            while let Some(vertex) = pending.pop() {
                if reached[vertex].is_none() {
                    reached[vertex] = Some(target);
                    pending.extend(&callers[vertex]);
                }
            }
        }
        reached
    }
}
