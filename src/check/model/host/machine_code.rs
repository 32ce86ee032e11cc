//! The addresses that a function of a linked file uses. Its relocations are gone, so they are read
//! from its instructions. Only what compilers put into registration code is known; anything else
//! gives None.

use crate::format::elf::abi;

/// `code` is the function at `address`. In a file that is loaded at a fixed address, constants may
/// be addresses.
pub(super) fn addresses(
    machine: abi::Machine,
    code: &[u8],
    address: u64,
    is_fixed: bool,
) -> Option<Vec<u64>> {
    match machine {
        abi::EM_X86_64 => x86_64(code, address, is_fixed),
        abi::EM_AARCH64 => Some(aarch64(code, address)),
        _ => None,
    }
}

fn x86_64(code: &[u8], address: u64, is_fixed: bool) -> Option<Vec<u64>> {
    const PREFIXES: &[u8] = b"\x66\x67\xf0\xf2\xf3\x26\x2e\x36\x3e\x64\x65";
    let (mut found, mut rest) = (Vec::new(), code);
    while !rest.is_empty() {
        let prefixes =
            rest.split_off(..rest.iter().take_while(|byte| PREFIXES.contains(byte)).count())?;
        let rex = if rest.first()? & 0xf0 == 0x40 { *rest.split_off_first()? } else { 0 };
        let (map, opcode) = opcode(&mut rest)?;
        let word = if prefixes.contains(&0x66) && rex & 8 == 0 { 2 } else { 4 };
        let (has_operand, constant_size) = match (map, opcode) {
            (0, 0xb8..=0xbf) if rex & 8 != 0 => (false, 8),
            (0, 0xf6) => (true, usize::from(rest.first()? & 0x30 == 0)),
            (0, 0xf7) => (true, word * usize::from(rest.first()? & 0x30 == 0)),
            _ => shape(map, opcode, word)?,
        };
        let (mut register, mut relative) =
            (matches!((map, opcode), (0, 0xb8..=0xbf)).then_some(opcode & 7), None);
        if has_operand {
            let modrm = *rest.split_off_first()?;
            let (mode, field) = (modrm >> 6, modrm & 7);
            let base = if mode != 3 && field == 4 { rest.split_off_first()? & 7 } else { field };
            let displacement =
                rest.split_off(..[4 * usize::from(base == 5), 1, 4, 0][usize::from(mode)])?;
            relative = ((mode, field) == (0, 5)).then(|| signed(displacement));
            register = ((map, opcode, mode) == (0, 0xc7, 3)).then_some(field);
        }
        let constant = signed(rest.split_off(..constant_size)?);
        let next = address.wrapping_add((code.len() - rest.len()) as u64);
        let relative = relative.or(matches!((map, opcode), (0, 0xe8 | 0xe9)).then_some(constant));
        found.extend(relative.map(|distance| next.wrapping_add(distance)));
        // The fifth and sixth arguments, in r8 and r9, are sizes.
        found.extend(
            register.filter(|&low| is_fixed && !(rex & 1 == 1 && low < 2)).map(|_| constant),
        );
    }
    Some(found)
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
fn aarch64(code: &[u8], address: u64) -> Vec<u64> {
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
        found.extend(used);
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
            for machine in [abi::EM_X86_64, abi::EM_AARCH64] {
                let found = addresses(machine, &code, random.u64(..), true).unwrap_or_default();
                assert!(found.len() <= code.len());
            }
        }
    }
}
