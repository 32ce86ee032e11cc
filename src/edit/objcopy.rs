//! `objcopy`: removes, renames and dumps, with objcopy's syntax and meaning.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::job::{EditJob, EditedObject};
use super::names::{MemberNames, NameMap};
use super::plan::{EditPlan, Step};
use super::renames::Renames;
use super::wildcard::Wildcard;
use crate::Result;
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::format::elf::{Elf, SHF_X86_64_LARGE, Section, abi};
use crate::naming::Role;
use crate::text::{show, show_path};

/// The words of `--rename-section OLD=NEW,WORDS`. `readonly` stands for the absence of `SHF_WRITE`.
const FLAG_WORDS: [(&str, u64); 14] = [
    ("alloc", abi::SHF_ALLOC.0),
    ("readonly", abi::SHF_WRITE.0),
    ("code", abi::SHF_EXECINSTR.0),
    ("merge", abi::SHF_MERGE.0),
    ("strings", abi::SHF_STRINGS.0),
    ("exclude", abi::SHF_EXCLUDE.0),
    ("large", SHF_X86_64_LARGE.0),
    ("load", 0),
    ("contents", 0),
    ("noload", 0),
    ("debug", 0),
    ("data", 0),
    ("rom", 0),
    ("share", 0),
];

/// Edits in objcopy's terms. Rules refer to the names in the input, and a rule that matches nothing
/// is not an error.
#[derive(Debug, Clone, Default)]
pub struct Objcopy {
    removed: Vec<Wildcard>,
    kept: Vec<Wildcard>,
    sections: Renames,
    flags: HashMap<Vec<u8>, NewFlags>,
    symbols: Renames,
    dumps: Vec<(Vec<u8>, PathBuf)>,
}

/// What the words after `--rename-section OLD=NEW` ask for.
#[derive(Debug, Clone, Copy)]
struct NewFlags {
    flags: u64,
    wants_contents: bool,
}

impl Objcopy {
    /// Adds a `--remove-section PATTERN` rule. A pattern that starts with `!` keeps what it
    /// matches.
    pub fn remove_section(&mut self, pattern: &[u8]) -> Result<()> {
        match pattern.strip_prefix(b"!") {
            Some(pattern) => self.kept.push(Wildcard::new(pattern)?),
            None => self.removed.push(Wildcard::new(pattern)?),
        }
        Ok(())
    }

    /// Adds a `--rename-section OLD=NEW[,FLAGS]` rule. The section's `__start_` and `__stop_`
    /// symbols keep their names.
    pub fn rename_section(&mut self, rule: &[u8]) -> Result<()> {
        let equals = memchr::memchr(b'=', rule).unwrap_or(rule.len());
        let end = memchr::memchr(b',', &rule[equals..]).map_or(rule.len(), |comma| equals + comma);
        self.sections.add_pair(&rule[..end])?;
        if let Some(words) = rule.get(end + 1..) {
            self.flags.insert(rule[..equals].to_vec(), NewFlags::parse(words)?);
        }
        Ok(())
    }

    /// Sets the pairs of `--redefine-sym` and `--redefine-syms`.
    pub fn redefine_symbols(&mut self, renames: Renames) {
        self.symbols = renames;
    }

    /// Adds a `--dump-section NAME=FILE` rule.
    pub fn dump_section(&mut self, rule: &[u8]) -> Result<()> {
        let Some(at) = memchr::memchr(b'=', rule).filter(|&at| at > 0 && at + 1 < rule.len())
        else {
            bail!("`{}` is not of the form SECTION=FILE", show(rule))
        };
        self.dumps.push((rule[..at].to_vec(), OsStr::from_bytes(&rule[at + 1..]).into()));
        Ok(())
    }

    pub(super) fn run(&self, job: &mut EditJob<'_>) -> Result<()> {
        let mapping = NameMap {
            sections: self.sections.pairs.iter().cloned().collect(),
            symbols: self.symbols.pairs.iter().cloned().collect(),
        };
        if mapping.symbols.keys().any(|name| Role::of(name) == Some(Role::FatBinary)) {
            let members = job.survey(MemberNames::of)?;
            job.report.warnings.extend(mapping.handles_left_behind(&members));
        }

        for (section, path) in &self.dumps {
            dump(job, section, path)?;
        }
        job.apply(|object| Ok((self.plan(object, &mapping)?, ()))).map(drop)
    }

    fn plan<'a>(&self, object: &EditedObject<'a>, mapping: &NameMap) -> Result<EditPlan<'a>> {
        let mut plan = mapping.plan(object)?;
        let Some(elf) = object.elf() else {
            if let Some(name) =
                MemberNames::of(object)?.sections.iter().find(|name| self.removes(name))
            {
                bail!(
                    "{}: cannot remove the section {} from LLVM bitcode",
                    object.member,
                    show(name)
                );
            }
            return Ok(plan);
        };

        for (index, section) in elf.sections.iter().enumerate().skip(1) {
            if self.removes(&section.name) {
                plan.push(Step::RemoveSection(index));
            } else if let Some(new) = self.flags.get(&*section.name) {
                let flags = new
                    .applied_to(elf, section)
                    .within(|| format!("{}: {}", object.member, section.place()))?;
                plan.push(Step::SetSectionFlags(index, flags));
            }
        }
        Ok(plan)
    }

    fn removes(&self, name: &[u8]) -> bool {
        self.removed.iter().any(|pattern| pattern.matches(name))
            && !self.kept.iter().any(|kept| kept.matches(name))
    }
}

impl NewFlags {
    fn parse(words: &[u8]) -> Result<Self> {
        let mut flags = 0;
        let mut wants_contents = false;
        for word in words.split(|&byte| byte == b',') {
            let Some((known, flag)) =
                FLAG_WORDS.iter().find(|(known, _)| word.eq_ignore_ascii_case(known.as_bytes()))
            else {
                let all = FLAG_WORDS.map(|(known, _)| known).join(", ");
                bail!("`{}` is not a section flag; the flags are {all}", show(word))
            };
            flags |= flag;
            wants_contents |= ["load", "contents"].contains(known);
        }

        // A section is writable unless the words include `readonly`.
        Ok(Self { flags: flags ^ abi::SHF_WRITE.0, wants_contents })
    }

    /// Returns the new flags of `section`. The flags that no word of [`FLAG_WORDS`] stands for stay
    /// as they are.
    fn applied_to(self, elf: &Elf<'_>, section: &Section<'_>) -> Result<abi::SectionFlags> {
        let mut settable = FLAG_WORDS.iter().fold(0, |all, (_, flag)| all | flag);
        if elf.header.e_machine != abi::EM_X86_64 {
            if self.flags & SHF_X86_64_LARGE.0 != 0 {
                bail!("the flag `large` is only for x86-64");
            }
            settable &= !SHF_X86_64_LARGE.0;
        }

        let needs_contents = self.wants_contents || self.flags & abi::SHF_ALLOC.0 == 0;
        if section.header.sh_type == abi::SHT_NOBITS && needs_contents {
            bail!("these flags would give the section contents, which fatsaw does not do");
        }
        Ok(abi::SectionFlags((section.header.sh_flags.0 & !settable) | self.flags))
    }
}

/// Writes the contents of `section` to `path`. For an archive, objcopy overwrites the file for each
/// member, so the last member that has the section wins.
fn dump(job: &mut EditJob<'_>, section: &[u8], path: &Path) -> Result<()> {
    let found = job.survey(|object| {
        let Some(elf) = object.elf() else { return Ok(None) };
        let Some(index) = elf.section_named(section) else { return Ok(None) };
        let has_contents = elf.sections[index].header.sh_type != abi::SHT_NOBITS;
        Ok(has_contents.then_some((object.member, elf.contents(index)?)))
    })?;
    let found: Vec<_> = found.into_iter().flatten().collect();

    let section = show(section);
    let file = show_path(path);
    let Some(&(member, contents)) = found.last() else {
        job.warn(format_args!(
            "there is no section {section} with contents, so {file} is not written"
        ));
        return Ok(());
    };
    if found.len() > 1 {
        job.warn(format_args!(
            "{} members have a section {section}; {file} gets that of {member}",
            found.len()
        ));
    }

    let description = format!("{member}: write section {section} to {file}");
    job.also_write(path, Rope::of(contents), description);
    Ok(())
}
