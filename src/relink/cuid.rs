//! Repairs objects that share a compilation id.
//!
//! Clang makes a static kernel or variable visible to the host by appending the id to its name. Two
//! objects get one id from a compiler cache, or from one relative path in two folders. Their device
//! link then fails or, for kernels, silently keeps one of two. A new id of the same length needs
//! nothing in the bitcode to move.

use std::collections::{BTreeSet, HashMap};

use memchr::memmem;

use super::group::Group;
use super::source::Object;
use crate::error::{Within, bail};
use crate::format::bitcode;
use crate::format::bytes::offset_in;
use crate::format::elf::Elf;
use crate::naming::{ID_MARKERS, NV_WRAPPER, Role};
use crate::text::show;
use crate::{Format, Kind, Result, parallel};

/// What stands in front of the id in a name.
const MARKERS: [&[u8]; 4] = [b"__hip_cuid_", ID_MARKERS[0], ID_MARKERS[1], ID_MARKERS[2]];

pub(super) fn make_distinct(objects: &mut [Object<'_>]) -> Result<()> {
    let ids = parallel::try_map(objects, |object| ids_of(object).within(|| &object.label))?;
    let mut earlier_users: HashMap<Vec<u8>, u64> = HashMap::new();
    for (object, ids) in objects.iter_mut().zip(ids) {
        for id in ids {
            let count = earlier_users.entry(id.clone()).or_default();
            if *count > 0 {
                let digest = blake3::Hasher::new()
                    .update(&id)
                    .update(&count.to_le_bytes())
                    .finalize()
                    .to_hex();
                let fresh = digest.bytes().cycle().take(id.len()).collect();
                object.changed_ids.push((id, fresh));
            }
            *count += 1;
        }
        for module in object.modules.iter_mut().filter(|module| {
            module.image.format == Format::Bitcode && !object.changed_ids.is_empty()
        }) {
            let names = bitcode::File::parse(&module.data)?.string_table()?;
            if let (Some(start), Some(changed)) =
                (offset_in(&module.data, names), with_ids_changed(names, &object.changed_ids))
            {
                module.data.to_mut()[start..start + changed.len()].copy_from_slice(&changed);
            }
        }
    }
    Ok(())
}

/// The ids in cubins cannot be changed, and nvlink would silently take one twin's static kernels
/// for the other's.
pub(super) fn refuse_shared_cuda_ids(group: &Group<'_>) -> Result<()> {
    const CUDA_MARKERS: [&[u8]; 3] = [b"__static__", b"__intern__", b"__anon__"];
    let holds_id = |name: &[u8]| match Role::of(name) {
        Some(Role::Entry) => CUDA_MARKERS.iter().any(|marker| memmem::find(name, marker).is_some()),
        _ => name.starts_with(NV_WRAPPER.as_bytes()),
    };
    let mut owners = HashMap::new();
    for unit in group.owners().filter(|unit| !unit.object.has_bitcode_host()) {
        let symbols =
            Elf::parse(&unit.object.host).and_then(|elf| elf.symbols()).within(|| unit.label())?;
        for symbol in
            symbols.into_iter().filter(|symbol| symbol.is_defined() && holds_id(&symbol.name))
        {
            if let Some(first) = owners.insert(symbol.name, unit.label()) {
                bail!(
                    "{first} and {} have the same compilation id, so their static kernels and variables cannot be told apart; \
                     relink them apart, or compile them from different files",
                    unit.label()
                );
            }
        }
    }
    Ok(())
}

fn ids_of(object: &Object<'_>) -> Result<BTreeSet<Vec<u8>>> {
    let mut targets_by_id: HashMap<&[u8], Vec<_>> = HashMap::new();
    for module in object
        .modules
        .iter()
        .filter(|module| module.image.kind == Kind::Hip && module.image.format == Format::Bitcode)
    {
        let symbols = bitcode::File::parse(&module.data)?.linker_symbols()?;
        for id in symbols
            .iter()
            .filter(|symbol| symbol.defined)
            .filter_map(|symbol| id_in(symbol.name))
            .collect::<BTreeSet<_>>()
        {
            let targets = targets_by_id.entry(id).or_default();
            if targets.contains(&&module.image.target) {
                bail!(
                    "it was merged from two objects with the compilation id {}; relink those objects instead",
                    show(id)
                );
            }
            targets.push(&module.image.target);
        }
    }
    Ok(targets_by_id.into_keys().map(<[u8]>::to_vec).collect())
}

fn id_in(name: &[u8]) -> Option<&[u8]> {
    const SHORTEST_ID: usize = 8;
    let length = name.iter().rev().take_while(|&&byte| byte != b'.').count();
    let id = name.strip_prefix(MARKERS[0]).or_else(|| {
        let (start, id) = name.split_at(name.len() - length);
        MARKERS.iter().any(|marker| start.ends_with(marker)).then_some(id)
    });
    id.filter(|id| id.len() >= SHORTEST_ID)
}

/// `data` with each old id in a name replaced by its new one, if it has any.
pub(super) fn with_ids_changed(data: &[u8], changes: &[(Vec<u8>, Vec<u8>)]) -> Option<Vec<u8>> {
    let mut changed = None;
    for (old, new) in changes {
        for at in memmem::find_iter(data, old)
            .filter(|&at| MARKERS.iter().any(|marker| data[..at].ends_with(marker)))
        {
            changed.get_or_insert_with(|| data.to_vec())[at..at + new.len()].copy_from_slice(new);
        }
    }
    changed
}
