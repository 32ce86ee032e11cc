//! The bitcode libraries that OpenMP's images for AMD GPUs take code from: the device runtime, and
//! the libraries that flang's own link adds.

use super::inputs::Inputs;
use super::openmp;
use crate::device_graph::archive_members::{self, LinkCandidate};
use crate::error::{Within, bail};
use crate::format::{Magic, bitcode};
use crate::rdc::group::{Group, LibraryModule, PlannedImage};
use crate::relink::session::Session;
use crate::{Input, Kind, Result};

/// Opens the libraries of each image of each group.
pub(in crate::relink) fn open(
    session: &Session<'_>,
    groups: &[Group<'_>],
) -> Result<Vec<Vec<Input>>> {
    let mut all = Vec::new();
    for (group, image) in images_of(groups) {
        let mut paths = Vec::new();
        if group.flavour().kind == Kind::OpenMp && image.device.is_amd() {
            let inputs = Inputs { group, image, device: &image.device, parts: &image.parts };
            paths.extend(openmp::device_runtime(session, &inputs)?);
            paths.extend(openmp::fortran_libraries(session, &inputs));
        }
        paths.iter().for_each(|path| session.executor.note_outside_file(path));
        all.push(paths.iter().map(Input::open).collect::<Result<_>>()?);
    }
    Ok(all)
}

/// Returns the modules of `libraries` that lld would take for each image.
pub(in crate::relink) fn modules_taken<'l>(
    groups: &[Group<'_>],
    libraries: &'l [Vec<Input>],
) -> Result<Vec<Vec<LibraryModule<'l>>>> {
    images_of(groups).zip(libraries).map(|((_, image), files)| taken_for(image, files)).collect()
}

fn images_of<'g, 'f>(
    groups: &'g [Group<'f>],
) -> impl Iterator<Item = (&'g Group<'f>, &'g PlannedImage<'f>)> {
    groups.iter().flat_map(|group| group.images.iter().map(move |image| (group, image)))
}

fn taken_for<'l>(image: &PlannedImage<'_>, files: &'l [Input]) -> Result<Vec<LibraryModule<'l>>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let own = image.parts.iter().map(|it| LinkCandidate::new(false, it.part.symbols()));
    let mut candidates = Vec::from_iter(own);
    let mut members = Vec::new();
    for file in files {
        for member in file.members()? {
            if Magic::of(member.data) != Magic::Bitcode {
                bail!("{member}: a library for an AMD GPU must be bitcode, and this is not");
            }
            let file = bitcode::BitcodeFile::parse(member.data).within(|| member)?;
            let symbols = file.linker_symbols().within(|| member)?;
            candidates.push(LinkCandidate::new(member.name.is_some(), symbols));
            members.push((member, file));
        }
    }

    let order = archive_members::taken(&candidates).order.into_iter();
    let taken = order.filter_map(|position| members.get(position.checked_sub(image.parts.len())?));
    let module = |(member, file): &(crate::Member<'l>, bitcode::BitcodeFile<'l>)| {
        Ok(LibraryModule {
            label: member.to_string(),
            data: member.data,
            facts: file.module().within(|| member)?,
        })
    };
    taken.map(module).collect()
}
