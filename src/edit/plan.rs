//! The changes to one ELF file, and how they are carried out.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use crate::Result;
use crate::error::{bail, error};
use crate::format::bytes::Rope;
use crate::format::elf::{Draft, Elf, Holes, Home, Section, Symbol, abi};
use crate::text::{count, show};

/// One change. Sections and symbols go by their numbers in the input, whatever other steps do.
#[derive(Clone)]
pub(crate) enum Step<'a> {
    /// Its relocations and symbols go with it.
    RemoveSection(usize),
    /// Its relocation section follows.
    RenameSection(usize, Vec<u8>),
    AddSectionFlags(usize, abi::SectionFlags),
    SetSectionFlags(usize, abi::SectionFlags),
    /// Gives it the type `SHT_PROGBITS`.
    MakePlainData(usize),
    ReplaceContents(usize, Cow<'a, [u8]>),
    /// New contents, as parts at their offsets. Unlike the above, they may go into a linked file
    /// where they fit.
    Refill(usize, Vec<(u64, Rope<'a>)>),
    /// Takes bytes that a `Refill` left unused out of a linked file.
    Cut(Box<Holes>),
    /// Stands for the whole of a member that is a bare container. It is the only step of its plan.
    ReplaceMember(Rope<'a>),
    MoveSymbol {
        index: usize,
        value: u64,
        size: u64,
    },
    AddSection(Section<'a>),
    /// A COMDAT group whose signature it is follows.
    RenameSymbol(usize, Vec<u8>),
    HideSymbol(usize),
    /// A hidden object at an offset in the last section of that name. It settles an undefined
    /// symbol of its name.
    DefineSymbol {
        name: Vec<u8>,
        section: Vec<u8>,
        offset: u64,
        size: u64,
    },
    /// A hidden undefined symbol, which makes a linker pull in the archive member that defines it.
    RequireSymbol(Vec<u8>),
}

impl Step<'_> {
    /// The loader goes by segments, which would not follow.
    fn check_if_linked(&self, elf: &Elf<'_>) -> Result<()> {
        let (section, verb) = match self {
            _ if elf.is_relocatable() => return Ok(()),
            Self::RemoveSection(index) => (&elf.sections[*index], "be removed from"),
            Self::SetSectionFlags(index, _) => (&elf.sections[*index], "get other flags in"),
            _ => return Ok(()),
        };
        if section.has_flag(abi::SHF_ALLOC) {
            bail!("{} is loaded at run time, so it cannot {verb} a linked file", section.place());
        }
        if matches!(self, Self::SetSectionFlags(_, flags) if flags.0 & abi::SHF_ALLOC.0 != 0) {
            bail!(
                "{} lies in no segment, so it cannot become loaded in a linked file",
                section.place()
            );
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Plan<'a> {
    pub steps: Vec<Step<'a>>,
}

impl<'a> Plan<'a> {
    pub fn push(&mut self, step: Step<'a>) {
        self.steps.push(step);
    }

    /// One line for each step.
    pub fn describe(&self, elf: &Elf<'_>) -> Result<Vec<String>> {
        let symbols = elf.symbols()?;
        let section = |index: &usize| elf.sections[*index].place();
        let symbol = |index: &usize| show(&symbols[*index].name);
        let line = |step: &Step<'_>| match step {
            Step::RemoveSection(index) => format!("remove {}", section(index)),
            Step::RenameSection(index, name) => {
                format!("rename {} to {}", section(index), show(name))
            }
            Step::AddSectionFlags(index, flags) => {
                format!("add the flags {:#x} to {}", flags.0, section(index))
            }
            Step::SetSectionFlags(index, flags) => {
                format!("set the flags of {} to {:#x}", section(index), flags.0)
            }
            Step::MakePlainData(index) => format!("make {} plain data", section(index)),
            Step::ReplaceContents(index, data) => {
                format!("replace the contents of {} with {} bytes", section(index), data.len())
            }
            Step::Refill(index, parts) => {
                format!(
                    "rewrite {} with {} bytes",
                    section(index),
                    parts.iter().map(|part| part.1.len()).sum::<u64>()
                )
            }
            Step::Cut(holes) => describe_holes(elf, holes),
            Step::ReplaceMember(data) => format!("rewrite it with {} bytes", data.len()),
            Step::MoveSymbol { index, value, size } => {
                format!("give symbol {} the value {value:#x} and the size {size}", symbol(index))
            }
            Step::AddSection(new) => format!("add {}", new.place()),
            Step::RenameSymbol(index, name) => {
                format!("rename symbol {} to {}", symbol(index), show(name))
            }
            Step::HideSymbol(index) => format!("hide symbol {}", symbol(index)),
            Step::DefineSymbol { name, section, .. } => {
                format!("define symbol {} in section {}", show(name), show(section))
            }
            Step::RequireSymbol(name) => format!("require symbol {}", show(name)),
        };
        Ok(self.steps.iter().map(line).collect())
    }

    /// The edited file, and the names that it defines for a linker.
    pub fn apply(self, elf: &Elf<'a>) -> Result<Edited<'a>> {
        if self.steps.is_empty() {
            return Edited::unchanged(elf.data);
        }
        let mut draft = Draft::new(elf.clone())?;
        let mut renamed = Vec::new();
        let mut relocations_of = None;
        for step in self.steps {
            step.check_if_linked(elf)?;
            match step {
                Step::RemoveSection(index) => draft.remove_section(index),
                Step::RenameSection(index, name) => {
                    let followers = relocations_of.get_or_insert_with(|| relocation_sections(elf));
                    for &follower in followers.get(&index).into_iter().flatten() {
                        let old = &elf.sections[follower].name;
                        let has_own_step = draft.elf.sections[follower].name != *old;
                        if let Some(prefix) =
                            old.strip_suffix(&*elf.sections[index].name).filter(|_| !has_own_step)
                        {
                            draft.elf.sections[follower].name = [prefix, &name].concat().into();
                        }
                    }
                    draft.elf.sections[index].name = name.into();
                }
                Step::AddSectionFlags(index, flags) => {
                    draft.elf.sections[index].header.sh_flags.0 |= flags.0
                }
                Step::SetSectionFlags(index, flags) => {
                    draft.elf.sections[index].header.sh_flags = flags
                }
                Step::MakePlainData(index) => {
                    draft.elf.sections[index].header.sh_type = abi::SHT_PROGBITS
                }
                Step::ReplaceContents(index, data) => draft.elf.sections[index].data = data,
                Step::Refill(index, parts) => draft.refill_section(index, parts)?,
                Step::Cut(holes) => draft.cut(*holes),
                Step::ReplaceMember(data) => return Ok(Edited { data, symbols: Vec::new() }),
                Step::MoveSymbol { index, value, size } => {
                    (draft.symbols[index].value, draft.symbols[index].size) = (value, size)
                }
                Step::AddSection(section) => drop(draft.add_section(section)),
                Step::RenameSymbol(index, name) => renamed
                    .push((index, std::mem::replace(&mut draft.symbols[index].name, name.into()))),
                Step::HideSymbol(index) => draft.symbols[index].hide(),
                Step::DefineSymbol { name, section, offset, size } => {
                    let home = draft
                        .elf
                        .sections
                        .iter()
                        .rposition(|candidate| *candidate.name == *section);
                    let home = Home::Section(
                        home.ok_or_else(|| error!("it has no section {}", show(&section)))?,
                    );
                    define(
                        &mut draft,
                        Symbol {
                            kind: abi::STT_OBJECT,
                            home,
                            value: offset,
                            size,
                            ..hidden_global(name)
                        },
                    );
                }
                Step::RequireSymbol(name) => draft.require_symbol(hidden_global(name)),
            }
        }
        check_collisions(&draft, &renamed)?;
        let symbols = super::index::elf_definitions(
            &draft.elf,
            draft.live_symbols().map(|(_, symbol)| symbol),
        )?;
        Ok(Edited { data: draft.write()?, symbols })
    }
}

/// A file that is ready to be written, alone or into an archive.
pub(crate) struct Edited<'a> {
    pub data: Rope<'a>,
    /// What an archive's index lists for it.
    pub symbols: Vec<Cow<'a, [u8]>>,
}

impl<'a> Edited<'a> {
    /// Any archive member, ELF or not, as it is.
    pub fn unchanged(data: &'a [u8]) -> Result<Self> {
        Ok(Self { data: Rope::of(data), symbols: super::index::definitions(data)? })
    }
}

fn describe_holes(elf: &Elf<'_>, holes: &Holes) -> String {
    let mut actions = Vec::new();
    for cut in &holes.cuts {
        let section = elf.sections[cut.section].place();
        actions.push(format!("cut {} unused bytes of {section} out of the file", cut.size()));
    }
    if holes.room.extra_headers > 0 {
        actions.push(format!("add {}", count(holes.room.extra_headers, "program header")));
    }
    for new in holes.room.moves() {
        actions.push(format!("move {} to {:#x}", elf.sections[new.section].place(), new.address));
    }
    actions.join("; ")
}

fn hidden_global(name: Vec<u8>) -> Symbol<'static> {
    Symbol {
        name: name.into(),
        bind: abi::STB_GLOBAL,
        other: abi::STV_HIDDEN.0,
        ..Symbol::default()
    }
}

fn define<'a>(draft: &mut Draft<'a>, symbol: Symbol<'a>) {
    match draft.symbols.iter_mut().find(|old| old.name == symbol.name && !old.is_defined()) {
        Some(undefined) => *undefined = symbol,
        None => draft.add_symbol(symbol),
    }
}

/// For each section, the sections that hold its relocations.
fn relocation_sections(elf: &Elf<'_>) -> HashMap<usize, Vec<usize>> {
    let mut followers: HashMap<usize, Vec<usize>> = HashMap::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if section.is_relocations() && !section.has_flag(abi::SHF_ALLOC) {
            followers.entry(section.header.sh_info as usize).or_default().push(index);
        }
    }
    followers
}

/// Refuses to leave two global definitions, or two section groups, under one name. `renamed` has
/// the old names.
fn check_collisions(draft: &Draft<'_>, renamed: &[(usize, Cow<'_, [u8]>)]) -> Result<()> {
    if renamed.is_empty() {
        return Ok(());
    }
    let old_name = |index: usize| {
        renamed
            .iter()
            .find(|(symbol, _)| *symbol == index)
            .map_or(&draft.symbols[index].name, |(_, old)| old)
    };
    let groups =
        draft.elf.sections.iter().filter(|section| section.header.sh_type == abi::SHT_GROUP);
    let signatures: HashSet<usize> = groups.map(|group| group.header.sh_info as usize).collect();
    let is_shared = |(index, symbol): &(usize, &Symbol<'_>)| {
        !symbol.name.is_empty()
            && (signatures.contains(index) || (symbol.is_defined() && !symbol.is_local()))
    };
    let mut definitions = HashMap::new();
    for (index, symbol) in draft.live_symbols().filter(is_shared) {
        if let Some(other) = definitions
            .insert(&*symbol.name, index)
            .filter(|&other| old_name(other) != old_name(index))
        {
            bail!(
                "the symbols {} and {} would collide as {}",
                show(old_name(other)),
                show(old_name(index)),
                show(&symbol.name)
            );
        }
    }
    Ok(())
}
