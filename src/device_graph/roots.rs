//! What a device link keeps although no device code refers to it.

use super::{Graph, ModuleId, NodeId};
use crate::format::bitcode::{Global, GlobalKind, Linkage, Visibility};
use crate::naming::HOST_REFERENCES;

impl Graph<'_> {
    /// Returns the kernels and exported variables of `module`, the globals that it marks as used,
    /// and its lists of constructors. Some of these roots may lose to another module's definitions.
    pub fn roots(&self, module: ModuleId) -> Vec<NodeId> {
        let mut roots = Vec::new();
        for node in self.nodes_of(module) {
            let global = self.global(node);
            if global.is_used_list() {
                roots.extend(self.references(node).filter(|&used| can_be_used(self.global(used))));
            } else if self.is_constructor_list(node) || self.is_offered_to_runtime(node) {
                roots.push(node);
            }
        }
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    fn is_offered_to_runtime(&self, node: NodeId) -> bool {
        let global = self.global(node);
        if !global.is_exported_definition() {
            return false;
        }
        if global.entity == GlobalKind::Kernel {
            return true;
        }

        let is_variable = self.referent(node).is_some_and(|it| self.global(it).is_variable());
        // The vtable of an inline class is there only for the code that uses it. The host may
        // register any other weak constant, and from clang 23 on the device code does not show
        // which.
        let is_own = global.linkage == Linkage::Strong || global.is_state() || !global.is_mergeable;
        is_variable && is_own && can_be_used(global) && global.visibility != Visibility::Hidden
    }

    pub fn is_constructor_list(&self, node: NodeId) -> bool {
        self.global(node).is_constructor_list()
    }

    /// Returns the kernels and variables that only the host code of `module` refers to.
    pub fn host_references(&self, module: ModuleId) -> impl Iterator<Item = NodeId> {
        let lists = self.nodes_of(module).filter(|&node| self.global(node).name == HOST_REFERENCES);
        lists.flat_map(|list| self.references(list))
    }
}

/// Whether `global` can be a root. Clang's list of host references only serves to pull archive
/// members into a link, and shared memory does not exist outside a kernel.
fn can_be_used(global: &Global<'_>) -> bool {
    global.name != HOST_REFERENCES && !global.is_shared_memory() && !global.is_declaration()
}
