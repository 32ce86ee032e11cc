//! Puts the edited objects and the wrappers together as an archive or as one object.

use std::path::Path;

use super::session::Session;
use super::source::Object;
use super::wrap::Wrapped;
use super::{Emit, lto_copies};
use crate::Result;
use crate::device_link::{Argument, Batch, Recipe};
use crate::edit::{Edited, Plan, Step, archive_member};
use crate::error::{Within, bail};
use crate::format::archive::{self, Dialect, Stamp};
use crate::format::bytes::Rope;
use crate::format::elf::Elf;
use crate::format::{Magic, bitcode};
use crate::text::show_path;
use crate::toolchain::{self, LlvmTool};

impl Emit {
    pub(super) fn for_path(path: &Path) -> Result<Self> {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("a") => Ok(Self::Archive),
            Some("o") => Ok(Self::Object),
            Some("hipfb") => Ok(Self::FatBinary),
            _ => bail!(
                "{}: end the output's name in .a, .o or .hipfb, or say what to write with --emit",
                show_path(path)
            ),
        }
    }
}

pub(super) fn archive<'a>(objects: &'a [Object<'a>], wrapped: &'a Wrapped<'a>) -> Result<Rope<'a>> {
    let mut members: Vec<_> = objects
        .iter()
        .zip(wrapped.edited(objects)?)
        .map(|(object, edited)| archive_member(object.member_name, object.stamp, edited))
        .collect();
    for wrapper in &wrapped.wrappers {
        members.push(archive_member(
            wrapper.name.as_bytes(),
            Stamp::DETERMINISTIC,
            Edited::unchanged(&wrapper.data)?,
        ));
    }
    archive::write(Dialect::Gnu, members)
}

/// A link with `-flto` would take the copy that one member has for the whole merged object. Members
/// with device code have lost theirs already.
fn without_lto_copy<'a>(object: &'a Object<'a>, edited: Edited<'a>) -> Result<Rope<'a>> {
    if !object.modules.is_empty() || Magic::of(&object.host) != Magic::Elf {
        return Ok(edited.data);
    }
    let elf = Elf::parse(&object.host)?;
    let plan = Plan { steps: lto_copies::sections(&elf).map(Step::RemoveSection).collect() };
    Ok(plan.apply(&elf)?.data)
}

/// Merges with lld, which links for every host machine. `llvm_version` is that of the device links.
pub(super) fn object<'a>(
    session: &Session<'_>,
    objects: &'a [Object<'a>],
    wrapped: &'a Wrapped<'a>,
    llvm_version: u32,
) -> Result<Vec<u8>> {
    let mut recipe = Recipe::new("merging the objects".to_owned(), "merged.o");
    let mut arguments = vec!["-r".into(), "-o".into(), Argument::file("merged.o")];
    for (object, edited) in objects.iter().zip(wrapped.edited(objects)?) {
        let data = without_lto_copy(object, edited).within(|| &object.label)?;
        arguments.push(Argument::file(&recipe.add_rope(
            object.member_name,
            "o",
            &object.label,
            data,
        )));
    }
    for wrapper in &wrapped.wrappers {
        arguments.push(Argument::file(&recipe.add_file(
            wrapper.name.as_bytes(),
            "o",
            &wrapper.name,
            &wrapper.data,
        )));
    }
    // lld compiles the members that are plain bitcode, so it must be new enough for them too.
    let producers = objects.iter().filter_map(|object| {
        Some((bitcode::File::parse(&object.host).ok()?.producer_version()?, &*object.label))
    });
    let (version, reason) = producers
        .chain([(llvm_version, "merging the objects")])
        .max_by_key(|(version, _)| *version)
        .unwrap_or_default();
    // Users of nvcc may have no LLVM at all.
    let fallback = |error| toolchain::system_linker().filter(|_| version == 0).ok_or(error);
    recipe.add_step(
        session.llvm.find(LlvmTool::Lld, version).or_else(fallback).within(|| reason)?,
        arguments,
    );
    session.executor.run_one(Batch::Uncached, recipe)
}
