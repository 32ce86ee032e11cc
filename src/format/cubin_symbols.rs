//! What NVIDIA adds to an ELF symbol: a type of its own, and bits in `st_other`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::mem::offset_of;

use super::elf::{Elf, Symbol, abi};
use crate::Result;

/// The type of a variable in a relocatable cubin.
pub const STT_CUDA_OBJECT: abi::SymbolType = abi::SymbolType(13);

const STO_CUDA_MANAGED: u8 = 0x04;
const STO_CUDA_ENTRY: u8 = 0x10;
const STO_CUDA_GLOBAL: u8 = 0x20;
const STO_CUDA_SHARED: u8 = 0x40;
const STO_CUDA_CONSTANT: u8 = 0x80;
const ADDRESS_SPACE_MASK: u8 = 0xe0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddressSpace {
    Global,
    Shared,
    Constant,
    /// The symbol states another address space, or none.
    Other,
}

pub fn address_space(symbol: &Symbol<'_>) -> AddressSpace {
    match symbol.other & ADDRESS_SPACE_MASK {
        STO_CUDA_GLOBAL => AddressSpace::Global,
        STO_CUDA_SHARED => AddressSpace::Shared,
        STO_CUDA_CONSTANT => AddressSpace::Constant,
        _ => AddressSpace::Other,
    }
}

pub fn is_kernel(symbol: &Symbol<'_>) -> bool {
    symbol.other & STO_CUDA_ENTRY != 0
}

pub fn is_managed(symbol: &Symbol<'_>) -> bool {
    symbol.other & STO_CUDA_MANAGED != 0
}

/// Returns the names of the kernels that `cubin` defines.
pub fn defined_kernels(cubin: &[u8]) -> Result<Vec<Cow<'_, [u8]>>> {
    let symbols = Elf::parse(cubin)?.symbols()?.into_iter();
    let kernels = symbols.filter(|symbol| symbol.is_defined() && is_kernel(symbol));
    Ok(kernels.map(|symbol| symbol.name).collect())
}

/// Returns `cubin` with its declarations of `kernels` marked as kernels. No other byte changes.
///
/// Where host code launches the kernel of another file, clang declares it in the device code as a
/// plain function. nvlink then refuses the link, since the definition is a kernel.
pub fn mark_as_kernels<'c>(
    cubin: &'c [u8],
    kernels: &HashSet<Cow<'_, [u8]>>,
) -> Result<Cow<'c, [u8]>> {
    type Entry = abi::Sym64<object::LittleEndian>;

    let elf = Elf::parse(cubin)?;
    let mut marked = Cow::Borrowed(cubin);
    let Some(table) = elf.section_of_type(abi::SHT_SYMTAB) else { return Ok(marked) };
    let table_at = elf.sections[table].header.sh_offset as usize;
    for (index, symbol) in elf.symbols()?.iter().enumerate() {
        let is_unmarked = !symbol.is_defined() && !is_kernel(symbol);
        if elf.is_64 && is_unmarked && kernels.contains(&*symbol.name) {
            let entry_at = table_at + index * size_of::<Entry>();
            marked.to_mut()[entry_at + offset_of!(Entry, st_other)] |= STO_CUDA_ENTRY;
        }
    }
    Ok(marked)
}
