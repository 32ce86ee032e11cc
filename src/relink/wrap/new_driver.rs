//! The new driver: objects only list their kernels and variables in an entry section. Each group
//! gets a section name of its own, and a wrapper that walks it from `__start_` to `__stop_`.

use std::collections::HashSet;

use super::registration::{Compiler, Registration};
use super::{Host, Linked, managed_variable};
use crate::edit::{Plan, Step};
use crate::error::bail;
use crate::format::elf::{Section, abi};
use crate::naming::{self, BOUNDS, EntryLayout, EntrySection, SHARED_ENTRY_SECTION};
use crate::relink::Emit;
use crate::relink::group::Group;
use crate::relink::unit::Unit;
use crate::text::demangle;
use crate::{Kind, Result};

const HIP_AND_CUDA_SOURCE: &str = include_str!("entries.c");
const OPENMP_SOURCE: &str = include_str!("openmp.c");
/// What they call the group's entry section.
const ENTRIES_PLACEHOLDER: &[u8] = b"fatsaw_entries";
/// Before, the runtime for the CPU device pairs the entries of host and image by their positions.
const CPU_ENTRIES_BY_NAME_SINCE: u32 = 16;
/// The first tested libomptarget that loads libomp by itself.
const LIBOMP_IS_A_DEPENDENCY_SINCE: u32 = 19;

pub(super) fn check(group: &Group<'_>, emit: Emit) -> Result<()> {
    let by_position = |unit: &&Unit<'_>| {
        unit.registers && (1..CPU_ENTRIES_BY_NAME_SINCE).contains(&unit.llvm_version)
    };
    if emit == Emit::Archive
        && group.devices().any(|device| device.is_cpu())
        && group.owners().filter(by_position).count() > 1
    {
        bail!(
            "{}: the OpenMP runtime of LLVM 15 needs all members for the CPU device, in their order, which an archive cannot ensure; write a .o",
            group.label()
        );
    }
    let flavour = group.flavour();
    if flavour.kind != Kind::Hip || flavour.entry_layout != Some(EntryLayout::Short) {
        return Ok(());
    }
    for unit in group.owners() {
        if let Some(variable) = managed_variable(unit) {
            bail!(
                "{}: the new driver of clang {} does not say where the pointer to the __managed__ variable {} is, so it can never be registered; \
                 compile with --no-offload-new-driver, or with clang 20 or newer",
                unit.label(),
                unit.llvm_version,
                demangle(variable)
            );
        }
    }
    Ok(())
}

pub(super) struct Binder {
    /// The suffix for groups of different languages that have an object, and so a section, in
    /// common.
    shared_suffix: String,
    renamed: HashSet<(usize, usize)>,
}

fn shares_entries(linked: &Linked<'_>) -> bool {
    linked.group.owners().any(|unit| unit.shared_entry_section().is_some())
}

impl Binder {
    pub fn new(linked: &[Linked<'_>]) -> Result<Self> {
        let sharing: Vec<&Linked<'_>> =
            linked.iter().filter(|linked| shares_entries(linked)).collect();
        if let Some(pair) = sharing
            .windows(2)
            .find(|pair| pair[0].group.flavour().kind == pair[1].group.flavour().kind)
        {
            bail!(
                "{} and {} each mix languages, but come from different compilers; relink them apart",
                pair[0].group.label(),
                pair[1].group.label()
            );
        }
        let shared_suffix = sharing.iter().map(|linked| &*linked.tag).collect::<Vec<_>>().join("_");
        Ok(Self { shared_suffix, renamed: HashSet::new() })
    }

    /// Edits `owners`, and returns the wrapper. `wrapper` already adds the fat binary.
    pub fn bind(
        &mut self,
        compiler: &mut Compiler<'_>,
        linked: &Linked<'_>,
        owners: &mut [(&Unit<'_>, Host<'_>)],
        mut wrapper: Plan<'_>,
    ) -> Result<Vec<u8>> {
        let kind = linked.group.flavour().kind;
        let pending = |host: &Host<'_>| {
            host.elf.sections.iter().find_map(|section| EntrySection::pending(&section.name, kind))
        };
        let entries = if shares_entries(linked) {
            format!("{SHARED_ENTRY_SECTION}_{}", self.shared_suffix)
        } else {
            let known = owners.iter().find_map(|(_, host)| pending(host));
            format!("{}_{}", known.unwrap_or(EntrySection::own_of(kind)).name, linked.tag)
        };
        let entries = entries.into_bytes();
        let fat_binary = linked.name(naming::OWN_FAT_BINARY);
        for (unit, host) in owners.iter_mut() {
            for (index, section) in host.elf.sections.iter().enumerate() {
                if EntrySection::pending(&section.name, kind).is_some()
                    && self.renamed.insert((unit.position, index))
                {
                    // Without the flag, lld's --gc-sections drops a section that only __start_
                    // refers to.
                    host.plan.steps.extend([
                        Step::RenameSection(index, entries.clone()),
                        Step::AddSectionFlags(index, abi::SHF_GNU_RETAIN),
                    ]);
                }
            }
            if pending(host).is_some() {
                // Nothing else would ever pull the wrapper out of an archive.
                host.plan.push(Step::RequireSymbol(fat_binary.clone()));
            }
        }

        // The bounds exist only if the section does, and a link may take no member that has
        // entries.
        let flags = abi::SectionFlags(abi::SHF_ALLOC.0 | abi::SHF_WRITE.0 | abi::SHF_GNU_RETAIN.0);
        wrapper.push(Step::AddSection(Section::new(&entries, abi::SHT_PROGBITS, flags, 8)));
        compiler.wrapper(linked, &owners[0].1.elf, registration(linked, &entries), wrapper)
    }
}

fn registration(linked: &Linked<'_>, entries: &[u8]) -> Registration {
    let names = BOUNDS
        .map(|bound| ([bound, ENTRIES_PLACEHOLDER].concat(), [bound, entries].concat()))
        .into();
    let kind = linked.group.flavour().kind;
    if kind == Kind::OpenMp {
        let images = linked
            .fat_binary
            .registered
            .iter()
            .map(|image| format!("IMAGE({},{})", image.start, image.end));
        let mut macros = vec![format!("FATSAW_IMAGES={}", images.collect::<String>())];
        let is_old = linked
            .group
            .owners()
            .any(|unit| (1..LIBOMP_IS_A_DEPENDENCY_SINCE).contains(&unit.llvm_version));
        macros.extend(is_old.then(|| "FATSAW_KEEP_LIBOMP".to_owned()));
        macros.extend(shares_entries(linked).then(|| "FATSAW_SHARED_ENTRIES".to_owned()));
        return Registration { source: OPENMP_SOURCE, macros, names };
    }
    let mut macros = vec![format!("FATSAW_{}", kind.name().to_uppercase())];
    if linked.group.flavour().entry_layout == Some(EntryLayout::Long) {
        macros.push("FATSAW_LONG_ENTRIES".to_owned());
    }
    Registration { source: HIP_AND_CUDA_SOURCE, macros, names }
}
