//! An estimate of what code costs to compile, in instructions after inlining. lld compiles about
//! 10,000 of them in a second.

use super::language::Language;
use crate::device_graph::{Graph, NodeId, NodeMap};
use crate::format::bitcode::{GlobalKind, Inlining};

/// LLVM inlines functions of about this size on AMD GPUs.
const LARGEST_INLINED: u64 = 500;
/// A function that is inlined everywhere is still read and optimised once, which costs less than
/// compiling it by this factor.
const INLINED_DISCOUNT: u64 = 8;
/// What it costs to take a function through the back end, however short it is.
pub(crate) const FUNCTION_OVERHEAD: u64 = 25;
/// How many elements of an initializer lld reads in the time of one instruction. Only one piece
/// emits them.
const ELEMENTS_PER_INSTRUCTION: u64 = 500;
/// How many bytes of a module's types and constants lld reads in the time of one instruction.
const TABLE_BYTES_PER_INSTRUCTION: u64 = 1000;
/// The optimiser takes this fraction of the time of a piece that has large functions.
const OPTIMISER_DIVISOR: u64 = 6;

#[derive(Clone, Copy, Default)]
struct Size {
    /// The instruction count, including all callees that are inlined into the function.
    instructions: u64,
    is_inlined: bool,
}

pub(super) struct Costs<'g, 'f> {
    graph: &'g Graph<'f>,
    language: &'g Language,
    sizes: NodeMap<Size>,
    /// A function whose address is taken is emitted out of line, even if its callers inline it.
    is_address_taken: NodeMap<bool>,
}

enum Visit {
    Enter(NodeId),
    Leave(NodeId),
}

impl<'g, 'f> Costs<'g, 'f> {
    pub fn new(graph: &'g Graph<'f>, language: &'g Language) -> Self {
        let mut is_address_taken = graph.node_map(false);
        // OpenMP passes the address of each outlined region to its runtime, but the optimiser
        // inlines both, so these addresses do not count.
        for node in graph.nodes().filter(|_| !language.is_openmp) {
            graph.addresses_taken(node).for_each(|(_, target)| is_address_taken[target] = true);
        }
        let sizes = graph.node_map(Size::default());
        let mut costs = Self { graph, language, sizes, is_address_taken };

        // Callees are sized first. The walk is iterative, since a deep call chain could overflow
        // the stack.
        let mut is_entered = graph.node_map(false);
        let mut pending: Vec<Visit> = graph.nodes().map(Visit::Enter).collect();
        while let Some(visit) = pending.pop() {
            match visit {
                Visit::Enter(node) if !is_entered[node] && graph.has_body(node) => {
                    is_entered[node] = true;
                    pending.push(Visit::Leave(node));
                    pending.extend(callees(graph, node).map(|(callee, _)| Visit::Enter(callee)));
                }
                Visit::Enter(_) => {}
                Visit::Leave(node) => costs.sizes[node] = costs.size_after_inlining(node),
            }
        }
        costs
    }

    fn size_after_inlining(&self, node: NodeId) -> Size {
        if self.language.is_free(self.graph, node) {
            return Size::default();
        }
        let global = self.graph.global(node);
        let mut instructions = global.size;
        for (callee, call_sites) in callees(self.graph, node) {
            let callee = self.sizes[callee];
            if callee.is_inlined {
                instructions = instructions.saturating_add(callee.instructions * call_sites);
            }
        }

        let is_inlined = match global.entity {
            GlobalKind::Function(Inlining::Always) => true,
            GlobalKind::Function(Inlining::IfSmall) => instructions <= LARGEST_INLINED,
            _ => false,
        };
        // Inlining can grow code exponentially, and sums of instruction counts must not overflow.
        Size { instructions: instructions.min(u32::MAX.into()), is_inlined }
    }

    /// Returns the cost that `node` adds to a link. A function that is inlined counts in its
    /// callers.
    pub fn of_node(&self, node: NodeId) -> u64 {
        let global = self.graph.global(node);
        let size = self.sizes[node];
        if !self.graph.has_body(node) || self.language.is_free(self.graph, node) {
            0
        } else if global.is_variable() {
            global.size.div_ceil(ELEMENTS_PER_INSTRUCTION)
        } else if global.entity == GlobalKind::Kernel {
            size.instructions + FUNCTION_OVERHEAD + self.language.kernel_cost()
        } else if size.is_inlined && !self.is_address_taken[node] {
            global.size.div_ceil(INLINED_DISCOUNT)
        } else {
            size.instructions + FUNCTION_OVERHEAD
        }
    }

    /// Returns the cost of a link that holds `nodes`, including the cost of reading their modules.
    pub fn of_link(&self, nodes: &[NodeId]) -> u64 {
        let mut modules = Vec::from_iter(nodes.iter().map(|&node| self.graph.module_of(node)));
        modules.sort_unstable();
        modules.dedup();
        let tables: u64 = modules.iter().map(|&module| self.graph.input(module).table_size).sum();
        let code: u64 = nodes.iter().map(|&node| self.of_node(node)).sum();
        code + tables / TABLE_BYTES_PER_INSTRUCTION
    }
}

/// Returns the cost of the longest chain of jobs when a piece is cut by function: optimising the
/// whole piece, and then generating code for its largest function.
pub(super) fn in_function_pieces(piece: u64, largest_function: u64) -> u64 {
    piece / OPTIMISER_DIVISOR + (largest_function - largest_function / OPTIMISER_DIVISOR)
}

/// Returns each function that `caller` calls directly, with the number of call sites.
fn callees(graph: &Graph<'_>, caller: NodeId) -> impl Iterator<Item = (NodeId, u64)> {
    graph.global(caller).calls.iter().filter_map(move |&(callee, call_sites)| {
        Some((graph.referent(graph.neighbour(caller, callee))?, call_sites.into()))
    })
}
