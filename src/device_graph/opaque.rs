//! Finds what may hide an edge from the graph. A caller that splits code must keep the affected
//! code together.

use std::collections::HashSet;

use super::{Graph, ModuleId, NodeId, is_section_bound};
use crate::format::bitcode::{CONSTRUCTOR_LISTS, GlobalKind};

/// The instructions by which inline assembly can call through a pointer.
const JUMPS: [&[u8]; 4] = [b"s_swappc", b"s_setpc", b"s_swap_pc", b"s_set_pc"];

impl Graph<'_> {
    /// Returns why the graph may not show all that `module` refers to, if there is a reason.
    pub fn hidden_references(&self, module: ModuleId) -> Option<&'static str> {
        if let Some(cause) = self.input(module).unreadable {
            return Some(cause);
        }
        if self.uses_section_as_table(module) {
            return Some("a section that is used as a table, as through __start_ symbols");
        }
        if self.has_assembly_references(module) {
            return Some("inline assembly that jumps or names a symbol");
        }
        if self.nodes_of(module).any(|node| self.is_unclear_alias(node)) {
            return Some("an alias of a variable that another object overrides");
        }
        None
    }

    /// Whether `module` has variables that LLVM gives a meaning, beyond the lists that the graph
    /// knows. LDS that has been lowered to fixed addresses is one example.
    pub fn has_unknown_builtins(&self, module: ModuleId) -> bool {
        self.input(module).globals.iter().any(|global| {
            let is_known = global.is_used_list() || CONSTRUCTOR_LISTS.contains(&global.name);
            global.is_builtin() && global.is_variable() && !is_known
        })
    }

    /// Whether `module` uses a section as a table, through `__start_` symbols or `.init_array` for
    /// example. Such code reaches all that any module puts into the section, in the order of the
    /// link.
    fn uses_section_as_table(&self, module: ModuleId) -> bool {
        let is_run_at_load =
            |name: &Vec<u8>| name.starts_with(b".init_array") || name.starts_with(b".fini_array");
        self.input(module).section_names.iter().any(is_run_at_load)
            || self
                .nodes_of(module)
                .any(|node| is_section_bound(self.global(node)) && self.definition(node).is_none())
    }

    fn has_assembly_references(&self, module: ModuleId) -> bool {
        let globals = self.input(module).globals;
        let words: HashSet<&[u8]> = globals
            .iter()
            .flat_map(|global| &global.assembly)
            .flat_map(|text| words_in(text))
            .collect();
        if words.is_empty() {
            return false;
        }

        let jumps = words.iter().any(|word| JUMPS.iter().any(|jump| word.starts_with(jump)));
        let names_symbol = words.iter().any(|word| self.symbol_ids.contains_key(word));
        jumps || names_symbol || globals.iter().any(|global| words.contains(global.name))
    }

    /// Whether `node` is a prevailing alias whose aliasee is unknown or loses to another
    /// definition. LLVM makes a second copy of an aliased variable whose definition loses.
    fn is_unclear_alias(&self, node: NodeId) -> bool {
        if self.global(node).entity != GlobalKind::Alias || !self.prevails(node) {
            return false;
        }
        self.referent(node).is_none() || self.references(node).any(|body| !self.has_body(body))
    }
}

/// Returns the words of `assembly` that may be symbols. A word before a colon is a label, or a
/// modifier like `offset:4`.
fn words_in(assembly: &[u8]) -> impl Iterator<Item = &[u8]> {
    assembly.split_inclusive(|&byte| !can_be_in_name(byte)).filter_map(|chunk| {
        let word = match chunk.split_last()? {
            (b':', _) => return None,
            (&last, word) if !can_be_in_name(last) => word,
            _ => chunk,
        };
        (!word.is_empty()).then_some(word)
    })
}

fn can_be_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)
}
