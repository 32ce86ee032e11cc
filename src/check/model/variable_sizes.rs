//! The device variables to which the modules of one link give different sizes.

use std::collections::{BTreeMap, HashMap};

use super::device_links::TargetLink;
use crate::format::bitcode::{Global, Linkage};

#[derive(Default)]
pub(in crate::check) struct VariableSizes {
    /// The conflicts, with one entry for each variable and each link in which its sizes differ.
    pub conflicts: Vec<SizeConflict>,
    /// The modules with a definition of unknown size that another module names too.
    pub unknown: Vec<usize>,
}

pub(in crate::check) struct SizeConflict {
    pub name: Vec<u8>,
    /// The size that each module gives the variable, in the order of the link.
    pub claims: Vec<Claim>,
}

/// What one module says of a variable.
#[derive(Clone, Copy)]
pub(in crate::check) struct Claim {
    pub module: usize,
    pub bytes: u64,
    pub linkage: Linkage,
}

impl Claim {
    pub fn is_definition(&self) -> bool {
        matches!(self.linkage, Linkage::Strong | Linkage::Weak)
    }
}

impl VariableSizes {
    pub(super) fn find(links: &[TargetLink<'_>]) -> Self {
        let mut found = Self::default();
        for link in links {
            let graph = &link.graph;
            let variables = Vec::from_iter(graph.nodes().filter(|&it| has_say(graph.global(it))));

            // Almost all variables have one size, and need no list.
            let mut first_sizes = HashMap::new();
            let mut disputed = BTreeMap::new();
            for global in variables.iter().map(|&node| graph.global(node)) {
                let first = first_sizes.insert(global.name, global.bytes);
                if first.is_some_and(|first| first != global.bytes || first.is_none()) {
                    disputed.insert(global.name, Vec::new());
                }
            }

            for node in variables {
                let global = graph.global(node);
                let module = link.module_of(node);
                let Some(claims) = disputed.get_mut(global.name) else { continue };
                match global.bytes {
                    Some(bytes) => claims.push(Claim { module, bytes, linkage: global.linkage }),
                    None => found.unknown.push(module),
                }
            }
            for (name, claims) in disputed {
                found.conflicts.push(SizeConflict { name: name.to_vec(), claims });
            }
        }
        found
    }
}

/// Whether `global` says anything about the size of a variable. A declaration may leave the size
/// open, as in `extern int table[]`. Compilers also give a made-up type to the declarations of
/// vtables and type information.
fn has_say(global: &Global<'_>) -> bool {
    if !global.is_variable() || global.is_builtin() {
        return false;
    }
    if global.is_declaration() {
        return global.bytes.is_some_and(|bytes| bytes > 0) && !global.name.starts_with(b"_ZT");
    }
    global.is_exported_definition()
}
