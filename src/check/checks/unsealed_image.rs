//! An offload link takes a finished image for an input.

use super::common::clashes::DEDUPE_AND_LINK;
use crate::Kind;
use crate::check::command::line::DeviceLink;
use crate::check::model::images::ImageSetFacts;
use crate::check::model::scope::ImageSet;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding, fix};
use crate::format::elf::{SHT_LLVM_OFFLOADING, abi};
use crate::text::show;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    // Only an offload link reads `SHT_LLVM_OFFLOADING` sections, so a plain host link is safe.
    let does_harm = link.command.device_link != Some(DeviceLink::Absent);
    for set in link.selected_image_sets() {
        let facts = &link.image_facts()[set.id.0];
        let finding = will_be_taken_for_input(set).or_else(|| has_taken_one(set, facts));
        verdict.findings.extend(finding.map(|finding| finding.error_if(does_harm)));
        if set.kind() == Kind::OpenMp && !set.is_link_input {
            verdict.examine(set.part, facts.obstacle());
        }
    }
    verdict
}

fn will_be_taken_for_input(set: &ImageSet<'_>) -> Option<Finding> {
    let part = set.part;
    let elf = part.inventory.elf().filter(|elf| elf.is_relocatable())?;
    let mut sections = set.fat_binaries().filter_map(|it| Some(&elf.sections[it.section?]));
    if !sections.any(|it| it.header.sh_type == SHT_LLVM_OFFLOADING && it.has_flag(abi::SHF_ALLOC)) {
        return None;
    }
    let message = format!(
        "{part} has a finished image in a section of the type that offload links read, as `clang \
         -r` leaves it. The next offload link takes it for an input, and the program aborts when \
         it loads the result"
    );
    let finding = Finding::error(Code::UnsealedImage, message).at("holds", [part]);
    Some(finding.fix(fix::in_place("dedupe", [part], "")))
}

fn has_taken_one(set: &ImageSet<'_>, facts: &ImageSetFacts<'_>) -> Option<Finding> {
    for image in &facts.images {
        let Ok(contents) = image.contents() else { continue };
        if let Some(temporary) = contents.needed_libraries.iter().find(|it| it.ends_with(".o")) {
            let message = format!(
                "{} needs {}, a temporary copy of a finished image that its link took for an \
                 input. The program aborts when it loads it",
                image.name(set),
                show(temporary)
            );
            let finding = Finding::error(Code::UnsealedImage, message).at("holds", [set.part]);
            return Some(finding.advise(DEDUPE_AND_LINK));
        }
    }
    None
}
