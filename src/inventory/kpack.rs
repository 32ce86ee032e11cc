//! Files whose device code ROCm's packaging has moved into kpack archives beside them.
//!
//! Their HIP wrappers have another magic, and point to a MessagePack map in place of a bundle.

use super::wrapper::{self, HIP_MAGIC, KPACK_MAGIC};
use crate::Result;
use crate::format::elf::Elf;
use crate::format::message_pack::{Reader, Token};
use crate::text::raw;

const REFERENCE_SECTION: &[u8] = b".rocm_kpack_ref";
const PATHS_KEY: &[u8] = b"kpack_search_paths";
/// This held the bundles. Some of its pages may be zeros now, and no runtime loads the rest.
pub(super) const FORMER_SECTION: &[u8] = b".hip_fatbin";

pub(super) fn is_used_by(elf: &Elf<'_>) -> bool {
    wrapper::has_magic(elf, KPACK_MAGIC)
}

pub(super) fn has_all_bundles_of(elf: &Elf<'_>) -> bool {
    is_used_by(elf) && !wrapper::has_magic(elf, HIP_MAGIC)
}

/// Returns where the runtime looks for the archives, or nothing if that cannot be read.
pub(super) fn search_paths(elf: &Elf<'_>) -> Vec<String> {
    let Some(index) = elf.section_named(REFERENCE_SECTION) else { return Vec::new() };
    read_paths(&elf.sections[index].data).unwrap_or_default()
}

fn read_paths(reference: &[u8]) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    Reader::new(reference).map(|reader, key| {
        let mut value = Reader::new(reader.encoded_value()?);
        if key == PATHS_KEY
            && let Token::Array(count) = value.token()?
        {
            for _ in 0..count {
                if let Token::Text(path) = value.value()? {
                    paths.push(raw(path));
                }
            }
        }
        Ok(())
    })?;
    Ok(paths)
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

            assert_eq!(read_paths(&reference).unwrap(), paths);
            assert!(read_paths(&reference[..random.usize(..reference.len())]).is_err());
        }
    }
}
