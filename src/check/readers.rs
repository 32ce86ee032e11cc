//! Second opinions on a file: goblin reads it again, and an archive's index is compared with its
//! members.

use std::collections::{BTreeSet, HashMap, HashSet};

use object::read::archive::ArchiveFile;

use super::part::Part;
use super::report::{Collector, listed_symbols};
use super::{Code, Finding, fix};
use crate::format::archive::THIN_MAGIC;
use crate::format::elf::{Elf, Home, abi};
use crate::format::{Magic, bytes};
use crate::inventory::Host;
use crate::text::{show, show_path};
use crate::{Input, Member, parallel};

type Outcome = std::result::Result<(), String>;

/// `parts` are all those of `input`.
pub(super) fn check(input: &Input, parts: &[Part<'_>], out: &mut Collector) {
    for found in parallel::map(parts, compare_member) {
        out.absorb(found);
    }
    if Magic::of(input.data()) != Magic::Archive {
        return;
    }
    let whole = Member::whole(input.path(), input.data());
    if input.data().starts_with(THIN_MAGIC) {
        out.skip(
            Code::ReaderMismatch,
            whole,
            "goblin reads the members of a thin archive, but not their list",
        );
    } else if parts
        .iter()
        .any(|part| str::from_utf8(part.member.own_name()).is_err() || has_unusual_names(part))
    {
        out.skip(Code::ReaderMismatch, whole, "goblin reads only names in UTF-8");
    } else if input.data()[8..].starts_with(b"/SYM64/") {
        out.skip(Code::ReaderMismatch, whole, "goblin reads no 64-bit archive index");
    } else if let Err(difference) = compare_archive(input.data(), parts) {
        out.add(mismatch(whole, &difference));
    }
    check_index(whole, parts, out);
}

fn mismatch(member: Member<'_>, difference: &str) -> Finding {
    let message = format!(
        "{member}: goblin, a second reader, {}. The file is malformed, or fatsaw misreads it",
        show(difference)
    );
    Finding::error(Code::ReaderMismatch, message).at("holds", [member])
}

fn has_unusual_names(part: &Part<'_>) -> bool {
    let is_names = |kind| kind == abi::SHT_STRTAB;
    let mut sections = part.inventory.elf().into_iter().flat_map(|elf| &elf.sections);
    sections
        .any(|section| is_names(section.header.sh_type) && str::from_utf8(&section.data).is_err())
}

fn compare_member(part: &Part<'_>) -> Collector {
    let mut out = Collector::default();
    let Some(elf) = part.inventory.elf() else { return out };
    let has = |kind| elf.section_of_type(kind).is_some();
    if has_unusual_names(part) {
        out.skip(Code::ReaderMismatch, part.member, "goblin reads only names in UTF-8");
    } else if has(abi::SHT_SYMTAB_SHNDX) {
        out.skip(
            Code::ReaderMismatch,
            part.member,
            "goblin does not follow extended section numbers",
        );
    } else if let Err(difference) = compare_elf(elf) {
        out.add(mismatch(part.member, &difference));
    } else if has(abi::SHT_CREL) {
        out.skip(Code::ReaderMismatch, part.member, "goblin reads no CREL relocations");
    }
    out
}

fn same<T: PartialEq>(
    what: &str,
    ours: impl Iterator<Item = T>,
    theirs: impl Iterator<Item = T>,
) -> Outcome {
    if ours.eq(theirs) { Ok(()) } else { Err(format!("sees other {what}")) }
}

fn compare_elf(ours: &Elf<'_>) -> Outcome {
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

    let symbols = ours.symbols().map_err(|error| error.to_string())?;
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

fn compare_archive(data: &[u8], parts: &[Part<'_>]) -> Outcome {
    let archive =
        goblin::archive::Archive::parse(data).map_err(|error| format!("rejects it ({error})"))?;
    let members = (0..archive.len()).filter_map(|index| archive.get_at(index));
    let theirs = members.filter(|member| !member.extended_name().starts_with("__.SYMDEF"));
    // goblin trims names and misplaces some in BSD archives, so members are compared by where they
    // lie.
    let ours = parts.iter().map(|part| {
        (bytes::offset_in(data, part.member.data).unwrap_or(0) as u64, part.member.data.len())
    });
    same("members", ours, theirs.map(|member| (member.offset, member.size())))
}

fn check_index(archive: Member<'_>, parts: &[Part<'_>], out: &mut Collector) {
    // The members of a thin archive are told apart by name, and all others by where they lie.
    let is_thin = archive.data.starts_with(THIN_MAGIC);
    let mut indexed: HashMap<(&[u8], u64), HashSet<&[u8]>> = HashMap::with_capacity(parts.len());
    let mut read = || {
        let file = ArchiveFile::parse(archive.data)?;
        for symbol in file.symbols()?.into_iter().flatten() {
            let (name, member) =
                symbol.and_then(|symbol| Ok((symbol.name(), file.member(symbol.offset())?)))?;
            indexed
                .entry(if is_thin { (member.name(), 0) } else { (b"", member.file_range().0) })
                .or_default()
                .insert(name);
        }
        object::Result::Ok(())
    };
    let damage = read().err();
    let (mut absent, mut gone, mut culprits) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    let mut is_certain = damage.is_some();
    for part in parts {
        let start = bytes::offset_in(archive.data, part.member.data).unwrap_or(0) as u64;
        let listed =
            indexed.get(&if is_thin { (part.member.own_name(), 0) } else { (&b""[..], start) });
        // Archivers differ on device code, and on host bitcode that lies in a bundle.
        if matches!(part.inventory.host, Host::None)
            || Magic::of(part.member.data) == Magic::Bundle
            || part.is_linked()
        {
            continue;
        }
        let is_marker = |name: &[u8]| {
            name.starts_with(b"__gnu_lto") || name.contains(&b'.') && part.has_lto_code()
        };
        let defined: HashSet<&[u8]> = part.definitions().map(|symbol| &*symbol.name).collect();
        let mut unlisted = defined
            .iter()
            .filter(|name| !is_marker(name) && listed.is_none_or(|names| !names.contains(*name)))
            .peekable();
        let mut undefined = listed
            .into_iter()
            .flatten()
            .filter(|name| !is_marker(name) && !defined.contains(*name))
            .peekable();
        if unlisted.peek().is_some() || undefined.peek().is_some() {
            culprits.push(part.member);
            is_certain |= !part.has_lto_code();
        }
        absent.extend(unlisted.copied());
        gone.extend(undefined.copied());
    }
    let (absent, gone) = (Vec::from_iter(absent), Vec::from_iter(gone));
    let fault = match damage {
        Some(error) => format!("is damaged ({error})"),
        None if culprits.is_empty() => return,
        None if indexed.is_empty() => "is missing".to_owned(),
        None if absent.is_empty() => {
            format!("lists {} for a member that does not define it", listed_symbols(&gone))
        }
        None => format!("lacks {}", listed_symbols(&absent)),
    };
    let message = format!(
        "the index of {} {fault}, so GNU ld and gold would not find the right members",
        show_path(archive.file)
    );
    let finding = Finding::error(Code::StaleIndex, message)
        .error_if(is_certain)
        .about(absent.iter().chain(&gone));
    let finding = finding.at("holds", culprits);
    out.add(match is_certain {
        true => finding.fix(fix::word(archive.file).map(|file| format!("ranlib {file}"))),
        false => finding.advise(
            "These members are compiled with -flto. Index them with llvm-ranlib or gcc-ranlib.",
        ),
    });
}
