//! Plans the pieces of one AMDGPU code object. This runs no tool.
//!
//! A piece is a set of kernels with private copies of the functions that they call. Each piece is
//! compiled to a relocatable object by itself, and all objects are then linked into one code
//! object, in which every variable exists once.

mod clusters;
mod contents;
mod cost;
mod debug_variables;
mod kernel_names;
mod language;
mod nodes;
mod partition;
#[cfg(test)]
mod tests;
mod tie;

use std::cell::LazyCell;
use std::collections::BTreeSet;

use self::clusters::clusters_of;
use self::contents::contents_of;
pub(crate) use self::contents::{PieceContents, TrimmedModule};
use self::cost::Costs;
pub(super) use self::cost::FUNCTION_OVERHEAD;
pub(crate) use self::kernel_names::KernelNames;
use self::language::Language;
pub(crate) use self::language::is_of_runtime;
use self::nodes::source_name;
use self::partition::partition;
pub(crate) use self::tie::PieceJoin;
use super::functions::{self, FunctionPieces};
use crate::device_graph::{Graph, GraphInput, LinkScope, NodeId, Reason};
use crate::format::bitcode::{GlobalKind, ModuleFacts};
use crate::format::kernel_needs::RegisterFile;
use crate::format::open_ends::OpenEnd;

/// The default size of a piece, in instructions. lld takes under a second for this many, and 0.05 s
/// to start twice.
pub(crate) const DEFAULT_PIECE_SIZE: u64 = 8000;

/// How a link is to be cut.
#[derive(Clone, Copy)]
pub(crate) struct Cutting {
    /// The size to aim for in each piece, in instructions.
    pub piece_size: u64,
    pub function_pieces: FunctionPieces,
}

/// How a piece is to be cut between its functions.
#[derive(Clone, Copy)]
pub(crate) struct ByFunction {
    pub registers: RegisterFile,
    pub piece_size: u64,
    /// Whether the user has asked for function pieces, whatever they cost.
    pub is_forced: bool,
}

pub(crate) struct PiecePlan<'f> {
    graph: Graph<'f>,
    modules: Vec<&'f ModuleFacts<'f>>,
    language: Language,
    is_sliced: bool,
    /// The pieces, of which there is at least one.
    pub pieces: Vec<Piece<'f>>,
    /// The cost of linking all modules in one go.
    pub whole_cost: u64,
}

pub(crate) struct Piece<'f> {
    roots: Vec<NodeId>,
    pub kernels: usize,
    /// The estimated cost of compiling the piece, in instructions.
    pub cost: u64,
    /// The share of `cost` that cannot run in parallel.
    pub serial_cost: u64,
    /// The joins that keep the piece from being cut further.
    pub ties: Vec<PieceJoin<'f>>,
    pub by_function: Option<ByFunction>,
}

impl<'f> PiecePlan<'f> {
    /// Plans the link of `modules`. Without `cutting`, the plan is a single link.
    pub fn new(modules: &[&'f ModuleFacts<'f>], cutting: Option<Cutting>) -> Self {
        let graph = Graph::new(
            modules.iter().map(|module| GraphInput::of_bitcode(module, LinkScope::default())),
        );
        let language = Language::of(&graph, modules);
        let costs = Costs::new(&graph, &language);
        let mut clusters = clusters_of(&graph, &language);

        let roots = Vec::from_iter(clusters.iter().flat_map(|cluster| &cluster.roots).copied());
        let whole_cost = costs.of_link(&graph.reach(roots.iter().copied()));
        let obstacle = cutting.and_then(|_| obstacle(&graph, modules));
        let modules = modules.to_vec();
        let (Some(Cutting { piece_size, function_pieces }), None) = (cutting, obstacle) else {
            let whole = Piece::new(&graph, roots, whole_cost, Vec::from_iter(obstacle));
            return Self {
                graph,
                modules,
                language,
                is_sliced: false,
                pieces: vec![whole],
                whole_cost,
            };
        };

        let registers = functions::supported_registers(&modules);
        let mut pieces = Vec::new();
        for mut part in partition(&graph, &language, &costs, &mut clusters, piece_size) {
            let mut roots = Vec::new();
            for cluster in &clusters[part.clusters] {
                roots.extend(&cluster.roots);
                roots.extend(cluster.roots.iter().flat_map(|&root| language.variables_of(root)));
                part.ties.extend(&cluster.ties);
            }
            let mut piece = Piece::new(&graph, roots, part.cost, part.ties);
            let largest_function = LazyCell::new(|| {
                let nodes = graph.reach(piece.roots.iter().copied()).into_iter();
                nodes.map(|node| costs.of_node(node)).max().unwrap_or(0)
            });
            let gain = || part.cost.saturating_sub(*largest_function);
            if let Some(registers) = registers
                && function_pieces.applies(piece_size, part.cost, gain)
            {
                piece.serial_cost = cost::in_function_pieces(part.cost, *largest_function);
                let is_forced = function_pieces == FunctionPieces::Always;
                piece.by_function = Some(ByFunction { registers, piece_size, is_forced });
            }
            pieces.push(piece);
        }
        let is_sliced = pieces.len() > 1
            || pieces.iter().any(|piece| piece.by_function.is_some())
            || language.is_openmp
            || modules.iter().any(|it| records_positions(it));
        Self { graph, modules, language, is_sliced, pieces, whole_cost }
    }

    /// Whether the image is made from slices. Otherwise lld gets the modules as they are.
    pub fn is_sliced(&self) -> bool {
        self.is_sliced
    }

    /// Returns what each piece takes from the modules.
    pub fn contents(&self) -> Vec<PieceContents<'f>> {
        let roots = Vec::from_iter(self.pieces.iter().map(|piece| piece.roots.clone()));
        contents_of(&self.graph, &self.modules, &self.language, self.kernel_names(), &roots)
    }

    /// Returns what `piece` would take if there were no other piece to define the variables that it
    /// uses. The kernels keep their real names, which error messages show.
    pub fn contents_alone(&self, piece: &Piece<'f>) -> PieceContents<'f> {
        contents_of(
            &self.graph,
            &self.modules,
            &self.language,
            &KernelNames::default(),
            std::slice::from_ref(&piece.roots),
        )
        .pop()
        .unwrap_or_default()
    }

    /// Whether a symbol has two strong definitions, which pieces might never bring together.
    pub fn has_duplicates(&self) -> bool {
        self.graph.duplicates().next().is_some()
    }

    pub fn is_openmp(&self) -> bool {
        self.language.is_openmp
    }

    pub fn kernel_names(&self) -> &KernelNames {
        &self.language.kernel_names
    }

    pub fn has_constructors(&self) -> bool {
        self.modules.iter().any(|module| module.has_constructors())
    }

    pub fn defines_function(&self, name: &[u8]) -> bool {
        let referent = self.graph.first_definition(name).and_then(|node| self.graph.referent(node));
        referent.is_some_and(|node| !self.graph.global(node).is_variable())
    }

    /// Returns the names of the kernels of `piece`.
    pub fn kernels_of(&self, piece: &Piece<'f>) -> Vec<&'f [u8]> {
        let roots = piece.roots.iter().map(|&root| self.graph.global(root));
        roots.filter(|root| root.entity == GlobalKind::Kernel).map(|kernel| kernel.name).collect()
    }

    /// Whether a kernel of `piece` can fail an `assert`.
    pub fn has_assertions(&self, piece: &Piece<'f>) -> bool {
        let reached = self.graph.reach(piece.roots.iter().copied());
        reached.iter().any(|&node| self.graph.global(node).name.starts_with(b"__assert"))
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
    fn new(graph: &Graph<'f>, roots: Vec<NodeId>, cost: u64, ties: Vec<PieceJoin<'f>>) -> Self {
        let kernels = roots.iter().filter(|&&root| graph.global(root).entity == GlobalKind::Kernel);
        Self { kernels: kernels.count(), roots, cost, serial_cost: cost, ties, by_function: None }
    }
}

/// Whether `module` records source positions, and so changes with edits that change no device code.
/// Only its slice stays the same, so such a module is sliced even for a single piece. OpenMP code
/// is too, since its kernel names hold line numbers.
fn records_positions(module: &ModuleFacts<'_>) -> bool {
    module.has_debug_info || module.globals.iter().any(|global| !global.assembly.is_empty())
}

/// Returns the reason, if any, why these modules cannot be cut at all.
fn obstacle<'f>(graph: &Graph<'f>, modules: &[&ModuleFacts<'_>]) -> Option<PieceJoin<'f>> {
    graph.modules().find_map(|module| {
        let cause = match graph.hidden_references(module).or(Language::obstacle(modules[module.0]))
        {
            Some(cause) => cause,
            None if graph.has_unknown_builtins(module) => {
                "LDS or other data that LLVM has laid out"
            }
            None if modules.len() > 1 && modules[module.0].has_opaque_flag => {
                "a module flag that fatsaw cannot compare"
            }
            None => return None,
        };
        let file = source_name(graph, module);
        Some(PieceJoin {
            reason: Reason::Unreadable,
            symbol: cause.as_bytes(),
            from: file,
            to: file,
        })
    })
}
