//! NVIDIA's fatbin as a container. `format/nv_fatbin.rs` gives its layout.

use super::definition::{
    Compressor, ContainerContents, ContainerDefinition, ContainerEntry, ContainerOrigin,
    ContainerReader, EntryEdit, Producer, Recompression, SetExtent, compress_to_fit,
};
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::format::compressed::Compression;
use crate::format::elf::Elf;
use crate::format::image_format::{Format, NVIDIA_TRIPLE};
use crate::format::{nv_fatbin, ptx};
use crate::{Kind, Result, parallel};

pub const DEFINITION: ContainerDefinition = ContainerDefinition {
    plural: "fatbins",
    producer: Producer::Nvcc,
    set_extent: SetExtent::Container,
    header_decides_format: true,
    // More padding would hide the following fatbins from cuobjdump.
    alignment: nv_fatbin::ALIGNMENT,
    reader: Some(ContainerReader {
        singular: "a fatbin",
        magic: nv_fatbin::MAGIC,
        sections: &["nv_fatbin", "nv_relfatbin"],
        read,
    }),
    inflater: None,
    rebuild: Some(rebuild),
    compressor: Some(Compressor { recompress, runtimes_note }),
};

fn read(data: &[u8], _: ContainerOrigin) -> Result<ContainerContents<'_>> {
    let fatbin = nv_fatbin::parse(data)?;
    let mut entries = Vec::with_capacity(fatbin.entries.len());
    for entry in fatbin.entries {
        entries.push(ContainerEntry {
            stated_format: format_of_entry_kind(entry.kind),
            compression: entry.compression,
            inflated_size: entry.inflated_size,
            ..ContainerEntry::new(
                data,
                entry.payload,
                Kind::Cuda,
                NVIDIA_TRIPLE.to_owned(),
                entry.target,
            )
        });
    }
    Ok(ContainerContents { size: fatbin.size, entries, host: None })
}

fn format_of_entry_kind(kind: u16) -> Format {
    match kind {
        nv_fatbin::KIND_PTX => Format::Ptx,
        nv_fatbin::KIND_CUBIN => Format::Cubin,
        nv_fatbin::KIND_LTO_IR => Format::LtoIr,
        _ => Format::Unknown,
    }
}

fn rebuild<'a>(stored: &'a [u8], edits: &[EntryEdit<'a>]) -> Result<Rope<'a>> {
    let mut entries = Rope::default();
    for (entry, edit) in nv_fatbin::parse(stored)?.entries.iter().zip(edits) {
        match edit {
            EntryEdit::Keep => entries.push(entry.stored),
            EntryEdit::Remove => {}
            EntryEdit::Replace(image) => entries.push(replace_image(entry, image)?),
        }
    }
    Ok(nv_fatbin::write(entries))
}

/// Returns the entry `old` with another image. The entry's header repeats some facts about the
/// image, so those are updated too.
fn replace_image(old: &nv_fatbin::FatbinEntry<'_>, image: &[u8]) -> Result<Vec<u8>> {
    let mut header = old.header.to_vec();
    let mut image = image.to_vec();
    if old.kind == nv_fatbin::KIND_PTX {
        let Some(version) = ptx::version(&image) else {
            bail!("the new PTX has no .version like 8.4");
        };
        nv_fatbin::set_version(&mut header, version.major, version.minor);
        // The driver reads PTX as a C string.
        if image.last() != Some(&0) {
            image.push(0);
        }
    } else {
        let old_cubin = old.compression.inflate(old.payload, old.inflated_size)?;
        update_header_for_cubin(&mut header, &Elf::parse(&old_cubin)?, &Elf::parse(&image)?)?;
    }
    image.resize(image.len().next_multiple_of(nv_fatbin::ALIGNMENT as usize), 0);

    if old.compression != Compression::Zstd {
        return nv_fatbin::write_entry(&header, &image, old.compression, None);
    }
    compress_to_fit(old.stored, |level| {
        nv_fatbin::write_entry(&header, &image, old.compression, level)
    })
}

fn update_header_for_cubin(header: &mut [u8], old: &Elf<'_>, new: &Elf<'_>) -> Result<()> {
    if old.header.abi_version != new.header.abi_version {
        bail!(
            "the new cubin has ABI version {}, and the old one {}; build it with the same CUDA \
             release",
            new.header.abi_version,
            old.header.abi_version
        );
    }

    // The header's options change only if they are a copy of the old cubin's section.
    let old_compat = compat_section(old);
    let new_compat = compat_section(new);
    let Some(options) = nv_fatbin::options(header) else { return Ok(()) };
    if old_compat.is_empty() || options != old_compat {
        return Ok(());
    }
    if options.len() != new_compat.len() {
        bail!(
            "the new cubin's .nv.compat section has another layout; build it with the same CUDA \
             release"
        );
    }
    options.copy_from_slice(new_compat);
    Ok(())
}

fn compat_section<'e>(cubin: &'e Elf<'_>) -> &'e [u8] {
    cubin.section_named(b".nv.compat").map_or(&[], |index| &cubin.sections[index].data)
}

fn recompress<'a>(stored: &'a [u8], wanted: &Recompression<'_>) -> Result<Option<Rope<'a>>> {
    let old_entries = Vec::from_iter(nv_fatbin::parse(stored)?.entries.into_iter().enumerate());
    let new_entries = parallel::try_map(&old_entries, |(position, entry)| {
        if (wanted.is_selected)(*position) { recompress_entry(entry, wanted) } else { Ok(None) }
    })?;
    if new_entries.iter().all(Option::is_none) {
        return Ok(None);
    }

    let mut entries = Rope::default();
    for ((_, old), new) in old_entries.iter().zip(new_entries) {
        entries.append(new.map_or(Rope::of(old.stored), Rope::of));
    }
    Ok(Some(nv_fatbin::write(entries)))
}

fn recompress_entry(
    old: &nv_fatbin::FatbinEntry<'_>,
    wanted: &Recompression<'_>,
) -> Result<Option<Vec<u8>>> {
    let has_new_level = wanted.level.is_some() && wanted.method == Compression::Zstd;
    let is_done = old.compression == wanted.method && !has_new_level;
    if is_done || !matches!(old.kind, nv_fatbin::KIND_PTX | nv_fatbin::KIND_CUBIN) {
        return Ok(None);
    }

    let image = old
        .compression
        .inflate(old.payload, old.inflated_size)
        .within(|| format!("the image for {}", old.target))?;
    let new = nv_fatbin::write_entry(old.header, &image, wanted.method, wanted.level)?;
    if old.compression == Compression::None && new.len() >= old.stored.len() {
        return Ok(None);
    }
    Ok(Some(new))
}

fn runtimes_note(_: &[u8], method: Compression) -> &'static str {
    if method == Compression::Zstd {
        "fatbins with zstd need a driver for CUDA 12.4 or later; --method lz4 suits older ones"
    } else {
        "the images that were rewritten need no newer CUDA driver than their code does"
    }
}
