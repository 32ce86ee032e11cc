//! `place`: keeps fat binaries from lying between code and the data that it reaches with 32 bits.
//!
//! Wrappers hold 64-bit pointers, so their fat binaries can lie anywhere. One that code refers to
//! directly has to stay near, and gets a section name that says so.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::PathBuf;

use crate::edit::job::{Job, Object};
use crate::edit::{Plan, Step};
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::format::elf::pointer::Pointee;
use crate::format::elf::{Elf, Home, SHF_X86_64_LARGE, Section, abi};
use crate::inventory::{holds_containers, holds_finished_code};
use crate::text::{show, show_path};
use crate::{Result, Selection, naming};

const NEAR: &str = ".near";
/// Near fat binaries past this size leave too little of the 2 GiB to the program itself.
const NEAR_LIMIT: u64 = 1 << 30;

/// The remedy that [`Edit::Place`](crate::Edit::Place) applies.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Writes a linker script to this path, which GNU ld and lld take with `-T`.
    Script(PathBuf),
    /// The same without results for the inputs, which must need no change.
    OnlyScript(PathBuf),
    /// Marks the sections as large, which lld heeds on x86-64.
    LargeFlag,
}

/// One section that was placed.
struct Found {
    name: Vec<u8>,
    size: u64,
    is_near: bool,
}

impl Placement {
    pub(in crate::edit) fn run(&self, job: &mut Job<'_>) -> Result<()> {
        let selection = &job.options.selection;
        if !selection.targets.is_empty() || !selection.kinds.is_empty() {
            bail!("whole sections are placed, so only --member and --section can select");
        }
        let operands = job.survey(|object| undefined_operands(object).within(|| object.member))?;
        let operands: HashSet<Vec<u8>> = operands.into_iter().flatten().collect();
        let found =
            job.apply(|object| self.plan(object, selection, &operands).within(|| object.member))?;
        let found: Vec<Found> = found.into_iter().flatten().collect();
        if found.is_empty() {
            job.missing("a section of fat binaries that a link would load")?;
        }
        let near: u64 = found.iter().filter(|found| found.is_near).map(|found| found.size).sum();
        match self {
            Self::Script(path) | Self::OnlyScript(path) => {
                crate::output::check_holds_no_code(path)?;
                job.also_write(
                    path,
                    Rope::of(script(&found)?.into_bytes()),
                    format!("write the linker script {}", show_path(path)),
                );
            }
            Self::LargeFlag if near > NEAR_LIMIT => job.warn(format_args!(
                "code refers directly to {near} bytes of fat binaries, which therefore stay in its range; \
                 the script of --linker bfd, which lld takes too, moves all but their start out of it"
            )),
            Self::LargeFlag => {}
        }
        if matches!(self, Self::OnlyScript(_)) {
            job.write_no_results();
        }
        Ok(())
    }

    fn plan<'a>(
        &self,
        object: &Object<'a>,
        selection: &Selection,
        operands: &HashSet<Vec<u8>>,
    ) -> Result<(Plan<'a>, Vec<Found>)> {
        let (mut plan, mut found) = (Plan::default(), Vec::new());
        let Some(elf) = object.elf() else { return Ok((plan, found)) };
        if !elf.is_relocatable() {
            bail!("it is linked already; give the objects and archives of the link that overflows");
        }
        let sections: Vec<_> = elf
            .sections
            .iter()
            .enumerate()
            .filter(|(_, section)| is_placed(section) && selection.has_section(&section.name))
            .collect();
        let used = if sections.is_empty() { HashSet::new() } else { used_by_code(elf, operands)? };
        for (index, section) in sections {
            let marked = section.name.strip_suffix(NEAR.as_bytes());
            // nvlink finds its input by name.
            let is_near =
                marked.is_some() || (used.contains(&index) && holds_finished_code(section));
            found.push(Found {
                name: marked.unwrap_or(&section.name).to_vec(),
                size: section.header.sh_size,
                is_near,
            });
            match self {
                _ if marked.is_some() => {}
                Self::OnlyScript(_) if is_near => {
                    bail!(
                        "code refers directly to {}, so this input has to change too: give --in-place or --out-dir",
                        section.place()
                    )
                }
                _ if is_near => {
                    plan.push(Step::RenameSection(index, [&section.name, NEAR.as_bytes()].concat()))
                }
                Self::LargeFlag if elf.header.e_machine != abi::EM_X86_64 => {
                    bail!(
                        "only x86-64 has the large-section flag; use --linker bfd, whose script lld takes too"
                    )
                }
                Self::LargeFlag if !section.has_flag(SHF_X86_64_LARGE) => {
                    plan.push(Step::AddSectionFlags(index, SHF_X86_64_LARGE))
                }
                _ => {}
            }
        }
        Ok((plan, found))
    }
}

fn is_placed(section: &Section<'_>) -> bool {
    section.has_flag(abi::SHF_ALLOC)
        && (holds_containers(section) || *section.name == *naming::NV_LINK_SECTIONS[0].1.as_bytes())
}

fn is_code(section: &Section<'_>) -> bool {
    section.has_flag(abi::SHF_EXECINSTR)
}

/// The symbols of other objects that its instructions use.
fn undefined_operands(object: &Object<'_>) -> Result<HashSet<Vec<u8>>> {
    let pointers = object
        .elf()
        .filter(|elf| elf.is_relocatable())
        .map(|elf| elf.pointers(is_code))
        .transpose()?;
    let names =
        pointers.into_iter().flatten().filter(|pointer| !pointer.is_exact).filter_map(|pointer| {
            match pointer.to {
                Pointee::Undefined(name) => Some(name.into_owned()),
                _ => None,
            }
        });
    Ok(names.collect())
}

/// The sections that its own instructions use, or that define one of `operands`.
fn used_by_code(elf: &Elf<'_>, operands: &HashSet<Vec<u8>>) -> Result<HashSet<usize>> {
    let own = elf.pointers(is_code)?.into_iter().filter(|pointer| !pointer.is_exact);
    let mut used: HashSet<usize> = own
        .filter_map(
            |pointer| if let Pointee::Here(to) = pointer.to { Some(to.section) } else { None },
        )
        .collect();
    for symbol in elf
        .symbols()?
        .iter()
        .filter(|symbol| !symbol.is_local() && operands.contains(&*symbol.name))
    {
        used.extend(if let Home::Section(home) = symbol.home { Some(home) } else { None });
    }
    Ok(used)
}

/// Sections with near fat binaries come first, the smallest before the others.
fn script(found: &[Found]) -> Result<String> {
    let mut sections: BTreeMap<&[u8], (bool, u64)> = BTreeMap::new();
    for found in found {
        let (is_near, size) = sections.entry(&found.name).or_default();
        (*is_near, *size) = (*is_near || found.is_near, size.saturating_add(found.size));
    }
    let mut sections: Vec<_> = sections.into_iter().collect();
    sections.sort_by_key(|&(_, (is_near, size))| (!is_near, size));
    let mut script =
        "/* Puts GPU code behind all other data. Link with -Wl,-T,THIS_FILE (GNU ld or lld). */\nSECTIONS\n{\n"
            .to_owned();
    for (name, _) in sections {
        if !name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(byte)) {
            bail!(
                "the section {} cannot be named in a linker script; `fatsaw rename` gives it a plain name",
                show(name)
            );
        }
        let name = show(name);
        // A page of its own makes it a read-only segment.
        let _ = writeln!(
            script,
            "  {name} ALIGN(CONSTANT(MAXPAGESIZE)) : {{ *({name}{NEAR}) *({name}) }}"
        );
    }
    Ok(script + "}\nINSERT AFTER .bss;\n")
}
