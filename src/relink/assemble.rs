//! Puts the edited objects and the wrappers together as an archive or as one object.

use std::sync::Arc;

use super::session::Session;
use super::wrap::Wrapped;
use crate::device_link::{JobPlacement, Recipe, RecipeArgument};
use crate::edit::{EditPlan, Edited, Step, archive_member};
use crate::error::{Within, bail};
use crate::format::archive::{self, ArchiveDialect, Stamp};
use crate::format::bytes::Rope;
use crate::format::elf::Elf;
use crate::format::{Magic, bitcode};
use crate::rdc::Emit;
use crate::rdc::group::Group;
use crate::rdc::lto_copies;
use crate::rdc::source::RdcObject;
use crate::rdc::unit::Unit;
use crate::toolchain::{self, LlvmTool, Tool};
use crate::{Kind, Result};

const MERGE_PURPOSE: &str = "merging the objects";

pub(super) fn assemble<'a>(
    session: &Session<'_>,
    emit: Emit,
    objects: &'a [RdcObject<'a>],
    units: &[Unit<'_>],
    wrapped: &'a Wrapped<'a>,
) -> Result<Rope<'a>> {
    if emit == Emit::Archive {
        return write_archive(objects, wrapped);
    }
    let llvm_version = units.iter().map(|unit| unit.llvm_version).max().unwrap_or(0);
    merge(session, objects, wrapped, llvm_version).map(Rope::of)
}

fn write_archive<'a>(objects: &'a [RdcObject<'a>], wrapped: &'a Wrapped<'a>) -> Result<Rope<'a>> {
    let mut members = Vec::new();
    for (object, edited) in objects.iter().zip(wrapped.edited(objects)?) {
        members.push(archive_member(object.member_name, object.stamp, edited));
    }
    for wrapper in &wrapped.wrappers {
        let data = Edited::unchanged(&wrapper.data)?;
        members.push(archive_member(wrapper.name.as_bytes(), Stamp::DETERMINISTIC, data));
    }
    archive::write(ArchiveDialect::Gnu, members)
}

/// Merges the objects and the wrappers into one object with `ld -r`. `llvm_version` is the LLVM
/// version of the device links.
fn merge<'a>(
    session: &Session<'_>,
    objects: &'a [RdcObject<'a>],
    wrapped: &'a Wrapped<'a>,
    llvm_version: u32,
) -> Result<Vec<u8>> {
    const OUTPUT: &str = "merged.o";
    let mut recipe = Recipe::new(MERGE_PURPOSE.to_owned(), OUTPUT);
    let mut arguments = vec!["-r".into(), "-o".into(), RecipeArgument::file(OUTPUT)];
    for (object, edited) in objects.iter().zip(wrapped.edited(objects)?) {
        let data = without_lto_copy(object, edited).within(|| &object.label)?;
        let file = recipe.add_rope(object.member_name, "o", &object.label, data);
        arguments.push(RecipeArgument::file(&file));
    }
    for wrapper in &wrapped.wrappers {
        let file = recipe.add_file(wrapper.name.as_bytes(), "o", &wrapper.name, &wrapper.data);
        arguments.push(RecipeArgument::file(&file));
    }

    recipe.add_step(find_linker(session, objects, llvm_version)?, arguments);
    session.executor.run_one(JobPlacement::Uncached, recipe)
}

/// Removes the LTO copy of a member's host code, which a link with `-flto` would use in place of
/// the whole merged object. Members with device code have lost their copies already.
fn without_lto_copy<'a>(object: &'a RdcObject<'a>, edited: Edited<'a>) -> Result<Rope<'a>> {
    if !object.modules.is_empty() || Magic::of(&object.host) != Magic::Elf {
        return Ok(edited.data);
    }
    let elf = Elf::parse(&object.host)?;
    let plan = EditPlan { steps: lto_copies::sections(&elf).map(Step::RemoveSection).collect() };
    Ok(plan.apply(&elf)?.data)
}

/// Finds a linker for `ld -r`. It prefers lld, which links for every host machine.
fn find_linker(
    session: &Session<'_>,
    objects: &[RdcObject<'_>],
    llvm_version: u32,
) -> Result<Arc<Tool>> {
    // lld compiles the members that are plain bitcode, so it must be new enough for them too.
    let producers = objects.iter().filter_map(|object| {
        Some((bitcode::BitcodeFile::parse(&object.host).ok()?.producer_version()?, &*object.label))
    });
    let (version, needed_for) = producers
        .chain([(llvm_version, MERGE_PURPOSE)])
        .max_by_key(|(version, _)| *version)
        .unwrap_or_default();

    let lld = session.llvm.find(LlvmTool::Lld, version);
    // Users of nvcc may have no LLVM at all.
    if lld.is_err()
        && version == 0
        && let Some(linker) = toolchain::system_linker()
    {
        return Ok(linker);
    }
    lld.within(|| needed_for)
}

/// Checks that the inputs can be written as a bare fat binary, which must work with the unedited
/// host objects.
pub(super) fn check_lone_fat_binary(objects: &[RdcObject<'_>], groups: &[Group<'_>]) -> Result<()> {
    if let Some(object) = objects.iter().find(|object| !object.changed_ids.is_empty()) {
        bail!(
            "{}: an earlier object has the same compilation id, which only an output with host \
             code can repair; write a .a or a .o",
            object.label
        );
    }
    match groups {
        [only] if only.flavour().kind == Kind::Hip => Ok(()),
        [] => bail!("no input has HIP kernels or variables to put into a fat binary"),
        [only] => bail!(
            "{}: a .hipfb holds HIP code, and this is {}; write a .a or a .o",
            only.label(),
            only.flavour().kind.name()
        ),
        [first, second, ..] => bail!(
            "{} and {} were compiled differently and cannot share a fat binary; write a .a or a .o",
            first.label(),
            second.label()
        ),
    }
}
