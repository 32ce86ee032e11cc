//! What an ELF file means to a linker, according to goblin: names in place of numbers, and no
//! offsets.

use goblin::elf::section_header::{
    SHF_INFO_LINK, SHT_GROUP, SHT_REL, SHT_RELA, SHT_STRTAB, SHT_SYMTAB,
};
use goblin::elf::sym::STT_SECTION;

use crate::support::elf;

const SHT_LLVM_ADDRSIG: u32 = 0x6fff_4c03;

/// One line for each section, symbol, relocation and group, of a file or of each member of an
/// archive. Address-significance tables count only by their presence, since llvm-objcopy does not
/// renumber them.
pub fn meaning(bytes: &[u8]) -> Vec<String> {
    if bytes.starts_with(b"!<arch>") {
        let member = |(name, bytes)| [vec![format!("member {name}")], meaning(bytes)].concat();
        return elf::members(bytes).into_iter().flat_map(member).collect();
    }
    let file = elf::parse(bytes);
    let section = |index: usize| match file.section_headers.get(index) {
        Some(header) => file.shdr_strtab.get_at(header.sh_name).unwrap().to_owned(),
        None => format!("{index:#x}"),
    };
    let symbol = |index: usize| match file.syms.get(index).unwrap() {
        entry if entry.st_type() == STT_SECTION => section(entry.st_shndx),
        entry => file.strtab.get_at(entry.st_name).unwrap().to_owned(),
    };
    let word = |&word: &[u8; 4]| {
        if file.little_endian { u32::from_le_bytes(word) } else { u32::from_be_bytes(word) }
    };

    let mut lines = vec![format!(
        "header {} {} {:#x}",
        file.header.e_type, file.header.e_machine, file.header.e_flags
    )];
    for (index, header) in file.section_headers.iter().enumerate().skip(1) {
        let contents = header.file_range().map_or(&[][..], |range| &bytes[range]);
        let link = section(header.sh_link as usize);
        let info = header.sh_info as usize;
        let details = match header.sh_type {
            SHT_STRTAB | SHT_LLVM_ADDRSIG => String::new(),
            SHT_SYMTAB => format!("with {info} locals"),
            SHT_REL | SHT_RELA => format!("for {} with {link}", section(info)),
            SHT_GROUP => {
                let words: Vec<u32> = contents.as_chunks().0.iter().map(word).collect();
                let members: Vec<_> =
                    words[1..].iter().map(|&member| section(member as usize)).collect();
                format!("group {} of kind {} has {members:?}", symbol(info), words[0])
            }
            _ if header.sh_flags & u64::from(SHF_INFO_LINK) != 0 => {
                format!("about {}", section(info))
            }
            _ => format!("{link} {info} {} {}", header.sh_size, blake3::hash(contents)),
        };
        let shape = (
            header.sh_type,
            header.sh_flags,
            header.sh_addr,
            header.sh_addralign,
            header.sh_entsize,
        );
        lines.push(format!("section {} {shape:x?} {details}", section(index)));
    }
    for (index, entry) in file.syms.iter().enumerate().skip(1) {
        let shape = (entry.st_info, entry.st_other, entry.st_value, entry.st_size);
        lines.push(format!("symbol {} {shape:x?} in {}", symbol(index), section(entry.st_shndx)));
    }
    for (index, relocations) in &file.shdr_relocs {
        lines.extend(relocations.iter().map(|entry| {
            let shape = (entry.r_offset, entry.r_type, entry.r_addend);
            format!("relocation {} {shape:x?} {}", section(*index), symbol(entry.r_sym))
        }));
    }
    lines
}

/// The names of all things of one kind, such as `section` or `symbol`.
pub fn names(bytes: &[u8], kind: &str) -> Vec<String> {
    let name = |line: &String| Some(line.strip_prefix(kind)?.split(' ').nth(1)?.to_owned());
    meaning(bytes).iter().filter_map(name).collect()
}

/// The [`names`] that contain `part`.
pub fn names_with(bytes: &[u8], kind: &str, part: &str) -> Vec<String> {
    names(bytes, kind).into_iter().filter(|name| name.contains(part)).collect()
}

#[track_caller]
pub fn assert_same_meaning(ours: &[u8], theirs: &[u8], context: &str) {
    let ours = meaning(ours);
    let theirs = meaning(theirs);
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs, "{context}");
    }
    assert_eq!(ours.len(), theirs.len(), "{context}");
}

/// Every object and archive of the corpus.
pub fn corpus() -> Vec<std::path::PathBuf> {
    let mut files = Vec::new();
    let mut folders = vec![crate::support::project_root().join("corpus")];
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "o" || extension == "a")
            {
                files.push(path);
            }
        }
    }
    for host in ["aarch64", "ppc64le"] {
        assert!(
            files.iter().any(|path| path.iter().any(|part| part == host)),
            "the corpus has nothing for {host}"
        );
    }
    crate::support::sorted(files)
}
