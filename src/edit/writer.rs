//! The one writer, which carries out a plan on an ELF file.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::edited::Edited;
use super::index;
use super::plan::{EditPlan, Step};
use crate::Result;
use crate::error::bail;
use crate::format::elf::{Draft, Elf, Home, Section, Symbol, abi};
use crate::text::show;

/// The flags that every entry section gets. gold and mold make two output sections of input
/// sections whose flags differ, and `__start_` and `__stop_` then cover only one of the two.
/// Compilers make an entry section writable only in some builds. Without `SHF_GNU_RETAIN`, lld's
/// `--gc-sections` drops a section that only those symbols refer to.
const ENTRY_FLAGS: abi::SectionFlags =
    abi::SectionFlags(abi::SHF_ALLOC.0 | abi::SHF_WRITE.0 | abi::SHF_GNU_RETAIN.0);

impl<'a> EditPlan<'a> {
    /// Returns the edited file, and the names that it defines for a linker.
    pub fn apply(self, elf: &Elf<'a>) -> Result<Edited<'a>> {
        if self.steps.is_empty() {
            return Edited::unchanged(elf.data);
        }

        let mut writer = ObjectWriter::new(elf)?;
        for step in self.steps {
            if !elf.is_relocatable() {
                check_possible_in_linked_file(&step, elf)?;
            }

            let draft = &mut writer.draft;
            match step {
                Step::RemoveSection(index) => draft.remove_section(index),
                Step::RenameSection(index, name) => writer.rename_section(index, name),
                Step::AddSectionFlags(index, flags) => {
                    draft.elf.sections[index].header.sh_flags.0 |= flags.0;
                }
                Step::RetainEntries(index) => {
                    draft.elf.sections[index].header.sh_flags.0 |= ENTRY_FLAGS.0;
                    make_retain_flag_count(&mut draft.elf);
                }
                Step::AddEntrySection(name) => {
                    draft.add_section(Section::new(&name, abi::SHT_PROGBITS, ENTRY_FLAGS, 8));
                    make_retain_flag_count(&mut draft.elf);
                }
                Step::SetSectionFlags(index, flags) => {
                    draft.elf.sections[index].header.sh_flags = flags;
                }
                Step::MakePlainData(index) => {
                    draft.elf.sections[index].header.sh_type = abi::SHT_PROGBITS;
                }
                Step::ReplaceContents(index, data) => draft.elf.sections[index].data = data,
                Step::Refill(index, parts) => draft.refill_section(index, parts)?,
                Step::Cut(holes) => draft.cut(*holes),
                Step::ReplaceMember(data) => return Ok(Edited::without_symbols(data)),
                Step::MoveSymbol { index, value, size } => {
                    draft.symbols[index].value = value;
                    draft.symbols[index].size = size;
                }
                Step::AddSection(section) => {
                    draft.add_section(section);
                }
                Step::RenameSymbol(index, name) => writer.rename_symbol(index, name),
                Step::HideSymbol(index) => draft.symbols[index].hide(),
                Step::DefineSymbol { name, section, offset, size } => {
                    writer.define_symbol(name, &section, offset, size)?;
                }
                Step::RequireSymbol(name) => draft.require_symbol(hidden_global(name)),
            }
        }
        writer.finish()
    }
}

/// Sets the GNU OS ABI, since gold heeds `SHF_GNU_RETAIN` only in an object with that ABI.
fn make_retain_flag_count(elf: &mut Elf<'_>) {
    if elf.header.os_abi == abi::ELFOSABI_NONE {
        elf.header.os_abi = abi::ELFOSABI_GNU;
    }
}

/// Refuses a step that would change which sections of a linked file are loaded. The loader reads
/// segments, not sections, and the segments would stay as they are.
fn check_possible_in_linked_file(step: &Step<'_>, elf: &Elf<'_>) -> Result<()> {
    let (section, verb) = match step {
        Step::RemoveSection(index) => (&elf.sections[*index], "be removed from"),
        Step::SetSectionFlags(index, _) => (&elf.sections[*index], "get other flags in"),
        _ => return Ok(()),
    };
    if section.has_flag(abi::SHF_ALLOC) {
        bail!("{} is loaded at run time, so it cannot {verb} a linked file", section.place());
    }
    if matches!(step, Step::SetSectionFlags(_, flags) if flags.0 & abi::SHF_ALLOC.0 != 0) {
        bail!(
            "{} lies in no segment, so it cannot become loaded in a linked file",
            section.place()
        );
    }
    Ok(())
}

struct ObjectWriter<'e, 'a> {
    original: &'e Elf<'a>,
    draft: Draft<'a>,
    /// The name that each renamed symbol has in the original, by the symbol's index.
    old_symbol_names: HashMap<usize, Cow<'a, [u8]>>,
    /// The result of [`relocation_sections`], once a step has needed it.
    relocation_sections: Option<HashMap<usize, Vec<usize>>>,
}

impl<'e, 'a> ObjectWriter<'e, 'a> {
    fn new(original: &'e Elf<'a>) -> Result<Self> {
        Ok(Self {
            original,
            draft: Draft::new(original.clone())?,
            old_symbol_names: HashMap::new(),
            relocation_sections: None,
        })
    }

    /// Renames a section. Its `.rela.old` becomes `.rela.new`, unless an earlier step has renamed
    /// the relocation section.
    fn rename_section(&mut self, index: usize, name: Vec<u8>) {
        let old_sections = &self.original.sections;
        let new_sections = &mut self.draft.elf.sections;
        let relocations_of =
            self.relocation_sections.get_or_insert_with(|| relocation_sections(self.original));

        for &relocations in relocations_of.get(&index).into_iter().flatten() {
            let old_name = &old_sections[relocations].name;
            if new_sections[relocations].name == *old_name
                && let Some(prefix) = old_name.strip_suffix(&*old_sections[index].name)
            {
                new_sections[relocations].name = [prefix, &name].concat().into();
            }
        }
        new_sections[index].name = name.into();
    }

    fn rename_symbol(&mut self, index: usize, name: Vec<u8>) {
        let old_name = std::mem::replace(&mut self.draft.symbols[index].name, name.into());
        self.old_symbol_names.entry(index).or_insert(old_name);
    }

    fn define_symbol(
        &mut self,
        name: Vec<u8>,
        section: &[u8],
        offset: u64,
        size: u64,
    ) -> Result<()> {
        let sections = &self.draft.elf.sections;
        let Some(index) = sections.iter().rposition(|candidate| *candidate.name == *section) else {
            bail!("it has no section {}", show(section))
        };
        let symbol = Symbol {
            kind: abi::STT_OBJECT,
            home: Home::Section(index),
            value: offset,
            size,
            ..hidden_global(name)
        };

        let symbols = &mut self.draft.symbols;
        match symbols.iter_mut().find(|old| old.name == symbol.name && !old.is_defined()) {
            Some(undefined) => *undefined = symbol,
            None => self.draft.add_symbol(symbol),
        }
        Ok(())
    }

    fn finish(self) -> Result<Edited<'a>> {
        self.check_collisions()?;
        let live_symbols = self.draft.live_symbols().map(|(_, symbol)| symbol);
        let symbols = index::elf_definitions(&self.draft.elf, live_symbols)?;
        Ok(Edited { data: self.draft.write()?, symbols })
    }

    /// Refuses renames that leave two global definitions, or two section groups, under one name.
    fn check_collisions(&self) -> Result<()> {
        if self.old_symbol_names.is_empty() {
            return Ok(());
        }

        let group_signatures = group_signatures(&self.draft.elf);
        let mut definitions = HashMap::new();
        for (index, symbol) in self.draft.live_symbols() {
            let must_be_unique =
                group_signatures.contains(&index) || (symbol.is_defined() && !symbol.is_local());
            if symbol.name.is_empty() || !must_be_unique {
                continue;
            }
            if let Some(other) = definitions.insert(&*symbol.name, index)
                && self.old_symbol_name(other) != self.old_symbol_name(index)
            {
                bail!(
                    "the symbols {} and {} would collide as {}",
                    show(self.old_symbol_name(other)),
                    show(self.old_symbol_name(index)),
                    show(&symbol.name)
                );
            }
        }
        Ok(())
    }

    fn old_symbol_name(&self, index: usize) -> &[u8] {
        self.old_symbol_names.get(&index).unwrap_or(&self.draft.symbols[index].name)
    }
}

fn hidden_global(name: Vec<u8>) -> Symbol<'static> {
    Symbol {
        name: name.into(),
        bind: abi::STB_GLOBAL,
        other: abi::STV_HIDDEN.0,
        ..Symbol::default()
    }
}

/// Returns the indices of the symbols that give the section groups their names.
fn group_signatures(elf: &Elf<'_>) -> HashSet<usize> {
    let groups = elf.sections.iter().filter(|section| section.header.sh_type == abi::SHT_GROUP);
    groups.map(|group| group.header.sh_info as usize).collect()
}

/// Maps the index of each section to the indices of the sections that hold its static relocations.
fn relocation_sections(elf: &Elf<'_>) -> HashMap<usize, Vec<usize>> {
    let mut relocations_of: HashMap<usize, Vec<usize>> = HashMap::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if section.is_relocations() && !section.has_flag(abi::SHF_ALLOC) {
            relocations_of.entry(section.header.sh_info as usize).or_default().push(index);
        }
    }
    relocations_of
}
