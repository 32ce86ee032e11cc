//! The defaults that a compiler picks for options that its link line omits, as far as they can be
//! inferred from the inputs.

use super::line::Line;
use crate::Format;
use crate::check::model::scope::HostScope;
use crate::check::model::{FileMention, LinkInput, pull};
use crate::format::cuda_release::CudaRelease;

pub(in crate::check) fn fill_in(
    line: &mut Line,
    parts: &[LinkInput<'_>],
    mentions: &[FileMention],
) {
    if line.linker.is_none() && line.usual_linker.is_some() {
        assume_usual_linker(line, parts, mentions);
    }

    if line.unnamed_targets.is_some() {
        let objects = objects_for_nvlink(line, parts, mentions);
        if !objects.is_empty() {
            // nvcc is at least as new as each object. One object stands for its archive.
            let files = objects.chunk_by(|a, b| a.file == b.file);
            line.add_unnamed_targets(files.filter_map(|file| cuda_release(file[0])).max());
        }
    }
}

/// Assumes that the compiler runs its usual linker. The assumption gets a note only if GNU ld would
/// take other archive members.
fn assume_usual_linker(line: &mut Line, parts: &[LinkInput<'_>], mentions: &[FileMention]) {
    let taken_by_gnu_ld = taken_parts(line, parts, mentions);
    line.linker = line.usual_linker;
    if taken_parts(line, parts, mentions) != taken_by_gnu_ld {
        let note = "the order of the archives matters, and the linker is taken to be lld, as in \
                    ROCm; for another linker, add -fuse-ld";
        line.notes.push(note.to_owned());
    }
}

fn taken_parts<'p>(
    line: &Line,
    parts: &'p [LinkInput<'p>],
    mentions: &[FileMention],
) -> Vec<&'p LinkInput<'p>> {
    let taken = pull::pull(parts, mentions, line, None).objects;
    taken.iter().map(|part| &parts[part.id.0]).collect()
}

/// Returns nvcc's rdc objects that no earlier device link has served. Only for those objects does
/// it matter which GPUs nvcc links for.
fn objects_for_nvlink<'p>(
    line: &Line,
    parts: &'p [LinkInput<'p>],
    mentions: &[FileMention],
) -> Vec<&'p LinkInput<'p>> {
    let scope = HostScope::new(taken_parts(line, parts, mentions));
    let mut objects = Vec::from_iter(scope.waiting.iter().map(|waiting| waiting.part));
    objects.retain(|part| part.unlinked_images().any(|it| it.container.is_of_nvcc()));
    objects
}

fn cuda_release(part: &LinkInput<'_>) -> Option<CudaRelease> {
    let fat_binary = part.inventory.fat_binaries.iter().find(|it| part.is_link_input(it))?;
    let mut images = fat_binary.images.iter();
    let image = images.find(|image| matches!(image.format, Format::Cubin | Format::Ptx))?;
    CudaRelease::of_image(image.format, &fat_binary.open().ok()?.image(image).ok()?)
}
