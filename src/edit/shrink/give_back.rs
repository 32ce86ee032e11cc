//! Cuts the bytes that an edit has freed out of a linked file, and says what stays and why.

use std::collections::BTreeSet;

use super::remarks::Remarks;
use crate::edit::{EditPlan, Step};
use crate::format::elf::{Elf, Holes, Leftover, UnusedRange, abi};
use crate::inventory::holds_containers;
use crate::text::show;
use crate::{Inventory, Result};

/// The least padding that gets a note. Every linked file has a few pages of padding.
const NOTABLE_PADDING: u64 = 64 << 10;

/// Adds a step to `plan` that cuts unused bytes out of the file. `gaps` lie in the sections that
/// `plan` refills.
pub(super) fn give_back(
    inventory: &Inventory<'_>,
    elf: &Elf<'_>,
    mut gaps: Vec<UnusedRange>,
    plan: &mut EditPlan<'_>,
    remarks: &mut Remarks,
) -> Result<()> {
    // An earlier edit may have left zeros behind a section that this edit does not shorten.
    let sections = inventory.fat_binaries.iter().filter_map(|fat_binary| fat_binary.section);
    for section in BTreeSet::from_iter(sections) {
        let size = elf.sections[section].header.sh_size;
        let has_tail = gaps.iter().any(|gap| gap.section == section && gap.range.end == size);
        if elf.is_loaded(section) && !has_tail {
            gaps.push(UnusedRange { section, range: size..size });
        }
    }

    let holes = Holes::plan(elf, &gaps, holds_containers)?;
    report_taken_notes(inventory, elf, &holes, remarks);
    report_leftovers(inventory, &holes, remarks);
    if !holes.cuts.is_empty() {
        plan.push(Step::Cut(Box::new(holes)));
    }
    Ok(())
}

fn report_taken_notes(
    inventory: &Inventory<'_>,
    elf: &Elf<'_>,
    holes: &Holes,
    remarks: &mut Remarks,
) {
    let Some(obstacle) = &holes.obstacle else { return };
    let taken = holes.taken_headers.iter().map(|&index| &elf.segments[index]);
    for taken in taken.filter(|taken| taken.p_type == abi::PT_NOTE) {
        let range = taken.p_offset..taken.p_offset.saturating_add(taken.p_filesz);
        let notes = elf.sections.iter().filter(|note| {
            note.header.sh_type == abi::SHT_NOTE && range.contains(&note.header.sh_offset)
        });
        let names: Vec<String> = notes.map(|note| show(&note.name)).collect();
        remarks.notes.push(format!(
            "{}: the PT_NOTE header for {} now maps the second half of a segment, and the notes \
             stay in the file. The program header table cannot grow: {obstacle}",
            inventory.member,
            if names.is_empty() { "its notes".to_owned() } else { names.join(" and ") }
        ));
    }
}

fn report_leftovers(inventory: &Inventory<'_>, holes: &Holes, remarks: &mut Remarks) {
    for (why, &size) in &holes.left {
        let start = format!("{}: {size} freed bytes stay in the file as zeros", inventory.member);
        match why {
            Leftover::Alignment(_) if size < NOTABLE_PADDING => {}
            Leftover::Alignment(alignment) => remarks.notes.push(format!(
                "{start}, since its segments are aligned to {alignment} bytes, and each hole must \
                 be a multiple of that"
            )),
            Leftover::SharedSegment => remarks.warnings.push(format!(
                "{start}, since they do not lie in exactly one segment; edit the objects instead"
            )),
            Leftover::NoProgramHeader(obstacle) => remarks.warnings.push(format!(
                "{start}, since the file has no program header to spare, and the program header \
                 table cannot grow: {obstacle}. Edit the objects instead"
            )),
        }
    }
}
