//! All bitcode modules for one device, with their symbols resolved as a linker would.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::cost::Costs;
use crate::Result;
use crate::error::bail;
use crate::format::bitcode::{Entity, Global, Linkage, Module};
use crate::naming::{HOST_REFERENCES, Role};
use crate::relink::device::Device;
use crate::relink::unit::Unit;
use crate::text::demangle;

const RETAINED: &[u8] = b"llvm.used";
const KEPT: [&[u8]; 2] = [b"llvm.compiler.used", RETAINED];
const CONSTRUCTORS: [&[u8]; 2] = [b"llvm.global_ctors", b"llvm.global_dtors"];

/// The instructions by which inline assembly can call through a pointer.
const JUMPS: [&[u8]; 4] = [b"s_swappc", b"s_setpc", b"s_swap_pc", b"s_set_pc"];

/// One global of one module.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    pub module: u32,
    pub global: u32,
}

/// A name that modules share, and its definitions in the order of the link.
pub struct Symbol<'f> {
    pub name: &'f [u8],
    pub strong: Option<Node>,
    pub weak: Vec<Node>,
}

pub struct Loaded<'f> {
    pub unit: usize,
    pub facts: &'f Module<'f>,
    /// For each global, its symbol unless it is local.
    symbols: Vec<Option<u32>>,
    /// What stays in an image that owns this module, whether or not anything refers to it.
    pub roots: Vec<u32>,
    /// What its host code refers to.
    pub host_references: Vec<u32>,
    /// A symbol that cannot be dropped from a copy of this module, so that nobody may borrow from
    /// it.
    pub pinned_by: Option<&'f [u8]>,
    /// It has kernels, constructors or variables for the host.
    pub needs_image: bool,
}

pub struct Program<'f> {
    pub modules: Vec<Loaded<'f>>,
    /// For each unit, its modules.
    pub modules_of: Vec<Range<u32>>,
    pub symbols: Vec<Symbol<'f>>,
    symbol_ids: HashMap<&'f [u8], u32>,
    pub costs: Costs,
}

impl<'f> Program<'f> {
    pub fn new(units: &'f [Unit<'f>], device: &Device) -> Result<Self> {
        let mut program = Self {
            modules: Vec::new(),
            modules_of: Vec::new(),
            symbols: Vec::new(),
            symbol_ids: HashMap::new(),
            costs: Costs::default(),
        };
        for (index, unit) in units.iter().enumerate() {
            let first = program.modules.len() as u32;
            for facts in unit.parts_for(device).into_iter().filter_map(|part| part.facts.as_ref()) {
                program.add(units, index, facts)?;
            }
            program.modules_of.push(first..program.modules.len() as u32);
        }
        program.costs = Costs::of(&program);
        Ok(program)
    }

    fn add(&mut self, units: &[Unit<'_>], unit: usize, facts: &'f Module<'f>) -> Result<()> {
        let module = self.modules.len() as u32;
        let mut symbols = Vec::with_capacity(facts.globals.len());
        for (index, global) in facts.globals.iter().enumerate() {
            if matches!(global.linkage, Linkage::Local | Linkage::Appending) || global.is_builtin()
            {
                symbols.push(None);
                continue;
            }
            let id = *self.symbol_ids.entry(global.name).or_insert_with(|| {
                self.symbols.push(Symbol { name: global.name, strong: None, weak: Vec::new() });
                self.symbols.len() as u32 - 1
            });
            symbols.push(Some(id));
            let (symbol, node) =
                (&mut self.symbols[id as usize], Node { module, global: index as u32 });
            match (global.linkage, symbol.strong) {
                (Linkage::Strong, Some(first)) => bail!(
                    "the device symbol {} is defined by both {} and {}; remove one definition, or make both inline or static",
                    demangle(global.name),
                    units[self
                        .modules
                        .get(first.module as usize)
                        .map_or(unit, |loaded| loaded.unit)]
                    .label(),
                    units[unit].label()
                ),
                (Linkage::Strong, None) => symbol.strong = Some(node),
                (Linkage::Weak, _) => symbol.weak.push(node),
                _ => {}
            }
        }
        self.modules.push(Loaded::new(unit, facts, symbols));
        Ok(())
    }

    pub fn global(&self, node: Node) -> &'f Global<'f> {
        &self.modules[node.module as usize].facts.globals[node.global as usize]
    }

    pub fn unit_of(&self, node: Node) -> usize {
        self.modules[node.module as usize].unit
    }

    pub fn symbol_of(&self, node: Node) -> Option<u32> {
        self.modules[node.module as usize].symbols[node.global as usize]
    }

    /// The definition that `node` would mean if all modules were linked together.
    pub fn definition_in_whole(&self, node: Node) -> Option<Node> {
        match self.symbol_of(node).map(|id| &self.symbols[id as usize]) {
            Some(symbol) => symbol.strong.or(symbol.weak.first().copied()),
            None => Some(node).filter(|&node| !self.global(node).is_builtin()),
        }
    }

    /// The globals whose names stand in the inline assembly of `node`, and whether that can jump.
    pub fn assembly_references(&self, node: Node) -> (Vec<Node>, bool) {
        let texts = &self.global(node).assembly;
        if texts.is_empty() {
            return (Vec::new(), false);
        }
        let words: HashSet<&[u8]> = texts
            .iter()
            .flat_map(|text| {
                text.split(|byte| !byte.is_ascii_alphanumeric() && !b"_.$".contains(byte))
            })
            .collect();
        let globals = self.modules[node.module as usize].facts.globals.iter().enumerate();
        let named_here =
            globals.filter(|(_, global)| !global.name.is_empty() && words.contains(global.name));
        let mut named: Vec<Node> =
            named_here.map(|(global, _)| Node { global: global as u32, ..node }).collect();
        let symbols = words
            .iter()
            .filter_map(|word| self.symbol_ids.get(word))
            .map(|&id| &self.symbols[id as usize]);
        named.extend(symbols.filter_map(|symbol| symbol.strong.or(symbol.weak.first().copied())));
        named.sort_by_key(|node| (node.module, node.global));
        (named, words.iter().any(|word| JUMPS.iter().any(|jump| word.starts_with(jump))))
    }
}

/// Whether two copies of `global` could come to differ. Shared memory cannot: it lives for one
/// launch.
pub fn is_state(global: &Global<'_>) -> bool {
    matches!(global.entity, Entity::Variable { writable: true, .. }) && !global.is_shared_memory()
}

/// Whether an image that owns `global` must offer it to the runtime.
pub fn is_exported(global: &Global<'_>) -> bool {
    global.is_exported_definition()
        && (global.entity == Entity::Kernel || (global.is_variable() && !global.is_shared_memory()))
}

impl<'f> Loaded<'f> {
    fn new(unit: usize, facts: &'f Module<'f>, symbols: Vec<Option<u32>>) -> Self {
        let global = |index: u32| &facts.globals[index as usize];
        let listed = |lists: &[&[u8]]| -> Vec<u32> {
            facts
                .globals
                .iter()
                .filter(|list| lists.contains(&list.name))
                .flat_map(|list| list.mentions.clone())
                .collect()
        };
        let is_bookkeeping = |index: &u32| {
            global(*index).name == HOST_REFERENCES
                || Role::of(global(*index).name) == Some(Role::Cuid)
        };
        let kept: Vec<u32> =
            listed(&KEPT).into_iter().filter(|index| !is_bookkeeping(index)).collect();
        let constructors = listed(&CONSTRUCTORS);
        let all = || 0..facts.globals.len() as u32;
        let is_own_kernel = |index: &u32| {
            global(*index).entity == Entity::Kernel
                && !matches!(global(*index).linkage, Linkage::Undefined | Linkage::WeakUndefined)
        };
        // A weak constant, like the vtable of an inline class, is there only for whoever uses it.
        let is_own_variable = |index: &u32| {
            let variable = global(*index);
            is_exported(variable)
                && (variable.linkage == Linkage::Strong || is_state(variable))
                && !is_bookkeeping(index)
        };
        let is_for_host = |index: &u32| {
            matches!(global(*index).entity, Entity::Variable { externally_initialized: true, .. })
        };
        let host_references = listed(&[HOST_REFERENCES]);

        let retained = listed(&[RETAINED]).into_iter().find(|index| !is_bookkeeping(index));
        // A kernel that survives in a copy leaves its metadata behind, which the runtime rejects.
        let kept_kernel = || reachable_within(facts, kept.clone()).into_iter().find(is_own_kernel);
        Self {
            unit,
            facts,
            symbols,
            needs_image: !constructors.is_empty()
                || all().any(|index| is_own_kernel(&index))
                || kept.iter().any(is_for_host),
            pinned_by: constructors
                .first()
                .copied()
                .or(retained)
                .or_else(kept_kernel)
                .map(|index| global(index).name),
            roots: all()
                .filter(|index| is_own_kernel(index) || is_own_variable(index))
                .chain(kept)
                .chain(constructors)
                .collect(),
            host_references,
        }
    }
}

fn reachable_within(facts: &Module<'_>, mut found: Vec<u32>) -> Vec<u32> {
    let mut seen: HashSet<u32> = found.iter().copied().collect();
    let mut next = 0;
    while let Some(&index) = found.get(next) {
        found
            .extend(facts.globals[index as usize].references().filter(|&other| seen.insert(other)));
        next += 1;
    }
    found
}
