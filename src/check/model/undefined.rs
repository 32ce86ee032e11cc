//! The device symbols that a link needs and that no module defines.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::device_links::{TargetLink, UnlinkedModule};
use super::device_runtimes::is_of_cuda_api;
use crate::device_graph::{Graph, NodeId};
use crate::format::bitcode::GlobalKind;
use crate::{Format, Kind};

/// The modules that need an undefined symbol, by their positions.
#[derive(Default)]
pub(super) struct Uses {
    pub in_device_code: BTreeSet<usize>,
    /// At least one use in device code survives link-time optimisation for certain.
    pub is_certain: bool,
    /// These modules name the symbol only because their host code does.
    pub in_host_code: BTreeSet<usize>,
}

/// Finds what the modules that are `wanted` reach and nothing defines.
pub(super) fn find(
    all: &[UnlinkedModule<'_>],
    links: &[TargetLink<'_>],
    wanted: impl Fn(&UnlinkedModule<'_>) -> bool,
) -> BTreeMap<Vec<u8>, Uses> {
    let mut undefined: BTreeMap<Vec<u8>, Uses> = BTreeMap::new();
    for link in links {
        let graph = &link.graph;
        let kind = all[link.first_module()].image.kind;
        let is_missing = |&node: &NodeId| {
            graph.is_undefined(node) && !is_in_device_library(kind, graph.global(node).name)
        };

        let roots = link.roots(all, &wanted);
        let kept = surely_kept(graph, &roots);
        for node in graph.reach(roots).into_iter().filter(is_missing) {
            let user = link.module_of(node);
            let uses = undefined.entry(graph.global(node).name.to_vec()).or_default();
            uses.in_device_code.insert(user);
            // Machine code is not optimised again.
            uses.is_certain |= kept.contains(&node) || all[user].image.format != Format::Bitcode;
        }

        for module in link.modules(all, &wanted) {
            for node in graph.host_references(module).filter(is_missing) {
                let uses = undefined.entry(graph.global(node).name.to_vec()).or_default();
                uses.in_host_code.insert(link.module_of(node));
            }
        }
    }
    undefined
}

/// Returns the references that link-time optimisation cannot remove.
///
/// The optimiser removes a use when it learns that the code is dead, from the body of a function or
/// the value of a constant that the compiler did not see or did not use. The optimiser learns
/// nothing about a kernel that refers to neither. An initializer has no dead code.
fn surely_kept(graph: &Graph<'_>, roots: &[NodeId]) -> HashSet<NodeId> {
    let mut kept = HashSet::new();
    for &root in roots.iter().filter(|&&root| graph.prevails(root)) {
        let may_be_simplified = graph.global(root).entity == GlobalKind::Kernel
            && graph.references(root).any(|node| may_inform_optimiser(graph, node));
        if !may_be_simplified {
            kept.extend(graph.references(root));
        }
    }
    kept
}

fn may_inform_optimiser(graph: &Graph<'_>, node: NodeId) -> bool {
    let Some(definition) = graph.definition(node) else { return graph.has_body(node) };
    match graph.global(definition).entity {
        // The host may write such a variable, so its value is never known.
        GlobalKind::Variable { externally_initialized: true, .. } => false,
        GlobalKind::Variable { writable: false, .. } => definition != node,
        _ => !graph.global(definition).is_shared_memory(),
    }
}

/// Whether a device link takes `name` from the compiler's own libraries. HIP objects already
/// contain the library code that they use. `missing-device-runtime` judges whether those libraries
/// are there.
fn is_in_device_library(kind: Kind, name: &[u8]) -> bool {
    let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start.as_bytes()));
    let is_common =
        matches!(name, b"malloc" | b"free" | b"printf" | b"vprintf" | b"_GLOBAL_OFFSET_TABLE_")
            || starts(&["_Zn", "_Zd", "_ZNSt", "_ZSt", "_ZTV"]);
    starts(&["__", ".", "$", "%"])
        || match kind {
            Kind::Hip => false,
            Kind::Cuda => is_common || is_of_cuda_api(name),
            _ => is_common || starts(&["omp_", "ompx_", "llvm", "_ZN4ompx"]),
        }
}
