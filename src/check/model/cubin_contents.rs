//! The bytes of each function and variable in a cubin, for comparing an object with a linked image.
//!
//! nvlink copies code and initial values as they are, and changes only the places that have a
//! relocation. The exception is code with a "Mercury" form, from sm_100 on, which nvlink may
//! generate again.

use std::collections::{HashMap, HashSet};

use crate::Result;
use crate::error::bail;
use crate::format::elf::{Elf, Home, abi};
use crate::format::{cubin_symbols, device_elf};

const CODE_SECTIONS: &[u8] = b".text.";
/// Global memory, and the constant bank of `__constant__` variables.
const VARIABLE_SECTIONS: [&[u8]; 3] = [b".nv.global", b".nv.global.init", b".nv.constant3"];
/// The constant bank for the numbers that do not fit into a function's instructions.
const LITERAL_SECTIONS: &[u8] = b".nv.constant2.";
const MERCURY_SECTIONS: [&[u8]; 2] = [b".nv.capmerc.", b".nv.merc."];
/// The prefix that nvcc gives to the names of static kernels and variables. The module id follows.
const STATIC_PREFIX: &[u8] = b"__nv_static_";

const POINTER_SIZE: usize = 8;
const LITERAL_SIZE: usize = 4;

pub(in crate::check) struct CubinContents<'d> {
    pub definitions: Vec<CubinDefinition<'d>>,
    /// The words in each function's bank of literals.
    pub literals: HashMap<Vec<u8>, HashSet<&'d [u8]>>,
    pub has_mercury_code: bool,
}

pub(in crate::check) struct CubinDefinition<'d> {
    pub name: Vec<u8>,
    pub bind: abi::SymbolBind,
    pub is_code: bool,
    pub is_kernel: bool,
    size: u64,
    /// The code or the initial value. The slice is empty for a zero-initialised variable.
    bytes: &'d [u8],
    /// The offsets of the relocations within `bytes`, in order.
    relocated: Vec<usize>,
    /// How many bytes a relocation may change.
    relocation_size: usize,
}

impl<'d> CubinContents<'d> {
    pub fn read(data: &'d [u8]) -> Result<Self> {
        let elf = Elf::parse(data)?;
        let relocations = relocated_offsets(&elf)?;
        let is_mercury = |name: &[u8]| MERCURY_SECTIONS.iter().any(|start| name.starts_with(start));
        Ok(Self {
            definitions: definitions(&elf, &relocations)?,
            literals: literals(&elf, &relocations)?,
            has_mercury_code: elf.sections.iter().any(|section| is_mercury(&section.name)),
        })
    }
}

impl CubinDefinition<'_> {
    /// Whether no other object of a valid device link can define this name.
    pub fn is_unique(&self) -> bool {
        self.bind == abi::STB_GLOBAL || self.name.starts_with(STATIC_PREFIX)
    }

    /// Whether relocating `self` could have given `linked`.
    pub fn is_source_of(&self, linked: &CubinDefinition<'_>) -> bool {
        if self.size != linked.size {
            return false;
        }

        let mut relocated = self.relocated.iter().peekable();
        for offset in 0..self.bytes.len().max(linked.bytes.len()) {
            while relocated.next_if(|&&start| start + self.relocation_size <= offset).is_some() {}
            let is_relocated = relocated.peek().is_some_and(|&&start| start <= offset);
            let [old, new] = [self.bytes, linked.bytes].map(|it| it.get(offset).unwrap_or(&0));
            if old != new && !is_relocated {
                return false;
            }
        }
        true
    }
}

/// For each section, the offsets of its relocations in order.
type Relocations = HashMap<usize, Vec<u64>>;

fn relocated_offsets(elf: &Elf<'_>) -> Result<Relocations> {
    let mut all = Relocations::new();
    for section in elf.sections.iter().filter(|section| section.is_relocations()) {
        let offsets = all.entry(section.header.sh_info as usize).or_default();
        offsets.extend(elf.relocations(section)?.iter().map(|relocation| relocation.r_offset));
    }
    for offsets in all.values_mut() {
        offsets.sort_unstable();
        offsets.dedup();
    }
    Ok(all)
}

fn definitions<'d>(elf: &Elf<'d>, relocations: &Relocations) -> Result<Vec<CubinDefinition<'d>>> {
    let instruction_size = instruction_size(elf);
    let mut all = Vec::new();
    let mut total_size = 0;
    for symbol in elf.symbols()? {
        let Home::Section(index) = symbol.home else { continue };
        let section = &*elf.sections[index].name;
        let is_code = section.starts_with(CODE_SECTIONS) && symbol.kind == abi::STT_FUNC;
        if symbol.size == 0 || !(is_code || VARIABLE_SECTIONS.contains(&section)) {
            continue;
        }

        let start = symbol.value;
        let end = symbol.value.saturating_add(symbol.size);
        let contents = elf.contents(index)?;
        let bytes = match contents.get(start as usize..end as usize) {
            Some(bytes) => bytes,
            None if contents.is_empty() => &[],
            None => bail!("damaged cubin: a symbol lies outside its section"),
        };
        // Aliases and subroutines overlap a little. Without a limit, the work is quadratic.
        total_size += bytes.len();
        if total_size / 8 > elf.data.len() {
            bail!("damaged cubin: its symbols overlap");
        }

        let offsets = relocations.get(&index).map_or(&[][..], Vec::as_slice);
        let offsets = &offsets[offsets.partition_point(|&offset| offset < start)..];
        let offsets = offsets.iter().map(|&offset| (offset - start) as usize);
        all.push(CubinDefinition {
            is_kernel: is_code && cubin_symbols::is_kernel(&symbol),
            name: symbol.name.into_owned(),
            bind: symbol.bind,
            is_code,
            size: symbol.size,
            bytes,
            relocated: offsets.take_while(|&offset| offset < bytes.len()).collect(),
            relocation_size: if is_code { instruction_size } else { POINTER_SIZE },
        });
    }
    Ok(all)
}

/// Returns the size of one instruction, which grew to 16 bytes with sm_70.
fn instruction_size(elf: &Elf<'_>) -> usize {
    let capability = device_elf::target(elf).trim_start_matches("sm_").parse::<u32>();
    if capability.is_ok_and(|capability| capability < 70) { 8 } else { 16 }
}

fn literals<'d>(
    elf: &Elf<'d>,
    relocations: &Relocations,
) -> Result<HashMap<Vec<u8>, HashSet<&'d [u8]>>> {
    let mut all = HashMap::new();
    for (index, section) in elf.sections.iter().enumerate() {
        let Some(function) = section.name.strip_prefix(LITERAL_SECTIONS) else { continue };
        // An object's bank with relocations holds addresses, as for a `switch`.
        if !elf.is_relocatable() || !relocations.contains_key(&index) {
            let words = elf.contents(index)?.chunks(LITERAL_SIZE);
            let without_padding = words.filter(|word| *word != [0; LITERAL_SIZE]);
            all.insert(function.to_vec(), without_padding.collect());
        }
    }
    Ok(all)
}
