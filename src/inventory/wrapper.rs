//! Wrappers: the records through which host code hands a fat binary to its runtime.
//!
//! ```text
//! u32 magic  u32 version  pointer to the fat binary  pointer
//! ```

use std::collections::HashMap;

use object::Endian;

use super::Inventory;
use crate::Kind;
use crate::Result;
use crate::format::bytes::offset_in;
use crate::format::elf::pointer::{AddressMap, Pointee, Pointer, Source, Spot};
use crate::format::elf::{Elf, Section, abi};
use crate::naming::NV_WRAPPER_SECTION;

const SECTIONS: [&str; 3] = [".hipFatBinSegment", NV_WRAPPER_SECTION.0, NV_WRAPPER_SECTION.1];
pub(super) const HIP_MAGIC: u32 = 0x4849_5046;
const CUDA_MAGIC: u32 = 0x4662_43b1;
/// Such a wrapper points to no fat binary, but to the names of archives outside the file.
pub(super) const KPACK_MAGIC: u32 = 0x4b50_4948;
const POINTER_OFFSET: u64 = 8;

pub(crate) struct Wrapper<'a> {
    /// Where it starts.
    pub at: Spot,
    pub kind: Kind,
    /// 2 for the result of nvcc's device link, else 1.
    pub version: u32,
    /// Its first pointer.
    pub pointer: Pointer<'a>,
    /// The position of the member's fat binary that starts where it points.
    pub fat_binary: Option<usize>,
}

pub(super) fn holds_wrappers(section: &Section<'_>) -> bool {
    SECTIONS.iter().any(|name| *section.name == *name.as_bytes())
}

impl<'a> Inventory<'a> {
    /// Its wrappers, in the order of the file. OpenMP has none: it describes each image instead.
    pub(crate) fn wrappers(&self) -> Result<Vec<Wrapper<'a>>> {
        let Some(elf) = self.elf() else { return Ok(Vec::new()) };
        let mut relocated: HashMap<Spot, Pointer<'a>> = elf
            .pointers(holds_wrappers)?
            .into_iter()
            .map(|pointer| (pointer.at, pointer))
            .collect();
        let starts: HashMap<Spot, usize> = (0..self.fat_binaries.len())
            .filter_map(|index| Some((self.start_of(index)?, index)))
            .collect();
        let map = AddressMap::of(elf);
        let wrapper = |(at, kind, version): (Spot, Kind, u32)| {
            let field = Spot { offset: at.offset + POINTER_OFFSET, ..at };
            let pointer = relocated.remove(&field).unwrap_or_else(|| {
                let address = elf.word(field).filter(|_| elf.header.e_type == abi::ET_EXEC);
                let to = address.map_or(Pointee::Nowhere, |address| map.pointee(address));
                Pointer { at: field, to, source: Source::Word, is_exact: true }
            });
            let fat_binary = if let Pointee::Here(spot) = &pointer.to {
                starts.get(spot).copied()
            } else {
                None
            };
            Wrapper { at, kind, version, pointer, fat_binary }
        };
        Ok(headers(elf).into_iter().map(wrapper).collect())
    }

    /// Where one of its fat binaries starts, if that is in a section.
    pub(crate) fn start_of(&self, fat_binary: usize) -> Option<Spot> {
        let fat_binary = &self.fat_binaries[fat_binary];
        let section = fat_binary.section?;
        Some(Spot {
            section,
            offset: offset_in(&self.elf()?.sections[section].data, &fat_binary.stored)? as u64,
        })
    }
}

pub(super) fn has_magic(elf: &Elf<'_>, magic: u32) -> bool {
    records(elf).iter().any(|&(_, found, _)| found == magic)
}

/// The place, kind and version of each wrapper of a fat binary.
fn headers(elf: &Elf<'_>) -> Vec<(Spot, Kind, u32)> {
    let mut headers = Vec::new();
    for (at, magic, version) in records(elf) {
        match magic {
            HIP_MAGIC => headers.push((at, Kind::Hip, version)),
            CUDA_MAGIC => headers.push((at, Kind::Cuda, version)),
            _ => {}
        }
    }
    headers
}

/// The place, magic and version of each wrapper. Alignment may pad them apart.
fn records(elf: &Elf<'_>) -> Vec<(Spot, u32, u32)> {
    let size = (POINTER_OFFSET + 2 * elf.word_size()) as usize;
    let mut found = Vec::new();
    for (section, held) in
        elf.sections.iter().enumerate().filter(|(_, section)| holds_wrappers(section))
    {
        let mut offset = 0;
        while let Some(record) = held.data.get(offset..offset + size) {
            let [magic, version] =
                [0, 1].map(|field| elf.endian.read_u32(record.as_chunks().0[field]));
            if matches!(magic, HIP_MAGIC | CUDA_MAGIC | KPACK_MAGIC) {
                found.push((Spot { section, offset: offset as u64 }, magic, version));
                offset += size;
            } else {
                offset += 4;
            }
        }
    }
    found
}
