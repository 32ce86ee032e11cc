//! Host symbols that a link defines twice.

use std::collections::HashSet;

use crate::check::model::{Link, LinkInput};
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::naming::{self, Role};
use crate::text::demangle;

pub const ONE_DEFINITION: &str = "Remove all definitions but one, or make them inline or static.";

pub struct Duplicate<'p> {
    pub name: &'p [u8],
    pub definers: Vec<&'p LinkInput<'p>>,
}

/// Where a symbol's name comes from, which decides the check that reports the symbol.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SymbolOrigin {
    NvccModuleId,
    CompilationId,
    FatBinary,
    DummyEntry,
    Programmer,
}

fn origin_of(name: &[u8]) -> SymbolOrigin {
    let prefixes_of_nvcc = [naming::NV_WRAPPER, naming::NV_REGISTRATION];
    if prefixes_of_nvcc.iter().any(|prefix| name.starts_with(prefix.as_bytes())) {
        return SymbolOrigin::NvccModuleId;
    }
    match Role::of(name) {
        Some(Role::Cuid) => SymbolOrigin::CompilationId,
        Some(Role::FatBinary | Role::Handle | Role::Anchor) => SymbolOrigin::FatBinary,
        Some(Role::Dummy) => SymbolOrigin::DummyEntry,
        _ => SymbolOrigin::Programmer,
    }
}

/// Returns the duplicate symbols of `origin` that stop the link, in the order of their first
/// definitions. Only a link command tells which objects are linked together, so `verify` finds
/// none. The names that every device link defines are left to `clashes::common_names`.
pub fn duplicates<'p>(link: &Link<'p>, origin: SymbolOrigin) -> Vec<Duplicate<'p>> {
    let mut duplicates = Vec::new();
    if link.line.allows_duplicates || link.command.mentions.is_empty() {
        return duplicates;
    }

    let mut seen = HashSet::new();
    for symbol in link.scope.parts.iter().flat_map(|&part| part.definitions()) {
        let name = &*symbol.name;
        if link.scope.definitions_of(name).len() < 2
            || origin_of(name) != origin
            || naming::is_common_to_all_links(name)
            || !seen.insert(name)
        {
            continue;
        }
        let mut definers = Vec::from_iter(link.scope.strong_definers(name));
        definers.retain(|part| !link.command.shadowed.contains(&part.id));
        if definers.len() > 1 {
            duplicates.push(Duplicate { name, definers });
        }
    }
    duplicates
}

impl Duplicate<'_> {
    pub fn finding(&self, code: Code, cause: &str) -> Finding {
        let name = demangle(self.name);
        let definers = listed(&self.definers);
        let finding = Finding::error(code, format!("{name} is defined by {definers}. {cause}"));
        finding.about([self.name]).at("defines", self.definers.iter().copied())
    }
}

/// Returns a sentence on whether a host symbol that `parts` define or need is related to
/// offloading. Compilers give each kernel and device variable a host symbol too, so offloading is
/// ruled out only if none of `parts` has device code or calls a GPU runtime.
pub fn relation_to_offloading(parts: &[&LinkInput<'_>]) -> &'static str {
    if parts.iter().all(|part| part.is_host_only() && !part.calls_gpu_runtime) {
        "It is an ordinary host symbol, so this is not an offload problem"
    } else {
        "It is a host symbol, which may stand for a kernel or a device variable"
    }
}
