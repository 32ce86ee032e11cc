//! The new driver: objects only list their kernels and variables in an entry section. Each group
//! gets a section name of its own, and a wrapper that walks it from `__start_` to `__stop_`.

use std::collections::{HashMap, HashSet};

use super::{Host, Linked, managed_variable};
use crate::edit::{Plan, Step};
use crate::error::{Within, bail, error};
use crate::format::elf::{Elf, Section, abi};
use crate::naming::{self, BOUNDS, EntryLayout, EntrySection};
use crate::relink::group::Group;
use crate::relink::recipe::{Argument, Recipe};
use crate::relink::session::{Batch, Session};
use crate::relink::unit::Unit;
use crate::text::demangle;
use crate::toolchain::LlvmTool;
use crate::{Kind, Result};

const REGISTRATION: &str = include_str!("registration.c");
/// The names in it that stand for a group's own.
const ENTRIES_PLACEHOLDER: &[u8] = b"fatsaw_entries";
const FAT_BINARY_PLACEHOLDER: &[u8] = b"fatsaw_fat_binary";

pub(super) fn check(group: &Group<'_>) -> Result<()> {
    for unit in
        group.owners().filter(|unit| unit.entry_layout() == EntryLayout::Short && unit.flavour.kind == Kind::Hip)
    {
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

pub(super) struct Binder<'r> {
    session: &'r Session<'r>,
    /// The suffix for groups of different languages that have an object, and so a section, in common.
    shared_suffix: String,
    /// Registration code by its compiler's flags. Groups differ only in names, so each is compiled once.
    compiled: HashMap<Vec<String>, Vec<u8>>,
    renamed: HashSet<(usize, usize)>,
}

fn shares_entries(linked: &Linked<'_>) -> bool {
    linked.group.owners().any(|unit| unit.shared_entry_section().is_some())
}

impl<'r> Binder<'r> {
    pub fn new(session: &'r Session<'r>, linked: &[Linked<'_>]) -> Result<Self> {
        let sharing: Vec<&Linked<'_>> = linked.iter().filter(|linked| shares_entries(linked)).collect();
        if let Some(pair) = sharing.windows(2).find(|pair| pair[0].group.flavour().kind == pair[1].group.flavour().kind)
        {
            bail!(
                "{} and {} each mix languages, but come from different compilers; relink them apart",
                pair[0].group.label(),
                pair[1].group.label()
            );
        }
        let shared_suffix = sharing.iter().map(|linked| &*linked.tag).collect::<Vec<_>>().join("_");
        Ok(Self { session, shared_suffix, compiled: HashMap::new(), renamed: HashSet::new() })
    }

    /// Edits `owners`, and returns the wrapper. `wrapper` already adds the fat binary's section.
    pub fn bind(
        &mut self,
        linked: &Linked<'_>,
        owners: &mut [(&Unit<'_>, Host<'_>)],
        wrapper: Plan<'_>,
    ) -> Result<Vec<u8>> {
        let kind = linked.group.flavour().kind;
        let pending =
            |host: &Host<'_>| host.elf.sections.iter().find_map(|section| EntrySection::pending(&section.name, kind));
        let known = owners
            .iter()
            .find_map(|(_, host)| pending(host))
            .unwrap_or_else(|| EntrySection::used_by(kind, owners[0].0.entry_layout()));
        let entries =
            format!("{}_{}", known.name, if shares_entries(linked) { &self.shared_suffix } else { &linked.tag })
                .into_bytes();
        let fat_binary = linked.name(naming::OWN_FAT_BINARY);
        for (unit, host) in owners.iter_mut() {
            for (index, section) in host.elf.sections.iter().enumerate() {
                match EntrySection::pending(&section.name, kind) {
                    Some(own) if own != known => {
                        bail!("{} has its entries in {}, and other members in {}", unit.label(), own.name, known.name)
                    }
                    // Without the flag, lld's --gc-sections drops a section that only __start_ refers to.
                    Some(_) if self.renamed.insert((unit.position, index)) => {
                        host.plan.steps.extend([
                            Step::RenameSection(index, entries.clone()),
                            Step::AddSectionFlags(index, abi::SHF_GNU_RETAIN),
                        ]);
                    }
                    _ => {}
                }
            }
            if pending(host).is_some() {
                // Nothing else would ever pull the wrapper out of an archive.
                host.plan.push(Step::RequireSymbol(fat_binary.clone()));
            }
        }

        let code = self.registration_code(kind, known.layout, owners[0].0, &owners[0].1.elf)?;
        let elf = Elf::parse(code)?;
        let mut plan = Plan::default();
        for (index, symbol) in elf.symbols()?.iter().enumerate() {
            let bound = BOUNDS.iter().find(|bound| symbol.name.strip_prefix(**bound) == Some(ENTRIES_PLACEHOLDER));
            plan.steps.extend(bound.map(|bound| Step::RenameSymbol(index, [bound, &entries[..]].concat())));
            plan.steps.extend(
                (*symbol.name == *FAT_BINARY_PLACEHOLDER).then(|| Step::RenameSymbol(index, fat_binary.clone())),
            );
        }
        plan.steps.extend(wrapper.steps);
        // The bounds exist only if the section does, and a link may take no member that has entries.
        let flags = abi::SectionFlags(abi::SHF_ALLOC.0 | abi::SHF_WRITE.0 | abi::SHF_GNU_RETAIN.0);
        plan.push(Step::AddSection(Section::new(&entries, abi::SHT_PROGBITS, flags, 8)));
        plan.push(Step::DefineSymbol {
            name: fat_binary,
            section: naming::HIP_FAT_BINARY_SECTION.into(),
            offset: 0,
            size: linked.fat_binary.len() as u64,
        });
        Ok(plan.apply(&elf)?.data.to_vec())
    }

    fn registration_code(&mut self, kind: Kind, layout: EntryLayout, unit: &Unit<'_>, host: &Elf<'_>) -> Result<&[u8]> {
        let mut flags =
            vec![format!("--target={}", host_triple(host)?), format!("-DFATSAW_{}", kind.name().to_uppercase())];
        flags.extend((layout == EntryLayout::Long).then(|| "-DFATSAW_LONG_ENTRIES".to_owned()));
        // Code without these marks would turn the protection off for the whole program.
        flags.extend(match host.header.e_machine {
            abi::EM_X86_64 => Some("-fcf-protection=full".to_owned()),
            abi::EM_AARCH64 => Some("-mbranch-protection=standard".to_owned()),
            _ => None,
        });
        if !self.compiled.contains_key(&flags) {
            // Any clang compiles C, so one of the objects' own version is only preferred.
            let llvm = &self.session.llvm;
            let clang = llvm
                .find(LlvmTool::Clang, unit.llvm_version)
                .or_else(|error| llvm.find(LlvmTool::Clang, 0).map_err(|_| error));
            let mut recipe = Recipe::new("compiling the registration code".to_owned(), "registration.o");
            let source = recipe.add_file(b"registration", "c", "registration.c", REGISTRATION.as_bytes());
            let mut arguments: Vec<Argument> = ["-c", "-O2", "-fPIC", "-fno-ident", "-w"].map(Argument::from).into();
            arguments.extend(flags.iter().map(Argument::from));
            arguments.extend([Argument::file(&source), "-o".into(), Argument::file("registration.o")]);
            recipe.add_step(clang.within(|| "the new driver's registration code needs a compiler")?, arguments);
            self.compiled.insert(flags.clone(), self.session.run_one(Batch::Compilations, recipe)?);
        }
        Ok(&self.compiled[&flags])
    }
}

fn host_triple(host: &Elf<'_>) -> Result<&'static str> {
    let is_little = host.endian == object::Endianness::Little;
    let triple = match (host.header.e_machine, host.is_64) {
        (abi::EM_X86_64, true) => "x86_64-linux-gnu",
        (abi::EM_386, _) => "i686-linux-gnu",
        (abi::EM_AARCH64, true) if is_little => "aarch64-linux-gnu",
        (abi::EM_PPC64, _) if is_little => "powerpc64le-linux-gnu",
        (abi::EM_PPC64, _) => "powerpc64-linux-gnu",
        (abi::EM_RISCV, true) => "riscv64-linux-gnu",
        (abi::EM_LOONGARCH, true) => "loongarch64-linux-gnu",
        (abi::EM_S390, true) => "s390x-linux-gnu",
        (machine, _) => {
            return Err(error!("fatsaw cannot compile registration code for the host machine {}", machine.0));
        }
    };
    Ok(triple)
}
