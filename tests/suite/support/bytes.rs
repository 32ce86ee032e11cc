//! Containers built byte by byte, for the forms that no installed tool writes.

use std::io::Write;

use md5::{Digest, Md5};

pub const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

pub fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

fn push_u64s(out: &mut Vec<u8>, values: &[usize]) {
    out.extend(values.iter().flat_map(|&value| (value as u64).to_le_bytes()));
}

/// A plain bundle of (id, contents) entries, with no alignment at all.
pub fn bundle(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut out = BUNDLE_MAGIC.to_vec();
    push_u64s(&mut out, &[entries.len()]);
    let mut offset = out.len() + entries.iter().map(|(id, _)| 24 + id.len()).sum::<usize>();
    for (id, contents) in entries {
        push_u64s(&mut out, &[offset, contents.len(), id.len()]);
        out.extend(id.bytes());
        offset += contents.len();
    }
    out.extend(entries.iter().flat_map(|entry| entry.1));
    out
}

#[derive(Clone, Copy)]
pub enum Method {
    /// With stored blocks, so that whatever the bundle holds appears in the compressed data too.
    Zlib,
    Zstd,
}

pub fn compressed_bundle(version: u16, method: Method, bundle: &[u8]) -> Vec<u8> {
    let data = match method {
        Method::Zlib => {
            let mut encoder =
                flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::none());
            encoder.write_all(bundle).unwrap();
            encoder.finish().unwrap()
        }
        Method::Zstd => zstd::bulk::compress(bundle, 3).unwrap(),
    };
    let mut out = [&b"CCOB"[..], &version.to_le_bytes(), &(method as u16).to_le_bytes()].concat();
    match version {
        1 => out.extend((bundle.len() as u32).to_le_bytes()),
        2 => out.extend(
            [24 + data.len(), bundle.len()].iter().flat_map(|&size| (size as u32).to_le_bytes()),
        ),
        _ => push_u64s(&mut out, &[32 + data.len(), bundle.len()]),
    }
    out.extend(&Md5::digest(bundle)[..8]);
    out.extend(data);
    out
}

/// One OffloadBinary of version 1.
pub fn offload_binary(
    image_kind: u16,
    offload_kind: u16,
    triple: &str,
    arch: &str,
    image: &[u8],
) -> Vec<u8> {
    const HEADER: usize = 32;
    const ENTRY: usize = 40;
    let mut strings = Vec::new();
    let string_offsets = ["triple", triple, "arch", arch].map(|string| {
        let offset = HEADER + ENTRY + 4 * 8 + strings.len();
        strings.extend(string.bytes().chain([0]));
        offset
    });
    let image_offset = (string_offsets[0] + strings.len()).next_multiple_of(8);
    let size = (image_offset + image.len()).next_multiple_of(8);

    let mut out = vec![0x10, 0xff, 0x10, 0xad, 1, 0, 0, 0];
    push_u64s(&mut out, &[size, HEADER, ENTRY]);
    out.extend([image_kind, offload_kind, 0, 0].iter().flat_map(|field| field.to_le_bytes()));
    push_u64s(&mut out, &[HEADER + ENTRY, 2, image_offset, image.len()]);
    push_u64s(&mut out, &string_offsets);
    out.extend(strings);
    out.resize(image_offset, 0);
    out.extend(image);
    out.resize(size, 0);
    out
}
