//! What nvlink takes, and what it drops. nvlink takes every member of an archive. If each input
//! lists the kernels and variables that its host code uses, nvlink drops what those do not reach.

use super::device_links::UnlinkedModule;
use super::link::Link;
use crate::Format;
use crate::inventory::registration::host_references::{lists_of, patterns_of};

/// What becomes of the kernels and variables that no host code is seen to use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum UnusedCode {
    Dropped,
    MayBeKept,
    Kept,
}

impl UnusedCode {
    /// Predicts what nvlink does with unused code in `link`. One object without lists of host
    /// references makes nvlink keep everything, even if that object has no device code. So do lists
    /// that are all empty.
    pub fn in_link(link: &Link<'_>) -> Self {
        let mut unlisted = link.offered.clone();
        unlisted.retain(|part| part.inventory.elf().is_none_or(|elf| lists_of(elf).count() == 0));
        let objects = link.offered.iter().filter_map(|part| part.inventory.elf());
        let has_references = objects.flat_map(patterns_of).next().is_some();

        let has_device_link = link.command.links_device_code;
        if has_device_link && unlisted.iter().any(|part| !part.is_in_archive()) {
            Self::Kept
        } else if !link.sees_all_inputs() || !unlisted.is_empty() {
            Self::MayBeKept
        } else if has_references {
            Self::Dropped
        } else if has_device_link {
            Self::Kept
        } else {
            Self::MayBeKept
        }
    }
}

/// Whether the device link, by nvlink or by another linker, takes `module`.
pub(in crate::check) fn is_linked(link: &Link<'_>, module: &UnlinkedModule<'_>) -> bool {
    if !link.options.selection.has_image(module.image) {
        return false;
    }
    if module.image.format != Format::Cubin {
        return link.device_link_compiles(module);
    }
    let cubins = module.part.unlinked_images().filter(|image| image.format == Format::Cubin);
    let offers = Vec::from_iter(cubins.map(|image| image.offer()));
    let mut chosen = link.line.targets.iter().filter_map(|gpu| gpu.choose_for_any_nvlink(&offers));
    link.line.targets.is_empty() || chosen.any(|at| *offers[at].target == module.image.target)
}

/// Whether the linker must take the code of `module` as it is. With `-dlto`, nvlink compiles the
/// LTO-IR beside a cubin instead.
pub(in crate::check) fn is_final_code(module: &UnlinkedModule<'_>) -> bool {
    module.image.format == Format::Cubin
        && module.part.unlinked_images().all(|image| image.format != Format::LtoIr)
}
