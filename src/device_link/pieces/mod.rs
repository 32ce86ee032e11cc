//! Plans the pieces of one AMDGPU code object. This runs no tool.
//!
//! A piece is a set of kernels with private copies of the functions that they call. Each is
//! compiled to a relocatable object by itself, and all are then linked into one code object, in
//! which every variable exists once.

mod clusters;
mod contents;
mod cost;
mod partition;

use std::collections::BTreeSet;

use self::clusters::clusters_of;
pub(crate) use self::contents::Contents;
use self::contents::contents_of;
use self::cost::Costs;
use self::partition::partition;
use crate::device_graph::{Graph, ModuleId, NodeId, Reason, Scope};
use crate::format::bitcode::{Entity, Module};
use crate::format::open_ends::OpenEnd;

/// In instructions. lld takes under a second for this many, and 0.05 s to start twice.
pub(crate) const DEFAULT_PIECE_SIZE: u64 = 8000;

pub(crate) struct Plan<'f> {
    graph: Graph<'f>,
    /// There is at least one.
    pub pieces: Vec<Piece<'f>>,
    /// The cost of linking all modules in one go.
    pub whole_cost: u64,
}

pub(crate) struct Piece<'f> {
    roots: Vec<NodeId>,
    pub kernels: usize,
    /// In instructions.
    pub cost: u64,
    /// What keeps it from being smaller.
    pub ties: Vec<Tie<'f>>,
}

/// Why the kernels or variables `from` and `to` are in one piece.
#[derive(Clone, Copy)]
pub(crate) struct Tie<'f> {
    pub reason: Reason,
    pub symbol: &'f [u8],
    pub from: &'f [u8],
    pub to: &'f [u8],
}

impl<'f> Plan<'f> {
    /// Plans pieces of about `piece_size` instructions, or without a size one link.
    pub fn new(modules: &[&'f Module<'f>], piece_size: Option<u64>) -> Self {
        let graph = Graph::new(modules.iter().map(|&module| (module, Scope::default())));
        let costs = Costs::new(&graph);
        let mut clusters = clusters_of(&graph);

        let roots = Vec::from_iter(clusters.iter().flat_map(|cluster| &cluster.roots).copied());
        let whole_cost = costs.of_link(&graph.reach(roots.iter().copied()));
        let obstacle = piece_size.and_then(|_| obstacle(&graph));
        let (Some(piece_size), None) = (piece_size, obstacle) else {
            let whole = Piece::new(&graph, roots, whole_cost, Vec::from_iter(obstacle));
            return Self { graph, pieces: vec![whole], whole_cost };
        };

        let mut pieces = Vec::new();
        for mut part in partition(&graph, &costs, &mut clusters, piece_size) {
            let mut roots = Vec::new();
            for cluster in &clusters[part.clusters] {
                roots.extend(&cluster.roots);
                part.ties.extend(&cluster.ties);
            }
            pieces.push(Piece::new(&graph, roots, part.cost, part.ties));
        }
        Self { graph, pieces, whole_cost }
    }

    /// What each piece takes from the modules.
    pub fn contents(&self) -> Vec<Contents<'f>> {
        let roots = Vec::from_iter(self.pieces.iter().map(|piece| piece.roots.clone()));
        contents_of(&self.graph, &roots)
    }

    /// What `piece` would take if there were no other piece to define the variables that it uses.
    pub fn contents_alone(&self, piece: &Piece<'f>) -> Contents<'f> {
        contents_of(&self.graph, std::slice::from_ref(&piece.roots)).pop().unwrap_or_default()
    }

    /// Whether a symbol has two strong definitions, which pieces might never bring together.
    pub fn has_duplicates(&self) -> bool {
        self.graph.duplicates().next().is_some()
    }

    pub fn open_ends(&self) -> BTreeSet<OpenEnd<'f>> {
        self.graph.open_ends()
    }

    /// Whether host code refers to a kernel or variable that none of the modules defines.
    pub fn has_outside_host_references(&self) -> bool {
        let graph = &self.graph;
        let mut references = graph.modules().flat_map(|module| graph.host_references(module));
        references.any(|node| graph.definition(node).is_none())
    }
}

impl<'f> Piece<'f> {
    fn new(graph: &Graph<'f>, roots: Vec<NodeId>, cost: u64, ties: Vec<Tie<'f>>) -> Self {
        let kernels = roots.iter().filter(|&&root| graph.global(root).entity == Entity::Kernel);
        Self { kernels: kernels.count(), roots, cost, ties }
    }
}

/// What makes it unsafe to cut these modules at all, if anything does.
fn obstacle<'f>(graph: &Graph<'f>) -> Option<Tie<'f>> {
    graph.modules().find_map(|module| {
        let cause = match graph.hidden_references(module) {
            Some(cause) => cause,
            None if graph.has_unknown_builtins(module) => {
                "LDS or other data that LLVM has laid out"
            }
            None => return None,
        };
        let file = source_name(graph, module);
        Some(Tie { reason: Reason::Unreadable, symbol: cause.as_bytes(), from: file, to: file })
    })
}

/// Whether `definition` is a variable that outlives a launch, or an alias of one.
fn is_data(graph: &Graph<'_>, definition: NodeId) -> bool {
    let referent = graph.referent(definition).map(|referent| graph.global(referent));
    referent.is_some_and(|it| it.is_variable() && !it.is_shared_memory() && !it.is_builtin())
}

/// Whether `node` is a definition of which all pieces but its owner need only a declaration.
fn is_only_declared(graph: &Graph<'_>, node: NodeId) -> bool {
    let global = graph.global(node);
    // LLVM has no way to show the optimiser an alias without emitting it.
    let is_opaque = global.is_state() || global.entity == Entity::Alias;
    is_opaque && graph.prevails(node) && is_data(graph, node)
}

/// The name of a module's source file. Its folder is left out, as it differs between checkouts.
fn source_name<'f>(graph: &Graph<'f>, module: ModuleId) -> &'f [u8] {
    graph.facts(module).source_file.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}
