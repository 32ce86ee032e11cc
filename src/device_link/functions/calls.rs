//! The call graph of an optimised module, and the registers and stack that each kernel needs
//! together with all its possible callees.

use crate::Result;
use crate::error::bail;
use crate::format::bitcode::{Global, GlobalKind};
use crate::format::kernel_needs::LaneNeeds;
use crate::text::demangle;

/// A call graph whose nodes are the globals of the module, and one more node that stands for any
/// call through a pointer.
pub(super) struct CallGraph {
    callees: Vec<Vec<usize>>,
    /// Whether a node's own code makes the stack size unbounded.
    is_unbounded: Vec<bool>,
    /// All nodes, each after its direct callees, except within a recursion.
    pub callees_first: Vec<usize>,
}

pub(super) fn is_defined_function(global: &Global<'_>) -> bool {
    matches!(global.entity, GlobalKind::Function(_)) && !global.is_declaration()
}

/// Returns the function or variable that `index` is, or is an alias of.
pub(super) fn referent(globals: &[Global<'_>], index: usize) -> Result<usize> {
    match (globals[index].entity, &globals[index].mentions[..]) {
        (GlobalKind::Alias, &[aliasee])
            if globals[aliasee as usize].entity != GlobalKind::Alias =>
        {
            Ok(aliasee as usize)
        }
        (GlobalKind::Alias, _) => {
            bail!("the alias {} has no single direct target", demangle(globals[index].name))
        }
        _ => Ok(index),
    }
}

impl CallGraph {
    pub fn new(globals: &[Global<'_>]) -> Result<Self> {
        let through_pointer = globals.len();
        let mut callees = vec![Vec::new(); through_pointer + 1];
        for (index, global) in globals.iter().enumerate() {
            for &(callee, _) in &global.calls {
                let callee = referent(globals, callee as usize)?;
                if is_defined_function(&globals[callee]) {
                    callees[index].push(callee);
                } else if !globals[callee].is_builtin() {
                    bail!("it calls {}, which it does not define", demangle(globals[callee].name));
                }
            }
            callees[index].extend(global.calls_indirectly.then_some(through_pointer));

            // The host can hand the address of an exported function to a kernel.
            let mentioned = global.mentions.iter().filter(|_| !global.is_used_list());
            let exported = global.is_exported_definition().then_some(index);
            let taken = mentioned.map(|&it| it as usize).chain(exported);
            callees[through_pointer].extend(taken.filter(|&it| is_defined_function(&globals[it])));
        }
        callees[through_pointer].sort_unstable();
        callees[through_pointer].dedup();

        let is_unbounded = globals.iter().map(|it| it.has_dynamic_alloca).chain([true]).collect();
        let mut graph = Self { callees, is_unbounded, callees_first: Vec::new() };
        graph.sort();
        Ok(graph)
    }

    /// Fills `callees_first` by a depth-first search, and marks recursive calls as unbounded. The
    /// search is iterative, since a deep call chain could overflow the stack.
    fn sort(&mut self) {
        #[derive(Clone, Copy, PartialEq)]
        enum State {
            New,
            OnPath,
            Done,
        }

        let mut states = vec![State::New; self.callees.len()];
        let through_pointer = self.through_pointer();
        for start in 0..self.callees.len() {
            let mut path = Vec::from_iter((states[start] == State::New).then_some((start, 0)));
            while let Some((node, position)) = path.pop() {
                let Some(&callee) = self.callees[node].get(position) else {
                    states[node] = State::Done;
                    self.callees_first.push(node);
                    continue;
                };
                states[node] = State::OnPath;
                path.push((node, position + 1));
                match states[callee] {
                    _ if callee == through_pointer => {}
                    State::New => path.push((callee, 0)),
                    State::OnPath => self.is_unbounded[node] = true,
                    State::Done => {}
                }
            }
        }
    }

    /// Returns the node that calls every function whose address is taken.
    pub fn through_pointer(&self) -> usize {
        self.callees.len() - 1
    }

    pub fn callees(&self, node: usize) -> &[usize] {
        &self.callees[node]
    }

    /// Returns the strongly connected components of the direct calls, with callees first. This is
    /// Kosaraju's algorithm.
    fn cycles(&self) -> Vec<Vec<usize>> {
        let mut callers = vec![Vec::new(); self.callees.len()];
        for (caller, callees) in self.callees.iter().enumerate() {
            callees.iter().for_each(|&callee| callers[callee].push(caller));
        }
        callers[self.through_pointer()].clear();

        let mut cycles = Vec::new();
        let mut is_placed = vec![false; self.callees.len()];
        for &start in self.callees_first.iter().rev() {
            let mut members = Vec::new();
            let mut pending = vec![start];
            while let Some(node) = pending.pop() {
                if !std::mem::replace(&mut is_placed[node], true) {
                    members.push(node);
                    pending.extend(&callers[node]);
                }
            }
            cycles.extend((!members.is_empty()).then_some(members));
        }
        cycles.reverse();
        cycles
    }

    /// Returns the stack size of each node including its callees, where an indirect call takes
    /// `indirect` bytes. A recursion has room for one round through all its functions.
    fn stacks(&self, cycles: &[Vec<usize>], own: &[LaneNeeds], indirect: u64) -> Vec<u64> {
        let mut stacks = vec![0; self.callees.len()];
        for members in cycles {
            let callees = members.iter().flat_map(|&node| &self.callees[node]);
            let depths =
                callees.map(|&it| if it == self.through_pointer() { indirect } else { stacks[it] });
            let frames: u64 = members.iter().map(|&node| own[node].stack).sum();
            let stack = frames + depths.max().unwrap_or(0);
            members.iter().for_each(|&node| stacks[node] = stack);
        }
        stacks
    }

    /// Returns the register and stack needs of each node including all its possible callees. `own`
    /// gives those of a node alone, which are zero for a function that is only copied into its
    /// callers.
    pub fn with_callees(&self, own: impl Fn(usize) -> LaneNeeds) -> Vec<LaneNeeds> {
        let mut all = Vec::from_iter((0..self.callees.len()).map(own));
        let cycles = self.cycles();
        let deepest_target = self.stacks(&cycles, &all, 0)[self.through_pointer()];
        for (node, stack) in self.stacks(&cycles, &all, deepest_target).into_iter().enumerate() {
            // LLVM's own dynamic-stack flag is set for any call into another piece, so it tells
            // nothing.
            all[node] =
                LaneNeeds { stack, has_dynamic_stack: self.is_unbounded[node], ..all[node] };
        }

        // Only a recursion needs more than one round.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &node in &self.callees_first {
                let callees = self.callees[node].iter().map(|&callee| all[callee]);
                let widest = callees.fold(all[node], with_registers_of);
                has_changed |= std::mem::replace(&mut all[node], widest) != widest;
            }
        }
        all
    }
}

/// Returns the needs of `caller`, with room for the registers of `callee`.
pub(super) fn with_registers_of(caller: LaneNeeds, callee: LaneNeeds) -> LaneNeeds {
    LaneNeeds {
        vgprs: caller.vgprs.max(callee.vgprs),
        agprs: caller.agprs.max(callee.agprs),
        sgprs: caller.sgprs.max(callee.sgprs),
        stack: caller.stack,
        has_dynamic_stack: caller.has_dynamic_stack || callee.has_dynamic_stack,
    }
}
