//! The ids by which nvcc's objects and its device-link stubs refer to each other.

use std::collections::{BTreeMap, HashSet};

use super::link::Link;
use super::part::LinkInput;
use crate::check::command::line::DeviceLink;
use crate::naming;

/// A stub lists the id of each object that it serves after this word.
const SERVED: &[u8] = b"def ";

/// Returns the id of each nvcc object in `part`.
pub(in crate::check) fn own_ids<'p>(part: &'p LinkInput<'p>) -> impl Iterator<Item = &'p [u8]> {
    listed_ids(part).filter(|id| !id.starts_with(SERVED))
}

/// Returns the id of each object that the device-link stubs in `part` serve.
pub(in crate::check) fn served_ids<'p>(part: &'p LinkInput<'p>) -> impl Iterator<Item = &'p [u8]> {
    listed_ids(part).filter_map(|id| id.strip_prefix(SERVED))
}

/// Returns the id of each object in the device links of `link`, and whether `link` has that object
/// too.
pub(in crate::check) fn device_linked_ids<'p>(link: &Link<'p>) -> BTreeMap<&'p [u8], bool> {
    let parts = &link.scope.parts;
    let own: HashSet<&[u8]> = parts.iter().flat_map(|part| own_ids(part)).collect();
    let mut served = Vec::from_iter(parts.iter().flat_map(|part| served_ids(part)));
    // When nvcc drives the link, it adds a device link of all objects.
    if link.command.device_link == Some(DeviceLink::Nvcc) {
        served.extend(&own);
    }
    served.into_iter().map(|id| (id, own.contains(id))).collect()
}

/// Returns the name of the stub's function that the object with `id` calls.
pub(in crate::check) fn registration_function(id: &[u8]) -> Vec<u8> {
    [naming::NV_REGISTRATION.as_bytes(), id].concat()
}

fn listed_ids<'p>(part: &'p LinkInput<'p>) -> impl Iterator<Item = &'p [u8]> {
    let list_name = naming::NV_MODULE_ID_SECTION;
    let sections = part.inventory.elf().into_iter().flat_map(|elf| &elf.sections);
    let lists = sections.filter(move |section| section.name.starts_with(list_name.as_bytes()));
    lists.flat_map(|section| section.data.split(|&byte| byte == 0)).filter(|id| !id.is_empty())
}
