//! The sections and symbols through which host code takes part in offloading.

use std::collections::HashMap;

use serde::Serialize;

use super::{Host, Image, Inventory, Selection};
use crate::Result;
use crate::error::Within;
use crate::format::bitcode;
use crate::format::elf::{Home, Section, abi};
use crate::naming::{EntrySection, Role};
use crate::text::raw;

/// A section that holds device code, or that describes it to the host.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OffloadSection {
    /// The input that holds it.
    pub file: String,
    /// The archive member that holds it.
    pub member: Option<String>,
    /// The section's name.
    pub name: String,
    /// `unlinked`, `fatbin`, `wrapper`, `entries` or `module-id`.
    pub role: &'static str,
    /// In bytes.
    pub size: u64,
    /// How many images it holds.
    pub images: usize,
}

/// A host symbol that takes part in offloading.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OffloadSymbol {
    /// The input that holds it.
    pub file: String,
    /// The archive member that holds it.
    pub member: Option<String>,
    /// The symbol's name.
    pub name: String,
    /// What it does.
    pub role: Role,
    /// Whether it is defined here, or needed from elsewhere.
    pub defined: bool,
    /// `local`, `weak` or `global`.
    pub binding: &'static str,
    /// Whether it stays inside the shared library or executable that it is linked into.
    pub hidden: bool,
    /// The section that defines it.
    pub section: Option<String>,
}

impl Inventory<'_> {
    /// Its selected offload sections. One with images is selected if one of them is.
    pub fn sections(&self, selection: &Selection) -> Vec<OffloadSection> {
        let sections = self.elf().into_iter().flat_map(|elf| elf.sections.iter().enumerate());
        let mut held: HashMap<usize, Vec<&Image>> = HashMap::new();
        for fat_binary in &self.fat_binaries {
            if let Some(index) = fat_binary.section {
                held.entry(index).or_default().extend(&fat_binary.images);
            }
        }
        let describe = |(index, section): (usize, &Section<'_>)| {
            let role = section_role(section).filter(|_| selection.has_section(&section.name))?;
            let images = held.get(&index).map_or(&[][..], Vec::as_slice);
            let (file, member) = self.member.json_names();
            let row = OffloadSection {
                file,
                member,
                name: raw(&section.name),
                role,
                size: section.header.sh_size,
                images: images.len(),
            };
            (images.is_empty() || images.iter().any(|image| selection.has_image(image)))
                .then_some(row)
        };
        sections.filter_map(describe).collect()
    }

    /// Its offload symbols.
    pub fn symbols(&self) -> Result<Vec<OffloadSymbol>> {
        self.read_symbols().within(|| self.member)
    }

    fn read_symbols(&self) -> Result<Vec<OffloadSymbol>> {
        let row = |name: &[u8], defined, binding| {
            let role = Role::of(name)?;
            let (file, member) = self.member.json_names();
            Some(OffloadSymbol {
                file,
                member,
                name: raw(name),
                role,
                defined,
                binding,
                hidden: false,
                section: None,
            })
        };
        match &self.host {
            Host::Elf(elf) => {
                let symbols = elf
                    .symbols()
                    .and_then(|all| if all.is_empty() { elf.dynamic_symbols() } else { Ok(all) })?;
                let rows = symbols.iter().filter_map(|symbol| {
                    let binding = match symbol.bind {
                        abi::STB_LOCAL => "local",
                        abi::STB_WEAK => "weak",
                        _ => "global",
                    };
                    let row = row(&symbol.name, symbol.is_defined(), binding)?;
                    let section = if let Home::Section(home) = symbol.home {
                        Some(raw(&elf.sections[home].name))
                    } else {
                        None
                    };
                    Some(OffloadSymbol { hidden: symbol.is_hidden(), section, ..row })
                });
                Ok(rows.collect())
            }
            Host::Bitcode(data) => {
                let symbols = bitcode::File::parse(data)?.linker_symbols()?;
                Ok(symbols
                    .iter()
                    .filter_map(|symbol| {
                        row(
                            symbol.name,
                            symbol.defined,
                            if symbol.weak { "weak" } else { "global" },
                        )
                    })
                    .collect())
            }
            Host::None => Ok(Vec::new()),
        }
    }
}

fn section_role(section: &Section<'_>) -> Option<&'static str> {
    Some(match &*section.name {
        _ if super::holds_unlinked_code(section) => "unlinked",
        _ if super::holds_containers(section) => "fatbin",
        _ if super::wrapper::holds_wrappers(section) => "wrapper",
        name if EntrySection::of(name).is_some() => "entries",
        name if name.starts_with(b"__nv_module_id") => "module-id",
        _ => return None,
    })
}
