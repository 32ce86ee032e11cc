//! Finds which file of the old release has become which file of the new one.
//!
//! Releases lie under different prefixes, and a saved listing does not say where its prefix ends.
//! So paths are matched from their ends, the longest common suffix first. An ambiguous match is not
//! made, and its files count as removed and added.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::Renamed;
use super::release::{ListedFile, Release};
use crate::Kernel;
use crate::listing::ListedImage;
use crate::package::without_version;

/// How many components at the end of a path are looked at.
const MOST_COMPONENTS: usize = 64;
const SPELLINGS: usize = 3;

/// Matches other text that may be a version, as in `libfoo-1.2.so`,
/// `foo.cpython-312-x86_64-linux-gnu.so` or `fatsaw-HASH.o`, or in the name of a Spack folder. This
/// is a guess, so it counts only if it pairs exactly one file from each side.
static LIKELY_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"-([a-z2-7]{32}|[0-9a-f]{8,})\b|[-_.]?v?[0-9]+(\.[0-9]+)+|[-.][0-9]+\b")
        .expect("the pattern is constant")
});

/// One file in both releases, or in one of them.
pub(super) struct Pair<'a> {
    pub old: Option<&'a ListedFile>,
    pub new: Option<&'a ListedFile>,
}

/// A file that has no partner yet.
struct UnpairedFile<'a> {
    file: &'a ListedFile,
    /// The components of the file's path in three spellings: unchanged, without its version, and
    /// without anything that is likely a version.
    spellings: [Vec<String>; SPELLINGS],
}

/// Returns every file of both releases once, in the order of their names.
pub(super) fn pair<'a>(old: &'a Release, new: &'a Release) -> Vec<Pair<'a>> {
    // A user who names two files wants them compared, whatever they are called.
    if old.is_one_file() && new.is_one_file() {
        return vec![Pair { old: old.files.first(), new: new.files.first() }];
    }

    let mut unpaired =
        [old, new].map(|release| Vec::from_iter(release.files.iter().map(UnpairedFile::new)));
    let mut pairs = Vec::new();
    for length in (1..=MOST_COMPONENTS).rev() {
        for spelling in 0..SPELLINGS {
            pairs.extend(take_matches(&mut unpaired, spelling, length));
        }
    }

    let [gone, come] = unpaired;
    pairs.extend(gone.iter().map(|it| Pair { old: Some(it.file), new: None }));
    pairs.extend(come.iter().map(|it| Pair { old: None, new: Some(it.file) }));
    pairs.sort_by_key(Pair::name);
    pairs
}

/// Pairs the files whose last `length` components are those of exactly one file on each side.
fn take_matches<'a>(
    unpaired: &mut [Vec<UnpairedFile<'a>>; 2],
    spelling: usize,
    length: usize,
) -> Vec<Pair<'a>> {
    let mut by_ending: HashMap<&[String], [Vec<usize>; 2]> = HashMap::new();
    for (side, candidates) in unpaired.iter().enumerate() {
        for (position, candidate) in candidates.iter().enumerate() {
            let components = &candidate.spellings[spelling];
            if let Some(start) = components.len().checked_sub(length) {
                by_ending.entry(&components[start..]).or_default()[side].push(position);
            }
        }
    }

    let mut pairs = Vec::new();
    let mut is_taken = unpaired.each_ref().map(|candidates| vec![false; candidates.len()]);
    for [old, new] in by_ending.values() {
        if let (&[old], &[new]) = (&old[..], &new[..]) {
            pairs.push(Pair { old: Some(unpaired[0][old].file), new: Some(unpaired[1][new].file) });
            (is_taken[0][old], is_taken[1][new]) = (true, true);
        }
    }
    for (candidates, is_taken) in unpaired.iter_mut().zip(is_taken) {
        let mut is_taken = is_taken.into_iter();
        candidates.retain(|_| is_taken.next() == Some(false));
    }
    pairs
}

impl<'a> UnpairedFile<'a> {
    fn new(file: &'a ListedFile) -> Self {
        let unversioned = without_version(&file.name);
        let guessed = LIKELY_VERSION.replace_all(&unversioned, "");
        let spellings = [&*file.name, &unversioned, &guessed]
            .map(|name| name.split('/').map(str::to_owned).collect());
        Self { file, spellings }
    }
}

impl<'a> Pair<'a> {
    pub fn name(&self) -> &'a str {
        self.new.or(self.old).map_or("", |file| &file.name)
    }

    /// Whether both releases are fully known for this file: each has it fully read, or certainly
    /// lacks it.
    pub fn is_known(&self, old: &Release, new: &Release) -> bool {
        [(self.old, old), (self.new, new)]
            .iter()
            .all(|(file, release)| file.map_or(!release.may_lack_files, |it| it.is_fully_read))
    }

    /// Returns the old images and the new ones.
    pub fn images(&self) -> [&'a [ListedImage]; 2] {
        [self.old, self.new].map(|file| file.map_or(&[][..], |file| &file.images))
    }

    /// Returns the old kernels and the new ones.
    pub fn kernels(&self) -> [&'a [Kernel]; 2] {
        [self.old, self.new].map(|file| file.map_or(&[][..], |file| &file.kernels))
    }
}

/// Returns the pairs that the user may not have expected, since their names differ.
pub(super) fn renamed(pairs: &[Pair<'_>], old: &Release, new: &Release) -> Vec<Renamed> {
    if old.is_one_file() && new.is_one_file() {
        return Vec::new();
    }

    let mut renamed = Vec::new();
    for pair in pairs {
        let (Some(before), Some(after)) = (pair.old, pair.new) else { continue };
        // Outside a package, another folder may be just another prefix.
        let is_same = if old.is_package && new.is_package {
            before.name == after.name
        } else {
            before.name.rsplit('/').next() == after.name.rsplit('/').next()
        };
        if !is_same {
            renamed.push(Renamed { old: before.name.clone(), new: after.name.clone() });
        }
    }
    renamed
}
