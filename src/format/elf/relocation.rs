//! Relocations as REL, RELA and LLVM's compact CREL, and the LEB128 numbers that CREL is made of.

use object::read::elf::{CrelIterator, Rel as RawRel, Rela as RawRela};
pub use object::write::elf::Rel;
use object::{Endianness, pod};

use super::{Elf, Section, abi};
use crate::Result;
use crate::error::{Within, bail, error};

/// On every machine, this relocation type does nothing.
pub const R_NONE: abi::RelocationType = abi::RelocationType(0);

/// A CREL header is the count, this flag, and two bits that say how far the offsets are shifted.
const CREL_HDR_ADDEND: u64 = 4;
const CREL_COUNT_SHIFT: u32 = 3;
const CREL_MAX_OFFSET_SHIFT: u32 = 3;

impl Elf<'_> {
    pub fn relocations(&self, section: &Section<'_>) -> Result<Vec<Rel>> {
        let data = &*section.data;
        let relocations = match (section.header.sh_type, self.is_64) {
            (abi::SHT_RELA, true) => self.with_addends::<abi::Rela64<Endianness>>(data),
            (abi::SHT_RELA, false) => self.with_addends::<abi::Rela32<Endianness>>(data),
            (abi::SHT_REL, true) => self.without_addends::<abi::Rel64<Endianness>>(data),
            (abi::SHT_REL, false) => self.without_addends::<abi::Rel32<Endianness>>(data),
            _ => decode_crel(data),
        };
        relocations.within(|| section.place())
    }

    /// Whether the addends are in `section`, and not in the places that it relocates.
    pub fn has_addends(&self, section: &Section<'_>) -> bool {
        match section.header.sh_type {
            abi::SHT_RELA => true,
            abi::SHT_CREL => {
                take_uleb(&mut &*section.data).is_ok_and(|header| header & CREL_HDR_ADDEND != 0)
            }
            _ => false,
        }
    }

    fn with_addends<R: RawRela<Endian = Endianness>>(&self, data: &[u8]) -> Result<Vec<Rel>> {
        let is_mips64el = self.encoder().is_mips64el();
        Ok(table::<R>(data)?
            .iter()
            .map(|raw| Rel::from_rela(self.endian, raw, is_mips64el))
            .collect())
    }

    fn without_addends<R: RawRel<Endian = Endianness>>(&self, data: &[u8]) -> Result<Vec<Rel>> {
        Ok(table::<R>(data)?.iter().map(|raw| Rel::from_rel(self.endian, raw)).collect())
    }

    /// Encodes `relocations` in the format of `section`.
    pub fn encode_relocations(
        &self,
        section: &Section<'_>,
        relocations: &[Rel],
    ) -> Result<Vec<u8>> {
        if section.header.sh_type == abi::SHT_CREL {
            return Ok(encode_crel(relocations, self.has_addends(section)));
        }
        let mut out = Vec::with_capacity(section.data.len());
        for relocation in relocations {
            self.encoder().relocation(
                &mut out,
                section.header.sh_type == abi::SHT_RELA,
                relocation,
            );
        }
        Ok(out)
    }
}

fn table<T: pod::Pod>(data: &[u8]) -> Result<&[T]> {
    pod::slice_from_all_bytes(data).map_err(|()| error!("its last relocation is cut short"))
}

fn decode_crel(data: &[u8]) -> Result<Vec<Rel>> {
    let mut relocations = Vec::new();
    for crel in CrelIterator::new(data).within(|| "damaged")? {
        let crel = crel.within(|| "damaged")?;
        relocations.push(Rel {
            r_offset: crel.r_offset,
            r_sym: crel.r_sym,
            r_type: crel.r_type,
            r_addend: crel.r_addend,
        });
    }
    Ok(relocations)
}

/// Encodes a CREL section. Each entry is its offset's delta with flag bits below it, then the
/// deltas of the flagged fields.
fn encode_crel(relocations: &[Rel], has_addends: bool) -> Vec<u8> {
    let zero_bits = relocations.iter().map(|relocation| relocation.r_offset.trailing_zeros());
    let shift = zero_bits.fold(CREL_MAX_OFFSET_SHIFT, u32::min);
    let mut header = (relocations.len() as u64) << CREL_COUNT_SHIFT | u64::from(shift);
    if has_addends {
        header |= CREL_HDR_ADDEND;
    }
    let mut out = Vec::new();
    put_uleb(&mut out, header.into());

    let flag_bits = if has_addends { 3 } else { 2 };
    let mut last = &Rel { r_offset: 0, r_sym: 0, r_type: R_NONE, r_addend: 0 };
    for next in relocations {
        let deltas = [
            i64::from(next.r_sym.wrapping_sub(last.r_sym) as i32),
            i64::from(next.r_type.0.wrapping_sub(last.r_type.0) as i32),
            next.r_addend.wrapping_sub(last.r_addend),
        ];
        let flags: u128 =
            deltas.iter().enumerate().map(|(bit, &delta)| u128::from(delta != 0) << bit).sum();
        put_uleb(
            &mut out,
            u128::from(next.r_offset.wrapping_sub(last.r_offset) >> shift) << flag_bits | flags,
        );
        for delta in deltas.into_iter().filter(|&delta| delta != 0) {
            put_sleb(&mut out, delta);
        }
        last = next;
    }
    out
}

pub fn put_uleb(out: &mut Vec<u8>, mut number: u128) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn put_sleb(out: &mut Vec<u8>, mut number: i64) {
    while !(-0x40..0x40).contains(&number) {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8 & 0x7f);
}

pub fn take_uleb(data: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let Some(&byte) = data.split_off_first() else { break };
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    bail!("a LEB128 number is cut short or too long")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_object_crate_reads_our_crel_back() {
        let mut random = fastrand::Rng::with_seed(5);
        for round in 0..300 {
            let has_addends = round % 3 != 0;
            let relocations: Vec<Rel> = (0..round % 12)
                .map(|_| Rel {
                    r_offset: random.u64(..5000) << (round % 5),
                    r_sym: random.u32(..) >> random.u32(..32),
                    r_type: abi::RelocationType(random.u32(..3)),
                    r_addend: if has_addends { random.i64(..) >> random.u32(..64) } else { 0 },
                })
                .collect();
            let read = decode_crel(&encode_crel(&relocations, has_addends)).unwrap();
            assert_eq!(format!("{read:?}"), format!("{relocations:?}"));
        }
    }
}
