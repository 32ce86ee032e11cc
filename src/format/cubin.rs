//! What nvlink reads from a cubin: the sizes of its variables, the registers of its functions, and
//! what refers to what. NVIDIA does not document the format. This reading agrees with
//! `cuobjdump -elf`.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::bytes::{Fields, c_string};
use super::cubin_symbols::{self, AddressSpace};
use super::device_symbols::is_function_or_variable;
use super::elf::{self, Elf, Home, abi};
use crate::Result;
use crate::error::{bail, error};

/// The attributes of the `.nv.info` sections.
pub const EIATTR_MIN_STACK_SIZE: u8 = 0x12;
const EIATTR_MAXREG_COUNT: u8 = 0x1b;
const EIATTR_REGCOUNT: u8 = 0x2f;
/// The form of an attribute that has data after its size.
const EIFMT_SVAL: u8 = 4;

/// The top byte of a code section's `sh_info` is the function's number of registers.
const SH_INFO_REGISTERS_SHIFT: u32 = 24;

/// The bank of `__constant__` variables. The others hold parameters and the compiler's constants.
const USER_BANK: &[u8] = b".nv.constant3";

/// `.nv.callgraph` is a list of pairs. Each of its tables starts with a pair of 0 and one of these
/// markers.
const DIRECT_CALLS: i32 = -1;
const ADDRESSES_TAKEN: i32 = -2;
const INDIRECT_CALLS: i32 = -3;

pub struct Cubin<'a> {
    /// All symbols, in the order of the symbol table.
    pub symbols: Vec<CubinSymbol<'a>>,
    /// The cubin has functions, but no `.nv.callgraph` section.
    pub hides_calls: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Kernel,
    Function,
    Global,
    Shared,
    Constant,
    /// A section, a kernel's parameters, or something else that is no function or variable.
    Other,
}

pub struct CubinSymbol<'a> {
    pub elf: elf::Symbol<'a>,
    pub class: Class,
    /// The registers that the function's own code uses. This is 0 for anything but a defined
    /// function.
    pub registers: u32,
    /// The most registers that launch bounds or `-maxrregcount` allow a kernel.
    pub register_limit: Option<u32>,
    pub calls: Vec<u32>,
    /// The symbols that the relocations inside this symbol refer to.
    pub mentions: Vec<u32>,
    /// The prototypes under which the function can be called through a pointer.
    pub pointer_prototypes: Vec<&'a [u8]>,
    /// The prototypes of the function's own calls through pointers.
    pub indirect_calls: Vec<&'a [u8]>,
}

impl<'a> Cubin<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let elf = Elf::parse(data)?;
        let attributes = CubinAttributes::in_sections(&elf.sections)?;
        let mut symbols = Vec::new();
        for (index, symbol) in (0..).zip(elf.symbols()?) {
            let class = class_of(&symbol, &elf);
            let mut registers = 0;
            let mut register_limit = None;
            if let (Class::Kernel | Class::Function, Home::Section(code)) = (class, symbol.home) {
                registers = attributes.registers(index, &elf.sections[code]);
                register_limit = attributes.register_limits.get(&code).copied();
            }
            symbols.push(CubinSymbol {
                elf: symbol,
                class,
                registers,
                register_limit,
                calls: Vec::new(),
                mentions: Vec::new(),
                pointer_prototypes: Vec::new(),
                indirect_calls: Vec::new(),
            });
        }

        read_relocations(&elf, &mut symbols)?;
        let Some(call_graph) = elf.section_named(b".nv.callgraph") else {
            let hides_calls = symbols.iter().any(|symbol| symbol.elf.kind == abi::STT_FUNC);
            return Ok(Self { symbols, hides_calls });
        };
        read_call_graph(&elf, call_graph, &mut symbols)?;
        Ok(Self { symbols, hides_calls: false })
    }
}

impl<'a> CubinSymbol<'a> {
    pub fn name(&self) -> &'a [u8] {
        match self.elf.name {
            Cow::Borrowed(name) => name,
            Cow::Owned(_) => &[],
        }
    }
}

fn class_of(symbol: &elf::Symbol<'_>, elf: &Elf<'_>) -> Class {
    if symbol.kind == abi::STT_FUNC {
        return if cubin_symbols::is_kernel(symbol) { Class::Kernel } else { Class::Function };
    }
    if !is_function_or_variable(symbol) {
        return Class::Other;
    }
    match (cubin_symbols::address_space(symbol), symbol.home) {
        (AddressSpace::Shared, _) => Class::Shared,
        (_, Home::Section(at)) if *elf.sections[at].name == *USER_BANK => Class::Constant,
        (_, Home::Section(at)) if elf.sections[at].has_flag(abi::SHF_WRITE) => Class::Global,
        (AddressSpace::Constant, Home::Undefined) => Class::Constant,
        (_, Home::Undefined) => Class::Global,
        _ => Class::Other,
    }
}

/// Gives each relocation to the last symbol that starts at or before the place that it patches.
fn read_relocations(elf: &Elf<'_>, symbols: &mut [CubinSymbol<'_>]) -> Result<()> {
    let mut starts = BTreeMap::new();
    for (index, symbol) in symbols.iter().enumerate() {
        if let Home::Section(section) = symbol.elf.home
            && symbol.class != Class::Other
        {
            starts.entry((section, symbol.elf.value)).or_insert(index);
        }
    }

    for section in elf.sections.iter().filter(|section| section.is_relocations()) {
        let patched = section.header.sh_info as usize;
        if starts.range((patched, 0)..=(patched, u64::MAX)).next().is_none() {
            continue;
        }
        for relocation in elf.relocations(section)? {
            if relocation.r_sym as usize >= symbols.len() {
                bail!("a relocation of the cubin names no symbol");
            }
            let mut earlier = starts.range((patched, 0)..=(patched, relocation.r_offset));
            if let Some((_, &owner)) = earlier.next_back() {
                symbols[owner].mentions.push(relocation.r_sym);
            }
        }
    }
    for symbol in symbols {
        symbol.mentions.sort_unstable();
        symbol.mentions.dedup();
    }
    Ok(())
}

fn read_call_graph<'a>(
    elf: &Elf<'a>,
    section: usize,
    symbols: &mut [CubinSymbol<'a>],
) -> Result<()> {
    const DAMAGED: &str = "the cubin's call graph is damaged";
    let strings =
        elf.contents(elf.section_named(b".strtab").ok_or_else(|| error!("{DAMAGED}"))?)?;
    let data = elf.contents(section)?;
    let mut pairs = Fields::at(data, 0, "the cubin's call graph");
    let mut table = None;
    let mut prototypes = HashMap::new();
    while pairs.offset() < data.len() as u64 {
        let first = pairs.u32()?;
        let second = pairs.u32()?;
        if first == 0 && second.cast_signed() < 0 {
            table = Some(second.cast_signed());
            continue;
        }

        let is_symbol = (second as usize) < symbols.len();
        let Some(function) = symbols.get_mut(first as usize) else { bail!("{DAMAGED}") };
        let list = match table {
            Some(DIRECT_CALLS) if is_symbol => {
                function.calls.push(second);
                continue;
            }
            Some(DIRECT_CALLS) | None => bail!("{DAMAGED}"),
            Some(ADDRESSES_TAKEN) => &mut function.pointer_prototypes,
            Some(INDIRECT_CALLS) => &mut function.indirect_calls,
            Some(_) => continue,
        };
        let prototype = match prototypes.get(&second) {
            Some(&known) => known,
            None => c_string(strings, second.into(), "a prototype in the cubin")?,
        };
        prototypes.insert(second, prototype);
        list.push(prototype);
    }
    Ok(())
}

/// The numbers in the `.nv.info` sections.
#[derive(Default)]
pub struct CubinAttributes {
    /// The values, by attribute and symbol index.
    of_symbols: HashMap<(u8, u32), u32>,
    /// Each function's register limit, by the index of its code section.
    register_limits: HashMap<usize, u32>,
}

impl CubinAttributes {
    /// Reads the `.nv.info` sections. A record has a form and an attribute of one byte each, and
    /// two bytes with a value or with the size of the data that follows.
    pub fn in_sections(sections: &[elf::Section<'_>]) -> Result<Self> {
        let mut all = Self::default();
        for section in sections.iter().filter(|it| it.name.starts_with(b".nv.info")) {
            let mut records = Fields::at(&section.data, 0, "an attribute of the cubin");
            while records.offset() < section.data.len() as u64 {
                let ([form, attribute], number) = (records.array()?, records.u16()?);
                let data = records.bytes(if form == EIFMT_SVAL { number.into() } else { 0 })?;
                if attribute == EIATTR_MAXREG_COUNT && form != EIFMT_SVAL {
                    all.register_limits.insert(section.header.sh_info as usize, number.into());
                } else if let (b".nv.info", &[symbol, value]) = (&*section.name, data.as_chunks().0)
                {
                    let [symbol, value] = [symbol, value].map(u32::from_le_bytes);
                    all.of_symbols.insert((attribute, symbol), value);
                }
            }
        }
        Ok(all)
    }

    pub fn get(&self, attribute: u8, symbol: u32) -> Option<u32> {
        self.of_symbols.get(&(attribute, symbol)).copied()
    }

    /// Returns the number of registers that the function `symbol` uses. Older cubins have the count
    /// only in the header of the function's section.
    pub fn registers(&self, symbol: u32, code: &elf::Section<'_>) -> u32 {
        self.get(EIATTR_REGCOUNT, symbol).unwrap_or(code.header.sh_info >> SH_INFO_REGISTERS_SHIFT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_are_found_among_any_others_and_a_cut_record_is_refused() {
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..100 {
            let symbol = random.u32(..);
            let registers = random.u32(..);
            let limit = random.u8(..);
            let count = [[EIFMT_SVAL, EIATTR_REGCOUNT, 8, 0], symbol.to_le_bytes()].concat();
            let mut records = vec![
                [&count[..], &registers.to_le_bytes()].concat(),
                vec![3, EIATTR_MAXREG_COUNT, limit, 0],
            ];
            for _ in 0..random.usize(..8) {
                let size = random.u8(..);
                let mut record = vec![EIFMT_SVAL, random.u8(0x30..), size, 0];
                record.extend((0..size).map(|_| random.u8(..)));
                records.push(record);
            }
            random.shuffle(&mut records);

            let data = records.concat();
            let mut section =
                elf::Section { name: b".nv.info"[..].into(), ..elf::Section::default() };
            section.data = data[..].into();
            let attributes = CubinAttributes::in_sections(std::slice::from_ref(&section)).unwrap();
            assert_eq!(attributes.registers(symbol, &section), registers);
            assert_eq!(attributes.register_limits[&0], u32::from(limit));

            section.data = data[..data.len() - 1].into();
            assert!(CubinAttributes::in_sections(&[section]).is_err());
        }
    }
}
