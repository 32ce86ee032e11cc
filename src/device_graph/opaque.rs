//! Finds what may hide an edge from the graph. Whoever splits code must then keep it together.

use std::collections::HashSet;

use super::{Graph, ModuleId, NodeId};
use crate::format::bitcode::{CONSTRUCTOR_LISTS, Entity, USED_LISTS};

/// The instructions by which inline assembly can call through a pointer.
const JUMPS: [&[u8]; 4] = [b"s_swappc", b"s_setpc", b"s_swap_pc", b"s_set_pc"];

impl Graph<'_> {
    /// Why the graph may not show all that `module` refers to, if there is a reason.
    pub fn hidden_references(&self, module: ModuleId) -> Option<&'static str> {
        if let Some(cause) = self.facts(module).unreadable {
            return Some(cause);
        }
        if self.facts(module).is_for_hipstdpar() {
            return Some("code for --hipstdpar, whose calls the linker redirects");
        }
        if self.has_assembly_references(module) {
            return Some("inline assembly that jumps or names a symbol");
        }
        if self.nodes_of(module).any(|node| self.is_unclear_alias(node)) {
            return Some("an alias of a definition that another object overrides");
        }
        None
    }

    /// Whether `module` has variables that LLVM gives a meaning, beyond the lists that the graph
    /// knows. LDS that has been lowered to fixed addresses is one example.
    pub fn has_unknown_builtins(&self, module: ModuleId) -> bool {
        self.facts(module).globals.iter().any(|global| {
            let is_known =
                USED_LISTS.contains(&global.name) || CONSTRUCTOR_LISTS.contains(&global.name);
            global.is_builtin() && global.is_variable() && !is_known
        })
    }

    fn has_assembly_references(&self, module: ModuleId) -> bool {
        let globals = &self.facts(module).globals;
        let words: HashSet<&[u8]> = globals
            .iter()
            .flat_map(|global| &global.assembly)
            .flat_map(|text| text.split(|&byte| !can_be_in_name(byte)))
            .filter(|word| !word.is_empty())
            .collect();
        if words.is_empty() {
            return false;
        }

        let jumps = words.iter().any(|word| JUMPS.iter().any(|jump| word.starts_with(jump)));
        let names_symbol = words.iter().any(|word| self.symbol_ids.contains_key(word));
        jumps || names_symbol || globals.iter().any(|global| words.contains(global.name))
    }

    /// An alias stays bound to the body in its own module, even where the symbol of that body
    /// resolves to another definition.
    fn is_unclear_alias(&self, node: NodeId) -> bool {
        if self.global(node).entity != Entity::Alias || !self.prevails(node) {
            return false;
        }
        self.referent(node).is_none() || self.references(node).any(|body| !self.prevails(body))
    }
}

fn can_be_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)
}
