//! `strip`: removes the device code that only a device link would read.

use std::collections::HashSet;

use super::job::{Job, Object};
use super::{Plan, Step};
use crate::error::{Within, bail};
use crate::format::bundle;
use crate::format::elf::{Elf, Section};
use crate::inventory::unlinked_sections;
use crate::naming::{self, BOUNDS, EntrySection, Role};
use crate::text::{count, show};
use crate::{Image, Inventory, Member, Result, Selection};

/// What stripping one member showed.
struct Outcome<'a> {
    file: usize,
    member: Member<'a>,
    /// Only read where the selection names targets or kinds.
    removed_images: Vec<Image>,
    has_selected_section: bool,
    has_nvcc_code: bool,
    /// What it still expects from a device link, if it loses the last of its device code.
    needs: Vec<Vec<u8>>,
    /// What it offers to the other members, as the wrapper of a finished link does.
    settles: Vec<Vec<u8>>,
}

pub(super) fn strip(job: &mut Job<'_>) -> Result<()> {
    let selection = &job.options.selection;
    let outcomes = job.apply(|object| plan(object, selection))?;

    let removed = || outcomes.iter().flat_map(|outcome| &outcome.removed_images);
    for target in
        selection.targets.iter().filter(|target| !removed().any(|image| image.is_named_by(target)))
    {
        job.missing(format_args!("unlinked device code for {}", show(target.to_string())))?;
    }
    for kind in selection.kinds.iter().filter(|&&kind| !removed().any(|image| image.kind == kind)) {
        job.missing(format_args!("unlinked device code of the kind {}", kind.name()))?;
    }
    if selection.names_sections() && !outcomes.iter().any(|outcome| outcome.has_selected_section) {
        job.missing("a section of unlinked device code that --section matches")?;
    }
    outcomes.chunk_by(|a, b| a.file == b.file).for_each(|file| warn(job, file));
    Ok(())
}

fn warn(job: &mut Job<'_>, file: &[Outcome<'_>]) {
    let settled: HashSet<_> = file.iter().flat_map(|outcome| &outcome.settles).collect();
    let mut stranded = file.iter().filter_map(|outcome| {
        Some((outcome, outcome.needs.iter().find(|need| !settled.contains(need))?))
    });
    if let Some((first, need)) = stranded.next() {
        let others = match stranded.count() {
            0 => String::new(),
            others => format!(" (like {})", count(others, "other member")),
        };
        let cause = match naming::bounded_section(need) {
            Some(section) => format!("nothing registers the entries in {}", show(section)),
            None => format!("{} is undefined", show(need)),
        };
        job.warn(format_args!(
            "{}{others} still needs a device link, which cannot happen without its device code: {cause}. \
             Run `fatsaw relink` on the original to link it",
            first.member
        ));
    }
    if let Some(outcome) = file.iter().find(|outcome| outcome.has_nvcc_code) {
        let section = naming::NV_RELOCATABLE_SECTION;
        job.report.notes.push(format!(
            "{}: nvcc's {section} stays, since host code refers to it",
            outcome.member
        ));
    }
}

fn plan<'a>(object: &Object<'a>, selection: &Selection) -> Result<(Plan<'a>, Outcome<'a>)> {
    let mut outcome = Outcome {
        file: object.file,
        member: object.member,
        removed_images: Vec::new(),
        has_selected_section: false,
        has_nvcc_code: false,
        needs: Vec::new(),
        settles: Vec::new(),
    };
    let Some(elf) = object.elf() else {
        if Inventory::of(&object.member)?
            .images()
            .any(|image| !image.linked && selection.has_image(image))
        {
            bail!(
                "{}: its device code cannot be stripped, since it is no ELF object; if it was compiled with -flto, compile it without",
                object.member
            );
        }
        return Ok((Plan::default(), outcome));
    };
    let selected: Vec<usize> = unlinked_sections(elf)
        .into_iter()
        .filter(|&index| selection.has_section(&elf.sections[index].name))
        .collect();
    outcome.has_selected_section = !selected.is_empty();
    outcome.has_nvcc_code = elf.section_named(naming::NV_RELOCATABLE_SECTION.as_bytes()).is_some();

    let mut plan = match selection.targets.is_empty() && selection.kinds.is_empty() {
        true => Plan { steps: selected.into_iter().map(Step::RemoveSection).collect() },
        false => by_image(object, &selected, selection, &mut outcome.removed_images)?,
    };
    let loses_all = remove_lone_host_marker(elf, &mut plan);
    link_state(elf, loses_all, &mut outcome).within(|| object.member)?;
    Ok((plan, outcome))
}

/// A driver that finds the marker alone tries to unbundle the object. Returns whether `plan` takes
/// the last unlinked code.
pub(super) fn remove_lone_host_marker(elf: &Elf<'_>, plan: &mut Plan<'_>) -> bool {
    let is_removed = |index| {
        plan.steps.iter().any(|step| matches!(step, Step::RemoveSection(at) if *at == index))
    };
    let (removed, left): (Vec<usize>, Vec<usize>) =
        unlinked_sections(elf).into_iter().partition(|&index| is_removed(index));
    let loses_all =
        !removed.is_empty() && left.iter().all(|&index| is_host_marker(&elf.sections[index]));
    if loses_all {
        plan.steps.extend(left.into_iter().map(Step::RemoveSection));
    }
    loses_all
}

/// The bundler's one-byte stand-in for the host code.
fn is_host_marker(section: &Section<'_>) -> bool {
    section.name.strip_prefix(bundle::MAGIC).is_some_and(|id| bundle::Id::parse(id).is_host())
}

/// Takes the selected images out of `sections`. A section that has others keeps their containers.
fn by_image<'a>(
    object: &Object<'a>,
    sections: &[usize],
    selection: &Selection,
    removed: &mut Vec<Image>,
) -> Result<Plan<'a>> {
    let mut plan = Plan::default();
    let inventory = Inventory::of(&object.member)?;
    for &index in sections {
        let (mut kept, removed_before) = (Vec::new(), removed.len());
        for container in
            inventory.fat_binaries.iter().filter(|container| container.section == Some(index))
        {
            match container.images.iter().filter(|image| selection.has_image(image)).count() {
                0 => kept.push(&*container.stored),
                all if all == container.images.len() => {
                    removed.extend(container.images.iter().cloned())
                }
                _ => bail!(
                    "{}: one container holds selected images and others; select all or none",
                    object.member
                ),
            }
        }
        match (removed.len() > removed_before, kept.is_empty()) {
            (false, _) => {}
            (true, true) => plan.push(Step::RemoveSection(index)),
            (true, false) => plan.push(Step::ReplaceContents(index, kept.concat().into())),
        }
    }
    Ok(plan)
}

/// The old driver's objects need a fat binary symbol. The new driver's need a wrapper that walks
/// their entries.
fn link_state(elf: &Elf<'_>, loses_all: bool, outcome: &mut Outcome<'_>) -> Result<()> {
    if !elf.is_relocatable() {
        return Ok(());
    }
    for symbol in elf.symbols()? {
        match Role::of(&symbol.name) {
            Some(Role::FatBinary) if !symbol.is_defined() && loses_all => {
                outcome.needs.push(symbol.name.to_vec())
            }
            Some(Role::FatBinary) if symbol.is_defined() => {
                outcome.settles.push(symbol.name.to_vec())
            }
            Some(Role::Bound) => outcome.settles.push(symbol.name.to_vec()),
            _ => {}
        }
    }
    let entries = elf
        .sections
        .iter()
        .filter(|section| loses_all && EntrySection::of(&section.name).is_some());
    outcome.needs.extend(entries.map(|section| [BOUNDS[0], &section.name].concat()));
    Ok(())
}
