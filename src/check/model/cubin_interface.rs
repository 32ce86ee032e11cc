//! How a relocatable cubin declares its external symbols, which nvlink compares between objects.
//! The layout is not documented; this reading agrees with cuobjdump.

use std::collections::HashMap;
use std::fmt;

use crate::Result;
use crate::format::bytes::until_nul;
use crate::format::cubin_symbols::{AddressSpace, address_space, is_managed};
use crate::format::elf::{Elf, Symbol, abi};
use crate::text::show;

/// The section that holds pairs of words: a symbol's index, and the offset of the symbol's
/// prototype in the string table.
const PROTOTYPE_SECTION: &[u8] = b".nv.prototype";

pub(in crate::check) struct CubinDeclaration {
    pub name: Vec<u8>,
    pub nature: Nature,
    pub is_definition: bool,
}

#[derive(PartialEq, Eq)]
pub(in crate::check) enum Nature {
    /// The prototype has one letter for the result, and one for each parameter.
    Function(Vec<u8>),
    Device,
    Managed,
    Constant,
}

/// Returns the external variables, and the external functions that have a prototype.
pub(in crate::check) fn declarations(data: &[u8]) -> Result<Vec<CubinDeclaration>> {
    let elf = Elf::parse(data)?;
    let prototypes = prototypes(&elf)?;

    let mut all = Vec::new();
    for (index, symbol) in elf.symbols()?.into_iter().enumerate() {
        if symbol.is_local() {
            continue;
        }
        let nature = match prototypes.get(&index) {
            Some(prototype) => Some(Nature::Function(prototype.to_vec())),
            None => nature_of_variable(&symbol),
        };
        let Some(nature) = nature else { continue };
        let is_definition = symbol.is_defined();
        all.push(CubinDeclaration { name: symbol.name.into_owned(), nature, is_definition });
    }
    Ok(all)
}

fn nature_of_variable(symbol: &Symbol<'_>) -> Option<Nature> {
    if symbol.kind == abi::STT_FUNC {
        return None;
    }
    match address_space(symbol) {
        AddressSpace::Global if is_managed(symbol) => Some(Nature::Managed),
        AddressSpace::Global => Some(Nature::Device),
        AddressSpace::Constant => Some(Nature::Constant),
        _ => None,
    }
}

/// Returns the prototypes by the indices of their symbols.
fn prototypes<'d>(elf: &Elf<'d>) -> Result<HashMap<usize, &'d [u8]>> {
    const LONGEST_PROTOTYPE: usize = 1024;
    let (Some(section), Some(symbol_table)) =
        (elf.section_named(PROTOTYPE_SECTION), elf.section_of_type(abi::SHT_SYMTAB))
    else {
        return Ok(HashMap::new());
    };
    let names = elf.contents(elf.sections[symbol_table].header.sh_link as usize)?;

    let mut all = HashMap::new();
    for &[symbol, offset] in elf.words(elf.contents(section)?).as_chunks().0 {
        let rest = names.get(offset as usize..).unwrap_or_default();
        let text = until_nul(&rest[..rest.len().min(LONGEST_PROTOTYPE)]);
        // A description of the registers may follow, which differs even between compatible objects.
        let types = text.split(|&byte| byte == b'|').next().unwrap_or_default();
        all.insert(symbol as usize, types);
    }
    Ok(all)
}

impl fmt::Display for Nature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(types) => write!(formatter, "a function of prototype {}", show(types)),
            Self::Device => formatter.write_str("a __device__ variable"),
            Self::Managed => formatter.write_str("a __managed__ variable"),
            Self::Constant => formatter.write_str("a __constant__ variable"),
        }
    }
}
