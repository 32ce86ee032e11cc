//! Gives a recipe the trimmed modules of a piece.
//!
//! A trimmed module is written only if its job has to run. Its part of the cache key comes from the
//! hash of the whole module and from the list of what is kept, so a hit costs no trimming.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use super::amdgpu::InputModule;
use super::pieces::{PieceContents, TrimmedModule};
use super::recipe::{DerivedFile, Recipe};
use crate::error::{Within, bail};
use crate::format::bitcode::{self, TRIMMER_REVISION, Trimmer};
use crate::{Result, parallel};

/// A trimmer for each module of a link.
pub(super) struct Trimmers<'a>(Vec<TrimSource<'a>>);

struct TrimSource<'a> {
    module: InputModule<'a>,
    /// Whether lld has merged the module from many others.
    is_merged: bool,
    hash: blake3::Hash,
    trimmer: OnceLock<Result<Trimmer<'a>>>,
}

impl<'a> Trimmers<'a> {
    pub fn new(modules: &[InputModule<'a>]) -> Self {
        Self(parallel::map(modules, |&module| TrimSource::new(module, false)))
    }

    pub fn of_merged(module: InputModule<'a>) -> Self {
        Self(vec![TrimSource::new(module, true)])
    }

    pub fn first(&self) -> Result<&Trimmer<'a>> {
        self.0[0].trimmer()
    }

    /// Adds a file for each module that `contents` needs, and returns the names of those files.
    pub fn add_files<'r>(
        &'r self,
        recipe: &mut Recipe<'r>,
        contents: &Arc<PieceContents<'r>>,
    ) -> Vec<String> {
        let mut files = Vec::new();
        for (position, trimmed) in contents.modules.iter().enumerate() {
            let source = &self.0[trimmed.id.0];
            let contents = contents.clone();
            let file = DerivedFile {
                digest: source.digest_of(trimmed),
                size_limit: source.module.data.len() as u64,
                make: Arc::new(move || source.trim(&contents.modules[position])),
            };
            files.push(recipe.add_derived(source.module.stem, "bc", source.module.label, file));
        }
        files
    }
}

impl<'a> TrimSource<'a> {
    fn new(module: InputModule<'a>, is_merged: bool) -> Self {
        Self { module, is_merged, hash: blake3::hash(module.data), trimmer: OnceLock::new() }
    }

    fn trimmer(&self) -> Result<&Trimmer<'a>> {
        let read = || {
            let trimmer = Trimmer::new(&bitcode::BitcodeFile::parse(self.module.data)?)?;
            Ok(if self.is_merged { trimmer.without_struct_names() } else { trimmer })
        };
        self.trimmer.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    fn digest_of(&self, trimmed: &TrimmedModule<'_>) -> blake3::Hash {
        let mut bytes = HashedBytes::default();
        (
            TRIMMER_REVISION,
            self.is_merged,
            self.hash.as_bytes(),
            &trimmed.kept,
            trimmed.debug_share,
        )
            .hash(&mut bytes);
        blake3::hash(&bytes.0)
    }

    fn trim(&self, trimmed: &TrimmedModule<'_>) -> Result<Vec<u8>> {
        let InputModule { data, label, .. } = self.module;
        let written = self
            .trimmer()
            .and_then(|trimmer| Ok(trimmer.write(&trimmed.kept, trimmed.debug_share)?.to_vec()));
        // The module is a mapped file, and the cache must not get its old key with new contents.
        if blake3::hash(data) != self.hash {
            bail!("{label} changed while it was read");
        }
        written.within(|| label)
    }
}

/// Collects the bytes that `Hash` feeds to a hasher, since a 64-bit hash is too short for a cache
/// key.
#[derive(Default)]
struct HashedBytes(Vec<u8>);

impl Hasher for HashedBytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}
