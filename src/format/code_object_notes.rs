//! The note in which an AMD code object describes its kernels.
//!
//! The note holds a MessagePack map. Each object that goes into a link brings such a note, and the
//! linker only puts them side by side. Runtimes up to ROCm 7.2 then drop the kernels of a second
//! note that has a list of printf formats, and reject a format that is listed twice.

use std::collections::{BTreeMap, HashSet};

use super::bytes::{Fields, until_nul};
use super::elf::{Elf, Section, abi};
use super::message_pack::{self, Token, TokenReader};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::text::show;

const OWNER: &[u8] = b"AMDGPU";
const NT_AMDGPU_METADATA: u32 = 32;
const NOTE_ALIGNMENT: u64 = 4;
pub const KERNELS: &[u8] = b"amdhsa.kernels";
const PRINTF_FORMATS: &[u8] = b"amdhsa.printf";

/// What a note says of one kernel, with encoded values.
pub type KernelFields<'a> = BTreeMap<&'a [u8], Vec<u8>>;
/// Changes a kernel's fields, and tells whether the kernel stays in the note.
type EditKernel<'e> = &'e mut dyn FnMut(&mut KernelFields<'_>) -> Result<bool>;

/// Returns the MessagePack data of each metadata note in `section`.
pub fn metadata_in<'a>(section: &'a Section<'_>) -> Result<Vec<&'a [u8]>> {
    if section.header.sh_type != abi::SHT_NOTE {
        return Ok(Vec::new());
    }

    let mut found = Vec::new();
    let mut offset = 0;
    while offset < section.data.len() as u64 {
        let mut note = Fields::at(&section.data, offset, "a note");
        let owner_size = note.u32()?;
        let size = note.u32()?;
        let kind = note.u32()?;
        let owner = until_nul(note.bytes(u64::from(owner_size).next_multiple_of(NOTE_ALIGNMENT))?);
        let contents = note.bytes(size.into())?;
        offset = note.offset().next_multiple_of(NOTE_ALIGNMENT);
        if (owner, kind) == (OWNER, NT_AMDGPU_METADATA) {
            found.push(contents);
        }
    }
    Ok(found)
}

/// Rewrites relocatable `objects` so that the first object has a note for all kernels, and the
/// others have no note. `rename` gives the final name of each kernel and of its descriptor.
pub fn merge_into_first(objects: &mut [Elf<'_>], rename: impl Fn(&[u8]) -> Vec<u8>) -> Result<()> {
    rewrite(objects, &mut |kernel| rename_kernel(kernel, &rename))
}

/// Lets `edit` change or drop each kernel in the note of a relocatable `object`.
pub fn edit_kernels(object: &mut Elf<'_>, edit: EditKernel<'_>) -> Result<()> {
    rewrite(std::slice::from_mut(object), edit)
}

fn rewrite(objects: &mut [Elf<'_>], edit: EditKernel<'_>) -> Result<()> {
    let mut notes = Vec::new();
    let mut sections = Vec::new();
    for elf in &*objects {
        let section = elf.section_named(b".note").ok_or_else(|| error!("a piece has no note"))?;
        let [note] = metadata_in(&elf.sections[section])?[..] else {
            bail!("a piece does not have exactly one metadata note");
        };
        notes.push(note);
        sections.push(section);
    }
    let mut merged = note_of(&merge(&notes, edit).within(|| "the metadata of the pieces")?);

    for (elf, section) in objects.iter_mut().zip(sections) {
        // An empty section keeps its number, so nothing else in the object has to change.
        elf.sections[section].data = std::mem::take(&mut merged).into();
    }
    Ok(())
}

fn note_of(metadata: &[u8]) -> Vec<u8> {
    let header = [OWNER.len() as u32 + 1, metadata.len() as u32, NT_AMDGPU_METADATA];
    let mut note = header.map(u32::to_le_bytes).concat();
    for part in [&[OWNER, b"\0"].concat()[..], metadata] {
        note.extend(part);
        note.resize(note.len().next_multiple_of(NOTE_ALIGNMENT as usize), 0);
    }
    note
}

/// Returns one map with the kernels of all `notes` and their printf formats, without duplicate
/// formats. The notes must agree on all else, such as the target.
fn merge(notes: &[&[u8]], edit: EditKernel<'_>) -> Result<Vec<u8>> {
    let mut lists: BTreeMap<&[u8], Vec<Vec<u8>>> = BTreeMap::new();
    let mut values: BTreeMap<&[u8], Vec<u8>> = BTreeMap::new();
    let mut formats = HashSet::new();
    for note in notes {
        TokenReader::new(note).map(|reader, key| {
            if key != KERNELS && key != PRINTF_FORMATS {
                let value = reader.encoded_value()?;
                if values.entry(key).or_insert_with(|| value.to_vec()) != value {
                    bail!("they differ in {}", show(key));
                }
                return Ok(());
            }

            let Token::Array(count) = reader.token()? else { bail!("{} is no list", show(key)) };
            let list = lists.entry(key).or_default();
            for _ in 0..count {
                let element = reader.encoded_value()?;
                if key == KERNELS {
                    let mut kernel = fields_of(element)?;
                    list.extend(edit(&mut kernel)?.then(|| message_pack::map(&kernel)));
                } else if formats.insert(element) {
                    list.push(element.to_vec());
                }
            }
            Ok(())
        })?;
    }

    for (key, list) in lists {
        values.insert(key, message_pack::array(&Vec::from_iter(list.iter().map(Vec::as_slice))));
    }
    Ok(message_pack::map(&values))
}

fn fields_of(kernel: &[u8]) -> Result<KernelFields<'_>> {
    let mut fields = KernelFields::new();
    TokenReader::new(kernel).map(|reader, key| {
        fields.insert(key, reader.encoded_value()?.to_vec());
        Ok(())
    })?;
    Ok(fields)
}

fn rename_kernel(kernel: &mut KernelFields<'_>, rename: impl Fn(&[u8]) -> Vec<u8>) -> Result<bool> {
    for (&key, value) in kernel {
        if let (b".name" | b".symbol", Token::Text(name)) = (key, TokenReader::new(value).token()?)
        {
            *value = message_pack::text(&rename(name));
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(kernels: &[Vec<u8>], formats: &[Vec<u8>], target: u8) -> Vec<u8> {
        let list = |items: &[Vec<u8>]| {
            message_pack::array(&Vec::from_iter(items.iter().map(|it| &it[..])))
        };
        let mut map = BTreeMap::from([(KERNELS, list(kernels)), (b"amdhsa.target", vec![target])]);
        if !formats.is_empty() {
            map.insert(PRINTF_FORMATS, list(formats));
        }
        message_pack::map(&map)
    }

    #[test]
    fn merging_the_parts_of_a_note_gives_the_note() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let kernels = Vec::from_iter((0..random.usize(..300)).map(|_| vec![random.u8(..9)]));
            let named = |rename: fn(&[u8]) -> Vec<u8>| {
                let kernel = |name: &Vec<u8>| {
                    message_pack::map(&BTreeMap::from([(
                        &b".name"[..],
                        message_pack::text(&rename(name)),
                    )]))
                };
                Vec::from_iter(kernels.iter().map(kernel))
            };
            let kernels = named(<[u8]>::to_vec);
            let renamed = named(|name| name.repeat(40));
            let formats = Vec::from_iter((0..random.u8(..40)).map(|number| vec![number]));
            let cut = random.usize(..=kernels.len());
            let overlap = random.usize(..=formats.len());
            let front = note(&kernels[..cut], &formats[..overlap], 1);
            let back = note(&kernels[cut..], &formats[overlap / 2..], 1);
            assert_eq!(
                merge(&[&front, &back], &mut |it| rename_kernel(it, |name| name.repeat(40)))
                    .unwrap(),
                note(&renamed, &formats, 1)
            );
        }
    }

    #[test]
    fn notes_for_different_targets_are_not_merged() {
        let error =
            merge(&[&note(&[], &[], 1), &note(&[], &[], 2)], &mut |_| Ok(true)).unwrap_err();
        assert_eq!(error.to_string(), "they differ in amdhsa.target");
    }
}
