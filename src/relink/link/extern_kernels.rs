//! Repairs clang's references to the CUDA kernels of other files.
//!
//! Where host code launches such a kernel, clang declares it in the device code as a plain
//! function. nvlink then refuses the link, since the definition is a kernel. The declaration only
//! has to say so.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::Result;
use crate::format::device_elf::STO_CUDA_ENTRY;
use crate::format::elf::{Elf, abi};

/// The size of an `Elf64_Sym`, and where `st_other` lies in it.
const SYMBOL_SIZE: usize = 24;
const ST_OTHER_AT: usize = 5;

/// The names of the kernels that `cubin` defines.
pub(super) fn kernels_of(cubin: &[u8]) -> Result<Vec<Cow<'_, [u8]>>> {
    let symbols = Elf::parse(cubin)?.symbols()?.into_iter();
    let kernels =
        symbols.filter(|symbol| symbol.is_defined() && symbol.other & STO_CUDA_ENTRY != 0);
    Ok(kernels.map(|symbol| symbol.name).collect())
}

/// `cubin`, with its declarations of `kernels` marked as kernels. Nothing else in it moves.
pub(super) fn mark<'c>(cubin: &'c [u8], kernels: &HashSet<Cow<'_, [u8]>>) -> Result<Cow<'c, [u8]>> {
    let (elf, mut marked) = (Elf::parse(cubin)?, Cow::Borrowed(cubin));
    let Some(table) = elf.section_of_type(abi::SHT_SYMTAB) else { return Ok(marked) };
    let table_at = elf.sections[table].header.sh_offset as usize;
    for (index, symbol) in elf.symbols()?.iter().enumerate() {
        let is_unmarked = !symbol.is_defined() && symbol.other & STO_CUDA_ENTRY == 0;
        if elf.is_64 && is_unmarked && kernels.contains(&*symbol.name) {
            marked.to_mut()[table_at + index * SYMBOL_SIZE + ST_OTHER_AT] |= STO_CUDA_ENTRY;
        }
    }
    Ok(marked)
}
