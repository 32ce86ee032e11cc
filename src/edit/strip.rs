//! `strip`: removes the device code that only a device link would read.

use std::collections::HashSet;

use super::job::{EditJob, EditedObject};
use super::plan::{EditPlan, Step};
use crate::error::{Within, bail};
use crate::format::bundle;
use crate::format::elf::{Elf, Section};
use crate::inventory::unlinked_sections;
use crate::naming::{self, EntrySection, Role, START_PREFIX};
use crate::text::{count, show};
use crate::{Image, Inventory, Member, Result, Selection};

/// The outcome of stripping one member.
struct StripOutcome<'a> {
    file: usize,
    member: Member<'a>,
    /// The removed images. They are recorded only if the selection names targets or kinds.
    removed_images: Vec<Image>,
    has_selected_section: bool,
    has_nvcc_code: bool,
    /// The symbols that the member expects from a device link, if it loses all its device code.
    needs: Vec<Vec<u8>>,
    /// The symbols by which the member meets the `needs` of other members, as the wrapper of a
    /// finished link does.
    provides: Vec<Vec<u8>>,
}

pub(super) fn strip(job: &mut EditJob<'_>) -> Result<()> {
    let selection = &job.options.selection;
    let outcomes = job.apply(|object| plan(object, selection))?;

    check_selection_matched(job, &outcomes)?;
    for file in outcomes.chunk_by(|a, b| a.file == b.file) {
        warn_of_unmet_needs(job, file);
        note_remaining_nvcc_code(job, file);
    }
    Ok(())
}

fn check_selection_matched(job: &EditJob<'_>, outcomes: &[StripOutcome<'_>]) -> Result<()> {
    let selection = &job.options.selection;
    let removed: Vec<&Image> =
        outcomes.iter().flat_map(|outcome| &outcome.removed_images).collect();
    for target in &selection.targets {
        if !removed.iter().any(|image| image.is_named_by(target)) {
            job.missing(format_args!("unlinked device code for {}", show(target.to_string())))?;
        }
    }
    for &kind in &selection.kinds {
        if !removed.iter().any(|image| image.kind == kind) {
            job.missing(format_args!("unlinked device code of the kind {}", kind.name()))?;
        }
    }
    if selection.names_sections() && !outcomes.iter().any(|outcome| outcome.has_selected_section) {
        job.missing("a section of unlinked device code that --section matches")?;
    }
    Ok(())
}

/// Warns if members of one input still need a device link, although their device code is gone.
fn warn_of_unmet_needs(job: &mut EditJob<'_>, file: &[StripOutcome<'_>]) {
    let provided: HashSet<_> = file.iter().flat_map(|outcome| &outcome.provides).collect();
    let mut unmet = Vec::new();
    for outcome in file {
        if let Some(need) = outcome.needs.iter().find(|need| !provided.contains(need)) {
            unmet.push((outcome.member, need));
        }
    }
    let Some(&(member, need)) = unmet.first() else { return };

    let others = match unmet.len() - 1 {
        0 => String::new(),
        others => format!(" (like {})", count(others, "other member")),
    };
    let cause = match naming::bounded_section(need) {
        Some(section) => format!("nothing registers the entries in {}", show(section)),
        None => format!("{} is undefined", show(need)),
    };
    job.warn(format_args!(
        "{member}{others} still needs a device link, which cannot happen without its device code: \
         {cause}. Run `fatsaw relink` on the original to link it"
    ));
}

fn note_remaining_nvcc_code(job: &mut EditJob<'_>, file: &[StripOutcome<'_>]) {
    if let Some(outcome) = file.iter().find(|outcome| outcome.has_nvcc_code) {
        job.report.notes.push(format!(
            "{}: nvcc's {} stays, since host code refers to it",
            outcome.member,
            naming::NV_RELOCATABLE_SECTION
        ));
    }
}

fn plan<'a>(
    object: &EditedObject<'a>,
    selection: &Selection,
) -> Result<(EditPlan<'a>, StripOutcome<'a>)> {
    let mut outcome = StripOutcome {
        file: object.file,
        member: object.member,
        removed_images: Vec::new(),
        has_selected_section: false,
        has_nvcc_code: false,
        needs: Vec::new(),
        provides: Vec::new(),
    };
    let Some(elf) = object.elf() else {
        refuse_device_code_outside_elf(&object.member, selection)?;
        return Ok((EditPlan::default(), outcome));
    };

    let selected: Vec<usize> = unlinked_sections(elf)
        .into_iter()
        .filter(|&index| selection.has_section(&elf.sections[index].name))
        .collect();
    outcome.has_selected_section = !selected.is_empty();
    outcome.has_nvcc_code = elf.section_named(naming::NV_RELOCATABLE_SECTION.as_bytes()).is_some();

    let mut plan = if selection.targets.is_empty() && selection.kinds.is_empty() {
        EditPlan::removing_sections(selected)
    } else {
        plan_by_image(object, &selected, selection, &mut outcome.removed_images)?
    };
    let loses_all = remove_lone_host_marker(elf, &mut plan);
    record_link_symbols(elf, loses_all, &mut outcome).within(|| object.member)?;
    Ok((plan, outcome))
}

fn refuse_device_code_outside_elf(member: &Member<'_>, selection: &Selection) -> Result<()> {
    let inventory = Inventory::of(member)?;
    if inventory.images().any(|image| !image.linked && selection.has_image(image)) {
        bail!(
            "{member}: its device code cannot be stripped, since it is not an ELF object; if it \
             was compiled with -flto, compile it without"
        );
    }
    Ok(())
}

/// Returns whether `plan` removes the last unlinked device code. If so, this also adds the removal
/// of the bundler's host marker to `plan`, since a driver that finds the marker alone tries to
/// unbundle the object.
pub(super) fn remove_lone_host_marker(elf: &Elf<'_>, plan: &mut EditPlan<'_>) -> bool {
    let (removed, left): (Vec<usize>, Vec<usize>) =
        unlinked_sections(elf).into_iter().partition(|&index| removes_section(plan, index));
    let loses_all =
        !removed.is_empty() && left.iter().all(|&index| is_host_marker(&elf.sections[index]));
    if loses_all {
        plan.steps.extend(left.into_iter().map(Step::RemoveSection));
    }
    loses_all
}

fn removes_section(plan: &EditPlan<'_>, section: usize) -> bool {
    plan.steps.iter().any(|step| matches!(step, Step::RemoveSection(index) if *index == section))
}

/// Whether `section` is the bundler's one-byte stand-in for the host code.
fn is_host_marker(section: &Section<'_>) -> bool {
    section.name.strip_prefix(bundle::MAGIC).is_some_and(|id| bundle::Id::parse(id).is_host())
}

/// Takes the selected images out of `sections`. A section that also has unselected images keeps
/// their containers.
fn plan_by_image<'a>(
    object: &EditedObject<'a>,
    sections: &[usize],
    selection: &Selection,
    removed: &mut Vec<Image>,
) -> Result<EditPlan<'a>> {
    let mut plan = EditPlan::default();
    let inventory = Inventory::of(&object.member)?;
    for &index in sections {
        let removed_before = removed.len();
        let mut kept = Vec::new();
        for container in &inventory.fat_binaries {
            if container.section != Some(index) {
                continue;
            }
            let images = &container.images;
            if !images.iter().any(|image| selection.has_image(image)) {
                kept.push(&*container.stored);
            } else if images.iter().all(|image| selection.has_image(image)) {
                removed.extend(images.iter().cloned());
            } else {
                bail!(
                    "{}: one container holds selected images and others; select all or none",
                    object.member
                );
            }
        }

        if removed.len() == removed_before {
            continue;
        }
        if kept.is_empty() {
            plan.push(Step::RemoveSection(index));
        } else {
            plan.push(Step::ReplaceContents(index, kept.concat().into()));
        }
    }
    Ok(plan)
}

/// Fills in what the object needs from a device link, and what it provides to others. The old
/// driver's objects need a fat binary symbol. The new driver's objects need a wrapper that walks
/// their entries, which shows in a reference to the `__start_` symbol of the entry section.
fn record_link_symbols(
    elf: &Elf<'_>,
    loses_all: bool,
    outcome: &mut StripOutcome<'_>,
) -> Result<()> {
    if !elf.is_relocatable() {
        return Ok(());
    }

    for symbol in elf.symbols()? {
        let names = match Role::of(&symbol.name) {
            Some(Role::FatBinary) if symbol.is_defined() => &mut outcome.provides,
            Some(Role::FatBinary) if loses_all => &mut outcome.needs,
            Some(Role::Bound) => &mut outcome.provides,
            _ => continue,
        };
        names.push(symbol.name.to_vec());
    }

    if loses_all {
        for section in &elf.sections {
            if EntrySection::of(&section.name).is_some() {
                outcome.needs.push([START_PREFIX, &section.name].concat());
            }
        }
    }
    Ok(())
}
