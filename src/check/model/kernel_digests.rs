//! Digests of the kernels in machine code. Two kernels with the same digest behave alike, whichever
//! image they are loaded from.

use std::collections::{HashMap, HashSet};

use crate::Result;
use crate::format::bytes::{Fields, slice};
use crate::format::code_object_notes;
use crate::format::elf::{Elf, Home, Symbol, abi};
use crate::format::kernels::DESCRIPTOR_SUFFIX;
use crate::format::kernels::{self, KernelRecord};
use crate::format::message_pack::{Token, TokenReader};

pub(in crate::check) type Digest = [u8; blake3::OUT_LEN];

/// The digest of each kernel, by name. A kernel that may use a function or variable of its image
/// has no digest, since another image has its own copy of that function or variable.
pub(super) type Digests = HashMap<Vec<u8>, Option<Digest>>;

/// `s_getpc_b64` without its destination, on GFX8 and 9, on GFX10, and from GFX11 on. AMD code
/// needs this instruction for the address of any function or variable.
const S_GETPC_B64: [u32; 3] = [0xbe80_1c00, 0xbe80_1f00, 0xbe80_4700];
const SOP1_OPCODE_MASK: u32 = 0xff80_ff00;
/// Where a kernel descriptor has the distance to its code.
const KERNEL_CODE_ENTRY_BYTE_OFFSET: std::ops::Range<usize> = 16..24;

/// The constant banks with a cubin's `__constant__` variables, and with the addresses of its other
/// variables and functions.
const SHARED_CONSTANT_BANKS: [&[u8]; 2] = [b".nv.constant3", b".nv.constant4"];
const EIFMT_SVAL: u8 = 4;
/// This attribute holds the index of a symbol, which differs between images.
const EIATTR_PARAM_CBANK: u8 = 0x0a;

/// Returns the digests for those of the `wanted` names that are kernels of a code object or cubin.
pub(super) fn read(image: &[u8], wanted: &HashSet<&[u8]>) -> Result<Digests> {
    let mut kernels = kernels::read(image)?;
    kernels.retain(|kernel| wanted.contains(&*kernel.name));
    if kernels.is_empty() {
        return Ok(Digests::new());
    }
    let elf = Elf::parse(image)?;
    if elf.header.e_machine == abi::EM_AMDGPU { amd(&elf, kernels) } else { nvidia(&elf, kernels) }
}

fn digest_of(pieces: &[&[u8]]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for piece in pieces {
        hasher.update(&piece.len().to_le_bytes()).update(piece);
    }
    hasher.finalize().into()
}

fn amd(elf: &Elf<'_>, kernels: Vec<KernelRecord>) -> Result<Digests> {
    let symbols = elf.dynamic_symbols()?;
    let contents: HashMap<&[u8], &[u8]> =
        symbols.iter().filter_map(|it| Some((&*it.name, contents_of(elf, it)?))).collect();
    let metadata = amd_metadata(elf)?;

    let mut digests = Digests::new();
    for KernelRecord { name, .. } in kernels {
        let descriptor_name = [&name[..], DESCRIPTOR_SUFFIX].concat();
        let mut digest = None;
        if let Some(code) = contents.get(&*name)
            && !code.is_empty()
            && !takes_an_address(code)
            && let Some(metadata) = metadata.get(&*descriptor_name)
            && let Some(descriptor) = contents.get(&*descriptor_name)
            && let Some(rest) = descriptor.get(KERNEL_CODE_ENTRY_BYTE_OFFSET.end..)
        {
            let start = &descriptor[..KERNEL_CODE_ENTRY_BYTE_OFFSET.start];
            digest = Some(digest_of(&[code, start, rest, metadata, &[elf.header.abi_version]]));
        }
        digests.insert(name, digest);
    }
    Ok(digests)
}

fn contents_of<'e>(elf: &'e Elf<'_>, symbol: &Symbol<'_>) -> Option<&'e [u8]> {
    let Home::Section(index) = symbol.home else { return None };
    let section = &elf.sections[index];
    let offset = symbol.value.checked_sub(section.header.sh_addr)?;
    slice(&section.data, offset, symbol.size, "a symbol").ok()
}

/// Whether `code` has an `s_getpc_b64`. A literal that looks like this instruction only costs the
/// kernel its digest.
fn takes_an_address(code: &[u8]) -> bool {
    let mut words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    words.any(|word| S_GETPC_B64.contains(&(word & SOP1_OPCODE_MASK)))
}

/// Returns the arguments and launch bounds of each kernel, still encoded, by its descriptor's name.
fn amd_metadata<'e>(elf: &'e Elf<'_>) -> Result<HashMap<&'e [u8], &'e [u8]>> {
    let mut encoded_kernels = Vec::new();
    for section in &elf.sections {
        for note in code_object_notes::metadata_in(section)? {
            TokenReader::new(note).map(|reader, key| {
                let mut list = TokenReader::new(reader.encoded_value()?);
                if key == code_object_notes::KERNELS
                    && let Token::Array(count) = list.token()?
                {
                    for _ in 0..count {
                        encoded_kernels.push(list.encoded_value()?);
                    }
                }
                Ok(())
            })?;
        }
    }

    let mut by_name = HashMap::new();
    for kernel in encoded_kernels {
        TokenReader::new(kernel).map(|reader, key| {
            if let (b".symbol", Token::Text(name)) = (key, reader.value()?) {
                by_name.insert(name, kernel);
            }
            Ok(())
        })?;
    }
    Ok(by_name)
}

fn nvidia(elf: &Elf<'_>, kernels: Vec<KernelRecord>) -> Result<Digests> {
    let sections: HashMap<&[u8], &[u8]> =
        elf.sections.iter().map(|section| (&*section.name, &*section.data)).collect();
    let has_shared_bank = SHARED_CONSTANT_BANKS
        .iter()
        .any(|bank| sections.get(bank).is_some_and(|it| !it.is_empty()));

    let mut digests = Digests::new();
    for KernelRecord { name, registers, shared, scratch, .. } in kernels {
        let [code, literals, attributes, rel, rela] =
            [".text.", ".nv.constant2.", ".nv.info.", ".rel.text.", ".rela.text."].map(|prefix| {
                sections.get(&*[prefix.as_bytes(), &name].concat()).copied().unwrap_or_default()
            });
        let mut digest = None;
        if !has_shared_bank && !code.is_empty() && rel.is_empty() && rela.is_empty() {
            let resources = [registers, shared, scratch].map(u64::to_le_bytes).concat();
            let attributes = attributes_without_indexes(attributes)?;
            digest = Some(digest_of(&[code, literals, &attributes, &resources]));
        }
        digests.insert(name, digest);
    }
    Ok(digests)
}

/// Returns the records of `info`, except those with a symbol index. A record has a u8 form, a u8
/// attribute, a u16 value or size, and data.
fn attributes_without_indexes(info: &[u8]) -> Result<Vec<u8>> {
    let mut records = Fields::at(info, 0, "an attribute of a kernel");
    let mut kept = Vec::new();
    while records.offset() < info.len() as u64 {
        let start = records.offset() as usize;
        let ([form, attribute], size) = (records.array()?, records.u16()?);
        records.bytes(if form == EIFMT_SVAL { size.into() } else { 0 })?;
        if attribute != EIATTR_PARAM_CBANK {
            kept.extend(&info[start..records.offset() as usize]);
        }
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_attribute_with_an_index_is_left_out() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut info = Vec::new();
            let mut expected = Vec::new();
            for _ in 0..random.usize(..6) {
                let form = random.u8(3..=4);
                let attribute = random.u8(9..12);
                let size = random.u8(..9);
                let mut record = vec![form, attribute, size, 0];
                if form == EIFMT_SVAL {
                    record.extend((0..size).map(|_| random.u8(..)));
                }
                info.extend(&record);
                if attribute != EIATTR_PARAM_CBANK {
                    expected.extend(record);
                }
            }
            assert_eq!(attributes_without_indexes(&info).unwrap(), expected);
            if info.pop().is_some() {
                assert!(attributes_without_indexes(&info).is_err());
            }
        }
    }
}
