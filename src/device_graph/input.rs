//! What the graph needs to know of a module.

use crate::format::bitcode::{Global, ModuleFacts};

/// Modules that would be linked together even if the others were linked apart, such as the members
/// of one archive. Of equally strong definitions, a module gets the first in its own scope. In a
/// single link, all modules have the same scope.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct LinkScope(pub usize);

#[derive(Clone, Copy, Default)]
pub(crate) struct GraphInput<'f> {
    /// A reference to a global is its index in this list.
    pub globals: &'f [Global<'f>],
    pub scope: LinkScope,
    /// The path of the file that the module was compiled from.
    pub source_file: &'f [u8],
    /// The sections that the globals ask for.
    pub section_names: &'f [Vec<u8>],
    /// The bytes that a linker reads of the module, whichever globals it takes.
    pub table_size: u64,
    /// Names a construct because of which the references of the globals may be incomplete.
    pub unreadable: Option<&'static str>,
}

impl<'f> GraphInput<'f> {
    pub fn of_bitcode(module: &'f ModuleFacts<'f>, scope: LinkScope) -> Self {
        let redirected = "code for --hipstdpar, whose calls the linker redirects";
        Self {
            globals: &module.globals,
            scope,
            source_file: &module.source_file,
            section_names: &module.section_names,
            table_size: module.table_size,
            unreadable: module.unreadable.or(module.is_for_hipstdpar().then_some(redirected)),
        }
    }
}
