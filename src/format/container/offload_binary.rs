//! LLVM's OffloadBinary as a container. `format/offload_binary.rs` gives its layout.

use super::definition::{
    ContainerContents, ContainerDefinition, ContainerEntry, ContainerOrigin, ContainerReader,
    EntryEdit, FIELD_ALIGNMENT, IMAGE_START_SIZE, Inflater, Producer, SetExtent, compress_to_fit,
};
use crate::error::bail;
use crate::format::bytes::Rope;
use crate::format::image_format::Format;
use crate::format::offload_binary::{self, CompressedBinary};
use crate::text::raw;
use crate::{Kind, Result};

pub const DEFINITION: ContainerDefinition = ContainerDefinition {
    plural: "OffloadBinaries",
    producer: Producer::NewDriver,
    set_extent: SetExtent::Section,
    header_decides_format: false,
    alignment: FIELD_ALIGNMENT,
    reader: Some(ContainerReader {
        singular: "an OffloadBinary",
        magic: offload_binary::MAGIC,
        sections: &["omp_fatbin", "llvm.offloading"],
        read,
    }),
    inflater: Some(Inflater { inflated_size, inflate }),
    rebuild: Some(rebuild),
    compressor: None,
};

fn read(data: &[u8], _: ContainerOrigin) -> Result<ContainerContents<'_>> {
    let Some(compressed) = CompressedBinary::parse(data)? else { return read_plain(data) };
    let inflated = compressed.inflate()?;
    let entries = read_plain(&inflated)?.entries.into_iter().map(|entry| ContainerEntry {
        start: entry.start[..entry.start.len().min(IMAGE_START_SIZE)].to_vec().into(),
        compression: compressed.method,
        ..entry
    });
    Ok(ContainerContents { size: compressed.stored.len(), entries: entries.collect(), host: None })
}

fn inflated_size(stored: &[u8]) -> Result<Option<u64>> {
    Ok(CompressedBinary::parse(stored)?.map(|compressed| compressed.inflated_size))
}

fn inflate(stored: &[u8]) -> Result<Vec<u8>> {
    CompressedBinary::parse(stored)?.map_or_else(|| Ok(stored.to_vec()), |it| it.inflate())
}

fn read_plain(data: &[u8]) -> Result<ContainerContents<'_>> {
    let binary = offload_binary::parse(data)?;
    let mut entries = Vec::new();
    for entry in &binary.entries {
        let kind = Kind::of_offload_binary(entry.offload_kind);
        let triple = raw(entry.string("triple"));
        let target = with_modes(raw(entry.string("arch")), &raw(entry.string("feature")));
        entries.push(ContainerEntry {
            stated_format: format_of_image_kind(entry.image_kind),
            ..ContainerEntry::new(data, entry.data, kind, triple, target)
        });
    }
    Ok(ContainerContents { size: binary.size, entries, host: None })
}

fn format_of_image_kind(image_kind: u16) -> Format {
    match image_kind {
        offload_binary::IMAGE_OBJECT => Format::Object,
        offload_binary::IMAGE_BITCODE => Format::Bitcode,
        offload_binary::IMAGE_CUBIN => Format::Cubin,
        offload_binary::IMAGE_PTX => Format::Ptx,
        offload_binary::IMAGE_SPIRV => Format::Spirv,
        _ => Format::Unknown,
    }
}

/// Returns `arch` as a full target id. Clang 17 gives only the processor as `arch`, and the modes
/// of the target id among `features`, a list like `+xnack,+wavefrontsize64`.
fn with_modes(mut arch: String, features: &str) -> String {
    if !arch.starts_with("gfx") || arch.contains(':') {
        return arch;
    }
    for mode in ["sramecc", "xnack"] {
        let mut settings = features.split(',').filter_map(|feature| feature.strip_suffix(mode));
        if let Some(sign) = settings.rfind(|sign| matches!(*sign, "+" | "-")) {
            arch += &format!(":{mode}{sign}");
        }
    }
    arch
}

/// Rebuilds the container `stored` with `edits`. Unless the container is compressed, each entry
/// that stays becomes a container of version 1. Without any entry, the result is empty.
fn rebuild<'a>(stored: &'a [u8], edits: &[EntryEdit<'a>]) -> Result<Rope<'a>> {
    if let Some(compressed) = CompressedBinary::parse(stored)? {
        return rebuild_compressed(&compressed, edits).map(Rope::of);
    }
    let mut out = Rope::default();
    for (entry, edit) in offload_binary::parse(stored)?.entries.into_iter().zip(edits) {
        if entry.strings.iter().any(|(_, value)| value.contains(&0)) {
            bail!("an OffloadBinary has binary attributes, which fatsaw cannot write");
        }
        if let Some(data) = edit.apply(entry.data) {
            let (container, _) =
                offload_binary::write(&offload_binary::OffloadBinaryEntry { data, ..entry });
            out.push(container);
        }
    }
    Ok(out)
}

fn rebuild_compressed(old: &CompressedBinary<'_>, edits: &[EntryEdit<'_>]) -> Result<Vec<u8>> {
    let inflated = old.inflate()?;
    let mut entries = Vec::new();
    for (entry, edit) in offload_binary::parse(&inflated)?.entries.into_iter().zip(edits) {
        entries.extend(
            edit.apply(entry.data).map(|data| offload_binary::OffloadBinaryEntry { data, ..entry }),
        );
    }
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    compress_to_fit(old.stored, |level| {
        offload_binary::write_compressed(&entries, old.method, level)
    })
}
