//! An archive of bundled objects. Each output is an archive of the modules for one target.

use std::collections::{BTreeSet, HashSet};

use super::BundlerInput;
use super::object::{BundledObject, UnbundledEntry};
use crate::format::archive::{self, ArchiveDialect, NewMember, Stamp};
use crate::format::bitcode;
use crate::format::bytes::Rope;
use crate::input::FileData;

pub(super) struct BundledArchive<'a> {
    /// The device bundles of all members, each with the name that it gets in an output.
    modules: Vec<(Vec<u8>, UnbundledEntry<'a>)>,
}

impl<'a> BundledArchive<'a> {
    pub fn read(data: &'a [u8]) -> Option<Self> {
        let archive = archive::parse(data).ok().filter(|it| it.dialect == ArchiveDialect::Gnu)?;
        let mut modules = Vec::new();
        for member in archive.members {
            let stem = match member.name.iter().rposition(|&byte| byte == b'.') {
                Some(dot) if !member.name.contains(&b'/') && dot > 0 => &member.name[..dot],
                _ => return None,
            };
            let bundles = BundledObject::read(member.data)?.bundles.into_iter();
            for bundle in bundles.filter(|bundle| !bundle.is_host()) {
                let name = [stem, b"-", &bundle.id, stem, b".bc"].concat();
                let name = name.into_iter().map(|byte| if byte == b':' { b'_' } else { byte });
                modules.push((Vec::from_iter(name), bundle));
            }
        }
        // LLVM stores a repeated name once, and fatsaw's writer does not.
        let names: HashSet<&Vec<u8>> = modules.iter().map(|(name, _)| name).collect();
        (names.len() == modules.len()).then_some(Self { modules })
    }

    fn archive_of(&self, ids: &BTreeSet<Vec<u8>>) -> Option<Rope<'_>> {
        let mut members = Vec::new();
        for (name, bundle) in self.modules.iter().filter(|(_, bundle)| ids.contains(&bundle.id)) {
            let symbols =
                bitcode::BitcodeFile::parse(bundle.data).and_then(|it| it.linker_symbols()).ok()?;
            let defined = symbols.into_iter().filter(|symbol| symbol.defined);
            members.push(NewMember {
                name: name.into(),
                stamp: Stamp::DETERMINISTIC,
                data: Rope::of(bundle.data),
                symbols: defined.map(|symbol| symbol.name.into()).collect(),
            });
        }
        // LLVM versions differ in the archive index that they write if there are no symbols.
        if !members.is_empty() && members.iter().all(|member| member.symbols.is_empty()) {
            return None;
        }
        archive::write(ArchiveDialect::Gnu, members).ok()
    }
}

impl BundlerInput for BundledArchive<'_> {
    /// The ids of the modules in each output.
    type Lesson = Vec<BTreeSet<Vec<u8>>>;

    fn ids(&self) -> Vec<&[u8]> {
        Vec::from_iter(BTreeSet::from_iter(self.modules.iter().map(|(_, bundle)| &bundle.id[..])))
    }

    fn guess_lesson(&self, outputs: &[FileData]) -> Option<Self::Lesson> {
        let ids_in = |output: &FileData| {
            let members = archive::parse(output).ok()?.members;
            let names: HashSet<&[u8]> = members.iter().map(|member| member.name).collect();
            let taken = self.modules.iter().filter(|(name, _)| names.contains(&name[..]));
            Some(taken.map(|(_, bundle)| bundle.id.clone()).collect())
        };
        outputs.iter().map(ids_in).collect()
    }

    fn unbundle(&self, lesson: &Self::Lesson) -> Option<Vec<Rope<'_>>> {
        lesson.iter().map(|ids| self.archive_of(ids)).collect()
    }
}
