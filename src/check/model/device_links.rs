//! The device graphs of the links that a set of modules would go into. There is one link for each
//! language and target.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::device::{self, DeviceSymbol};
use super::part::LinkInput;
use crate::device_graph::{Graph, GraphInput, LinkScope, ModuleId, NodeId};
use crate::format::bitcode::{self, Global, GlobalKind, Inlining, Linkage};
use crate::format::cubin::{self, Class, Cubin};
use crate::format::elf::{Elf, abi};
use crate::{Format, Image, Kind, Result, Target, parallel};

/// With more targets than this, which no real build has, an input joins only the links for its own
/// targets. This keeps the work linear.
const MOST_TARGETS_FILLED_IN: usize = 64;

/// The reason why a module's references are unknown if only its symbols are read.
pub(super) const MACHINE_CODE: &str = "machine code";

/// One object's device code in one language, for one target.
pub(in crate::check) struct UnlinkedModule<'p> {
    pub part: &'p LinkInput<'p>,
    pub image: &'p Image,
    pub data: Cow<'p, [u8]>,
}

pub(in crate::check) struct TargetLink<'f> {
    pub graph: Graph<'f>,
    pub target: &'f Target,
    /// For each module of the graph, its position among the modules of all targets.
    positions: Vec<usize>,
}

/// Returns what each module defines and refers to. Damaged code has no symbols, and is marked
/// unreadable.
pub(in crate::check) fn facts_of<'f>(
    all: &'f [UnlinkedModule<'_>],
) -> Vec<bitcode::ModuleFacts<'f>> {
    parallel::map(all, |module| {
        let damaged = || bitcode::ModuleFacts { unreadable: Some("damage"), ..Default::default() };
        read(module.image.format, &module.data).unwrap_or_else(|_| damaged())
    })
}

/// Returns one link for each language and target. An input that lacks a link's target joins that
/// link with the code for the input's first target. nvlink does accept code for an older target,
/// and in other cases the missing target is reported separately.
pub(in crate::check) fn links_of<'f>(
    all: &'f [UnlinkedModule<'_>],
    facts: &'f [bitcode::ModuleFacts<'f>],
) -> Vec<TargetLink<'f>> {
    let mut by_target: BTreeMap<(Kind, &Target), Vec<usize>> = BTreeMap::new();
    for (position, UnlinkedModule { image, .. }) in all.iter().enumerate() {
        by_target.entry((image.kind, &image.target)).or_default().push(position);
    }

    let fills_in = by_target.len() <= MOST_TARGETS_FILLED_IN;
    parallel::map(&Vec::from_iter(by_target), |&((kind, target), ref exact)| {
        let positions = if fills_in { of_every_part(all, kind, target) } else { exact.clone() };
        // Two archives may each define a function for their own kernels.
        let modules = positions
            .iter()
            .map(|&at| GraphInput::of_bitcode(&facts[at], LinkScope(all[at].part.file.0)));
        TargetLink { graph: Graph::new(modules), target, positions }
    })
}

fn of_every_part(all: &[UnlinkedModule<'_>], kind: Kind, target: &Target) -> Vec<usize> {
    let of_kind = Vec::from_iter((0..all.len()).filter(|&at| all[at].image.kind == kind));
    let mut positions = Vec::new();
    for of_part in of_kind.chunk_by(|&a, &b| all[a].part == all[b].part) {
        let exact = of_part.iter().find(|&&at| all[at].image.target == *target);
        let chosen = &all[*exact.unwrap_or(&of_part[0])].image.target;
        positions.extend(of_part.iter().filter(|&&at| all[at].image.target == *chosen));
    }
    positions
}

impl TargetLink<'_> {
    /// Returns the position, among the modules of all targets, of the module that has `node`.
    pub fn module_of(&self, node: NodeId) -> usize {
        self.position_of(self.graph.module_of(node))
    }

    pub fn position_of(&self, module: ModuleId) -> usize {
        self.positions[module.0]
    }

    pub fn first_module(&self) -> usize {
        self.positions[0]
    }

    /// Returns the modules that are `wanted` and were compiled for the link's target.
    pub fn modules(
        &self,
        all: &[UnlinkedModule<'_>],
        wanted: impl Fn(&UnlinkedModule<'_>) -> bool,
    ) -> Vec<ModuleId> {
        let mut ids = Vec::from_iter(self.graph.modules());
        ids.retain(|id| {
            let module = &all[self.positions[id.0]];
            module.image.target == *self.target && wanted(module)
        });
        ids
    }

    /// Returns what the link keeps of the modules that are `wanted` and were compiled for its
    /// target.
    pub fn roots(
        &self,
        all: &[UnlinkedModule<'_>],
        wanted: impl Fn(&UnlinkedModule<'_>) -> bool,
    ) -> Vec<NodeId> {
        let mut roots = Vec::new();
        for id in self.modules(all, wanted) {
            if all[self.positions[id.0]].image.format == Format::Bitcode {
                roots.extend(self.graph.roots(id));
            } else {
                // Machine code is not optimised again, so all that it needs counts as used.
                roots.extend(self.graph.nodes_of(id));
            }
        }
        roots
    }

    pub fn may_call_indirectly(&self) -> bool {
        let graph = &self.graph;
        graph.modules().any(|module| graph.hidden_references(module).is_some())
            || graph.nodes().any(|node| graph.global(node).calls_indirectly)
    }
}

fn read(format: Format, data: &[u8]) -> Result<bitcode::ModuleFacts<'_>> {
    if format == Format::Bitcode {
        return bitcode::BitcodeFile::parse(data)?.module();
    }
    if format == Format::Cubin {
        let cubin = Cubin::parse(data)?;
        return Ok(bitcode::ModuleFacts {
            globals: cubin.symbols.iter().map(global_in_cubin).collect(),
            unreadable: if cubin.hides_calls { Some(MACHINE_CODE) } else { None },
            ..bitcode::ModuleFacts::default()
        });
    }

    let symbols = device::read(format, data)?.into_iter().flat_map(|code| code.symbols);
    let mut globals = Vec::from_iter(symbols.filter_map(global_of));
    if matches!(format, Format::Object | Format::CodeObject) {
        let symbols = Elf::parse(data)?.symbols()?;
        let sizes: HashMap<&[u8], u64> = symbols.iter().map(|it| (&*it.name, it.size)).collect();
        for global in &mut globals {
            global.bytes = sizes.get(global.name).copied();
        }
    }
    Ok(bitcode::ModuleFacts {
        globals,
        unreadable: Some(MACHINE_CODE),
        ..bitcode::ModuleFacts::default()
    })
}

fn global_in_cubin<'d>(symbol: &cubin::CubinSymbol<'d>) -> Global<'d> {
    // Shared memory without a definition is dynamic, and the launch provides it.
    let is_weak = symbol.elf.bind == abi::STB_WEAK;
    let linkage = match (symbol.elf.is_local(), symbol.elf.is_defined()) {
        (true, _) => Linkage::Local,
        (false, true) if is_weak => Linkage::Weak,
        (false, true) => Linkage::Strong,
        (false, false) if is_weak || symbol.class == Class::Shared => Linkage::WeakUndefined,
        (false, false) => Linkage::Undefined,
    };
    let entity = match symbol.class {
        Class::Kernel => GlobalKind::Kernel,
        Class::Function => GlobalKind::Function(Inlining::Never),
        // The host can write `__constant__` variables.
        class => GlobalKind::Variable {
            constant: false,
            writable: class != Class::Other,
            externally_initialized: false,
            address_space: match class {
                Class::Shared => bitcode::SHARED_ADDRESS_SPACE,
                Class::Constant => bitcode::CONSTANT_ADDRESS_SPACE,
                _ => 0,
            },
            value: None,
        },
    };
    Global {
        bytes: Some(symbol.elf.size),
        calls: symbol.calls.iter().map(|&callee| (callee, 1)).collect(),
        mentions: symbol.mentions.clone(),
        calls_indirectly: !symbol.indirect_calls.is_empty(),
        ..Global::new(symbol.name(), entity, linkage)
    }
}

fn global_of(symbol: DeviceSymbol<'_>) -> Option<Global<'_>> {
    // An undefined symbol of no known kind is shared memory, which the launch provides.
    let is_optional = symbol.is_weak || symbol.entity == device::SymbolKind::Other;
    let linkage = if symbol.is_local {
        Linkage::Local
    } else if symbol.is_defined {
        if symbol.is_weak { Linkage::Weak } else { Linkage::Strong }
    } else if is_optional {
        Linkage::WeakUndefined
    } else {
        Linkage::Undefined
    };
    let entity = match symbol.entity {
        device::SymbolKind::Code => GlobalKind::Function(Inlining::Never),
        other => GlobalKind::Variable {
            constant: false,
            writable: other == device::SymbolKind::State,
            externally_initialized: false,
            address_space: 0,
            value: None,
        },
    };
    let Cow::Borrowed(name) = symbol.name else { return None };
    Some(Global::new(name, entity, linkage))
}
