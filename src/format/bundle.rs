//! Clang's offload bundle: the fat binary of HIP.
//!
//! ```text
//! "__CLANG_OFFLOAD_BUNDLE__"  u64 count  { u64 offset  u64 size  u64 id length  id }*  images
//! ```
//!
//! Offsets count from the magic. No field gives the total size: a bundle ends with its last image.

use std::ops::Range;

use super::bytes::{Fields, Rope};
use crate::Result;
use crate::error::bail;

/// The magic number, which is also the prefix of the sections that hold an rdc object's bitcode.
pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

/// The HIP runtime maps images where they lie, so they start on a page.
pub const ALIGNMENT: u64 = 4096;

/// The size of the magic number and the entry count.
const HEADER_SIZE: u64 = 32;
/// The size of the three numbers that precede an entry's id.
const ROW_SIZE: u64 = 24;

/// A table has one entry for each target, and runtimes read only its first page.
const MAX_ENTRIES: u64 = 1024;
const MAX_ID_SIZE: u64 = 1024;
/// No table that [`table`] accepts is larger.
pub const MAX_TABLE_SIZE: u64 = HEADER_SIZE + MAX_ENTRIES * (ROW_SIZE + MAX_ID_SIZE);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BundleEntry<'a> {
    pub id: &'a [u8],
    pub data: &'a [u8],
}

pub struct Bundle<'a> {
    pub entries: Vec<BundleEntry<'a>>,
    pub size: usize,
    /// The alignment that all of the bundle's images have, up to [`ALIGNMENT`].
    pub alignment: u64,
}

pub struct BundleTable<'a> {
    /// Each id, and where its image lies.
    pub rows: Vec<(&'a [u8], Range<usize>)>,
    /// The size of the whole bundle.
    pub size: usize,
}

/// Reads the table that `start` starts with, for a bundle of at most `room` bytes.
pub fn table(start: &[u8], room: u64) -> Result<BundleTable<'_>> {
    let mut table = Fields::at(start, MAGIC.len() as u64, "the bundle's table");
    let count = table.u64()?;
    if count > MAX_ENTRIES {
        bail!(
            "damaged bundle: it claims {count} entries, which is over the limit of {MAX_ENTRIES}"
        );
    }

    let mut rows = Vec::new();
    for _ in 0..count {
        let offset = table.u64()?;
        let size = table.u64()?;
        let id_size = table.u64()?;
        if id_size > MAX_ID_SIZE {
            bail!(
                "damaged bundle: it claims an id of {id_size} bytes, which is over the limit of \
                 {MAX_ID_SIZE}"
            );
        }
        let id = table.bytes(id_size)?;
        if offset.checked_add(size).is_none_or(|end| end > room) {
            bail!(
                "truncated or damaged: a bundle entry ({size} bytes at offset {offset}) does not \
                 fit in {room} bytes"
            );
        }
        rows.push((id, offset as usize..(offset + size) as usize));
    }

    let size = rows.iter().map(|(_, range)| range.end).fold(table.offset() as usize, usize::max);
    Ok(BundleTable { rows, size })
}

/// Reads the bundle that `data` starts with.
pub fn parse(data: &[u8]) -> Result<Bundle<'_>> {
    let BundleTable { rows, size } = table(data, data.len() as u64)?;
    let mut alignment = ALIGNMENT;
    let mut entries = Vec::new();
    for (id, range) in rows {
        while !range.is_empty() && !(range.start as u64).is_multiple_of(alignment) {
            alignment /= 2;
        }
        entries.push(BundleEntry { id, data: &data[range] });
    }
    Ok(Bundle { entries, size, alignment })
}

pub fn write(entries: &[BundleEntry<'_>]) -> Vec<u8> {
    lay_out(entries, ALIGNMENT).to_vec()
}

/// Writes a bundle like [`write`], but with any alignment, and without copying the images.
pub fn lay_out<'a>(entries: &[BundleEntry<'a>], alignment: u64) -> Rope<'a> {
    let rows_size: u64 = entries.iter().map(|entry| ROW_SIZE + entry.id.len() as u64).sum();
    let table_size = HEADER_SIZE + rows_size;

    let mut table = [MAGIC, &(entries.len() as u64).to_le_bytes()].concat();
    let mut images = Rope::default();
    for entry in entries {
        images.align_from(table_size, alignment);
        for field in [table_size + images.len(), entry.data.len() as u64, entry.id.len() as u64] {
            table.extend(field.to_le_bytes());
        }
        table.extend(entry.id);
        images.push(entry.data);
    }
    let mut out = Rope::of(table);
    out.append(images);
    out
}

const TARGET_PREFIXES: [&str; 4] = ["-gfx", "-sm_", "-amdgcnspirv", "-generic"];

/// An entry's id, `<kind>-<arch>-<vendor>-<os>[-<environment>][-<target>]`, taken apart.
#[derive(Debug, PartialEq, Eq)]
pub struct Id {
    pub kind: String,
    pub triple: String,
    pub target: String,
}

impl Id {
    pub fn parse(id: &[u8]) -> Self {
        let id = crate::text::raw(id);
        let (kind, rest) = id.split_once('-').unwrap_or((&id, ""));
        // The environment is absent, empty or named, and targets hold dashes too, so
        // counting dashes cannot find the target.
        let dash = TARGET_PREFIXES.iter().filter_map(|prefix| rest.find(prefix)).min();
        let (triple, target) = match dash {
            Some(at) => (&rest[..at], &rest[at + 1..]),
            None => (rest, ""),
        };

        // An empty or unknown environment means the same as none.
        let mut triple = triple.trim_end_matches('-');
        if let Some(without_environment) = triple.strip_suffix("-unknown")
            && without_environment.matches('-').count() == 2
        {
            triple = without_environment;
        }
        Self { kind: kind.to_owned(), triple: triple.to_owned(), target: target.to_owned() }
    }

    pub fn is_host(&self) -> bool {
        self.kind == "host"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_of_every_generation_mean_the_same() {
        for environment in ["", "-", "-unknown"] {
            for target in ["gfx90a:sramecc-:xnack-", "gfx10-3-generic"] {
                let id =
                    Id::parse(format!("hipv4-amdgcn-amd-amdhsa{environment}-{target}").as_bytes());
                assert_eq!(
                    (&*id.kind, &*id.triple, &*id.target),
                    ("hipv4", "amdgcn-amd-amdhsa", target)
                );
            }
        }
        assert_eq!(Id::parse(b"host-x86_64-pc-linux-gnu--").triple, "x86_64-pc-linux-gnu");
    }

    #[test]
    fn written_bundles_read_back_and_cut_ones_do_not() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..100 {
            let mut blob =
                |most| (0..random.usize(..most)).map(|_| random.u8(..)).collect::<Vec<u8>>();
            let blobs = [blob(60), blob(9000), blob(60), blob(3)];
            let entries: Vec<BundleEntry<'_>> =
                blobs.chunks(2).map(|pair| BundleEntry { id: &pair[0], data: &pair[1] }).collect();
            let written = write(&entries);
            let followed = [&written[..], MAGIC].concat();
            let read = parse(&followed).unwrap();
            assert_eq!((read.entries, read.size), (entries, written.len()));
            assert!(parse(&written[..random.usize(..written.len())]).is_err());
        }
    }
}
