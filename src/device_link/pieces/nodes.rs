//! Queries on nodes of the device graph that all phases of the planner use.

use super::language::{is_merged_by_last_link, is_of_runtime};
use crate::device_graph::{Graph, ModuleId, NodeId};
use crate::format::bitcode::{Global, GlobalKind};

/// Whether `definition` is a variable that only one piece may define, or an alias of one.
pub(super) fn is_data(graph: &Graph<'_>, definition: NodeId) -> bool {
    let referent = graph.referent(definition).map(|referent| graph.global(referent));
    referent.is_some_and(|it| {
        it.is_variable() && !it.is_shared_memory() && !it.is_builtin() && !is_copied(it)
    })
}

/// Whether each piece gets its own copy of `variable`. OpenMP's source locations have no names to
/// refer to, and the settings of its runtime must be constant-folded in each piece.
fn is_copied(variable: &Global<'_>) -> bool {
    let is_location = variable.name.is_empty() && variable.is_mergeable;
    let is_setting = is_of_runtime(variable.name) && !variable.is_state();
    is_location || is_setting || is_merged_by_last_link(variable)
}

/// Whether `node` is a definition of which all pieces but its owner need only a declaration.
pub(super) fn is_only_declared(graph: &Graph<'_>, node: NodeId) -> bool {
    let global = graph.global(node);
    // LLVM has no way to show the optimiser an alias without emitting it.
    let is_opaque = global.is_state() || global.entity == GlobalKind::Alias;
    is_opaque && graph.prevails(node) && is_data(graph, node)
}

/// Returns the name of a module's source file, without the folder, which differs between checkouts.
pub(super) fn source_name<'f>(graph: &Graph<'f>, module: ModuleId) -> &'f [u8] {
    graph.input(module).source_file.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}
