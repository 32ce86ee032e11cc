//! The sections and symbols through which host code takes part in offloading.

use std::collections::HashMap;

use serde::Serialize;

use super::wrapper::holds_wrappers;
use super::{HostFile, Image, Inventory, Selection, holds_containers, holds_unlinked_code};
use crate::Result;
use crate::error::Within;
use crate::format::bitcode;
use crate::format::elf::{Elf, Home, Section, abi};
use crate::naming::{EntrySection, Role};
use crate::text::raw;

/// A section that holds device code, or that describes it to the host.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OffloadSection {
    /// The input that holds the section.
    pub file: String,
    /// The archive member that holds the section.
    pub member: Option<String>,
    /// The section's name.
    pub name: String,
    /// `unlinked`, `fatbin`, `wrapper`, `entries` or `module-id`.
    pub role: &'static str,
    /// The section's size in bytes.
    pub size: u64,
    /// How many images the section holds.
    pub images: usize,
}

/// A host symbol that takes part in offloading.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct OffloadSymbol {
    /// The input that holds the symbol.
    pub file: String,
    /// The archive member that holds the symbol.
    pub member: Option<String>,
    /// The symbol's name.
    pub name: String,
    /// The symbol's role in offloading.
    pub role: Role,
    /// Whether the symbol is defined here, or needed from elsewhere.
    pub defined: bool,
    /// `local`, `weak` or `global`.
    pub binding: &'static str,
    /// Whether the symbol stays inside the shared library or executable that it is linked into.
    pub hidden: bool,
    /// The section that defines the symbol.
    pub section: Option<String>,
}

impl Inventory<'_> {
    /// Returns the selected offload sections. A section with images is selected if one of its
    /// images is.
    pub fn sections(&self, selection: &Selection) -> Vec<OffloadSection> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let mut images_by_section: HashMap<usize, Vec<&Image>> = HashMap::new();
        for fat_binary in &self.fat_binaries {
            if let Some(index) = fat_binary.section {
                images_by_section.entry(index).or_default().extend(&fat_binary.images);
            }
        }

        let mut rows = Vec::new();
        for (index, section) in elf.sections.iter().enumerate() {
            let Some(role) = section_role(section) else { continue };
            let images = images_by_section.remove(&index).unwrap_or_default();
            let is_selected = selection.has_section(&section.name)
                && (images.is_empty() || images.iter().any(|image| selection.has_image(image)));
            if is_selected {
                let (file, member) = self.member.json_names();
                let name = raw(&section.name);
                let size = section.header.sh_size;
                rows.push(OffloadSection { file, member, name, role, size, images: images.len() });
            }
        }
        rows
    }

    /// Returns the member's offload symbols.
    pub fn symbols(&self) -> Result<Vec<OffloadSymbol>> {
        let symbols = match &self.host {
            HostFile::Elf(elf) => self.symbols_of_elf(elf),
            HostFile::Bitcode(data) => self.symbols_of_bitcode(data),
            HostFile::Windows(_) | HostFile::None => Ok(Vec::new()),
        };
        symbols.within(|| self.member)
    }

    fn symbols_of_elf(&self, elf: &Elf<'_>) -> Result<Vec<OffloadSymbol>> {
        let mut symbols = elf.symbols()?;
        if symbols.is_empty() {
            symbols = elf.dynamic_symbols()?;
        }

        let mut rows = Vec::new();
        for symbol in symbols {
            let binding = match symbol.bind {
                abi::STB_LOCAL => "local",
                abi::STB_WEAK => "weak",
                _ => "global",
            };
            let Some(mut row) = self.offload_symbol(&symbol.name, symbol.is_defined(), binding)
            else {
                continue;
            };
            row.hidden = symbol.is_hidden();
            if let Home::Section(index) = symbol.home {
                row.section = Some(raw(&elf.sections[index].name));
            }
            rows.push(row);
        }
        Ok(rows)
    }

    fn symbols_of_bitcode(&self, data: &[u8]) -> Result<Vec<OffloadSymbol>> {
        let mut rows = Vec::new();
        for symbol in bitcode::BitcodeFile::parse(data)?.linker_symbols()? {
            let binding = if symbol.weak { "weak" } else { "global" };
            rows.extend(self.offload_symbol(symbol.name, symbol.defined, binding));
        }
        Ok(rows)
    }

    /// Describes the symbol `name`, if it has a role in offloading.
    fn offload_symbol(
        &self,
        name: &[u8],
        defined: bool,
        binding: &'static str,
    ) -> Option<OffloadSymbol> {
        let role = Role::of(name)?;
        let (file, member) = self.member.json_names();
        let name = raw(name);
        Some(OffloadSymbol {
            file,
            member,
            name,
            role,
            defined,
            binding,
            hidden: false,
            section: None,
        })
    }
}

fn section_role(section: &Section<'_>) -> Option<&'static str> {
    if holds_unlinked_code(section) {
        Some("unlinked")
    } else if holds_containers(section) {
        Some("fatbin")
    } else if holds_wrappers(section) {
        Some("wrapper")
    } else if EntrySection::of(&section.name).is_some() {
        Some("entries")
    } else if section.name.starts_with(b"__nv_module_id") {
        Some("module-id")
    } else {
        None
    }
}
