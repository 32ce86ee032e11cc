//! Repairs objects that share a compilation id.
//!
//! Clang makes a static kernel or variable visible to the host by appending the id to its name. Two
//! objects get the same id from a compiler cache, or from the same relative path in two folders.
//! Their device link then fails or, for kernels, silently keeps one of the two definitions. The new
//! id has the same length, so nothing in the bitcode has to move.

use std::collections::{BTreeSet, HashMap};

use memchr::memmem;

use super::group::Group;
use super::source::{DeviceModule, IdChange, RdcObject};
use crate::error::{Within, bail};
use crate::format::bitcode;
use crate::format::bytes::offset_in;
use crate::format::elf::Elf;
use crate::naming::{ID_MARKERS, NV_WRAPPER, Role};
use crate::text::show;
use crate::{Format, Kind, Result, parallel};

const CUID_PREFIX: &[u8] = b"__hip_cuid_";
/// The markers that precede the id in a HIP symbol.
const HIP_MARKERS: [&[u8]; 4] = [CUID_PREFIX, ID_MARKERS[0], ID_MARKERS[1], ID_MARKERS[2]];
/// The markers that precede the id in a CUDA symbol, which cannot have dots.
const CUDA_MARKERS: [&[u8]; 3] = [b"__static__", b"__intern__", b"__anon__"];
const SHORTEST_ID: usize = 8;

/// Gives a new id to each HIP object that has the id of an earlier one.
pub(crate) fn make_distinct(objects: &mut [RdcObject<'_>]) -> Result<()> {
    let ids = parallel::try_map(objects, |object| ids_of(object).within(|| &object.label))?;
    let mut user_counts: HashMap<Vec<u8>, u64> = HashMap::new();
    for (object, ids) in objects.iter_mut().zip(ids) {
        for id in ids {
            let earlier_users = user_counts.entry(id.clone()).or_default();
            if *earlier_users > 0 {
                object.changed_ids.push(IdChange { new: new_id(&id, *earlier_users), old: id });
            }
            *earlier_users += 1;
        }

        for module in &mut object.modules {
            if module.image.format == Format::Bitcode && !object.changed_ids.is_empty() {
                change_ids_in_bitcode(module, &object.changed_ids)?;
            }
        }
    }
    Ok(())
}

/// Derives an id of the same length, which is the same in every run.
fn new_id(old: &[u8], earlier_users: u64) -> Vec<u8> {
    let digest = blake3::Hasher::new().update(old).update(&earlier_users.to_le_bytes()).finalize();
    digest.to_hex().bytes().cycle().take(old.len()).collect()
}

fn change_ids_in_bitcode(module: &mut DeviceModule<'_>, changes: &[IdChange]) -> Result<()> {
    let names = bitcode::BitcodeFile::parse(&module.data)?.string_table()?;
    if let Some(start) = offset_in(&module.data, names)
        && let Some(changed) = with_ids_changed(names, changes)
    {
        module.data.to_mut()[start..start + changed.len()].copy_from_slice(&changed);
    }
    Ok(())
}

/// Returns `data` with each old id in a name replaced by its new one, or `None` if it has no such
/// name.
pub(crate) fn with_ids_changed(data: &[u8], changes: &[IdChange]) -> Option<Vec<u8>> {
    let mut changed = None;
    for IdChange { old, new } in changes {
        for at in memmem::find_iter(data, old) {
            if ends_with_marker(&data[..at]) {
                let copy = changed.get_or_insert_with(|| data.to_vec());
                copy[at..at + new.len()].copy_from_slice(new);
            }
        }
    }
    changed
}

/// Returns the ids of the HIP compilations in `object`. An output of `ld -r` has several.
fn ids_of(object: &RdcObject<'_>) -> Result<BTreeSet<Vec<u8>>> {
    let mut targets_by_id: HashMap<&[u8], Vec<_>> = HashMap::new();
    for module in &object.modules {
        if module.image.kind != Kind::Hip || module.image.format != Format::Bitcode {
            continue;
        }

        let symbols = bitcode::BitcodeFile::parse(&module.data)?.linker_symbols()?;
        let defined = symbols.iter().filter(|symbol| symbol.defined);
        let ids: BTreeSet<&[u8]> = defined.filter_map(|symbol| id_in(symbol.name)).collect();
        for id in ids {
            let targets = targets_by_id.entry(id).or_default();
            if targets.contains(&&module.image.target) {
                bail!(
                    "it was merged from two objects with the compilation id {}; relink those \
                     objects instead",
                    show(id)
                );
            }
            targets.push(&module.image.target);
        }
    }
    Ok(targets_by_id.into_keys().map(<[u8]>::to_vec).collect())
}

fn id_in(name: &[u8]) -> Option<&[u8]> {
    let id = name.strip_prefix(CUID_PREFIX).or_else(|| id_after_last_dot(name))?;
    if id.len() >= SHORTEST_ID { Some(id) } else { None }
}

fn id_after_last_dot(name: &[u8]) -> Option<&[u8]> {
    let (start, id) = name.split_at(memchr::memrchr(b'.', name)? + 1);
    if ends_with_marker(start) { Some(id) } else { None }
}

fn ends_with_marker(text: &[u8]) -> bool {
    HIP_MARKERS.iter().any(|marker| text.ends_with(marker))
}

/// Refuses CUDA objects that share a compilation id. The ids in cubins cannot be changed, and
/// nvlink would silently take the static kernels of one object for those of another with the same
/// id.
pub(crate) fn refuse_shared_cuda_ids(group: &Group<'_>) -> Result<()> {
    let mut definers = HashMap::new();
    for unit in group.owners().filter(|unit| !unit.object.has_bitcode_host()) {
        let symbols = Elf::parse(&unit.object.host).and_then(|elf| elf.symbols());
        for symbol in symbols.within(|| unit.label())? {
            if symbol.is_defined()
                && holds_cuda_id(&symbol.name)
                && let Some(first) = definers.insert(symbol.name, unit.label())
            {
                bail!(
                    "{first} and {} have the same compilation id, so their static kernels and \
                     variables cannot be told apart; relink them separately, or compile them \
                     from different files",
                    unit.label()
                );
            }
        }
    }
    Ok(())
}

fn holds_cuda_id(name: &[u8]) -> bool {
    if Role::of(name) == Some(Role::Entry) {
        CUDA_MARKERS.iter().any(|marker| memmem::find(name, marker).is_some())
    } else {
        name.starts_with(NV_WRAPPER.as_bytes())
    }
}
