//! Fat binaries that lie between code and its data, and push them out of each other's reach.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::line::{Line, Linker};
use super::log::Log;
use crate::check::part::Part;
use crate::check::report::{Collector, listed, size};
use crate::check::{Code, Finding, fix};
use crate::format::elf::{SHF_X86_64_LARGE, Section, abi};
use crate::text::show;
use crate::{Prune, Target};

/// How far a 32-bit relative operand reaches.
const REACH: u64 = 1 << 31;
const MOST_DETAILS: usize = 10;

/// The bytes that a link lays out within reach of its code.
#[derive(Default)]
struct Layout<'p> {
    contents: u64,
    zeros: u64,
    /// The parts that have fat binaries among the contents, largest first.
    holders: Vec<(&'p Part<'p>, u64)>,
}

pub(super) fn check(
    parts: &[&Part<'_>],
    line: &Line,
    targets: &[Target],
    log: &Log,
    out: &mut Collector,
) {
    let linker = line.linker.unwrap_or(Linker::Bfd);
    let layout = Layout::of(parts, linker);
    let (total, fat) = (
        layout.contents.saturating_add(layout.zeros),
        layout.holders.iter().map(|holder| holder.1).sum::<u64>(),
    );
    if total < REACH || total - fat >= REACH {
        let Some(complaint) = &log.overflow else { return };
        let message = match total >= REACH {
            true => format!(
                "the link lays out {}, past the 2 GiB that its relocations reach. Fat binaries are only {} of that, so this is not an offload problem",
                size(total),
                size(fat)
            ),
            false => format!(
                "the linker reports a relocation overflow. The files at hand lay out only {}, of which {} are fat binaries",
                size(total),
                size(fat)
            ),
        };
        let advice = match total >= REACH {
            true => "Compile with -mcmodel=medium, or allocate the large data at run time.",
            false => {
                "The linker names the files that suffer, and seldom those that are large. Give all inputs of the link beside --log."
            }
        };
        return out.add(Finding {
            details: vec![complaint.clone()],
            ..Finding::error(Code::RelocationOverflow, message).advise(advice)
        });
    }
    let holders = || layout.holders.iter().map(|holder| holder.0);
    let message = format!(
        "the link lays out {}, past the 2 GiB that its relocations reach. {} of that are the fat binaries of {}, whichever section the linker blames",
        size(total),
        size(fat),
        listed(holders().map(|part| part.member)),
    );
    // The end of .bss may be one array that is reached through its start, and a script may move
    // anything.
    let is_certain = log.overflow.is_some() || (layout.contents >= REACH && !line.has_script);
    let mut finding = Finding::error(Code::RelocationOverflow, message)
        .error_if(is_certain)
        .at("holds", holders().map(|part| part.member));
    let largest = layout.holders.iter().take(MOST_DETAILS);
    finding
        .details
        .extend(largest.map(|(part, bytes)| format!("{} in {}", size(*bytes), part.member)));

    let present: BTreeSet<Target> = holders()
        .flat_map(|part| part.inventory.images())
        .map(|image| image.target.clone())
        .collect();
    let choices: Vec<Vec<Target>> = if targets.is_empty() {
        present.into_iter().map(|one| vec![one]).collect()
    } else {
        vec![targets.to_vec()]
    };
    let mut prune = None;
    for keep in choices {
        let names =
            keep.iter().map(|target| show(target.to_string())).collect::<Vec<_>>().join(",");
        let pruning = Prune { keep, ..Prune::default() };
        let saved: u64 = holders().map(|part| pruning.saving_in_link(&part.inventory)).sum();
        let is_enough = total - saved.min(total) < REACH;
        let verdict = if is_enough { "which is enough" } else { "which is not enough" };
        finding.details.push(format!("pruning to {names} would save {}, {verdict}", size(saved)));
        prune = prune.or((is_enough && !targets.is_empty()).then_some(names));
    }
    let name = if linker == Linker::Lld { "lld" } else { "bfd" };
    out.add(match (prune, linker) {
        (Some(keep), _) => finding.fix(fix::prune(holders(), &keep)),
        (None, Linker::Bfd) if line.has_script && !is_certain => {
            finding.advise("The link has a script, which is not read here. That of `fatsaw place` cures this.")
        }
        (None, Linker::Bfd | Linker::Lld) => finding
            .advise("The fix moves the fat binaries behind the data; add to the link any flag that it prints. With --target, it drops the code for other GPUs where that is enough.")
            .fix(fix::in_place("place", holders(), &format!("--linker {name}"))),
        (None, _) => finding.advise("gold and mold cannot move fat binaries away. Name your GPUs with --target to get a command that prunes, or link with GNU ld or lld."),
    });
}

impl<'p> Layout<'p> {
    fn of(parts: &[&'p Part<'p>], linker: Linker) -> Self {
        let mut layout = Self::default();
        // A link keeps one copy of each COMDAT section.
        let mut merged: BTreeMap<&[u8], u64> = BTreeMap::new();
        for &part in parts {
            let Some(elf) = part.inventory.elf().filter(|elf| elf.is_64) else { continue };
            let is_moved_away = |section: &Section<'_>| match (elf.header.e_machine, linker) {
                (abi::EM_X86_64, Linker::Bfd) => [&b".lrodata"[..], b".ldata", b".lbss"]
                    .iter()
                    .any(|start| section.name.starts_with(start)),
                (abi::EM_X86_64, Linker::Lld) => section.has_flag(SHF_X86_64_LARGE),
                _ => false,
            };
            let fat_sections: BTreeSet<usize> =
                part.inventory.fat_binaries.iter().filter_map(|held| held.section).collect();
            let mut fat = 0;
            for (index, section) in elf.sections.iter().enumerate() {
                let bytes = section.header.sh_size;
                match section {
                    _ if !section.has_flag(abi::SHF_ALLOC) || is_moved_away(section) => {}
                    _ if section.header.sh_type == abi::SHT_NOBITS => {
                        layout.zeros = layout.zeros.saturating_add(bytes)
                    }
                    _ if fat_sections.contains(&index) => fat += bytes,
                    _ if section.has_flag(abi::SHF_GROUP) => {
                        _ = merged.insert(&section.name, bytes)
                    }
                    _ => layout.contents += bytes,
                }
            }
            layout.contents += fat;
            layout.holders.extend((fat > 0).then_some((part, fat)));
        }
        layout.contents += merged.values().sum::<u64>();
        layout.holders.sort_by_key(|holder| Reverse(holder.1));
        layout
    }
}
