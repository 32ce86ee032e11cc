//! The open ends of a link: the places where code that is linked later could have changed the
//! result, had that code been part of the link.

use std::collections::BTreeSet;

use super::{Graph, NodeId};
use crate::format::bitcode::{GlobalKind, Linkage};
use crate::format::open_ends::OpenEnd;

/// Weak functions that the HIP headers define, identically, in every object. Without this
/// exemption, all objects that call `assert` would end up in one image.
///
/// This is an exact list on purpose. A missing name only joins more objects. A name that is here
/// by mistake lets each image keep its own definition, which changes what the program does.
const HIP_HEADER_WEAK_FUNCTIONS: [&[u8]; 6] = [
    b"__assert_fail",
    b"__assertfail",
    b"__cxa_deleted_virtual",
    b"__cxa_pure_virtual",
    b"_Z5abortv",
    b"abort",
];

impl<'f> Graph<'f> {
    /// Whether `node` is a weak definition whose namesakes may have another meaning.
    pub fn is_overridable(&self, node: NodeId) -> bool {
        let global = self.global(node);
        global.may_differ && !HIP_HEADER_WEAK_FUNCTIONS.contains(&global.name)
    }

    /// Returns the open ends of all that the link keeps.
    pub fn open_ends(&self) -> BTreeSet<OpenEnd<'f>> {
        let mut ends = BTreeSet::new();
        for node in self.reach(self.modules().flat_map(|module| self.roots(module))) {
            let global = self.global(node);
            if self.has_body(node) && global.calls_indirectly {
                ends.insert(OpenEnd::IndirectCall(global.symbol_name()));
            }

            let is_weak = match self.definition(node) {
                Some(definition) => self.is_overridable(definition),
                None => global.linkage == Linkage::WeakUndefined,
            };
            let entity = self.referent(node).map_or(global.entity, |it| self.global(it).entity);
            if is_weak && matches!(entity, GlobalKind::Function(_)) {
                ends.insert(OpenEnd::WeakFunction(global.symbol_name()));
            }
        }
        ends
    }

    /// Returns the functions and kernels whose addresses the body of `node` takes. Each pair has
    /// the global that the body mentions, and the definition to which that global resolves.
    pub fn addresses_taken(&self, node: NodeId) -> impl Iterator<Item = (NodeId, NodeId)> {
        self.mentions(node).filter(|&(_, referent)| !self.global(referent).is_variable())
    }

    /// Like [`Self::addresses_taken`], but with the variables too.
    pub fn mentions(&self, node: NodeId) -> impl Iterator<Item = (NodeId, NodeId)> {
        let global = self.global(node);
        // An alias only gives another name to what it mentions, and constructors are only called.
        let is_transparent = global.entity == GlobalKind::Alias || self.is_constructor_list(node);
        let indices = if is_transparent { &[] } else { &global.mentions[..] };
        indices.iter().filter_map(move |&index| {
            let mentioned = self.neighbour(node, index);
            Some((mentioned, self.referent(mentioned)?))
        })
    }
}
