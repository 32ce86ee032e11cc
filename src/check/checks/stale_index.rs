//! An archive's index does not match its members.

use std::collections::{BTreeSet, HashMap, HashSet};

use object::read::archive::ArchiveFile;

use crate::check::model::{InputFile, LinkInput, Model};
use crate::check::verdict::Verdict;
use crate::check::wording::listed_symbols;
use crate::check::{Code, Finding, fix};
use crate::format::archive::THIN_MAGIC;
use crate::format::{Magic, bytes};
use crate::inventory::HostFile;
use crate::text::show_path;

/// Identifies an archive member: by name in a thin archive, and otherwise by offset.
#[derive(PartialEq, Eq, Hash)]
enum MemberKey<'a> {
    Name(&'a [u8]),
    Offset(u64),
}

type Index<'a> = HashMap<MemberKey<'a>, HashSet<&'a [u8]>>;

#[derive(Default)]
struct IndexDifferences<'p> {
    not_indexed: BTreeSet<&'p [u8]>,
    not_defined: BTreeSet<&'p [u8]>,
    members: Vec<&'p LinkInput<'p>>,
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    for file in model.judged_files() {
        if Magic::of(file.input.data()) == Magic::Archive {
            if !file.has_all_members() {
                verdict.skip_file(file.parts, "some of its members cannot be read");
                continue;
            }
            verdict.findings.extend(check_archive(&file));
        }
        verdict.examined.extend(file.parts.iter().map(|part| part.id));
    }
    verdict
}

fn check_archive(file: &InputFile<'_>) -> Option<Finding> {
    let index = read_index(file.input.data());
    let differences = index.as_ref().map(|index| compare(file, index)).unwrap_or_default();
    let not_indexed = Vec::from_iter(differences.not_indexed);
    let not_defined = Vec::from_iter(differences.not_defined);
    let fault = match &index {
        Err(error) => format!("is damaged ({error})"),
        Ok(_) if differences.members.is_empty() => return None,
        Ok(index) if index.is_empty() => "is missing".to_owned(),
        Ok(_) if not_indexed.is_empty() => {
            format!("lists {} for a member that does not define it", listed_symbols(&not_defined))
        }
        Ok(_) => format!("lacks {}", listed_symbols(&not_indexed)),
    };

    let path = file.input.path();
    let message = format!(
        "the index of {} {fault}, so GNU ld and gold would not find the right members",
        show_path(path)
    );
    let is_certain = index.is_err() || differences.members.iter().any(|it| !it.has_lto_code());
    let finding = Finding::error(Code::StaleIndex, message).error_if(is_certain);
    let finding =
        finding.about([not_indexed, not_defined].concat()).at("holds", differences.members);
    Some(if is_certain {
        finding.fix(fix::word(path).map(|file| format!("ranlib {file}")))
    } else {
        finding.advise(
            "These members are compiled with -flto. Index them with llvm-ranlib or gcc-ranlib.",
        )
    })
}

fn read_index(archive: &[u8]) -> object::Result<Index<'_>> {
    let file = ArchiveFile::parse(archive)?;
    let mut index = Index::new();
    for symbol in file.symbols()?.into_iter().flatten() {
        let symbol = symbol?;
        let member = file.member(symbol.offset())?;
        let key = if file.is_thin() {
            MemberKey::Name(member.name())
        } else {
            MemberKey::Offset(member.file_range().0)
        };
        index.entry(key).or_default().insert(symbol.name());
    }
    Ok(index)
}

fn compare<'p>(file: &InputFile<'p>, index: &Index<'p>) -> IndexDifferences<'p> {
    let archive = file.input.data();
    let mut differences = IndexDifferences::default();
    let nothing = HashSet::new();
    for part in file.parts.iter().filter(|part| is_indexed_alike_by_all_archivers(part)) {
        let key = if archive.starts_with(THIN_MAGIC) {
            MemberKey::Name(part.member.own_name())
        } else {
            MemberKey::Offset(bytes::offset_in(archive, part.member.data).unwrap_or(0) as u64)
        };
        let indexed = index.get(&key).unwrap_or(&nothing);
        let defined: HashSet<&[u8]> = part.definitions().map(|symbol| &*symbol.name).collect();

        let mut differs = false;
        for &name in defined.symmetric_difference(indexed).filter(|it| !is_lto_marker(part, it)) {
            differs = true;
            if defined.contains(name) {
                differences.not_indexed.insert(name);
            } else {
                differences.not_defined.insert(name);
            }
        }
        if differs {
            differences.members.push(part);
        }
    }
    differences
}

/// Whether all archivers index the same symbols for `part`. They differ on device code, and on host
/// bitcode inside a bundle.
fn is_indexed_alike_by_all_archivers(part: &LinkInput<'_>) -> bool {
    !matches!(part.inventory.host, HostFile::Windows(_) | HostFile::None)
        && !matches!(Magic::of(part.member.data), Magic::Container(_))
        && !part.is_linked()
}

fn is_lto_marker(part: &LinkInput<'_>, name: &[u8]) -> bool {
    name.starts_with(b"__gnu_lto") || (name.contains(&b'.') && part.has_lto_code())
}
