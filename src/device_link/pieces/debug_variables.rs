//! The variables that a piece keeps only for debuggers.
//!
//! So that an edit reaches few pieces, each piece describes only its own share of a source file:
//!
//! - A function, with its lines, variables and types, is in each piece that has the function. A
//!   function piece has only the compile units of its own functions.
//! - A global variable is in each piece that uses or defines it. A `static` variable whose name
//!   another file has too is also in each piece with code of its file, so that a debugger does not
//!   show the other variable.
//! - Constants, enumerations, macros and `using namespace` are in each piece with a kernel or a
//!   non-inline function of that file.
//! - Types that no code refers to are in one piece.
//! - The address that a template argument names is there only if the piece uses that symbol.

use std::collections::HashMap;

use crate::device_graph::{Graph, ModuleId, NodeId};

/// Returns, for each module, its `static` variables whose names another module has too. A debugger
/// that does not find such a name in the current compile unit would show the other module's
/// variable.
pub(super) fn ambiguous_statics(
    graph: &Graph<'_>,
    modules: &[ModuleId],
) -> HashMap<ModuleId, Vec<NodeId>> {
    let mut namesakes: HashMap<&[u8], Vec<NodeId>> = HashMap::new();
    for node in modules.iter().flat_map(|&module| graph.nodes_of(module)) {
        let global = graph.global(node);
        if global.is_variable() && graph.prevails(node) {
            namesakes.entry(source_name_of(global.name)).or_default().push(node);
        }
    }
    namesakes.remove(&b""[..]);

    let mut statics: HashMap<ModuleId, Vec<NodeId>> = HashMap::new();
    for node in namesakes.into_values().filter(|nodes| nodes.len() > 1).flatten() {
        statics.entry(graph.module_of(node)).or_default().push(node);
    }
    statics
}

/// Returns the source name of a variable at file scope. A literal has an empty name.
fn source_name_of(symbol: &[u8]) -> &[u8] {
    // A compilation id follows a dot.
    let name = symbol.split(|&byte| byte == b'.').next().unwrap_or_default();
    let inner = name
        .strip_prefix(b"_ZL")
        .or_else(|| name.strip_prefix(b"_ZN12_GLOBAL__N_1")?.strip_suffix(b"E"));
    inner.map_or(name, |inner| {
        &inner[inner.iter().take_while(|byte| byte.is_ascii_digit()).count()..]
    })
}

/// Returns, for each function, its static constants whose uses the compiler has folded. A link
/// without optimisation keeps them. `is_used` tells whether any code refers to a variable.
pub(super) fn folded_statics(
    graph: &Graph<'_>,
    modules: &[ModuleId],
    is_used: impl Fn(NodeId) -> bool,
) -> HashMap<NodeId, Vec<NodeId>> {
    let mut constants: HashMap<NodeId, Vec<NodeId>> = HashMap::new();
    for &module in modules {
        let mut functions = HashMap::new();
        for node in graph.nodes_of(module) {
            functions.extend(graph.global(node).name.strip_prefix(b"_Z").map(|name| (name, node)));
        }

        for node in graph.nodes_of(module).filter(|&node| graph.prevails(node) && !is_used(node)) {
            let global = graph.global(node);
            let is_plain = global.is_variable() && !global.is_state() && global.mentions.is_empty();
            // A static local is mangled as `_ZZ`, the function's name, `E` and the variable's name.
            let Some(name) = global.name.strip_prefix(b"_ZZ") else { continue };
            let mut ends = memchr::memrchr_iter(b'E', name);
            if is_plain
                && global.is_exported_definition()
                && !global.is_shared_memory()
                && let Some(&function) = ends.find_map(|end| functions.get(&name[..end]))
            {
                constants.entry(function).or_default().push(node);
            }
        }
    }
    constants
}
