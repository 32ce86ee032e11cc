//! `place`: keeps fat binaries from lying between code and the data that it reaches with 32 bits.
//!
//! Wrappers hold 64-bit pointers, so their fat binaries can lie anywhere. A fat binary that code
//! refers to directly has to stay near the code, and gets a section name that says so.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::PathBuf;

use crate::edit::job::{EditJob, EditedObject};
use crate::edit::{EditPlan, Step};
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::format::elf::pointer::Pointee;
use crate::format::elf::{Elf, Home, SHF_X86_64_LARGE, Section, abi};
use crate::inventory::{holds_containers, holds_finished_code};
use crate::text::{show, show_path};
use crate::{Result, Selection, naming};

/// The suffix of a section whose fat binaries must stay within reach of the code.
const NEAR: &str = ".near";
/// Near fat binaries past this size leave too little of the 2 GiB to the program itself.
const NEAR_LIMIT: u64 = 1 << 30;

/// The remedy that [`Edit::Place`](crate::Edit::Place) applies.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Writes a linker script to this path, which GNU ld and lld take with `-T`.
    Script(PathBuf),
    /// Writes only the linker script. The inputs must need no change.
    OnlyScript(PathBuf),
    /// Marks the sections as large, which lld heeds on x86-64.
    LargeFlag,
}

/// One section that was placed.
struct PlacedSection {
    name: Vec<u8>,
    size: u64,
    is_near: bool,
}

impl Placement {
    pub(in crate::edit) fn run(&self, job: &mut EditJob<'_>) -> Result<()> {
        let selection = &job.options.selection;
        if !selection.targets.is_empty() || !selection.kinds.is_empty() {
            bail!("whole sections are placed, so only --member and --section can select");
        }
        let operands = job.survey(|object| undefined_operands(object).within(|| object.member))?;
        let operands: HashSet<Vec<u8>> = operands.into_iter().flatten().collect();
        let found =
            job.apply(|object| self.plan(object, selection, &operands).within(|| object.member))?;
        let found: Vec<PlacedSection> = found.into_iter().flatten().collect();
        if found.is_empty() {
            job.missing("a section of fat binaries that a link would load")?;
        }

        match self {
            Self::Script(path) | Self::OnlyScript(path) => {
                crate::output::check_holds_no_code(path)?;
                job.also_write(
                    path,
                    Rope::of(script(&found)?.into_bytes()),
                    format!("write the linker script {}", show_path(path)),
                );
            }
            Self::LargeFlag => warn_if_much_stays_near(job, &found),
        }
        if matches!(self, Self::OnlyScript(_)) {
            job.write_no_results();
        }
        Ok(())
    }

    fn plan<'a>(
        &self,
        object: &EditedObject<'a>,
        selection: &Selection,
        operands: &HashSet<Vec<u8>>,
    ) -> Result<(EditPlan<'a>, Vec<PlacedSection>)> {
        let mut plan = EditPlan::default();
        let mut found = Vec::new();
        let Some(elf) = object.elf() else { return Ok((plan, found)) };
        if !elf.is_relocatable() {
            bail!("it is linked already; give the objects and archives of the link that overflows");
        }

        let mut sections = Vec::new();
        for (index, section) in elf.sections.iter().enumerate() {
            if is_placed(section) && selection.has_section(&section.name) {
                sections.push((index, section));
            }
        }
        if sections.is_empty() {
            return Ok((plan, found));
        }

        let used = used_by_code(elf, operands)?;
        for (index, section) in sections {
            let size = section.header.sh_size;
            if let Some(name) = section.name.strip_suffix(NEAR.as_bytes()) {
                // An earlier run has marked this section.
                found.push(PlacedSection { name: name.to_vec(), size, is_near: true });
                continue;
            }

            // Relocatable code is never renamed, since nvlink finds its input by name.
            let is_near = used.contains(&index) && holds_finished_code(section);
            found.push(PlacedSection { name: section.name.to_vec(), size, is_near });
            if is_near {
                plan.push(self.mark_as_near(index, section)?);
            } else if *self == Self::LargeFlag {
                mark_as_large(elf, index, &mut plan)?;
            }
        }
        Ok((plan, found))
    }

    fn mark_as_near<'a>(&self, index: usize, section: &Section<'_>) -> Result<Step<'a>> {
        if matches!(self, Self::OnlyScript(_)) {
            bail!(
                "code refers directly to {}, so this input has to change too: give --in-place or \
                 --out-dir",
                section.place()
            );
        }
        Ok(Step::RenameSection(index, [&section.name, NEAR.as_bytes()].concat()))
    }
}

fn mark_as_large(elf: &Elf<'_>, index: usize, plan: &mut EditPlan<'_>) -> Result<()> {
    if elf.header.e_machine != abi::EM_X86_64 {
        bail!(
            "only x86-64 has the large-section flag; use --linker bfd, whose script lld takes too"
        );
    }
    if !elf.sections[index].has_flag(SHF_X86_64_LARGE) {
        plan.push(Step::AddSectionFlags(index, SHF_X86_64_LARGE));
    }
    Ok(())
}

fn warn_if_much_stays_near(job: &mut EditJob<'_>, found: &[PlacedSection]) {
    let near: u64 = found.iter().filter(|found| found.is_near).map(|found| found.size).sum();
    if near > NEAR_LIMIT {
        job.warn(format_args!(
            "code refers directly to {near} bytes of fat binaries, which therefore stay within \
             32-bit range of the code; the script of --linker bfd, which lld takes too, moves all \
             but their start out of that range"
        ));
    }
}

fn is_placed(section: &Section<'_>) -> bool {
    section.has_flag(abi::SHF_ALLOC)
        && (holds_containers(section) || *section.name == *naming::NV_PRELINKED_SECTION.as_bytes())
}

fn is_code(section: &Section<'_>) -> bool {
    section.has_flag(abi::SHF_EXECINSTR)
}

/// Returns the symbols of other objects that the instructions of `object` use.
fn undefined_operands(object: &EditedObject<'_>) -> Result<HashSet<Vec<u8>>> {
    let mut names = HashSet::new();
    if let Some(elf) = object.elf()
        && elf.is_relocatable()
    {
        for pointer in elf.pointers(is_code)? {
            if let Pointee::Undefined(name) = pointer.to
                && !pointer.is_exact
            {
                names.insert(name.into_owned());
            }
        }
    }
    Ok(names)
}

/// Returns the sections that the instructions of `elf` use, or that define one of `operands`.
fn used_by_code(elf: &Elf<'_>, operands: &HashSet<Vec<u8>>) -> Result<HashSet<usize>> {
    let mut used = HashSet::new();
    for pointer in elf.pointers(is_code)? {
        if let Pointee::Here(to) = pointer.to
            && !pointer.is_exact
        {
            used.insert(to.section);
        }
    }
    for symbol in elf.symbols()? {
        if let Home::Section(section) = symbol.home
            && !symbol.is_local()
            && operands.contains(&*symbol.name)
        {
            used.insert(section);
        }
    }
    Ok(used)
}

/// The input sections of one name, as the link will join them.
#[derive(Default)]
struct OutputSection {
    is_near: bool,
    size: u64,
}

/// Returns the linker script. Sections with near fat binaries come first, and within each group the
/// smallest section comes first.
fn script(found: &[PlacedSection]) -> Result<String> {
    let mut by_name: BTreeMap<&[u8], OutputSection> = BTreeMap::new();
    for input in found {
        let output = by_name.entry(&input.name).or_default();
        output.is_near |= input.is_near;
        output.size = output.size.saturating_add(input.size);
    }
    let mut sections = Vec::from_iter(by_name);
    sections.sort_by_key(|(_, section)| (!section.is_near, section.size));

    let mut script = String::from(
        "/* Puts GPU code behind all other data. Link with -Wl,-T,THIS_FILE (GNU ld or lld). */\n\
         SECTIONS\n{\n",
    );
    for (name, _) in sections {
        if !name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(byte)) {
            bail!(
                "the section {} cannot be named in a linker script; `fatsaw rename` gives it a \
                 plain name",
                show(name)
            );
        }
        let name = show(name);
        // Starting on a new page puts the section into a read-only segment.
        let _ = writeln!(
            script,
            "  {name} ALIGN(CONSTANT(MAXPAGESIZE)) : {{ *({name}{NEAR}) *({name}) }}"
        );
    }
    Ok(script + "}\nINSERT AFTER .bss;\n")
}
