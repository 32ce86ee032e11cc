//! Removes the last sections of an object, and gives the very bytes that llvm-objcopy would.
//!
//! This handles only objects that llvm-objcopy itself has written, which include all objects that
//! clang's old driver bundles. Their section order and their tables then stay the same, and only
//! the string table and the offsets change.

use object::Endianness;

use super::{Elf, Home, abi};
use crate::format::bytes::Rope;

const FILE_HEADER_SIZE: usize = 64;
const SECTION_HEADER_SIZE: usize = 64;
const SYMBOL_SIZE: usize = 24;
/// The positions of fields in a 64-bit file header and section header. The name comes first in a
/// section header and in a symbol.
const E_SHOFF: usize = 40;
const E_SHNUM: usize = 60;
const E_SHSTRNDX: usize = 62;
const SH_OFFSET: usize = 24;
const SH_SIZE: usize = 32;

impl<'a> Elf<'a> {
    /// Keeps the first `count` sections. Returns `None` for an object that llvm-objcopy would
    /// change in other ways too.
    pub fn truncated_as_by_llvm_objcopy(&self, count: usize) -> Option<Rope<'a>> {
        let (symbols_at, names_at) = self.symbols_and_names(count)?;
        let symbols = self.symbols().ok()?;
        if symbols
            .iter()
            .any(|symbol| matches!(symbol.home, Home::Section(index) if index >= count))
        {
            return None;
        }

        let section_names = self.sections[..count].iter().map(|section| &*section.name);
        let names = section_names.chain(symbols.iter().map(|symbol| &*symbol.name));
        let (name_table, name_offsets) = string_table(&Vec::from_iter(names));
        let mut symbol_table = self.contents(symbols_at).ok()?.to_vec();
        for (entry, offset) in
            symbol_table.chunks_exact_mut(SYMBOL_SIZE).zip(&name_offsets[count..])
        {
            put(entry, 0, offset.to_le_bytes());
        }

        let mut sizes = Vec::from_iter(self.sections[..count].iter().map(|it| it.header.sh_size));
        sizes[names_at] = name_table.len() as u64;
        let (offsets, headers_at) = self.layout_for(&sizes)?;
        let mut headers =
            self.data.get(self.headers_at()?..)?.get(..count * SECTION_HEADER_SIZE)?.to_vec();
        for (index, header) in headers.chunks_exact_mut(SECTION_HEADER_SIZE).enumerate().skip(1) {
            put(header, 0, name_offsets[index].to_le_bytes());
            put(header, SH_OFFSET, offsets[index].to_le_bytes());
            put(header, SH_SIZE, sizes[index].to_le_bytes());
        }
        let mut file_header = self.data.get(..FILE_HEADER_SIZE)?.to_vec();
        put(&mut file_header, E_SHOFF, headers_at.to_le_bytes());
        put(&mut file_header, E_SHNUM, (count as u16).to_le_bytes());

        let mut parts = vec![
            (0, Rope::of(file_header)),
            (offsets[symbols_at], Rope::of(symbol_table)),
            (offsets[names_at], Rope::of(name_table)),
            (headers_at, Rope::of(headers)),
        ];
        for index in (1..count).filter(|&index| index != symbols_at && index != names_at) {
            if self.sections[index].header.sh_type != abi::SHT_NOBITS && sizes[index] > 0 {
                parts.push((offsets[index], Rope::of(self.contents(index).ok()?)));
            }
        }
        parts.sort_by_key(|&(offset, _)| offset);
        Some(Rope::placed(parts))
    }

    /// Returns the indices of the symbol table and of the one string table, if the object has the
    /// layout that llvm-objcopy gives it.
    fn symbols_and_names(&self, count: usize) -> Option<(usize, usize)> {
        let is_plain = self.is_64 && self.endian == Endianness::Little && self.is_relocatable();
        let is_extended = self.sections.len() >= usize::from(abi::SHN_LORESERVE);
        if !is_plain || is_extended || !self.segments.is_empty() || count > self.sections.len() {
            return None;
        }
        let symbols_at = self.section_of_type(abi::SHT_SYMTAB).filter(|&index| index < count)?;
        let names_at =
            usize::from(u16::from_le_bytes(*self.data.get(E_SHSTRNDX..)?.first_chunk()?));

        let sizes = Vec::from_iter(self.sections.iter().map(|section| section.header.sh_size));
        let (offsets, headers_at) = self.layout_for(&sizes)?;
        let has_layout = self.sections.iter().map(|it| it.header.sh_offset).eq(offsets)
            && self.headers_at()? as u64 == headers_at;
        let has_one_table = self.sections[symbols_at].header.sh_link as usize == names_at;
        let is_apart = (1..count).contains(&names_at) && names_at != symbols_at;
        (has_layout && has_one_table && is_apart).then_some((symbols_at, names_at))
    }

    fn headers_at(&self) -> Option<usize> {
        u64::from_le_bytes(*self.data.get(E_SHOFF..)?.first_chunk()?).try_into().ok()
    }

    /// Returns the offsets that the first sections would have with `sizes`, and the offset of the
    /// section header table. The sections keep their order in the file.
    fn layout_for(&self, sizes: &[u64]) -> Option<(Vec<u64>, u64)> {
        let mut order = Vec::from_iter(1..sizes.len());
        order.sort_by_key(|&index| self.sections[index].header.sh_offset);
        let mut offsets = vec![0; sizes.len()];
        let mut end = FILE_HEADER_SIZE as u64;
        for index in order {
            let header = &self.sections[index].header;
            offsets[index] = end.checked_next_multiple_of(header.sh_addralign.max(1))?;
            let size = if header.sh_type == abi::SHT_NOBITS { 0 } else { sizes[index] };
            end = offsets[index].checked_add(size)?;
        }
        Some((offsets, end.checked_next_multiple_of(8)?))
    }
}

fn put<const N: usize>(record: &mut [u8], position: usize, bytes: [u8; N]) {
    record[position..][..N].copy_from_slice(&bytes);
}

/// Returns a tail-merged string table and the offset of each name. Like LLVM, this sorts the names
/// by their reversed bytes in descending order, and does not store a name that is a suffix of the
/// previous name.
fn string_table(names: &[&[u8]]) -> (Vec<u8>, Vec<u32>) {
    let mut order = Vec::from_iter((0..names.len()).filter(|&index| !names[index].is_empty()));
    order.sort_by_cached_key(|&index| {
        let mut reversed = names[index].to_vec();
        reversed.reverse();
        std::cmp::Reverse(reversed)
    });
    let mut table = vec![0];
    let mut offsets = vec![0; names.len()];
    let mut previous: &[u8] = b"";
    for index in order {
        let name = names[index];
        if !previous.ends_with(name) {
            table.extend(name);
            table.push(0);
            previous = name;
        }
        offsets[index] = (table.len() - name.len() - 1) as u32;
    }
    (table, offsets)
}
