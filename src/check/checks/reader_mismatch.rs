//! Reads each file again with goblin, an independent parser, and compares the results.

use crate::check::model::{InputFile, LinkInput, Model};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding, Place};
use crate::format::archive::THIN_MAGIC;
use crate::format::elf::{Elf, Home, abi};
use crate::format::{Magic, bytes};
use crate::text::show;
use crate::{Member, parallel};

/// The result of comparing the two readers. The error says how goblin's reading differs.
type ReaderAgreement = std::result::Result<(), String>;

const ONLY_UTF8: &str = "goblin reads only names in UTF-8";

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    let parts = Vec::from_iter(model.judged_parts());
    for of_part in parallel::map(&parts, |part| check_part(part)) {
        verdict.merge(of_part);
    }

    for file in model.judged_files().filter(|file| Magic::of(file.input.data()) == Magic::Archive) {
        if let Some(reason) = obstacle_in_archive(&file) {
            verdict.skip_file(file.parts, reason);
        } else if let Err(difference) = compare_archive(file.input.data(), file.parts) {
            verdict.add(mismatch(Member::whole(file.input.path(), &[]), &difference));
        }
    }
    verdict
}

fn check_part(part: &LinkInput<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    let mut obstacle = part.is_for_windows().then_some("its host code is for Windows");
    if let Some(elf) = part.inventory.elf() {
        if has_unusual_names(part) {
            obstacle = Some(ONLY_UTF8);
        } else if elf.section_of_type(abi::SHT_SYMTAB_SHNDX).is_some() {
            obstacle = Some("goblin does not follow extended section numbers");
        } else if let Err(difference) = compare_elf(elf) {
            verdict.add(mismatch(part.member, &difference));
        } else if elf.section_of_type(abi::SHT_CREL).is_some() {
            obstacle = Some("goblin reads no CREL relocations");
        }
    }
    verdict.examine(part, obstacle);
    verdict
}

fn obstacle_in_archive(file: &InputFile<'_>) -> Option<&'static str> {
    let data = file.input.data();
    let is_unusual = |part: &LinkInput<'_>| {
        str::from_utf8(part.member.own_name()).is_err() || has_unusual_names(part)
    };
    if !file.has_all_members() {
        Some("some of its members cannot be read")
    } else if data.starts_with(THIN_MAGIC) {
        Some("goblin reads the members of a thin archive, but not their list")
    } else if file.parts.iter().any(is_unusual) {
        Some(ONLY_UTF8)
    } else if data[THIN_MAGIC.len()..].starts_with(b"/SYM64/") {
        Some("goblin reads no 64-bit archive index")
    } else {
        None
    }
}

fn mismatch(member: Member<'_>, difference: &str) -> Finding {
    let message = format!(
        "{member}: goblin, a second reader, {}. The file is malformed, or fatsaw misreads it",
        show(difference)
    );
    let (file, member) = member.json_names();
    let mut finding = Finding::error(Code::ReaderMismatch, message);
    finding.places.push(Place { file, member, role: "holds" });
    finding
}

fn has_unusual_names(part: &LinkInput<'_>) -> bool {
    let sections = part.inventory.elf().into_iter().flat_map(|elf| &elf.sections);
    let mut tables = sections.filter(|section| section.header.sh_type == abi::SHT_STRTAB);
    tables.any(|section| str::from_utf8(&section.data).is_err())
}

fn same<T: PartialEq>(
    what: &str,
    ours: impl Iterator<Item = T>,
    theirs: impl Iterator<Item = T>,
) -> ReaderAgreement {
    if ours.eq(theirs) { Ok(()) } else { Err(format!("sees other {what}")) }
}

fn compare_elf(ours: &Elf<'_>) -> ReaderAgreement {
    let theirs =
        goblin::elf::Elf::parse(ours.data).map_err(|error| format!("rejects it ({error})"))?;
    let sections = ours.sections.iter().map(|section| {
        let header = &section.header;
        (&*section.name, header.sh_type.0, header.sh_flags.0, header.sh_offset, header.sh_size)
    });
    let their_sections = theirs.section_headers.iter().map(|header| {
        let name = theirs.shdr_strtab.get_at(header.sh_name).unwrap_or_default().as_bytes();
        (name, header.sh_type, header.sh_flags, header.sh_offset, header.sh_size)
    });
    same("sections", sections, their_sections)?;

    let symbols = ours
        .symbols()
        .map_err(|error| format!("accepts symbols that fatsaw cannot read: {error}"))?;
    let our_symbols = symbols.iter().map(|symbol| {
        let home = match symbol.home {
            Home::Undefined => 0,
            Home::Section(index) => index,
            Home::Special(special) => special.0.into(),
        };
        (&*symbol.name, symbol.bind.0, home, symbol.value, symbol.size)
    });
    let their_symbols = theirs.syms.iter().map(|symbol| {
        let name = theirs.strtab.get_at(symbol.st_name).unwrap_or_default().as_bytes();
        (name, symbol.st_bind(), symbol.st_shndx, symbol.st_value, symbol.st_size)
    });
    same("symbols", our_symbols, their_symbols)?;

    for (index, table) in &theirs.shdr_relocs {
        let relocations = ours
            .relocations(&ours.sections[*index])
            .map_err(|error| format!("reads what we cannot ({error})"))?;
        let fields = relocations
            .iter()
            .map(|entry| (entry.r_offset, entry.r_sym as usize, entry.r_type.0, entry.r_addend));
        let their_fields = table
            .iter()
            .map(|entry| (entry.r_offset, entry.r_sym, entry.r_type, entry.r_addend.unwrap_or(0)));
        // MIPS packs three types into one field, which readers unpack differently.
        if ours.header.e_machine != abi::EM_MIPS {
            same("relocations", fields, their_fields)?;
        }
    }
    Ok(())
}

fn compare_archive(data: &[u8], parts: &[LinkInput<'_>]) -> ReaderAgreement {
    let archive =
        goblin::archive::Archive::parse(data).map_err(|error| format!("rejects it ({error})"))?;
    let members = (0..archive.len()).filter_map(|index| archive.get_at(index));
    let theirs = members.filter(|member| !member.extended_name().starts_with("__.SYMDEF"));
    // goblin trims member names and misplaces some in BSD archives, so members are compared by
    // offset and size.
    let ours = parts.iter().map(|part| {
        (bytes::offset_in(data, part.member.data).unwrap_or(0) as u64, part.member.data.len())
    });
    same("members", ours, theirs.map(|member| (member.offset, member.size())))
}
