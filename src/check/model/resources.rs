//! Where the device links of some modules would exceed what a GPU has: registers, shared memory and
//! constant memory. Modules are given by their positions.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

pub(in crate::check) use super::calls::CallRoute;
use super::calls::{Calls, LinkedCode};
use super::device_links::{TargetLink, UnlinkedModule};
use super::part::LinkInput;
use crate::device_graph::{Graph, NodeId};
use crate::format::bitcode::{CONSTANT_ADDRESS_SPACE, Global, GlobalKind, Linkage};
use crate::format::cubin::Cubin;
use crate::inventory::registration::host_references::HostReferences;
use crate::{Format, parallel};

const KIB: u64 = 1024;
pub(in crate::check) const CONSTANT_BANK_SIZE: u64 = 64 * KIB;

/// Adding up the shared memory of each kernel could take quadratic time, so it stops after this
/// many steps for each node of the graph.
const STEPS_FOR_EACH_NODE: usize = 1024;

/// How many of a kernel's variables are remembered.
const MOST_VARIABLES: usize = 8;

#[derive(Default)]
pub(in crate::check) struct ResourceExcesses {
    pub registers: Vec<RegisterExcess>,
    pub shared_memory: Vec<SharedExcess>,
    /// The banks that overflow if nothing is dropped.
    pub constant_banks: Vec<ConstantBank>,
    /// The cubins that do not say what their functions call.
    pub hidden_calls: Vec<usize>,
    /// The modules with a kernel whose shared memory is not known.
    pub unknown_shared_memory: Vec<usize>,
}

/// A function or a variable, with its registers or its bytes.
pub(in crate::check) struct Consumer {
    pub module: usize,
    pub name: Vec<u8>,
    pub amount: u64,
}

/// A kernel that needs more than it may have.
pub(in crate::check) struct Excess {
    /// The kernel, whose amount includes everything that it calls.
    pub kernel: Consumer,
    pub limit: u64,
    pub route: CallRoute,
    /// Host code uses the kernel, or uses another kernel that launches it. Only cubins record this.
    pub is_used: bool,
}

pub(in crate::check) struct RegisterExcess {
    pub excess: Excess,
    pub callee: Consumer,
}

pub(in crate::check) struct SharedExcess {
    pub excess: Excess,
    /// The kernel's largest shared variables, in descending order of size.
    pub variables: Vec<Consumer>,
}

pub(in crate::check) struct ConstantBank {
    /// A module that is compiled for the bank's target.
    pub module: usize,
    /// The variables in the bank, in descending order of size.
    pub variables: Vec<(Consumer, KernelUse)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::check) enum KernelUse {
    /// Host code uses the variable, directly or through a kernel.
    Certain,
    /// A function whose address is taken uses the variable, or bitcode that is yet to be optimised
    /// does.
    Possible,
    Unused,
}

/// One device link under examination. `calls` and `used` are lazy, since most links need neither.
struct Survey<'s, 'f> {
    all: &'s [UnlinkedModule<'s>],
    code: &'s LinkedCode<'s, 'f>,
    graph: &'s Graph<'f>,
    calls: LazyCell<Calls, Box<dyn FnOnce() -> Calls + 's>>,
    used: LazyCell<HashSet<NodeId>, Box<dyn FnOnce() -> HashSet<NodeId> + 's>>,
}

impl ResourceExcesses {
    pub(super) fn find<'p>(
        parts: &[&'p LinkInput<'p>],
        all: &[UnlinkedModule<'_>],
        links: &[TargetLink<'_>],
    ) -> Self {
        // A damaged cubin is already recorded as a gap of the modules.
        let cubins = parallel::map(all, |module| match module.image.format {
            Format::Cubin => Cubin::parse(&module.data).ok(),
            _ => None,
        });
        let mut found = Self::default();
        for (position, cubin) in cubins.iter().enumerate() {
            if cubin.as_ref().is_some_and(|cubin| cubin.hides_calls) {
                found.hidden_calls.push(position);
            }
        }

        let host =
            LazyCell::new(|| HostReferences::of(parts.iter().filter_map(|it| it.inventory.elf())));
        for link in links {
            let code = LinkedCode { link, cubins: &cubins };
            let survey = Survey {
                all,
                code: &code,
                graph: &link.graph,
                calls: LazyCell::new(Box::new(|| Calls::new(&code))),
                used: LazyCell::new(Box::new(|| used_by_host(&link.graph, &host))),
            };
            found.registers.extend(survey.register_excesses());
            survey.add_shared_excesses(&mut found);
            found.constant_banks.extend(survey.full_constant_bank());
        }
        found
    }
}

fn used_by_host(graph: &Graph<'_>, host: &HostReferences<'_>) -> HashSet<NodeId> {
    let named = graph.nodes().filter(|&node| host.contains(graph.global(node).name));
    HashSet::from_iter(graph.reach(named))
}

fn is_in_constant_bank(global: &Global<'_>) -> bool {
    matches!(global.entity, GlobalKind::Variable { address_space: CONSTANT_ADDRESS_SPACE, .. })
}

pub(in crate::check) fn total(amounts: impl IntoIterator<Item = u64>) -> u64 {
    amounts.into_iter().fold(0, u64::saturating_add)
}

impl Survey<'_, '_> {
    /// Returns the link's kernels, except those of modules that stand in for a missing target.
    fn kernels(&self) -> Vec<NodeId> {
        let link = self.code.link;
        let mut kernels = Vec::from_iter(self.code.kernels());
        kernels.retain(|&kernel| self.all[link.module_of(kernel)].image.target == *link.target);
        kernels
    }

    fn consumer(&self, node: NodeId, amount: u64) -> Consumer {
        let name = self.graph.global(node).name.to_vec();
        Consumer { module: self.code.link.module_of(node), name, amount }
    }

    fn excess(&self, kernel: NodeId, need: u64, limit: u64, route: CallRoute) -> Excess {
        let is_used = self.used.contains(&kernel);
        Excess { kernel: self.consumer(kernel, need), limit, route, is_used }
    }

    fn bytes(&self, node: NodeId) -> u64 {
        self.graph.global(node).bytes.unwrap_or(0)
    }

    /// Returns the register count of each function. Of several weak definitions, nvlink takes the
    /// one with the fewest registers.
    fn registers_of_functions(&self) -> HashMap<NodeId, u64> {
        let mut counts = HashMap::new();
        let mut fewest = HashMap::new();
        for node in self.graph.nodes() {
            let Some(symbol) = self.code.cubin_symbol(node) else { continue };
            let global = self.graph.global(node);
            let registers = u64::from(symbol.registers);
            if matches!(global.entity, GlobalKind::Function(_)) && !global.is_declaration() {
                counts.insert(node, registers);
                if global.linkage == Linkage::Weak {
                    let least = fewest.entry(global.name).or_insert(registers);
                    *least = registers.min(*least);
                }
            }
        }
        for (&node, registers) in &mut counts {
            let global = self.graph.global(node);
            if global.linkage == Linkage::Weak {
                *registers = fewest[global.name];
            }
        }
        counts
    }

    fn register_excesses(&self) -> Vec<RegisterExcess> {
        let registers = self.registers_of_functions();
        let Some(&most) = registers.values().max() else { return Vec::new() };
        let mut limited = Vec::new();
        for kernel in self.kernels() {
            if let Some(limit) = self.code.cubin_symbol(kernel).and_then(|it| it.register_limit)
                && u64::from(limit) < most
            {
                limited.push((kernel, u64::from(limit)));
            }
        }
        if limited.is_empty() {
            return Vec::new();
        }

        let mut functions = Vec::from_iter(registers.keys().copied());
        functions.sort_unstable_by_key(|node| (Reverse(registers[node]), *node));
        let heaviest = [CallRoute::Direct, CallRoute::ThroughPointer]
            .map(|route| (route, self.calls.first_reached(&functions, route)));

        let mut found = Vec::new();
        for (kernel, limit) in limited {
            for (route, callees) in &heaviest {
                let Some(callee) = callees[kernel.0] else { continue };
                let need = registers[&callee];
                if need > limit {
                    let excess = self.excess(kernel, need, limit, *route);
                    found.push(RegisterExcess { excess, callee: self.consumer(callee, need) });
                    break;
                }
            }
        }
        found
    }

    /// Returns the shared variables that the body of `function` names.
    fn shared_variables(&self, function: NodeId) -> impl Iterator<Item = NodeId> {
        let targets = self.graph.references(function).filter_map(|it| self.graph.referent(it));
        targets.filter(|&target| self.graph.global(target).is_shared_memory())
    }

    fn add_shared_excesses(&self, found: &mut ResourceExcesses) {
        let Some(limit) = self.code.link.target.shared_memory_limit() else { return };
        let mut of_functions = HashSet::new();
        for node in self.graph.nodes() {
            if matches!(self.graph.global(node).entity, GlobalKind::Function(_)) {
                of_functions.extend(self.shared_variables(node));
            }
        }
        let in_functions = total(of_functions.iter().map(|&node| self.bytes(node)));

        let mut steps_left = self.graph.node_count().saturating_mul(STEPS_FOR_EACH_NODE);
        for kernel in self.kernels() {
            let module = self.code.link.module_of(kernel);
            let own = total(self.shared_variables(kernel).map(|node| self.bytes(node)));
            if own.saturating_add(in_functions) <= limit {
                continue;
            }
            for route in [CallRoute::Direct, CallRoute::ThroughPointer] {
                let Some(variables) = self.shared_memory_of(kernel, route, &mut steps_left) else {
                    found.unknown_shared_memory.push(module);
                    break;
                };
                let need = total(variables.iter().map(|&node| self.bytes(node)));
                if need > limit {
                    let largest = variables.into_iter().take(MOST_VARIABLES);
                    found.shared_memory.push(SharedExcess {
                        excess: self.excess(kernel, need, limit, route),
                        variables: largest.map(|it| self.consumer(it, self.bytes(it))).collect(),
                    });
                    break;
                }
            }
        }

        for node in self.graph.nodes().filter(|&node| self.graph.prevails(node)) {
            if self.graph.global(node).is_shared_memory() && self.graph.global(node).bytes.is_none()
            {
                found.unknown_shared_memory.push(self.code.link.module_of(node));
            }
        }
    }

    /// Returns the shared variables that `kernel` reaches, the largest first, or `None` if the
    /// steps run out.
    fn shared_memory_of(
        &self,
        kernel: NodeId,
        route: CallRoute,
        steps_left: &mut usize,
    ) -> Option<Vec<NodeId>> {
        let mut pending = vec![kernel.0];
        let mut seen = HashSet::new();
        let mut variables = Vec::new();
        while let Some(vertex) = pending.pop() {
            if !self.calls.is_on(route, vertex) || !seen.insert(vertex) {
                continue;
            }
            *steps_left = steps_left.checked_sub(1 + self.calls.callees[vertex].len())?;
            pending.extend(&self.calls.callees[vertex]);
            if let Some(function) = self.calls.node(vertex) {
                *steps_left = steps_left.checked_sub(self.graph.global(function).mentions.len())?;
                variables.extend(self.shared_variables(function));
            }
        }
        Some(self.distinct_by_size(variables))
    }

    /// Sorts `variables` with the largest first, and drops duplicates. The graph lets each file
    /// keep its own copy of a weak variable, but a link keeps only one copy.
    fn distinct_by_size(&self, mut variables: Vec<NodeId>) -> Vec<NodeId> {
        variables.sort_unstable_by_key(|&node| (Reverse(self.bytes(node)), node));
        variables.dedup();
        let mut names = HashSet::new();
        variables.retain(|&node| {
            let global = self.graph.global(node);
            global.linkage == Linkage::Local || names.insert(global.name)
        });
        variables
    }

    /// Returns the constant bank if its variables overflow it. Only NVIDIA's GPUs have such a bank,
    /// since AMD GPUs read constants from ordinary memory.
    fn full_constant_bank(&self) -> Option<ConstantBank> {
        let link = self.code.link;
        let graph = self.graph;
        if !link.target.processor().starts_with("sm_") {
            return None;
        }
        let defined = graph.nodes().filter(|&node| graph.prevails(node));
        let variables = defined.filter(|&node| is_in_constant_bank(graph.global(node))).collect();
        let variables = self.distinct_by_size(variables);
        if total(variables.iter().map(|&node| self.bytes(node))) <= CONSTANT_BANK_SIZE {
            return None;
        }

        let mut roots = link.roots(self.all, |module| module.image.format == Format::Bitcode);
        roots.extend(graph.nodes().flat_map(|node| self.code.pointers(node)).map(|it| it.1));
        let possible: HashSet<NodeId> = HashSet::from_iter(graph.reach(roots));

        let mut bank = ConstantBank {
            module: link.modules(self.all, |_| true).first().map(|&id| link.position_of(id))?,
            variables: Vec::new(),
        };
        for node in variables {
            let usage = if self.used.contains(&node) {
                KernelUse::Certain
            } else if possible.contains(&node) {
                KernelUse::Possible
            } else {
                KernelUse::Unused
            };
            bank.variables.push((self.consumer(node, self.bytes(node)), usage));
        }
        Some(bank)
    }
}
