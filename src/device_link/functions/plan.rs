//! Cuts one optimised module into function pieces. This runs no tool.
//!
//! A *unit* is a kernel or a function that exactly one piece defines. All other functions are
//! copied to their callers. The variables have one piece of their own.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::calls::{CallGraph, is_defined_function, referent};
use crate::Result;
use crate::device_graph::ModuleId;
use crate::device_link::pieces::{FUNCTION_OVERHEAD, PieceContents, TrimmedModule};
use crate::error::bail;
use crate::format::bitcode::{
    DebugShare, Global, GlobalForm, GlobalKind, Kept, Linkage, ModuleFacts, Visibility,
};
use crate::text::demangle;

/// A function is copied if it costs less than this fraction of a piece, with the callees that it
/// brings along.
const COPY_DIVISOR: u64 = 16;
/// A function keeps the callees that only it calls, as long as they cost no more than this many
/// pieces together with it. LLVM then knows which registers they clobber, and spills fewer.
const MOST_PIECES_OF_ONE_UNIT: u64 = 3;
/// With their copies, the pieces may have this many times the code of the module.
const MOST_WORK_FACTOR: u64 = 2;
/// Strings and the like are copied up to this many bytes, since edits renumber their names.
const LARGEST_COPIED_CONSTANT: u64 = 1024;

pub(super) struct FunctionPlan {
    pub pieces: Vec<FunctionPiece>,
    pub calls: CallGraph,
    /// The symbols that only these pieces share, and that were local in the module.
    pub private_symbols: HashSet<Vec<u8>>,
}

pub(super) struct FunctionPiece {
    pub contents: Arc<PieceContents<'static>>,
    pub units: Vec<FunctionUnit>,
    /// The estimated cost of compiling the function piece, in instructions.
    pub cost: u64,
}

pub(super) struct FunctionUnit {
    /// The unit's node in the call graph.
    pub node: usize,
    pub name: Vec<u8>,
    pub is_kernel: bool,
}

struct Planner<'p> {
    globals: &'p [Global<'p>],
    calls: &'p CallGraph,
    /// The symbols of this module that the other pieces of the link or the host need.
    exports: &'p HashSet<&'p [u8]>,
    piece_size: u64,
    /// Whether exactly one piece defines a global.
    is_owned: Vec<bool>,
    /// For each function, its cost including the callees that are not units.
    costs: Vec<u64>,
}

impl FunctionPlan {
    /// Plans the function pieces. An error says why the module has to be compiled as a whole.
    pub fn new(
        module: &ModuleFacts<'_>,
        exports: &HashSet<&[u8]>,
        piece_size: u64,
    ) -> Result<Self> {
        check(module)?;
        let globals = &module.globals[..];
        let calls = CallGraph::new(globals)?;
        let is_owned = globals.iter().map(is_always_owned).collect();
        let costs = vec![0; globals.len()];
        let mut planner = Planner { globals, calls: &calls, exports, piece_size, is_owned, costs };
        planner.choose_units();

        let mut aliases = vec![Vec::new(); globals.len()];
        let mut data = Vec::new();
        for index in (0..globals.len()).filter(|&index| planner.is_owned[index]) {
            match referent(globals, index)? {
                target if globals[target].is_variable() => data.push(index),
                target if target != index => aliases[target].push(index),
                _ => {}
            }
        }

        let mut pieces = vec![planner.piece(&[], data)];
        for units in planner.pack_units() {
            let aliases = units.iter().flat_map(|&unit| &aliases[unit]).copied();
            pieces.push(planner.piece(&units, aliases.collect()));
        }
        let private = (0..globals.len()).filter(|&index| planner.is_private(index));
        let private_symbols = private.map(|index| planner.name(index)).collect();
        Ok(Self { pieces, private_symbols, calls })
    }

    /// Whether copies make the pieces too costly, as when many small functions have many callers
    /// each and so are copied into most pieces.
    pub fn has_too_many_copies(&self, module: &ModuleFacts<'_>) -> bool {
        let cost_of = |global: &Global<'_>| {
            if is_defined_function(global) { global.size + FUNCTION_OVERHEAD } else { 0 }
        };
        let kept = self.pieces.iter().flat_map(|piece| &piece.contents.modules[0].kept);
        let compiled = kept.filter(|it| it.form == GlobalForm::Unchanged);
        let work: u64 = compiled.map(|it| cost_of(&module.globals[it.index as usize])).sum();
        work > MOST_WORK_FACTOR * module.globals.iter().map(cost_of).sum::<u64>()
    }
}

fn check(module: &ModuleFacts<'_>) -> Result<()> {
    if let Some(cause) = module.unreadable {
        bail!("it has {cause}");
    }
    for global in &module.globals {
        let mentioned = || global.mentions.iter().map(|&it| &module.globals[it as usize]);
        // Each piece would give such a variable an address of its own.
        let is_unplaced_lds = |it: &Global<'_>| it.is_shared_memory() && !it.is_builtin();
        if is_defined_function(global) && mentioned().any(is_unplaced_lds) {
            bail!("LLVM has not laid out the LDS of {}", demangle(global.name));
        }
        // Clang makes local kernels of the constructors that `-fgpu-allow-device-init` allows.
        if global.entity == GlobalKind::Kernel && global.linkage == Linkage::Local {
            bail!("{} is a kernel that device code calls", demangle(global.name));
        }
        let is_odd_body = global.linkage == Linkage::AvailableExternally && !global.is_variable();
        if is_odd_body || global.name != global.symbol_name() {
            bail!("{} has an unusual linkage or name", demangle(global.name));
        }
    }
    Ok(())
}

fn is_definition(global: &Global<'_>) -> bool {
    !global.is_declaration() && global.linkage != Linkage::AvailableExternally
}

fn is_copied_constant(global: &Global<'_>) -> bool {
    let is_small = global.bytes.is_some_and(|bytes| bytes <= LARGEST_COPIED_CONSTANT);
    // LLVM's tables of LDS addresses mention variables. Folded into a function, such a table would
    // give dynamic LDS the address 0.
    let is_plain = global.is_mergeable && !global.is_state() && global.mentions.is_empty();
    global.is_variable() && global.linkage == Linkage::Local && is_small && is_plain
}

/// Whether `global` is a kernel, an alias or a variable that exactly one piece must define. LDS has
/// its final addresses already, so each piece can define it.
fn is_always_owned(global: &Global<'_>) -> bool {
    let is_copied =
        global.is_shared_memory() || global.is_used_list() || is_copied_constant(global);
    is_definition(global) && !is_copied && !is_defined_function(global)
}

impl Planner<'_> {
    fn choose_units(&mut self) {
        let Self { globals, calls, piece_size, .. } = *self;
        let through_pointer = calls.through_pointer();
        let mut caller_counts = vec![0; globals.len() + 1];
        for &callee in (0..globals.len()).flat_map(|caller| calls.callees(caller)) {
            caller_counts[callee] += 1;
        }
        for &function in calls.callees(through_pointer) {
            self.is_owned[function] = true;
        }

        let is_large = |cost: u64| cost >= piece_size / COPY_DIVISOR;
        for &node in calls.callees_first.iter().filter(|&&node| node != through_pointer) {
            let callees = calls.callees(node).iter().copied();
            let mut copied =
                Vec::from_iter(callees.filter(|&it| it != through_pointer && !self.is_owned[it]));
            let cost_with = |copied: &[usize]| {
                let own = globals[node].size + FUNCTION_OVERHEAD;
                copied.iter().fold(own, |sum, &callee| sum.saturating_add(self.costs[callee]))
            };
            if globals[node].entity == GlobalKind::Kernel
                || cost_with(&copied) > piece_size.saturating_mul(MOST_PIECES_OF_ONE_UNIT)
            {
                for callee in copied.extract_if(.., |&mut callee| is_large(self.costs[callee])) {
                    self.is_owned[callee] = true;
                }
            }
            self.costs[node] = cost_with(&copied);
            self.is_owned[node] |= caller_counts[node] > 1 && is_large(self.costs[node]);
        }
    }

    /// Packs the units into pieces. For a call into another piece, LLVM assumes the registers of
    /// every function in the caller's own piece. So pieces are shared only among kernels, and among
    /// the address-taken functions, all of which any indirect call may reach anyway.
    fn pack_units(&self) -> Vec<Vec<usize>> {
        let taken = self.calls.callees(self.calls.through_pointer());
        let mut kernels = Vec::new();
        let mut packs = Vec::new();
        for (index, global) in self.globals.iter().enumerate().filter(|it| self.is_owned[it.0]) {
            if global.entity == GlobalKind::Kernel {
                kernels.push(index);
            } else if is_defined_function(global) && taken.binary_search(&index).is_err() {
                packs.push(vec![index]);
            }
        }

        // Packs are split by the bits of each name's hash, so an edit changes only one pack.
        let mut pending = vec![(taken.to_vec(), 0), (kernels, 0)];
        while let Some((units, bit)) = pending.pop() {
            if units.len() < 2 || self.cost_of(&units) <= self.piece_size || bit == blake3::OUT_LEN
            {
                packs.extend((!units.is_empty()).then_some(units));
                continue;
            }
            let is_odd = |&unit: &usize| blake3::hash(&self.name(unit)).as_bytes()[bit] & 1 == 1;
            let (odd, even) = units.into_iter().partition(is_odd);
            pending.extend([(odd, bit + 1), (even, bit + 1)]);
        }
        packs
    }

    fn cost_of(&self, units: &[usize]) -> u64 {
        units.iter().fold(0, |sum, &unit| sum.saturating_add(self.costs[unit]))
    }

    /// Returns the piece that defines `units` and `others`.
    fn piece(&self, units: &[usize], others: Vec<usize>) -> FunctionPiece {
        let defined = BTreeSet::from_iter(units.iter().copied().chain(others));
        let mut reached = defined.clone();
        let mut pending = Vec::from_iter(defined.iter().copied());
        while let Some(index) = pending.pop() {
            if self.form(index, &defined) == GlobalForm::Unchanged {
                let references = self.globals[index].references().map(|it| it as usize);
                pending.extend(references.filter(|&it| reached.insert(it)));
            }
        }

        let kept = reached.iter().map(|&index| Kept {
            index: index as u32,
            form: self.form(index, &defined),
            name: self.name(index).into(),
            visibility: self.is_private(index).then_some(Visibility::Hidden),
            alignment: self.globals[index].alignment,
            shape: None,
        });
        let debug_share = DebugShare { is_home: units.is_empty(), has_own_code: true };
        let exports = defined.iter().filter(|&&it| self.globals[it].linkage != Linkage::Appending);
        let contents = PieceContents {
            modules: vec![TrimmedModule { id: ModuleId(0), kept: kept.collect(), debug_share }],
            exports: exports.map(|&index| Cow::Owned(self.name(index))).collect(),
            ..PieceContents::default()
        };

        let unit = |&node: &usize| FunctionUnit {
            node,
            name: self.name(node),
            is_kernel: self.globals[node].entity == GlobalKind::Kernel,
        };
        FunctionPiece {
            contents: Arc::new(contents),
            units: units.iter().map(unit).collect(),
            cost: self.cost_of(units),
        }
    }

    fn form(&self, index: usize, defined: &BTreeSet<usize>) -> GlobalForm {
        let is_copy = !self.is_owned[index] && is_definition(&self.globals[index]);
        if is_copy || defined.contains(&index) {
            GlobalForm::Unchanged
        } else {
            GlobalForm::Declaration
        }
    }

    /// Whether a global is shared only among the function pieces of this module. LTO leaves a
    /// copied function hidden, and not local, if it is named like a function of the C library.
    fn is_private(&self, index: usize) -> bool {
        let global = &self.globals[index];
        let is_hidden_copy = global.visibility == Visibility::Hidden
            && global.entity != GlobalKind::Kernel
            && !self.exports.contains(global.name);
        self.is_owned[index] && (global.linkage == Linkage::Local || is_hidden_copy)
    }

    fn name(&self, index: usize) -> Vec<u8> {
        let global = &self.globals[index];
        if is_copied_constant(global) {
            Vec::new()
        } else if self.is_private(index) && global.name.is_empty() {
            format!("unnamed.{index}").into_bytes()
        } else if self.is_private(index) && global.is_builtin() {
            // No object file gets a symbol whose name starts with `llvm.`.
            [b"_", global.name].concat()
        } else {
            global.name.to_vec()
        }
    }
}
