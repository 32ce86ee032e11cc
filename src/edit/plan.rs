//! The changes to one ELF file, as data that a dry run can print. `writer` carries them out.

use std::borrow::Cow;

use crate::Result;
use crate::format::bytes::Rope;
use crate::format::elf::{Elf, Holes, Section, Symbol, abi};
use crate::text::{count, show};

/// One change. Sections and symbols are identified by their indices in the input, whatever other
/// steps do.
#[derive(Clone)]
pub(crate) enum Step<'a> {
    /// Removes a section together with its relocations and symbols.
    RemoveSection(usize),
    /// Renames a section and its relocation section.
    RenameSection(usize, Vec<u8>),
    AddSectionFlags(usize, abi::SectionFlags),
    /// Gives an entry section the flags that all entry sections get, which protect it from
    /// `--gc-sections`.
    RetainEntries(usize),
    /// Adds an empty entry section of this name, with the flags of `RetainEntries`.
    AddEntrySection(Vec<u8>),
    SetSectionFlags(usize, abi::SectionFlags),
    /// Gives a section the type `SHT_PROGBITS`.
    MakePlainData(usize),
    ReplaceContents(usize, Cow<'a, [u8]>),
    /// Gives a section new contents, as parts at their offsets. Unlike `ReplaceContents`, this also
    /// works in a linked file, if the parts fit.
    Refill(usize, Vec<(u64, Rope<'a>)>),
    /// Takes bytes that a `Refill` left unused out of a linked file.
    Cut(Box<Holes>),
    /// Replaces the whole of a member that is a bare container. This must be the only step of its
    /// plan.
    ReplaceMember(Rope<'a>),
    MoveSymbol {
        index: usize,
        value: u64,
        size: u64,
    },
    AddSection(Section<'a>),
    /// Renames a symbol, and with it any COMDAT group whose signature it is.
    RenameSymbol(usize, Vec<u8>),
    HideSymbol(usize),
    /// Defines a hidden object at an offset in the last section that is called `section`. An
    /// undefined symbol of the same name becomes that definition.
    DefineSymbol {
        name: Vec<u8>,
        section: Vec<u8>,
        offset: u64,
        size: u64,
    },
    /// Adds a hidden undefined symbol, so that a linker pulls in the member that defines it.
    RequireSymbol(Vec<u8>),
}

#[derive(Clone, Default)]
pub(crate) struct EditPlan<'a> {
    pub steps: Vec<Step<'a>>,
}

impl<'a> EditPlan<'a> {
    pub fn removing_sections(sections: impl IntoIterator<Item = usize>) -> Self {
        Self { steps: sections.into_iter().map(Step::RemoveSection).collect() }
    }

    pub fn push(&mut self, step: Step<'a>) {
        self.steps.push(step);
    }

    /// Returns one line for each step.
    pub fn describe(&self, elf: &Elf<'_>) -> Result<Vec<String>> {
        let symbols = elf.symbols()?;
        Ok(self.steps.iter().map(|step| step.describe(elf, &symbols)).collect())
    }
}

impl Step<'_> {
    fn describe(&self, elf: &Elf<'_>, symbols: &[Symbol<'_>]) -> String {
        let section = |index: &usize| elf.sections[*index].place();
        let symbol = |index: &usize| show(&symbols[*index].name);
        match self {
            Self::RemoveSection(index) => format!("remove {}", section(index)),
            Self::RenameSection(index, name) => {
                format!("rename {} to {}", section(index), show(name))
            }
            Self::AddSectionFlags(index, flags) => {
                format!("add the flags {:#x} to {}", flags.0, section(index))
            }
            Self::RetainEntries(index) => format!("make {} writable and retained", section(index)),
            Self::AddEntrySection(name) => format!("add section {}", show(name)),
            Self::SetSectionFlags(index, flags) => {
                format!("set the flags of {} to {:#x}", section(index), flags.0)
            }
            Self::MakePlainData(index) => format!("make {} plain data", section(index)),
            Self::ReplaceContents(index, data) => {
                format!("replace the contents of {} with {} bytes", section(index), data.len())
            }
            Self::Refill(index, parts) => {
                let size: u64 = parts.iter().map(|(_, part)| part.len()).sum();
                format!("rewrite {} with {size} bytes", section(index))
            }
            Self::Cut(holes) => describe_holes(elf, holes),
            Self::ReplaceMember(data) => format!("rewrite it with {} bytes", data.len()),
            Self::MoveSymbol { index, value, size } => {
                format!("give symbol {} the value {value:#x} and the size {size}", symbol(index))
            }
            Self::AddSection(new) => format!("add {}", new.place()),
            Self::RenameSymbol(index, name) => {
                format!("rename symbol {} to {}", symbol(index), show(name))
            }
            Self::HideSymbol(index) => format!("hide symbol {}", symbol(index)),
            Self::DefineSymbol { name, section, .. } => {
                format!("define symbol {} in section {}", show(name), show(section))
            }
            Self::RequireSymbol(name) => format!("require symbol {}", show(name)),
        }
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
