//! Links that succeed, but in which a relinked library does something else than its objects did.

use crate::check::modules::Module;
use crate::check::part::Part;
use crate::check::report::{Collector, listed_symbols};
use crate::check::{Code, Context, Finding, device_links};
use crate::format::bitcode::Linkage;
use crate::format::open_ends::{self, OpenEnd};
use crate::text::demangle;

const ADVICE: &str = "Give the library's rdc objects to the same device link as this code.";

/// What one relinked image has recorded.
struct Seal<'p> {
    part: &'p Part<'p>,
    weak_functions: Vec<&'p [u8]>,
    indirect_callers: Vec<&'p [u8]>,
}

/// `finished` are the parts of the link that have images, and `is_linked` tells which of the
/// remaining device code the link takes.
pub(super) fn check<'p>(
    context: &Context<'p>,
    finished: &[&'p Part<'p>],
    is_linked: impl Fn(&Module<'_>) -> bool,
    out: &mut Collector,
) {
    let seals = Vec::from_iter(finished.iter().filter_map(|part| Seal::of(part)));
    if seals.is_empty() {
        return;
    }

    let modules = context.modules().all();
    let facts = device_links::facts_of(modules);
    let mut findings = Vec::new();
    for link in device_links::links_of(modules, &facts) {
        let graph = &link.graph;
        let live = graph.reach(link.roots(modules, &is_linked));
        let mut bodies = live.into_iter().filter(|&node| graph.has_body(node));
        let address = bodies.find_map(|node| graph.addresses_taken(node).next());

        for seal in seals.iter().filter(|seal| seal.has_kind_of(&modules[link.first_module()])) {
            for &name in &seal.weak_functions {
                let Some(node) = graph.first_definition(name) else { continue };
                let module = &modules[link.module_of(node)];
                if graph.global(node).linkage == Linkage::Strong && is_linked(module) {
                    findings.push(seal.overridden(name, module));
                }
            }
            if let Some((_, function)) = address
                && !seal.indirect_callers.is_empty()
            {
                let module = &modules[link.module_of(function)];
                findings.push(seal.called_through(graph.global(function).name, module));
            }
        }
    }

    // Each target finds the same.
    findings.sort_by(|a, b| a.message.cmp(&b.message));
    findings.dedup_by(|a, b| a.message == b.message);
    for finding in findings {
        out.add(finding.error_if(false).advise(ADVICE));
    }
}

impl<'p> Seal<'p> {
    fn of(part: &'p Part<'p>) -> Option<Self> {
        let sections = part.inventory.elf()?.sections.iter();
        let sections = sections.filter(|section| *section.name == *open_ends::SECTION.as_bytes());
        let mut seal = Self { part, weak_functions: Vec::new(), indirect_callers: Vec::new() };
        for end in sections.flat_map(|section| open_ends::read(&section.data)) {
            match end {
                OpenEnd::WeakFunction(symbol) => seal.weak_functions.push(symbol),
                OpenEnd::IndirectCall(symbol) => seal.indirect_callers.push(symbol),
            }
        }
        if seal.weak_functions.is_empty() && seal.indirect_callers.is_empty() {
            return None;
        }
        Some(seal)
    }

    fn has_kind_of(&self, module: &Module<'_>) -> bool {
        self.part.inventory.images().any(|image| image.kind == module.image.kind)
    }

    fn overridden(&self, name: &[u8], definer: &Module<'_>) -> Finding {
        let message = format!(
            "{} overrides the weak device function {}, but the kernels of {} are linked already, \
             and do not call that definition",
            definer.part.member,
            demangle(name),
            self.part.member
        );
        let finding = Finding::error(Code::SealedOverride, message).about([name]);
        finding.at("defines", [definer.part.member]).at("holds", [self.part.member])
    }

    fn called_through(&self, function: &[u8], definer: &Module<'_>) -> Finding {
        let message = format!(
            "{} takes the address of the device function {}, and {} calls through pointers in {}. \
             Its kernels are linked already, and have no registers or LDS for a function that is \
             passed in, as a pointer or in an object with virtual functions",
            definer.part.member,
            demangle(function),
            self.part.member,
            listed_symbols(&self.indirect_callers)
        );
        let symbols = self.indirect_callers.iter().copied().chain([function]);
        let finding = Finding::error(Code::SealedIndirectCall, message).about(symbols);
        finding.at("defines", [definer.part.member]).at("holds", [self.part.member])
    }
}
