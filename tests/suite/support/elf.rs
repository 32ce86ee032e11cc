//! Questions about ELF files and archives, answered by goblin.

use std::collections::BTreeMap;

use goblin::elf::{Elf, program_header, section_header};

pub fn parse(bytes: &[u8]) -> Elf<'_> {
    Elf::parse(bytes).expect("a well-formed ELF file")
}

/// The name and contents of each section that has contents.
pub fn sections(bytes: &[u8]) -> Vec<(&str, &[u8])> {
    let elf = parse(bytes);
    let named = |header: &goblin::elf::SectionHeader| {
        Some((elf.shdr_strtab.get_at(header.sh_name)?, &bytes[header.file_range()?]))
    };
    elf.section_headers.iter().filter_map(named).collect()
}

#[track_caller]
pub fn section<'a>(bytes: &'a [u8], name: &str) -> &'a [u8] {
    match sections(bytes).into_iter().find(|section| section.0 == name) {
        Some((_, contents)) => contents,
        None => panic!("no section {name}"),
    }
}

/// The machine code of each function of a linked file.
pub fn functions(bytes: &[u8]) -> BTreeMap<&str, &[u8]> {
    definitions(bytes, goblin::elf::sym::STT_FUNC)
}

/// The initial value of each variable of a linked file, if the file stores that value.
pub fn variables(bytes: &[u8]) -> BTreeMap<&str, &[u8]> {
    definitions(bytes, goblin::elf::sym::STT_OBJECT)
}

fn definitions(bytes: &[u8], kind: u8) -> BTreeMap<&str, &[u8]> {
    let elf = parse(bytes);
    let defined = elf.syms.iter().filter(|symbol| symbol.st_type() == kind && symbol.st_shndx != 0);
    defined
        .filter_map(|symbol| {
            let section = elf.section_headers.get(symbol.st_shndx)?;
            let stored = &bytes[section.file_range()?];
            let value = &stored[(symbol.st_value - section.sh_addr) as usize..];
            Some((elf.strtab.get_at(symbol.st_name)?, &value[..symbol.st_size as usize]))
        })
        .collect()
}

/// The names in the dynamic symbol table: those that are defined, or those that are not.
pub fn dynamic_symbols(bytes: &[u8], defined: bool) -> Vec<&str> {
    let elf = parse(bytes);
    let wanted = elf
        .dynsyms
        .iter()
        .skip(1)
        .filter(|symbol| (symbol.st_shndx != section_header::SHN_UNDEF as usize) == defined);
    super::sorted(wanted.map(|symbol| elf.dynstrtab.get_at(symbol.st_name).unwrap()))
}

/// Without a `PT_GNU_STACK` header the stack is executable too.
pub fn has_executable_stack(bytes: &[u8]) -> bool {
    let elf = parse(bytes);
    let header =
        elf.program_headers.iter().find(|header| header.p_type == program_header::PT_GNU_STACK);
    header.is_none_or(|header| header.is_executable())
}

pub fn code_object_version(code_object: &[u8]) -> u8 {
    code_object[goblin::elf::header::EI_ABIVERSION] + 2
}

/// The name and contents of each member, in order.
pub fn members(archive: &[u8]) -> Vec<(String, &[u8])> {
    let parsed = goblin::archive::Archive::parse(archive).expect("a well-formed archive");
    (0..parsed.len())
        .map(|index| {
            let member = parsed.get_at(index).unwrap();
            (member.extended_name().to_owned(), &archive[member.offset as usize..][..member.size()])
        })
        .collect()
}
