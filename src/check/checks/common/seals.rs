//! The open ends that `relink` records in a sealed library: weak functions and indirect calls,
//! through which other device code could have changed the library's behaviour.

use crate::check::Finding;
use crate::check::model::device_links::TargetLink;
use crate::check::model::modules::UnlinkedModule;
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::format::open_ends::{self, OpenEnd};

const ADVICE: &str = "Give the library's rdc objects to the same device link as this code.";

/// The open ends that one relinked input has recorded.
pub struct Seal<'p> {
    pub part: &'p LinkInput<'p>,
    pub weak_functions: Vec<&'p [u8]>,
    pub indirect_callers: Vec<&'p [u8]>,
}

/// Runs `find` on the device link of each target, passing it the seals for which `matter` is true.
pub fn check(
    link: &Link<'_>,
    matter: fn(&Seal<'_>) -> bool,
    find: fn(&Link<'_>, &TargetLink<'_>, &[Seal<'_>]) -> Vec<Finding>,
) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules]);
    let parts = link.parts_with_finished_images();
    let seals = Vec::from_iter(parts.into_iter().filter_map(Seal::of).filter(matter));
    if seals.is_empty() {
        return verdict;
    }

    let mut findings = link.modules().with_graphs(|targets| {
        Vec::from_iter(targets.iter().flat_map(|target| find(link, target, &seals)))
    });

    // Several targets usually have the same fault.
    findings.sort_by(|a, b| a.message.cmp(&b.message));
    findings.dedup_by(|a, b| a.message == b.message);
    verdict.findings.extend(findings.into_iter().map(|finding| finding.advise(ADVICE)));
    verdict
}

impl<'p> Seal<'p> {
    fn of(part: &'p LinkInput<'p>) -> Option<Self> {
        let sections = part.inventory.elf()?.sections.iter();
        let sections = sections.filter(|section| *section.name == *open_ends::SECTION.as_bytes());
        let mut seal = Self { part, weak_functions: Vec::new(), indirect_callers: Vec::new() };
        for end in sections.flat_map(|section| open_ends::read(&section.data)) {
            match end {
                OpenEnd::WeakFunction(symbol) => seal.weak_functions.push(symbol),
                OpenEnd::IndirectCall(symbol) => seal.indirect_callers.push(symbol),
            }
        }
        Some(seal)
    }

    pub fn has_kind_of(&self, module: &UnlinkedModule<'_>) -> bool {
        self.part.inventory.images().any(|image| image.kind == module.image.kind)
    }
}
