//! The names in a member, and the steps that change them. All edits that rename end here.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::job::Object;
use super::{Plan, Step};
use crate::error::{Within, bail};
use crate::format::binding::{Binding, NamedBinding, gcc_lto_symbols};
use crate::format::bitcode;
use crate::format::elf::abi;
use crate::inventory::{self, Host};
use crate::naming::{self, BOUNDS, Role};
use crate::text::show;
use crate::{Member, Result};

/// The names in one member.
pub(super) struct Names<'a> {
    pub file: usize,
    pub member: Member<'a>,
    pub sections: Vec<Cow<'a, [u8]>>,
    pub symbols: Vec<NamedBinding<'a>>,
    pub has_finished_image: bool,
}

impl<'a> Names<'a> {
    pub fn of(object: &Object<'a>) -> Result<Self> {
        let mut names = Self::fixed(object)?;
        if let Some(elf) = object.elf() {
            names.sections.extend(elf.sections.iter().skip(1).map(|section| section.name.clone()));
            names.has_finished_image = elf.sections.iter().any(inventory::holds_finished_code);
            let symbols = elf.symbols().within(|| object.member)?;
            let named = symbols.into_iter().filter(|symbol| !symbol.name.is_empty());
            names
                .symbols
                .extend(named.map(|symbol| (symbol.name.clone(), Binding::of(elf, &symbol))));
        }
        Ok(names)
    }

    /// The names that cannot be changed: those in intermediate code, and those that the loader
    /// reads.
    fn fixed(object: &Object<'a>) -> Result<Self> {
        let (mut sections, mut symbols) = (Vec::new(), Vec::new());
        let mut read = || {
            match &object.host {
                Host::Elf(elf) => {
                    symbols = gcc_lto_symbols(elf)?;
                    if !symbols.is_empty() {
                        // A link with LTO would compile the code again, into sections of the old
                        // names.
                        let loaded =
                            elf.sections.iter().filter(|section| section.has_flag(abi::SHF_ALLOC));
                        sections.extend(loaded.map(|section| section.name.clone()));
                    }
                    let dynamic =
                        elf.dynamic_symbols()?.into_iter().filter(|symbol| !symbol.name.is_empty());
                    symbols.extend(
                        dynamic.map(|symbol| (symbol.name.clone(), Binding::of(elf, &symbol))),
                    );
                }
                Host::Bitcode(data) => {
                    let file = bitcode::File::parse(data)?;
                    sections.extend(file.outline()?.section_names.into_iter().map(Cow::Owned));
                    for symbol in file.linker_symbols()? {
                        let defined = if symbol.weak { Binding::Weak } else { Binding::Strong };
                        symbols.push((
                            symbol.name.to_vec().into(),
                            if symbol.defined { defined } else { Binding::Undefined },
                        ));
                    }
                }
                Host::None => {}
            }
            Result::Ok(())
        };
        read().within(|| object.member)?;
        Ok(Self {
            file: object.file,
            member: object.member,
            sections,
            symbols,
            has_finished_image: false,
        })
    }

    pub fn symbol_names(&self) -> impl Iterator<Item = &[u8]> {
        self.symbols.iter().map(|(name, _)| &**name)
    }
}

/// Old names to new ones. All change at once, so two names may be swapped.
#[derive(Debug, Clone, Default)]
pub(super) struct Mapping {
    pub sections: HashMap<Vec<u8>, Vec<u8>>,
    pub symbols: HashMap<Vec<u8>, Vec<u8>>,
}

impl Mapping {
    /// Renames a section together with its `__start_` and `__stop_` symbols.
    pub fn move_section(&mut self, old: &[u8], new: Vec<u8>) {
        self.symbols.extend(BOUNDS.map(|bound| ([bound, old].concat(), [bound, &new].concat())));
        self.sections.insert(old.to_vec(), new);
    }

    pub fn new_symbol(&self, old: &[u8]) -> Option<&[u8]> {
        self.symbols.get(old).map(Vec::as_slice).filter(|new| *new != old)
    }

    pub fn new_section(&self, old: &[u8]) -> Option<&[u8]> {
        self.sections.get(old).map(Vec::as_slice).filter(|new| *new != old)
    }

    pub fn plan<'a>(&self, object: &Object<'a>) -> Result<Plan<'a>> {
        let mut plan = Plan::default();
        if self.sections.is_empty() && self.symbols.is_empty() {
            return Ok(plan);
        }
        self.refuse_fixed_names(object)?;
        let Some(elf) = object.elf() else { return Ok(plan) };
        for (index, section) in elf.sections.iter().enumerate().skip(1) {
            plan.steps.extend(
                self.new_section(&section.name).map(|new| Step::RenameSection(index, new.to_vec())),
            );
        }
        for (index, symbol) in elf.symbols().within(|| object.member)?.iter().enumerate().skip(1) {
            plan.steps.extend(
                self.new_symbol(&symbol.name).map(|new| Step::RenameSymbol(index, new.to_vec())),
            );
        }
        Ok(plan)
    }

    fn refuse_fixed_names(&self, object: &Object<'_>) -> Result<()> {
        let fixed = Names::fixed(object)?;
        let symbol = fixed
            .symbol_names()
            .find(|name| self.new_symbol(name).is_some())
            .map(|name| ("symbol", name));
        let section = || fixed.sections.iter().find(|name| self.new_section(name).is_some());
        let Some((noun, name)) = symbol.or_else(|| Some(("section", section()?))) else {
            return Ok(());
        };
        let reason = match object.elf() {
            None => "this is LLVM bitcode; compile it without -flto",
            Some(elf) if elf.is_relocatable() => {
                "it is also in GCC's LTO code; compile it without -flto"
            }
            Some(_) => {
                "it is a dynamic symbol of a linked file, which the loader and other files find by name"
            }
        };
        bail!("{}: cannot rename the {noun} {}: {reason}", object.member, show(name))
    }

    /// Warnings for each fat binary that gets a new name while its handle keeps the old one.
    pub fn handles_left_behind(&self, members: &[Names<'_>]) -> Vec<String> {
        let shared = members
            .iter()
            .flat_map(|names| &names.symbols)
            .filter(|(_, binding)| *binding != Binding::Local);
        let handles: HashSet<&[u8]> = shared
            .map(|(name, _)| &**name)
            .filter(|name| Role::of(name) == Some(Role::Handle))
            .collect();
        let mut seen = HashSet::new();
        let left_behind = |name: &[u8]| {
            let handle = self.new_symbol(name).and_then(|_| naming::handle_of(name))?;
            (handles.contains(&*handle) && self.new_symbol(&handle).is_none() && seen.insert(handle.clone())).then(|| {
                format!(
                    "{} is renamed but {} is not. Groups that share a handle register only the first group's image, \
                     so the program links and then runs the wrong kernels. Rename both, or use `fatsaw dedupe`",
                    show(name),
                    show(&handle)
                )
            })
        };
        members.iter().flat_map(Names::symbol_names).filter_map(left_behind).collect()
    }
}
