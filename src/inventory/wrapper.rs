//! Wrappers: the records through which host code hands a fat binary to its runtime.
//!
//! ```text
//! u32 magic  u32 version  pointer to the fat binary  pointer
//! ```

use std::collections::{BTreeSet, HashMap};

use object::Endian;

use super::Inventory;
use crate::Kind;
use crate::Result;
use crate::format::bytes::offset_in;
use crate::format::elf::pointer::{AddressMap, Pointee, Pointer, PointerSource, Spot};
use crate::format::elf::{Elf, Section, abi};
use crate::naming::NV_WRAPPER_SECTION;

const SECTIONS: [&str; 3] = [".hipFatBinSegment", NV_WRAPPER_SECTION.0, NV_WRAPPER_SECTION.1];
pub(super) const HIP_MAGIC: u32 = 0x4849_5046;
const CUDA_MAGIC: u32 = 0x4662_43b1;
/// The magic of a wrapper that points to no fat binary, but to the names of archives outside the
/// file.
pub(super) const KPACK_MAGIC: u32 = 0x4b50_4948;
const POINTER_OFFSET: u64 = 8;

pub(crate) struct Wrapper<'a> {
    /// Where the wrapper starts.
    pub at: Spot,
    pub kind: Kind,
    /// 2 for the result of nvcc's device link, else 1.
    pub version: u32,
    /// The wrapper's first pointer, which leads to the fat binary.
    pub pointer: Pointer<'a>,
    /// The position of the member's fat binary that starts where `pointer` points.
    pub fat_binary: Option<usize>,
}

pub(super) fn holds_wrappers(section: &Section<'_>) -> bool {
    SECTIONS.iter().any(|name| *section.name == *name.as_bytes())
}

impl<'a> Inventory<'a> {
    /// Returns the member's wrappers, in the order of the file. OpenMP has no wrappers: it
    /// describes each image instead.
    pub(crate) fn wrappers(&self) -> Result<Vec<Wrapper<'a>>> {
        let Some(elf) = self.elf() else { return Ok(Vec::new()) };
        let pointers = elf.pointers(holds_wrappers)?.into_iter();
        let mut relocated: HashMap<Spot, Pointer<'a>> = pointers.map(|it| (it.at, it)).collect();
        let fat_binary_at: HashMap<Spot, usize> = (0..self.fat_binaries.len())
            .filter_map(|position| Some((self.start_of(position)?, position)))
            .collect();
        let addresses = AddressMap::of(elf);

        let mut wrappers = Vec::new();
        for WrapperHeader { at, magic, version } in headers(elf) {
            let kind = match magic {
                HIP_MAGIC => Kind::Hip,
                CUDA_MAGIC => Kind::Cuda,
                _ => continue,
            };
            let field = Spot { offset: at.offset + POINTER_OFFSET, ..at };
            let pointer = relocated
                .remove(&field)
                .unwrap_or_else(|| pointer_without_relocation(elf, &addresses, field));
            let fat_binary = match &pointer.to {
                Pointee::Here(spot) => fat_binary_at.get(spot).copied(),
                _ => None,
            };
            wrappers.push(Wrapper { at, kind, version, pointer, fat_binary });
        }
        Ok(wrappers)
    }

    /// Returns where the fat binary at this position starts, if it lies in a section.
    pub(crate) fn start_of(&self, fat_binary: usize) -> Option<Spot> {
        let fat_binary = &self.fat_binaries[fat_binary];
        let section = fat_binary.section?;
        let offset = offset_in(&self.elf()?.sections[section].data, &fat_binary.stored)?;
        Some(Spot { section, offset: offset as u64 })
    }
}

/// Reads the pointer at `at` from the file's bytes. Only an executable at a fixed address can hold
/// a pointer that no relocation fills in.
fn pointer_without_relocation(elf: &Elf<'_>, addresses: &AddressMap, at: Spot) -> Pointer<'static> {
    let to = match elf.word(at) {
        Some(address) if elf.header.e_type == abi::ET_EXEC => addresses.pointee(address),
        _ => Pointee::Nowhere,
    };
    Pointer { at, to, source: PointerSource::Word, is_exact: true }
}

/// Returns the index of each kpack wrapper, which is stored where other wrappers have their second
/// pointer.
pub(super) fn kpack_indexes(elf: &Elf<'_>) -> BTreeSet<u32> {
    let wrappers = headers(elf).into_iter().filter(|header| header.magic == KPACK_MAGIC);
    let field = |at: Spot| Spot { offset: at.offset + POINTER_OFFSET + elf.word_size(), ..at };
    wrappers.filter_map(|header| Some(elf.word(field(header.at))? as u32)).collect()
}

pub(super) fn has_magic(elf: &Elf<'_>, magic: u32) -> bool {
    headers(elf).iter().any(|header| header.magic == magic)
}

/// The place and the first two fields of a wrapper.
struct WrapperHeader {
    at: Spot,
    magic: u32,
    version: u32,
}

fn headers(elf: &Elf<'_>) -> Vec<WrapperHeader> {
    let wrapper_size = (POINTER_OFFSET + 2 * elf.word_size()) as usize;
    let mut found = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if !holds_wrappers(section) {
            continue;
        }
        let mut offset = 0;
        while let Some(wrapper) = section.data.get(offset..offset + wrapper_size) {
            let (fields, _) = wrapper.as_chunks();
            let magic = elf.endian.read_u32(fields[0]);
            if matches!(magic, HIP_MAGIC | CUDA_MAGIC | KPACK_MAGIC) {
                let at = Spot { section: index, offset: offset as u64 };
                found.push(WrapperHeader { at, magic, version: elf.endian.read_u32(fields[1]) });
                offset += wrapper_size;
            } else {
                // Alignment may pad the wrappers apart.
                offset += size_of::<u32>();
            }
        }
    }
    found
}
