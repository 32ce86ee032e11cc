//! Files whose device code ROCm's packaging has moved into kpack archives beside them.
//!
//! The HIP wrappers of such files have another magic, and point to a MessagePack map in place of a
//! bundle.

use std::collections::BTreeSet;

use super::Inventory;
use super::wrapper::{self, HIP_MAGIC, KPACK_MAGIC};
use crate::Result;
use crate::error::bail;
use crate::format::elf::Elf;
use crate::format::message_pack::TokenReader;
use crate::format::windows::WindowsFile;
use crate::text::raw;

const REFERENCE_SECTION: &[u8] = b".rocm_kpack_ref";
/// The runtime reads at most this many bytes of a reference.
const MAX_REFERENCE_SIZE: usize = 64 << 10;
/// Each path is tried for every target. Real libraries have one or two.
const MAX_SEARCH_PATHS: usize = 64;
/// The section that held the bundles before they were moved. Some of its pages may be zeros now,
/// and no runtime loads the rest.
pub(super) const FORMER_SECTION: &[u8] = b".hip_fatbin";

/// Where the runtime looks for the code of a library.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct KpackReference {
    /// The paths of the archives, relative to the library's folder. `@GFXARCH@` stands for a
    /// target.
    pub search_paths: Vec<String>,
    /// What the archives call the library.
    pub name: String,
    /// The index of each wrapper.
    pub indexes: BTreeSet<u32>,
}

impl KpackReference {
    pub fn key(&self, index: u32) -> String {
        format!("{}#{index}", self.name)
    }
}

impl Inventory<'_> {
    /// Returns the member's kpack reference, or `None` if the member has no readable reference.
    pub(crate) fn kpack_reference(&self) -> Option<KpackReference> {
        reference_in(self.elf()?)
    }
}

pub(super) fn is_used_on_windows(file: &WindowsFile<'_>) -> bool {
    let mut wrappers = file.data_sections.iter().filter(|it| it.name.starts_with(b".hipFatB"));
    wrappers.any(|it| it.data.as_chunks().0.contains(&KPACK_MAGIC.to_le_bytes()))
}

pub(super) fn is_used_by(elf: &Elf<'_>) -> bool {
    wrapper::has_magic(elf, KPACK_MAGIC)
}

pub(super) fn has_all_bundles_of(elf: &Elf<'_>) -> bool {
    is_used_by(elf) && !wrapper::has_magic(elf, HIP_MAGIC)
}

pub(super) fn reference_in(elf: &Elf<'_>) -> Option<KpackReference> {
    let data = &elf.sections[elf.section_named(REFERENCE_SECTION)?].data;
    let reference = read_reference(&data[..data.len().min(MAX_REFERENCE_SIZE)]).ok()?;
    let indexes = wrapper::kpack_indexes(elf);
    (!indexes.is_empty()).then_some(KpackReference { indexes, ..reference })
}

fn read_reference(data: &[u8]) -> Result<KpackReference> {
    let mut reference = KpackReference::default();
    TokenReader::new(data).map(|reader, key| {
        match key {
            b"kpack_search_paths" => {
                reference.search_paths = reader.list(|it| it.text().map(raw))?
            }
            b"kernel_name" => reference.name = raw(reader.text()?),
            _ => _ = reader.value()?,
        }
        Ok(())
    })?;
    if reference.search_paths.len() > MAX_SEARCH_PATHS {
        bail!("it is over the limit of {MAX_SEARCH_PATHS} search paths");
    }
    Ok(reference)
}

#[cfg(test)]
mod tests {
    use rmp::encode::{write_array_len, write_map_len, write_str};

    use super::*;

    #[test]
    fn paths_are_read_whole_or_not_at_all() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..200 {
            let paths =
                Vec::from_iter((0..random.usize(..20)).map(|_| "p".repeat(random.usize(..300))));
            let mut reference = Vec::new();
            write_map_len(&mut reference, 2).unwrap();
            for text in ["kernel_name", "lib/libfoo.so", "kpack_search_paths"] {
                write_str(&mut reference, text).unwrap();
            }
            write_array_len(&mut reference, paths.len() as u32).unwrap();
            for path in &paths {
                write_str(&mut reference, path).unwrap();
            }

            assert_eq!(read_reference(&reference).unwrap().search_paths, paths);
            assert!(read_reference(&reference[..random.usize(..reference.len())]).is_err());
        }
    }
}
