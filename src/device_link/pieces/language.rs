//! The planner's rules for particular languages. HIP needs none.
//!
//! An OpenMP kernel hands its parallel regions to a device runtime, which is bitcode too. LLVM's
//! optimiser adds calls to that runtime, and edits the environments that belong to each kernel.
//!
//! - Each piece has all `__kmpc_` functions. The optimiser calls them when it turns a kernel from
//!   generic to SPMD mode, and without them the kernel would silently stay in the slower mode.
//! - A kernel's environments stay in its piece, since the optimiser writes the mode there.
//! - Each piece has its own copy of the runtime's LDS, which belongs to one launch. The runtime's
//!   heap and the variables that the host fills in exist once.
//! - The runtime calls only what the same kernel has handed to it, so its indirect calls join no
//!   kernels.

use std::borrow::Cow;
use std::collections::HashMap;

use super::kernel_names::KernelNames;
use crate::device_graph::{Graph, NodeId, NodeMap, Walker};
use crate::format::bitcode::{Global, GlobalKind, ModuleFacts};

/// The prefix of the runtime functions that the compiler and the optimiser call.
const RUNTIME_INTERFACE: &[u8] = b"__kmpc_";
/// How the names of the runtime's helpers begin. A function that a program can replace, such as
/// `malloc`, has none of these prefixes.
const RUNTIME_HELPERS: [&[u8]; 3] = [b"_ZN4ompx", b"_ZN12_GLOBAL__N_1", b"_ZL"];
/// The host finds these variables by the kernel's name and one of these suffixes.
const KERNEL_VARIABLES: [&[u8]; 4] =
    [b"_kernel_environment", b"_dynamic_environment", b"_exec_mode", b"_nested_parallelism"];
/// The optimiser's cost for each OpenMP kernel, on top of the kernel's own instructions.
const OPENMP_KERNEL_COST: u64 = 1000;
/// Older compilers put a copy of the runtime into each module, or are not tested.
const OPENMP_PIECES_SINCE: u32 = 19;

pub(super) struct Language {
    /// Whether any module is OpenMP code. The optimiser may then call any function of the runtime.
    pub is_openmp: bool,
    /// The definitions that every piece gets, whether or not its code refers to them.
    pub in_every_piece: Vec<NodeId>,
    pub kernel_names: KernelNames,
    is_runtime: NodeMap<bool>,
    /// The variables that belong to each kernel.
    kernel_variables: HashMap<NodeId, Vec<NodeId>>,
    is_kernel_variable: NodeMap<bool>,
}

impl Language {
    pub fn of(graph: &Graph<'_>, modules: &[&ModuleFacts<'_>]) -> Self {
        let mut language = Self {
            is_openmp: modules.iter().any(|module| module.is_openmp()),
            in_every_piece: Vec::new(),
            kernel_names: KernelNames::default(),
            is_runtime: graph.node_map(false),
            kernel_variables: HashMap::new(),
            is_kernel_variable: graph.node_map(false),
        };
        if language.is_openmp {
            language.find_runtime(graph);
            language.find_kernels(graph);
        }
        language
    }

    fn find_runtime(&mut self, graph: &Graph<'_>) {
        let definitions = graph.nodes().filter(|&node| graph.prevails(node));
        let is_interface = |&node: &NodeId| graph.global(node).name.starts_with(RUNTIME_INTERFACE);
        let interface = Vec::from_iter(definitions.clone().filter(is_interface));

        let is_helper = |&node: &NodeId| {
            RUNTIME_HELPERS.iter().any(|start| graph.global(node).name.starts_with(start))
        };
        let expand = |node, pending: &mut Vec<NodeId>| {
            pending.extend(graph.successors(node).filter(is_helper))
        };
        for node in Walker::new(graph).walk(interface.iter().copied(), expand) {
            self.is_runtime[node] = true;
        }
        self.in_every_piece = interface;
        self.in_every_piece
            .extend(definitions.filter(|&node| is_merged_by_last_link(graph.global(node))));
    }

    fn find_kernels(&mut self, graph: &Graph<'_>) {
        let is_kernel = |&node: &NodeId| {
            graph.global(node).entity == GlobalKind::Kernel && graph.prevails(node)
        };
        let kernels = Vec::from_iter(graph.nodes().filter(is_kernel));
        for &kernel in &kernels {
            let names = KERNEL_VARIABLES.map(|suffix| [graph.global(kernel).name, suffix].concat());
            for variable in names.iter().filter_map(|name| graph.first_definition(name)) {
                self.is_kernel_variable[variable] = true;
                self.kernel_variables.entry(kernel).or_default().push(variable);
            }
        }
        self.kernel_names =
            KernelNames::new(kernels.iter().map(|&kernel| graph.global(kernel).name));
    }

    /// Returns the reason, if any, why the code of `module` cannot be cut.
    pub fn obstacle(module: &ModuleFacts<'_>) -> Option<&'static str> {
        let is_old = module.major_version().is_some_and(|major| major < OPENMP_PIECES_SINCE);
        (module.is_openmp() && is_old).then_some("OpenMP code of LLVM 18 or older")
    }

    /// Whether the root `node` goes with a kernel or into every piece, and so needs no cluster of
    /// its own.
    pub fn is_placed(&self, graph: &Graph<'_>, node: NodeId) -> bool {
        self.is_kernel_variable[node] || is_merged_by_last_link(graph.global(node))
    }

    pub fn variables_of(&self, kernel: NodeId) -> &[NodeId] {
        self.kernel_variables.get(&kernel).map_or(&[], Vec::as_slice)
    }

    /// Whether `node` has an indirect call that may reach any function. The runtime's indirect
    /// calls do not count: they reach only what the same kernel has passed in, which is in the same
    /// piece.
    pub fn calls_anything(&self, graph: &Graph<'_>, node: NodeId) -> bool {
        graph.global(node).calls_indirectly && !self.is_runtime[node]
    }

    /// Whether the body of `user` only hands the function `mentioned` to the runtime.
    pub fn is_callback(&self, graph: &Graph<'_>, user: NodeId, mentioned: NodeId) -> bool {
        let passed = &graph.global(user).only_passed;
        let index = graph.index_in_module(mentioned);
        let later = &passed[passed.partition_point(|&(argument, _)| argument < index)..];
        let mut callees = later.iter().take_while(|&&(argument, _)| argument == index).peekable();
        let is_interface = |&(_, callee): &(u32, u32)| {
            graph.global(graph.neighbour(user, callee)).name.starts_with(RUNTIME_INTERFACE)
        };
        self.is_openmp && callees.peek().is_some() && callees.all(is_interface)
    }

    /// Whether `node` is runtime code, which the estimate counts as free. Its cost is part of each
    /// kernel's cost instead, so that copying the runtime never prevents a cut.
    pub fn is_free(&self, graph: &Graph<'_>, node: NodeId) -> bool {
        self.is_runtime[node] || (self.is_openmp && graph.global(node).name.starts_with(b"omp_"))
    }

    pub fn kernel_cost(&self) -> u64 {
        if self.is_openmp { OPENMP_KERNEL_COST } else { 0 }
    }

    /// Returns a name for `node` that edits elsewhere in the source do not change.
    pub fn stable_name<'f>(&self, graph: &Graph<'f>, node: NodeId) -> Cow<'f, [u8]> {
        self.kernel_names.stable(graph.global(node).name)
    }
}

/// Whether `global` is a weak variable of the runtime that the host fills in. Each piece defines
/// these variables and the final link merges them. So the optimiser can drop an unused
/// `__llvm_rpc_client`, as it does in a single link.
pub(super) fn is_merged_by_last_link(global: &Global<'_>) -> bool {
    is_of_runtime(global.name) && global.is_state() && global.may_differ
}

/// Whether `name` is that of a variable by which the compiler or the host configures the runtime.
pub(crate) fn is_of_runtime(name: &[u8]) -> bool {
    name.starts_with(b"__omp_rtl_") || name == b"__llvm_rpc_client"
}
