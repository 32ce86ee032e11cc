//! The symbols of a device image, in one form for ELF, bitcode and PTX.

use std::borrow::Cow;

use super::bitcode::{self, Linkage, LinkerSymbol};
use super::cubin_symbols::{self, AddressSpace, STT_CUDA_OBJECT};
use super::elf::{Elf, Home, Symbol, abi};
use super::ptx;
use crate::Result;

pub struct DeviceSymbol<'d> {
    pub name: Cow<'d, [u8]>,
    pub is_defined: bool,
    pub is_weak: bool,
    pub is_local: bool,
    /// A runtime can look the symbol up by name.
    pub is_exported: bool,
    pub entity: SymbolKind,
    /// The symbol is data, as opposed to code or a texture reference.
    pub is_variable: bool,
    /// The size of a variable in bytes, if the image states it.
    pub size: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SymbolKind {
    Code,
    Constant,
    /// A variable that kernels can write and that outlives a launch.
    State,
    /// Shared memory, or something that the image does not describe.
    Other,
}

pub fn in_elf<'d>(elf: &Elf<'d>, is_cubin: bool) -> Result<Vec<DeviceSymbol<'d>>> {
    let mut symbols = Vec::new();
    for symbol in elf.dynamic_symbols()?.into_iter().filter(is_function_or_variable) {
        symbols.push(of_elf_symbol(elf, symbol, is_cubin));
    }

    // CUDA's loader reads the static table, local symbols and all.
    let is_exported = is_cubin || elf.is_relocatable();
    for symbol in elf.symbols()?.into_iter().filter(is_function_or_variable) {
        if is_exported || symbol.is_local() {
            symbols.push(DeviceSymbol { is_exported, ..of_elf_symbol(elf, symbol, is_cubin) });
        }
    }
    Ok(symbols)
}

pub fn in_bitcode<'d>(module: &bitcode::ModuleFacts<'d>) -> Vec<DeviceSymbol<'d>> {
    module.globals.iter().filter(|global| !global.is_builtin()).map(of_global).collect()
}

pub fn in_ptx(text: &[u8]) -> Vec<DeviceSymbol<'_>> {
    ptx::declarations(text).map(of_ptx_declaration).collect()
}

/// Returns what an ELF image offers to a device linker, and what it needs from one.
pub fn linker_symbols_in_elf(image: &[u8]) -> Result<Vec<LinkerSymbol<'_>>> {
    let mut symbols = Vec::new();
    for symbol in Elf::parse(image)?.symbols()? {
        if let Cow::Borrowed(name) = symbol.name
            && !symbol.is_local()
        {
            let weak = symbol.bind == abi::STB_WEAK;
            symbols.push(LinkerSymbol { name, defined: symbol.is_defined(), weak });
        }
    }
    Ok(symbols)
}

pub fn is_function_or_variable(symbol: &Symbol<'_>) -> bool {
    !symbol.name.is_empty() && ![abi::STT_SECTION, abi::STT_FILE].contains(&symbol.kind)
}

fn of_elf_symbol<'d>(elf: &Elf<'_>, symbol: Symbol<'d>, is_cubin: bool) -> DeviceSymbol<'d> {
    DeviceSymbol {
        is_defined: symbol.is_defined(),
        is_weak: symbol.bind == abi::STB_WEAK,
        is_local: symbol.is_local(),
        is_exported: true,
        entity: entity_of(elf, &symbol, is_cubin),
        is_variable: [abi::STT_OBJECT, STT_CUDA_OBJECT].contains(&symbol.kind),
        size: Some(symbol.size),
        name: symbol.name,
    }
}

fn entity_of(elf: &Elf<'_>, symbol: &Symbol<'_>, is_cubin: bool) -> SymbolKind {
    if symbol.kind == abi::STT_FUNC {
        return SymbolKind::Code;
    }
    let Home::Section(index) = symbol.home else {
        let is_shared = is_cubin && cubin_symbols::address_space(symbol) == AddressSpace::Shared;
        return if is_shared || symbol.is_defined() {
            SymbolKind::Other
        } else {
            SymbolKind::State
        };
    };

    let section = &elf.sections[index];
    if section.name.starts_with(b".nv.shared") || symbol.size == 0 {
        SymbolKind::Other
    } else if section.has_flag(abi::SHF_WRITE) && !section.name.starts_with(b".data.rel.ro") {
        SymbolKind::State
    } else {
        SymbolKind::Constant
    }
}

fn of_global<'d>(global: &bitcode::Global<'d>) -> DeviceSymbol<'d> {
    let entity = match global.entity {
        bitcode::GlobalKind::Variable { .. } if global.is_shared_memory() => SymbolKind::Other,
        bitcode::GlobalKind::Variable { writable: true, .. } => SymbolKind::State,
        bitcode::GlobalKind::Variable { .. } => SymbolKind::Constant,
        _ => SymbolKind::Code,
    };
    DeviceSymbol {
        name: global.name.into(),
        is_defined: global.is_exported_definition() || global.linkage == Linkage::Local,
        is_weak: matches!(global.linkage, Linkage::Weak | Linkage::WeakUndefined),
        is_local: global.linkage == Linkage::Local,
        is_exported: true,
        entity,
        is_variable: global.is_variable(),
        size: global.bytes,
    }
}

fn of_ptx_declaration(declaration: ptx::PtxDeclaration<'_>) -> DeviceSymbol<'_> {
    DeviceSymbol {
        name: declaration.name.into(),
        is_defined: !declaration.is_extern,
        is_weak: declaration.is_weak,
        is_local: false,
        is_exported: true,
        entity: if declaration.is_kernel { SymbolKind::Code } else { SymbolKind::Other },
        is_variable: declaration.is_variable,
        size: declaration.size,
    }
}
