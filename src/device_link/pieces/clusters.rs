//! Finds the kernels that must be compiled together.
//!
//! Each piece has private copies of the functions that it calls, and no piece calls into another.
//! Copying goes wrong in two ways: a function's address must be the same everywhere, and LLVM
//! budgets the registers and LDS of an indirect call from the functions of the same module only. A
//! node that takes an address, calls indirectly or cannot be copied is *bound* to one piece, and so
//! is every node that reaches a bound node.

use std::collections::HashMap;

use super::language::Language;
use super::nodes::{is_data, is_only_declared};
use super::tie::PieceJoin;
use crate::device_graph::{DisjointSets, Graph, NodeId, NodeMap, Reason};
use crate::format::bitcode::GlobalKind;

/// The back end numbers the format strings of `printf` calls from 1 in each module, so all callers
/// must be in one piece.
const LOWERED_PRINTF: &[u8] = b"printf";

/// Roots that must be in one piece.
pub(super) struct RootCluster<'f> {
    /// The kernels, and whatever else this piece must define. They are in the order of the link.
    pub roots: Vec<NodeId>,
    /// Why each root but the first is in this cluster.
    pub ties: Vec<PieceJoin<'f>>,
}

/// Why a node is bound, and the symbol that reports name as the cause.
#[derive(Clone, Copy)]
struct JoinCause {
    reason: Reason,
    symbol: NodeId,
}

struct ClusterBuilder<'g, 'f> {
    graph: &'g Graph<'f>,
    language: &'g Language,
    sets: DisjointSets,
    causes: NodeMap<Option<JoinCause>>,
    roots: Vec<NodeId>,
    first_indirect_caller: Option<NodeId>,
    first_constructor_list: Option<NodeId>,
    first_printf: Option<NodeId>,
}

/// Returns the clusters in the order of their first roots.
pub(super) fn clusters_of<'f>(graph: &Graph<'f>, language: &Language) -> Vec<RootCluster<'f>> {
    let roots = graph.modules().flat_map(|module| graph.roots(module));
    let roots = roots.filter_map(|root| graph.definition(root));
    let roots = Vec::from_iter(roots.filter(|&root| !language.is_placed(graph, root)));
    let live = graph.reach(roots.iter().copied());
    let is_indirect_caller =
        |&node: &NodeId| graph.has_body(node) && language.calls_anything(graph, node);

    let mut binder = ClusterBuilder {
        graph,
        language,
        sets: DisjointSets::new(graph.node_count()),
        causes: graph.node_map(None),
        roots,
        first_indirect_caller: live.iter().copied().find(is_indirect_caller),
        first_constructor_list: None,
        first_printf: None,
    };
    for &node in &live {
        binder.bind_directly(node);
    }
    binder.bind_users(&live);
    binder.finish()
}

impl<'f> ClusterBuilder<'_, 'f> {
    /// Puts `node`, and all that reaches it, into the piece of `partner`.
    fn bind(&mut self, node: NodeId, partner: NodeId, reason: Reason, symbol: NodeId) {
        self.sets.unite(node.0, partner.0);
        self.causes[node].get_or_insert(JoinCause { reason, symbol });
    }

    fn bind_directly(&mut self, node: NodeId) {
        let graph = self.graph;
        let global = self.graph.global(node);
        if graph.is_undefined(node) && global.name == LOWERED_PRINTF {
            let first = *self.first_printf.get_or_insert(node);
            self.bind(node, first, Reason::Undefined, node);
        }
        if !graph.has_body(node) {
            return;
        }

        if let Some(first) = self.first_indirect_caller
            && self.language.calls_anything(graph, node)
        {
            self.bind(node, first, Reason::FunctionPointer, node);
        }
        // A kernel is emitted by one piece only, so it cannot be copied like a device function.
        for target in graph.references(node).filter_map(|reference| graph.referent(reference)) {
            if graph.global(target).entity == GlobalKind::Kernel {
                self.bind(node, target, Reason::Kernel, target);
            }
        }

        if graph.is_constructor_list(node) {
            // The back end makes one kernel that runs all constructors, and budgets registers only
            // for the constructors in that kernel's module. LLVM drops a constructor whose variable
            // is only declared.
            let first = *self.first_constructor_list.get_or_insert(node);
            self.bind(node, first, Reason::CannotCopy, node);
            self.define_variables_beside(node);
        } else if global.entity == GlobalKind::Alias {
            // An alias of a variable must be in the module that defines the variable.
            self.define_variables_beside(node);
        } else {
            self.bind_addresses_taken(node);
        }
    }

    fn define_variables_beside(&mut self, node: NodeId) {
        let graph = self.graph;
        for variable in graph.references(node) {
            if graph.prevails(variable) && is_data(graph, variable) {
                self.sets.unite(node.0, variable.0);
                self.roots.extend([node, variable]);
            }
        }
    }

    fn bind_addresses_taken(&mut self, node: NodeId) {
        let graph = self.graph;
        for (mentioned, target) in graph.addresses_taken(node) {
            if self.language.is_callback(graph, node, mentioned) {
                continue;
            }
            // Any indirect call may reach any function whose address is taken.
            if let Some(first) = self.first_indirect_caller {
                self.bind(node, first, Reason::FunctionPointer, target);
            }
            self.bind(node, target, Reason::FunctionAddress, target);
        }
    }

    /// Binds everything that reaches a bound node, by following the edges backwards.
    fn bind_users(&mut self, live: &[NodeId]) {
        let graph = self.graph;
        let mut users: NodeMap<Vec<NodeId>> = graph.node_map(Vec::new());
        for &user in live {
            for used in graph.successors(user) {
                users[used].push(user);
            }
        }

        let mut pending = Vec::from_iter(
            live.iter().filter_map(|&node| self.causes[node].map(|cause| (node, cause))),
        );
        while let Some((node, cause)) = pending.pop() {
            // The users of a writable variable do not see its initializer, so they are not bound.
            // The variable itself is defined beside the functions that it points to.
            if is_only_declared(graph, node) {
                self.roots.push(node);
                continue;
            }
            for &user in &users[node] {
                if self.causes[user].is_none() {
                    pending.push((user, cause));
                }
                self.bind(user, node, cause.reason, cause.symbol);
            }
        }
    }

    fn finish(mut self) -> Vec<RootCluster<'f>> {
        self.roots.sort_unstable();
        self.roots.dedup();

        let mut clusters = Vec::new();
        let mut positions = HashMap::new();
        for &root in &self.roots {
            let position = *positions.entry(self.sets.find(root.0)).or_insert(clusters.len());
            let Some(cluster): Option<&mut RootCluster<'f>> = clusters.get_mut(position) else {
                clusters.push(RootCluster { roots: vec![root], ties: Vec::new() });
                continue;
            };

            // A root that is not bound itself is in the cluster because another node needs it.
            let first = cluster.roots[0];
            let cause = self.causes[root].or(self.causes[first]);
            let cause = cause.unwrap_or(JoinCause { reason: Reason::CannotCopy, symbol: root });
            let [symbol, from, to] =
                [cause.symbol, root, first].map(|node| self.graph.global(node).name);
            cluster.ties.push(PieceJoin { reason: cause.reason, symbol, from, to });
            cluster.roots.push(root);
        }
        clusters
    }
}
