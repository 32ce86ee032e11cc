//! The addresses that a function of a linked file uses. Its relocations are gone, so they are read
//! from its instructions. Only what compilers put into registration code is known; anything else
//! gives None.

use std::ops::Range;

use crate::format::elf::abi;

/// Returns each address after the offset of the instruction that uses it. `code` is the function at
/// `address`. In a file that is loaded at a fixed address, constants may be addresses.
pub(super) fn addresses(
    machine: abi::Machine,
    code: &[u8],
    address: u64,
    is_fixed: bool,
) -> Option<Vec<(u64, u64)>> {
    match machine {
        abi::EM_X86_64 => x86_64(code, address, is_fixed),
        abi::EM_AARCH64 => Some(aarch64(code, address)),
        _ => None,
    }
}

/// The arguments of a call that are constants, of those that can be a variable's size.
#[derive(Clone, Copy, Default)]
pub(super) struct Constants {
    pub fifth: Option<u64>,
    pub sixth: Option<u64>,
}

pub(super) struct CallSite {
    /// The bytes of the instruction within its function.
    pub range: Range<u64>,
    pub constants: Constants,
}

const REX_W: u8 = 8;
const REX_R: u8 = 4;
const REX_B: u8 = 1;
/// The registers of the fifth and the sixth argument.
const R8: u8 = 8;
const R9: u8 = 9;

/// One x86-64 instruction.
struct Instruction {
    size: usize,
    map: u8,
    opcode: u8,
    rex: u8,
    modrm: Option<u8>,
    /// The distance from its end to its memory operand, if that is given so.
    displacement: Option<u64>,
    constant: u64,
}

impl Instruction {
    fn decode(code: &[u8]) -> Option<Self> {
        const PREFIXES: &[u8] = b"\x66\x67\xf0\xf2\xf3\x26\x2e\x36\x3e\x64\x65";
        let mut rest = code;
        let prefixes =
            rest.split_off(..rest.iter().take_while(|byte| PREFIXES.contains(byte)).count())?;
        let rex = if rest.first()? & 0xf0 == 0x40 { *rest.split_off_first()? } else { 0 };
        let (map, opcode) = opcode(&mut rest)?;
        let word = if prefixes.contains(&0x66) && rex & REX_W == 0 { 2 } else { 4 };
        let (has_operand, constant_size) = match (map, opcode) {
            (0, 0xb8..=0xbf) if rex & REX_W != 0 => (false, 8),
            (0, 0xf6) => (true, usize::from(rest.first()? & 0x30 == 0)),
            (0, 0xf7) => (true, word * usize::from(rest.first()? & 0x30 == 0)),
            _ => shape(map, opcode, word)?,
        };

        let modrm = if has_operand { Some(*rest.split_off_first()?) } else { None };
        let mut displacement = None;
        if let Some(modrm) = modrm {
            let (mode, field) = (modrm >> 6, modrm & 7);
            let base = if mode != 3 && field == 4 { rest.split_off_first()? & 7 } else { field };
            let bytes =
                rest.split_off(..[4 * usize::from(base == 5), 1, 4, 0][usize::from(mode)])?;
            if (mode, field) == (0, 5) {
                displacement = Some(signed(bytes));
            }
        }
        let constant = signed(rest.split_off(..constant_size)?);
        Some(Self {
            size: code.len() - rest.len(),
            map,
            opcode,
            rex,
            modrm,
            displacement,
            constant,
        })
    }

    /// Returns the register that its opcode or the r/m field of its ModRM byte names.
    fn first_register(&self) -> Option<u8> {
        let low = match self.modrm {
            Some(modrm) if modrm >> 6 == 3 => modrm,
            None if self.map == 0
                && matches!(self.opcode, 0x58..=0x5f | 0x90..=0x97 | 0xb0..=0xbf) =>
            {
                self.opcode
            }
            _ => return None,
        };
        Some(low & 7 | u8::from(self.rex & REX_B != 0) << 3)
    }

    /// Returns the register that the reg field of its ModRM byte names.
    fn second_register(&self) -> Option<u8> {
        Some(self.modrm? >> 3 & 7 | u8::from(self.rex & REX_R != 0) << 3)
    }

    /// Returns the register into which it moves its constant.
    fn loaded_register(&self) -> Option<u8> {
        match (self.map, self.opcode) {
            (0, 0xb8..=0xbf | 0xc7) => self.first_register(),
            _ => None,
        }
    }

    /// A jump out of the function is a call too.
    fn is_call(&self) -> bool {
        match (self.map, self.opcode, self.modrm) {
            (0, 0xe8 | 0xe9, _) => true,
            (0, 0xff, Some(modrm)) => matches!(modrm >> 3 & 7, 2 | 4),
            _ => false,
        }
    }
}

fn x86_64(code: &[u8], address: u64, is_fixed: bool) -> Option<Vec<(u64, u64)>> {
    let (mut found, mut at) = (Vec::new(), 0);
    while at < code.len() {
        let instruction = Instruction::decode(&code[at..])?;
        let next = address.wrapping_add((at + instruction.size) as u64);
        let distance = match (instruction.map, instruction.opcode) {
            (0, 0xe8 | 0xe9) => Some(instruction.constant),
            _ => instruction.displacement,
        };
        found.extend(distance.map(|distance| (at as u64, next.wrapping_add(distance))));
        // The fifth and sixth arguments are sizes.
        if is_fixed && instruction.loaded_register().is_some_and(|it| it != R8 && it != R9) {
            found.push((at as u64, instruction.constant));
        }
        at += instruction.size;
    }
    Some(found)
}

/// Returns the calls of a function, up to its first unknown instruction.
pub(super) fn x86_64_calls(code: &[u8]) -> Vec<CallSite> {
    let (mut calls, mut constants, mut at) = (Vec::new(), Constants::default(), 0);
    while let Some(instruction) = Instruction::decode(&code[at..]) {
        let range = at as u64..(at + instruction.size) as u64;
        at += instruction.size;
        if instruction.is_call() {
            calls.push(CallSite { range, constants: std::mem::take(&mut constants) });
            continue;
        }

        let is_wide = instruction.rex & REX_W != 0;
        let constant = instruction.constant & if is_wide { u64::MAX } else { u32::MAX.into() };
        let named = [instruction.first_register(), instruction.second_register()];
        for (register, value) in [(R8, &mut constants.fifth), (R9, &mut constants.sixth)] {
            if instruction.loaded_register() == Some(register) {
                *value = Some(constant);
            } else if named.contains(&Some(register)) {
                // Any other instruction that names the register may change it.
                *value = None;
            }
        }
    }
    calls
}

/// Returns the address of the slot through which an entry of the procedure linkage table jumps.
pub(super) fn x86_64_jump_slot(entry: &[u8], address: u64) -> Option<u64> {
    let mut at = 0;
    loop {
        let instruction = Instruction::decode(&entry[at..])?;
        at += instruction.size;
        if instruction.is_call() {
            return Some(address.wrapping_add(at as u64).wrapping_add(instruction.displacement?));
        }
    }
}

/// Takes the opcode and the escapes or the VEX prefix before it, which select its map.
fn opcode(rest: &mut &[u8]) -> Option<(u8, u8)> {
    let (map, escapes) = match **rest {
        [0x0f, 0x38, ..] => (2, 2),
        [0x0f, 0x3a, ..] => (3, 2),
        [0x0f, ..] => (1, 1),
        [0xc5, ..] => (1, 2),
        [0xc4, map, ..] if map & 0x1f != 0 => (map & 0x1f, 3),
        _ => (0, 0),
    };
    Some((map, rest.split_off(..=escapes)?[escapes]))
}

/// Whether an opcode has a ModRM operand, and the size of its constant.
fn shape(map: u8, opcode: u8, word: usize) -> Option<(bool, usize)> {
    Some(match (map, opcode) {
        (0, 0x00..=0x3f) => {
            *[(true, 0), (true, 0), (true, 0), (true, 0), (false, 1), (false, word)]
                .get(usize::from(opcode & 7))?
        }
        (0, 0x50..=0x5f | 0x90..=0x99 | 0xc3 | 0xc9 | 0xcc) | (1, 0x0b | 0x77) => (false, 0),
        (0, 0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xeb) => (false, 1),
        (0, 0x68 | 0xa9 | 0xb8..=0xbf) => (false, word),
        (0, 0xe8 | 0xe9) | (1, 0x80..=0x8f) => (false, 4),
        (0, 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6)
        | (1, 0x70..=0x73 | 0xba | 0xc2 | 0xc4..=0xc6)
        | (3, _) => (true, 1),
        (0, 0x69 | 0x81 | 0xc7) => (true, word),
        (0, 0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xfe | 0xff) | (2, _) => (true, 0),
        (
            1,
            0x10..=0x1f
            | 0x28..=0x2f
            | 0x40..=0x7f
            | 0x90..=0x9f
            | 0xa3
            | 0xaf..=0xb7
            | 0xbc..=0xc1
            | 0xd0..=0xfe,
        ) => (true, 0),
        _ => return None,
    })
}

/// A little-endian number of up to 8 bytes, with its sign extended.
fn signed(bytes: &[u8]) -> u64 {
    let mut number = [if bytes.last().is_some_and(|top| top & 0x80 != 0) { 0xff } else { 0 }; 8];
    number[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(number)
}

/// An address is a page from `adrp` and an offset in a later `add`, load or store. Linkers turn
/// near ones into `adr`.
fn aarch64(code: &[u8], address: u64) -> Vec<(u64, u64)> {
    let extend = |value: u32, bits: u32| (i64::from(value) << (64 - bits) >> (64 - bits)) as u64;
    let (mut found, mut pages) = (Vec::new(), [None; 32]);
    for (index, &bytes) in code.as_chunks().0.iter().enumerate() {
        let (word, here) = (u32::from_le_bytes(bytes), address.wrapping_add(4 * index as u64));
        let (destination, offset) = ((word & 31) as usize, u64::from(word >> 10 & 0xfff));
        let page: Option<u64> = pages[(word >> 5 & 31) as usize];
        let distance = extend((word >> 5 & 0x7ffff) << 2 | word >> 29 & 3, 21);
        let (used, written) = match word {
            _ if word & 0x9f00_0000 == 0x9000_0000 => {
                (None, Some(Some((here & !0xfff).wrapping_add(distance << 12))))
            }
            _ if word & 0x9f00_0000 == 0x1000_0000 => {
                (Some(here.wrapping_add(distance)), Some(None))
            }
            _ if word & 0x7c00_0000 == 0x1400_0000 => {
                (Some(here.wrapping_add(extend(word, 26) << 2)), None)
            }
            // add, ldr, str and mov, all of 64 bits.
            _ if word & 0xffc0_0000 == 0x9100_0000 => (page.map(|page| page + offset), Some(None)),
            _ if word & 0xffc0_0000 == 0xf940_0000 => {
                (page.map(|page| page.wrapping_add(offset * 8)), Some(None))
            }
            _ if word & 0xffc0_0000 == 0xf900_0000 => {
                (page.map(|page| page.wrapping_add(offset * 8)), None)
            }
            _ if word & 0xffe0_ffe0 == 0xaa00_03e0 => (None, Some(None)),
            _ => (None, None),
        };
        found.extend(used.map(|used| (4 * index as u64, used)));
        written.into_iter().for_each(|page| pages[destination] = page);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bytes_make_a_decoder_panic() {
        let mut random = fastrand::Rng::with_seed(6);
        for round in 0..5000 {
            let code: Vec<u8> = (0..round % 40).map(|_| random.u8(..)).collect();
            assert!(x86_64_calls(&code).iter().all(|call| call.range.end <= code.len() as u64));
            x86_64_jump_slot(&code, random.u64(..));
            for machine in [abi::EM_X86_64, abi::EM_AARCH64] {
                let found = addresses(machine, &code, random.u64(..), true).unwrap_or_default();
                assert!(found.len() <= code.len());
            }
        }
    }
}
