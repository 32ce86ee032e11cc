//! The new driver: objects only list their kernels and variables in an entry section. Each group
//! gets a section name of its own, and a wrapper that walks it from `__start_` to `__stop_`.

use std::collections::HashSet;

use super::host::{HostObject, Owner};
use super::linked::LinkedGroup;
use super::registration::{Compiler, Registration, WrapperRename};
use crate::edit::{EditPlan, Step};
use crate::error::bail;
use crate::naming::{self, BOUNDS, EntryLayout, EntrySection, SHARED_ENTRY_SECTION};
use crate::{Kind, Result};

const HIP_AND_CUDA_SOURCE: &str = include_str!("entries.c");
const OPENMP_SOURCE: &str = include_str!("openmp.c");
/// The placeholder name of the group's entry section in both C sources.
const ENTRIES_PLACEHOLDER: &[u8] = b"fatsaw_entries";
/// The first tested libomptarget that loads libomp by itself.
const LIBOMP_IS_A_DEPENDENCY_SINCE: u32 = 19;

/// Binds the groups of one run, which may have entry sections in common.
pub(super) struct EntryBinder {
    /// The section suffix for groups of different languages that share an object, and thus its
    /// entry section.
    shared_suffix: String,
    renamed: HashSet<ObjectSection>,
}

#[derive(PartialEq, Eq, Hash)]
struct ObjectSection {
    object: usize,
    section: usize,
}

impl EntryBinder {
    pub fn new(groups: &[LinkedGroup<'_>]) -> Result<Self> {
        let sharing = Vec::from_iter(groups.iter().filter(|linked| shares_entries(linked)));
        for pair in sharing.windows(2) {
            let first = pair[0].group;
            let second = pair[1].group;
            if first.flavour().kind == second.flavour().kind {
                bail!(
                    "{} and {} each mix languages, but come from different compilers; relink them \
                     apart",
                    first.label(),
                    second.label()
                );
            }
        }

        let shared_suffix = Vec::from_iter(sharing.iter().map(|linked| &*linked.tag)).join("_");
        Ok(Self { shared_suffix, renamed: HashSet::new() })
    }

    /// Edits `owners`, and returns the wrapper. The plan `wrapper` already adds the fat binary.
    pub fn bind(
        &mut self,
        compiler: &mut Compiler<'_>,
        linked: &LinkedGroup<'_>,
        owners: &mut [Owner<'_, '_>],
        mut wrapper: EditPlan<'_>,
    ) -> Result<Vec<u8>> {
        let kind = linked.group.flavour().kind;
        let entries = self.entry_section_name(linked, owners).into_bytes();
        for owner in owners.iter_mut() {
            self.rename_entry_sections(owner, kind, &entries);
            if pending_entries(&owner.host, kind).is_some() {
                // Nothing else would ever pull the wrapper out of an archive.
                owner.host.plan.push(Step::RequireSymbol(linked.name(naming::OWN_FAT_BINARY)));
            }
        }

        // The `__start_` and `__stop_` symbols exist only if the section does, and a link may take
        // no member that has entries.
        wrapper.push(Step::AddEntrySection(entries.clone()));
        compiler.wrapper(linked, &owners[0].host.elf, registration(linked, &entries), wrapper)
    }

    fn entry_section_name(&self, linked: &LinkedGroup<'_>, owners: &[Owner<'_, '_>]) -> String {
        if shares_entries(linked) {
            return format!("{SHARED_ENTRY_SECTION}_{}", self.shared_suffix);
        }
        let kind = linked.group.flavour().kind;
        let known = owners.iter().find_map(|owner| pending_entries(&owner.host, kind));
        format!("{}_{}", known.unwrap_or(EntrySection::own_of(kind)).name, linked.tag)
    }

    fn rename_entry_sections(&mut self, owner: &mut Owner<'_, '_>, kind: Kind, name: &[u8]) {
        let Owner { unit, host } = owner;
        for (index, section) in host.elf.sections.iter().enumerate() {
            if EntrySection::pending(&section.name, kind).is_some()
                && self.renamed.insert(ObjectSection { object: unit.position, section: index })
            {
                host.plan.push(Step::RenameSection(index, name.to_vec()));
                host.plan.push(Step::RetainEntries(index));
            }
        }
    }
}

fn shares_entries(linked: &LinkedGroup<'_>) -> bool {
    linked.group.owners().any(|unit| unit.shared_entry_section().is_some())
}

/// Returns the first section of `host` whose entries of `kind` wait for a wrapper.
fn pending_entries(host: &HostObject<'_>, kind: Kind) -> Option<&'static EntrySection> {
    host.elf.sections.iter().find_map(|section| EntrySection::pending(&section.name, kind))
}

fn registration(linked: &LinkedGroup<'_>, entries: &[u8]) -> Registration {
    let names = Vec::from(BOUNDS.map(|bound| WrapperRename {
        placeholder: [bound, ENTRIES_PLACEHOLDER].concat(),
        name: [bound, entries].concat(),
    }));
    let flavour = linked.group.flavour();
    if flavour.kind == Kind::OpenMp {
        return Registration { source: OPENMP_SOURCE, macros: openmp_macros(linked), names };
    }

    let mut macros = vec![format!("FATSAW_{}", flavour.kind.name().to_uppercase())];
    if flavour.entry_layout == Some(EntryLayout::Long) {
        macros.push("FATSAW_LONG_ENTRIES".to_owned());
    }
    Registration { source: HIP_AND_CUDA_SOURCE, macros, names }
}

fn openmp_macros(linked: &LinkedGroup<'_>) -> Vec<String> {
    let ranges = linked.fat_binary.registered.iter();
    let images: String = ranges.map(|at| format!("IMAGE({},{})", at.start, at.end)).collect();

    let mut macros = vec![format!("FATSAW_IMAGES={images}")];
    if linked.group.owners().any(|unit| unit.is_known_older_than(LIBOMP_IS_A_DEPENDENCY_SINCE)) {
        macros.push("FATSAW_KEEP_LIBOMP".to_owned());
    }
    if shares_entries(linked) {
        macros.push("FATSAW_SHARED_ENTRIES".to_owned());
    }
    macros
}
