//! How a host symbol takes part in a link, in ELF and in GCC's intermediate code.

use std::borrow::Cow;

use super::elf::{Elf, Home, Symbol, abi};
use super::gcc_lto;
use crate::Result;

/// How a symbol takes part in a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    Undefined,
    Local,
    /// One of several definitions may be taken: weak, common or in a COMDAT group.
    Weak,
    Strong,
}

impl Binding {
    pub fn of(elf: &Elf<'_>, symbol: &Symbol<'_>) -> Self {
        let may_be_replaced = match symbol.home {
            Home::Undefined => return Self::Undefined,
            Home::Section(home) => elf.sections[home].has_flag(abi::SHF_GROUP),
            Home::Special(special) => special != abi::SHN_ABS,
        };
        if symbol.is_local() {
            Self::Local
        } else if may_be_replaced || symbol.bind != abi::STB_GLOBAL {
            Self::Weak
        } else {
            Self::Strong
        }
    }

    pub fn is_exported(self) -> bool {
        matches!(self, Self::Weak | Self::Strong)
    }
}

pub type NamedBinding<'a> = (Cow<'a, [u8]>, Binding);

/// Returns the symbols of a GCC LTO object, which has them in tables apart from ELF's.
pub fn gcc_lto_symbols<'a>(elf: &Elf<'a>) -> Result<Vec<NamedBinding<'a>>> {
    let mut named = Vec::new();
    for symbol in gcc_lto::symbols(elf)? {
        let binding = if symbol.is_strong_definition() {
            Binding::Strong
        } else if symbol.is_defined() {
            Binding::Weak
        } else {
            Binding::Undefined
        };
        named.push((symbol.name.into(), binding));
    }
    Ok(named)
}
