//! Clang's offload bundle: the fat binary of HIP.
//!
//! ```text
//! "__CLANG_OFFLOAD_BUNDLE__"  u64 count  { u64 offset  u64 size  u64 id length  id }*  images
//! ```
//!
//! Offsets count from the magic. No field gives the total size: a bundle ends with its last image.

use super::bytes::{Fields, slice};
use crate::Result;

/// Also the prefix of the sections that hold an rdc object's bitcode.
pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

/// The HIP runtime maps images where they lie, so they start on a page.
pub const ALIGNMENT: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry<'a> {
    pub id: &'a [u8],
    pub data: &'a [u8],
}

pub struct Bundle<'a> {
    pub entries: Vec<Entry<'a>>,
    pub size: usize,
}

/// Reads the bundle that `data` starts with.
pub fn parse(data: &[u8]) -> Result<Bundle<'_>> {
    let mut table = Fields::at(data, MAGIC.len() as u64, "the bundle's table");
    let mut entries = Vec::new();
    let mut end = 0;
    for _ in 0..table.u64()? {
        let (offset, size, id_size) = (table.u64()?, table.u64()?, table.u64()?);
        let id = table.bytes(id_size)?;
        entries.push(Entry { id, data: slice(data, offset, size, "a bundle entry")? });
        end = end.max(offset + size);
    }
    Ok(Bundle { entries, size: end.max(table.offset()) as usize })
}

pub fn write(entries: &[Entry<'_>]) -> Vec<u8> {
    let table_size = MAGIC.len() + 8 + entries.iter().map(|entry| 24 + entry.id.len()).sum::<usize>();
    let mut table = [MAGIC, &(entries.len() as u64).to_le_bytes()].concat();
    let mut out = vec![0; table_size];
    for entry in entries {
        out.resize(out.len().next_multiple_of(ALIGNMENT as usize), 0);
        for field in [out.len(), entry.data.len(), entry.id.len()] {
            table.extend((field as u64).to_le_bytes());
        }
        table.extend(entry.id);
        out.extend(entry.data);
    }
    out[..table_size].copy_from_slice(&table);
    out
}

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
        let start = ["-gfx", "-sm_", "-amdgcnspirv", "-generic"].iter().filter_map(|start| rest.find(start)).min();
        let (triple, target) = start.map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]));
        let triple = triple.trim_end_matches('-');
        let triple = triple.strip_suffix("-unknown").filter(|short| short.matches('-').count() == 2).unwrap_or(triple);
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
                let id = Id::parse(format!("hipv4-amdgcn-amd-amdhsa{environment}-{target}").as_bytes());
                assert_eq!((&*id.kind, &*id.triple, &*id.target), ("hipv4", "amdgcn-amd-amdhsa", target));
            }
        }
        assert_eq!(Id::parse(b"host-x86_64-pc-linux-gnu--").triple, "x86_64-pc-linux-gnu");
    }

    #[test]
    fn written_bundles_read_back_and_cut_ones_do_not() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..100 {
            let mut blob = |most| (0..random.usize(..most)).map(|_| random.u8(..)).collect::<Vec<u8>>();
            let blobs = [blob(60), blob(9000), blob(60), blob(3)];
            let entries: Vec<Entry<'_>> = blobs.chunks(2).map(|pair| Entry { id: &pair[0], data: &pair[1] }).collect();
            let written = write(&entries);
            let followed = [&written[..], MAGIC].concat();
            let read = parse(&followed).unwrap();
            assert_eq!((read.entries, read.size), (entries, written.len()));
            assert!(parse(&written[..random.usize(..written.len())]).is_err());
        }
    }
}
