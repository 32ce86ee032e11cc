//! Writes a fat binary again, with images dropped or swapped, in the form that it had.

use std::borrow::Cow;

use crate::error::bail;
use crate::format::bytes::Rope;
use crate::format::compressed::{self, BEST_ZSTD_LEVEL};
use crate::format::elf::Elf;
use crate::format::{bundle, nv_fatbin, offload_binary, ptx};
use crate::inventory::FatBinary;
use crate::{Compression, Container, Result};

/// What becomes of one image.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate<'a> {
    Stays,
    Goes,
    Becomes(&'a [u8]),
}

impl<'a> Fate<'a> {
    fn of(self, old: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Self::Stays => Some(old),
            Self::Goes => None,
            Self::Becomes(new) => Some(new),
        }
    }
}

/// Its bytes in the input.
pub(super) fn stored<'a>(fat_binary: &FatBinary<'a>) -> Result<&'a [u8]> {
    match fat_binary.stored {
        Cow::Borrowed(stored) => Ok(stored),
        Cow::Owned(_) => {
            bail!(
                "its device code lies inside host bitcode, which cannot be edited; compile it without -flto"
            )
        }
    }
}

/// `fates` has one entry for each image. An OffloadBinary or a bundle section without images is
/// nothing at all.
pub(super) fn rebuild<'a>(fat_binary: &FatBinary<'a>, fates: &[Fate<'a>]) -> Result<Rope<'a>> {
    let stored = stored(fat_binary)?;
    let fates = &fates_of_entries(fat_binary, fates)?[..];
    let mut out = Rope::default();
    match fat_binary.container {
        Container::Bundle => return plain_bundle(stored, fates),
        Container::CompressedBundle => {
            let old = compressed::parse(stored)?;
            let plain = plain_bundle(&old.inflate()?, fates)?.to_vec();
            let write = |level| compressed::write(&plain, old.method, level, Some(old.version));
            return Ok(Rope::of(no_larger_than(stored, write)?));
        }
        Container::NvFatbin => {
            for (entry, fate) in nv_fatbin::parse(stored)?.entries.iter().zip(fates) {
                match fate {
                    Fate::Stays => out.push(entry.stored),
                    Fate::Goes => {}
                    Fate::Becomes(image) => out.push(nv_entry(entry, image)?),
                }
            }
            return Ok(nv_fatbin::write(out));
        }
        Container::OffloadBinary => {
            for (entry, fate) in offload_binary::parse(stored)?.entries.into_iter().zip(fates) {
                if entry.strings.iter().any(|(_, value)| value.contains(&0)) {
                    bail!(
                        "an OffloadBinary of version 2 has binary attributes, which fatsaw cannot write"
                    );
                }
                if let Some(data) = fate.of(entry.data) {
                    out.push(offload_binary::write(&offload_binary::Entry { data, ..entry }).0);
                }
            }
        }
        Container::BundleSection | Container::Bare => {
            let images = fat_binary.entries().zip(fates);
            images
                .filter_map(|(entry, fate)| fate.of(&stored[entry[0].range.clone()]))
                .for_each(|data| out.push(data));
        }
    }
    Ok(out)
}

/// An entry that is a container has several images, which can only stay or go together.
fn fates_of_entries<'a>(fat_binary: &FatBinary<'_>, fates: &[Fate<'a>]) -> Result<Vec<Fate<'a>>> {
    let (mut of_entries, mut position) = (Vec::new(), 0);
    for entry in fat_binary.entries() {
        let own = &fates[position..position + entry.len()];
        position += entry.len();
        let is_split = own.iter().any(|fate| matches!(fate, Fate::Becomes(_)) || *fate != own[0]);
        if entry[0].is_nested() && is_split {
            bail!("the image lies in a container inside another, which fatsaw cannot rewrite");
        }
        of_entries.push(own[0]);
    }
    Ok(of_entries)
}

/// The level that the input had is unknown, and a linked file has no room to spare.
fn no_larger_than(old: &[u8], write: impl Fn(Option<u8>) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    write(None).and_then(|quick| {
        if quick.len() <= old.len() { Ok(quick) } else { write(Some(BEST_ZSTD_LEVEL)) }
    })
}

fn plain_bundle<'a>(stored: &'a [u8], fates: &[Fate<'a>]) -> Result<Rope<'a>> {
    let old = bundle::parse(stored)?;
    let mut fates = fates.iter();
    let entries =
        old.entries.into_iter().filter_map(|entry| match bundle::Id::parse(entry.id).is_host() {
            true => Some(entry),
            false => Some(bundle::Entry { data: fates.next()?.of(entry.data)?, ..entry }),
        });
    Ok(bundle::lay_out(&entries.collect::<Vec<_>>(), old.alignment))
}

/// The header repeats some facts about its image, which have to follow.
fn nv_entry(old: &nv_fatbin::Entry<'_>, image: &[u8]) -> Result<Vec<u8>> {
    let (mut header, mut image) = (old.header.to_vec(), image.to_vec());
    if old.kind == nv_fatbin::KIND_PTX {
        match ptx::version(&image) {
            Some(version) => nv_fatbin::set_version(&mut header, version.major, version.minor),
            None => bail!("the new PTX has no .version like 8.4"),
        }
        // The driver reads it as a C string.
        image.extend((image.last() != Some(&0)).then_some(0));
    } else {
        let former = old.compression.inflate(old.payload, old.inflated_size)?;
        let (former, new) = (Elf::parse(&former)?, Elf::parse(&image)?);
        if former.header.abi_version != new.header.abi_version {
            let [former, new] = [former, new].map(|cubin| cubin.header.abi_version);
            bail!(
                "the new cubin has ABI version {new}, and the old one {former}; build it with the same CUDA release"
            );
        }
        let [former, new] = [&former, &new].map(|cubin| {
            cubin.section_named(b".nv.compat").map_or(&[][..], |at| &cubin.sections[at].data)
        });
        match nv_fatbin::options(&mut header)
            .filter(|options| !former.is_empty() && **options == *former)
        {
            Some(options) if options.len() == new.len() => options.copy_from_slice(new),
            Some(_) => {
                bail!(
                    "the new cubin's .nv.compat section has another layout; build it with the same CUDA release"
                )
            }
            None => {}
        }
    }
    image.resize(image.len().next_multiple_of(nv_fatbin::ALIGNMENT as usize), 0);
    let write = |level| nv_fatbin::write_entry(&header, &image, old.compression, level);
    if old.compression == Compression::Zstd {
        no_larger_than(old.stored, write)
    } else {
        write(None)
    }
}
