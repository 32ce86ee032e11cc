//! The names in a member, and the steps that change them. Every edit that renames goes through this
//! module.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::job::EditedObject;
use super::plan::{EditPlan, Step};
use crate::error::{Within, bail};
use crate::format::binding::{Binding, NamedBinding, gcc_lto_symbols};
use crate::format::bitcode;
use crate::format::elf::{Elf, Symbol, abi};
use crate::inventory::{self, HostFile};
use crate::naming::{self, BOUNDS, Role};
use crate::text::show;
use crate::{Member, Result};

/// The names in one member.
pub(super) struct MemberNames<'a> {
    /// The index of the input that the member comes from.
    pub file: usize,
    pub member: Member<'a>,
    pub sections: Vec<Cow<'a, [u8]>>,
    pub symbols: Vec<NamedBinding<'a>>,
    pub has_finished_image: bool,
}

impl<'a> MemberNames<'a> {
    pub fn of(object: &EditedObject<'a>) -> Result<Self> {
        let mut names = Self::fixed(object)?;
        if let Some(elf) = object.elf() {
            names.sections.extend(elf.sections.iter().skip(1).map(|section| section.name.clone()));
            names.has_finished_image = elf.sections.iter().any(inventory::holds_finished_code);
            let symbols = elf.symbols().within(|| object.member)?;
            names.add_symbols(elf, &symbols);
        }
        Ok(names)
    }

    /// Returns the names that cannot be changed: those in intermediate code, and those that the
    /// loader reads.
    fn fixed(object: &EditedObject<'a>) -> Result<Self> {
        let mut names = Self {
            file: object.file,
            member: object.member,
            sections: Vec::new(),
            symbols: Vec::new(),
            has_finished_image: false,
        };
        let added = match &object.host {
            HostFile::Elf(elf) => names.add_fixed_elf_names(elf),
            HostFile::Bitcode(bitcode) => names.add_bitcode_names(bitcode),
            HostFile::Windows(_) | HostFile::None => Ok(()),
        };
        added.within(|| object.member)?;
        Ok(names)
    }

    fn add_fixed_elf_names(&mut self, elf: &Elf<'a>) -> Result<()> {
        let lto_symbols = gcc_lto_symbols(elf)?;
        if !lto_symbols.is_empty() {
            // A link with LTO would compile the code again, into sections of the old names.
            let loaded = elf.sections.iter().filter(|section| section.has_flag(abi::SHF_ALLOC));
            self.sections.extend(loaded.map(|section| section.name.clone()));
        }
        self.symbols.extend(lto_symbols);
        self.add_symbols(elf, &elf.dynamic_symbols()?);
        Ok(())
    }

    fn add_bitcode_names(&mut self, bitcode: &[u8]) -> Result<()> {
        let file = bitcode::BitcodeFile::parse(bitcode)?;
        self.sections.extend(file.outline()?.section_names.into_iter().map(Cow::Owned));
        for symbol in file.linker_symbols()? {
            let binding = if !symbol.defined {
                Binding::Undefined
            } else if symbol.weak {
                Binding::Weak
            } else {
                Binding::Strong
            };
            self.symbols.push((symbol.name.to_vec().into(), binding));
        }
        Ok(())
    }

    fn add_symbols(&mut self, elf: &Elf<'a>, symbols: &[Symbol<'a>]) {
        for symbol in symbols {
            if !symbol.name.is_empty() {
                self.symbols.push((symbol.name.clone(), Binding::of(elf, symbol)));
            }
        }
    }

    pub fn section_names(&self) -> impl Iterator<Item = &[u8]> {
        self.sections.iter().map(|name| &**name)
    }

    pub fn symbol_names(&self) -> impl Iterator<Item = &[u8]> {
        self.symbols.iter().map(|(name, _)| &**name)
    }
}

/// Maps old names to new ones. All names change at once, so two names may be swapped.
#[derive(Debug, Clone, Default)]
pub(super) struct NameMap {
    pub sections: HashMap<Vec<u8>, Vec<u8>>,
    pub symbols: HashMap<Vec<u8>, Vec<u8>>,
}

impl NameMap {
    /// Renames a section together with its `__start_` and `__stop_` symbols.
    pub fn move_section(&mut self, old: &[u8], new: Vec<u8>) {
        for prefix in BOUNDS {
            self.symbols.insert([prefix, old].concat(), [prefix, &new].concat());
        }
        self.sections.insert(old.to_vec(), new);
    }

    pub fn new_symbol(&self, old: &[u8]) -> Option<&[u8]> {
        self.symbols.get(old).map(Vec::as_slice).filter(|new| *new != old)
    }

    pub fn new_section(&self, old: &[u8]) -> Option<&[u8]> {
        self.sections.get(old).map(Vec::as_slice).filter(|new| *new != old)
    }

    pub fn plan<'a>(&self, object: &EditedObject<'a>) -> Result<EditPlan<'a>> {
        let mut plan = EditPlan::default();
        if self.sections.is_empty() && self.symbols.is_empty() {
            return Ok(plan);
        }
        self.refuse_fixed_names(object)?;
        let Some(elf) = object.elf() else { return Ok(plan) };

        for (index, section) in elf.sections.iter().enumerate().skip(1) {
            if let Some(new) = self.new_section(&section.name) {
                plan.push(Step::RenameSection(index, new.to_vec()));
            }
        }
        for (index, symbol) in elf.symbols().within(|| object.member)?.iter().enumerate().skip(1) {
            if let Some(new) = self.new_symbol(&symbol.name) {
                plan.push(Step::RenameSymbol(index, new.to_vec()));
            }
        }
        Ok(plan)
    }

    fn refuse_fixed_names(&self, object: &EditedObject<'_>) -> Result<()> {
        let fixed = MemberNames::fixed(object)?;
        let member = object.member;
        if let Some(name) = fixed.symbol_names().find(|name| self.new_symbol(name).is_some()) {
            bail!("{member}: cannot rename the symbol {}: {}", show(name), why_fixed(object));
        }
        if let Some(name) = fixed.section_names().find(|name| self.new_section(name).is_some()) {
            bail!("{member}: cannot rename the section {}: {}", show(name), why_fixed(object));
        }
        Ok(())
    }

    /// Returns a warning for each fat binary that gets a new name while its handle keeps the old
    /// one.
    pub fn handles_left_behind(&self, members: &[MemberNames<'_>]) -> Vec<String> {
        let mut unreported_handles: HashSet<&[u8]> = HashSet::new();
        for (name, binding) in members.iter().flat_map(|names| &names.symbols) {
            if *binding != Binding::Local && Role::of(name) == Some(Role::Handle) {
                unreported_handles.insert(name);
            }
        }

        let mut warnings = Vec::new();
        for name in members.iter().flat_map(MemberNames::symbol_names) {
            if self.new_symbol(name).is_some()
                && let Some(handle) = naming::handle_of(name)
                && self.new_symbol(&handle).is_none()
                && unreported_handles.remove(handle.as_slice())
            {
                warnings.push(format!(
                    "{} is renamed but {} is not. Groups that share a handle register only the \
                     first group's image, so the program links and then runs the wrong kernels. \
                     Rename both, or use `fatsaw dedupe`",
                    show(name),
                    show(&handle)
                ));
            }
        }
        warnings
    }
}

/// Says why the names of [`MemberNames::fixed`] cannot be changed in `object`.
fn why_fixed(object: &EditedObject<'_>) -> &'static str {
    match object.elf() {
        None => "this is LLVM bitcode; compile it without -flto",
        Some(elf) if elf.is_relocatable() => {
            "it is also in GCC's LTO code; compile it without -flto"
        }
        Some(_) => {
            "it is a dynamic symbol of a linked file, which the loader and other files find by name"
        }
    }
}
