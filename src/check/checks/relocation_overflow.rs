//! Fat binaries lie between code and its data, and push the data out of relocation range.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use object::Endian;

use crate::check::command::line::Linker;
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::{listed, size};
use crate::check::{Code, Finding, fix};
use crate::format::elf::{Elf, SHF_X86_64_LARGE, Section, abi};
use crate::text::show;
use crate::{Prune, Target};

/// How far a 32-bit relative operand reaches.
const REACH: u64 = 1 << 31;
const MOST_DETAILS: usize = 10;

/// The bytes that a link lays out within reach of its code.
#[derive(Default)]
struct ReachableBytes<'p> {
    contents: u64,
    zeros: u64,
    /// The inputs whose fat binaries count towards `contents`, with their bytes, largest first.
    holders: Vec<(&'p LinkInput<'p>, u64)>,
}

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    let linker = link.line.linker.unwrap_or(Linker::Bfd);
    let layout = ReachableBytes::of(&link.scope.parts, linker);
    let lines = link.log.errors_of(Code::RelocationOverflow);

    if layout.total() >= REACH && layout.total() - layout.fat_binary_bytes() < REACH {
        // Without a logged error the overflow may be harmless: .bss may end in one large array of
        // which only the start must be in reach, and a linker script may move any section.
        let is_certain = !lines.is_empty() || (layout.contents >= REACH && !link.line.has_script);
        verdict.add(caused_by_fat_binaries(link, &layout, linker, is_certain));
    } else if layout.total() >= REACH && !lines.is_empty() {
        verdict.add(caused_by_something_else(link, &layout).quoting(lines));
    }
    verdict
}

fn caused_by_something_else(link: &Link<'_>, layout: &ReachableBytes<'_>) -> Finding {
    let total = size(layout.total());
    let fat = size(layout.fat_binary_bytes());
    let conclusion = if link.gaps(Fact::Containers).is_empty() {
        "so this is not an offload problem"
    } else {
        "but there may be device code that fatsaw does not see"
    };
    let message = format!(
        "the link lays out {total}, past the 2 GiB that its relocations reach. Fat binaries are \
         only {fat} of that, {conclusion}"
    );
    Finding::error(Code::RelocationOverflow, message)
        .advise("Compile with -mcmodel=medium, or allocate the large data at run time.")
}

fn caused_by_fat_binaries(
    link: &Link<'_>,
    layout: &ReachableBytes<'_>,
    linker: Linker,
    is_certain: bool,
) -> Finding {
    let message = format!(
        "the link lays out {}, past the 2 GiB that its relocations reach. {} of that are the fat \
         binaries of {}, whichever section the linker blames",
        size(layout.total()),
        size(layout.fat_binary_bytes()),
        listed(layout.holders()),
    );
    let finding = Finding::error(Code::RelocationOverflow, message).error_if(is_certain);
    let mut finding = finding.at("holds", layout.holders());
    for (part, bytes) in layout.holders.iter().take(MOST_DETAILS) {
        finding.details.push(format!("{} in {part}", size(*bytes)));
    }

    // Pruning loses code, so it is the fix only if the user has said which GPUs matter.
    let targets = [&link.options.required_targets[..], &link.line.targets].concat();
    if targets.is_empty() {
        let images = layout.holders().flat_map(|part| part.inventory.images());
        for target in BTreeSet::from_iter(images.map(|image| &image.target)) {
            finding.details.push(layout.try_pruning(std::slice::from_ref(target)).0);
        }
    } else {
        let (detail, is_enough) = layout.try_pruning(&targets);
        finding.details.push(detail);
        if is_enough {
            return finding.fix(fix::prune(layout.holders(), &names_of(&targets)));
        }
    }

    let flag = match linker {
        Linker::Bfd if link.line.has_script && !is_certain => {
            return finding.advise(
                "The link has a linker script, which fatsaw does not read. The script from \
                 `fatsaw place` prevents this overflow.",
            );
        }
        Linker::Bfd => "--linker bfd",
        Linker::Lld => "--linker lld",
        Linker::Gold | Linker::Mold => {
            return finding.advise(
                "gold and mold cannot move fat binaries away. Name your GPUs with --target to get \
                 a command that prunes, or link with GNU ld or lld.",
            );
        }
    };
    finding.fix(fix::in_place("place", layout.holders(), flag)).advise(
        "The fix moves the fat binaries behind the data; add to the link any flag that it prints. \
         With --target, it drops the code for other GPUs where that is enough.",
    )
}

fn names_of(targets: &[Target]) -> String {
    Vec::from_iter(targets.iter().map(|target| show(target.to_string()))).join(",")
}

/// Returns the sections of the groups whose signatures are in `kept`, and adds the other signatures.
fn repeated_comdat_sections(elf: &Elf<'_>, kept: &mut HashSet<Vec<u8>>) -> HashSet<usize> {
    let symbols = elf.symbols().unwrap_or_default();
    let mut repeated = HashSet::new();
    for group in elf.sections.iter().filter(|section| section.header.sh_type == abi::SHT_GROUP) {
        let signature = symbols.get(group.header.sh_info as usize).filter(|it| !it.name.is_empty());
        if signature.is_some_and(|signature| !kept.insert(signature.name.to_vec())) {
            // The first word has the group's flags.
            let members = group.data.as_chunks().0.iter().skip(1);
            repeated.extend(members.map(|&word| elf.endian.read_u32(word) as usize));
        }
    }
    repeated
}

/// Whether `linker` puts `section` behind the data that code must reach.
fn is_moved_away(elf: &Elf<'_>, section: &Section<'_>, linker: Linker) -> bool {
    const LARGE_SECTIONS: [&[u8]; 3] = [b".lrodata", b".ldata", b".lbss"];
    match (elf.header.e_machine, linker) {
        (abi::EM_X86_64, Linker::Bfd) => {
            LARGE_SECTIONS.iter().any(|start| section.name.starts_with(start))
        }
        (abi::EM_X86_64, Linker::Lld) => section.has_flag(SHF_X86_64_LARGE),
        _ => false,
    }
}

impl<'p> ReachableBytes<'p> {
    fn of(parts: &[&'p LinkInput<'p>], linker: Linker) -> Self {
        let mut layout = Self::default();
        // A link keeps one copy of each COMDAT group, and two groups may name their sections alike.
        let mut kept_groups = HashSet::new();
        for &part in parts {
            let Some(elf) = part.inventory.elf().filter(|elf| elf.is_64) else { continue };
            let fat_sections: BTreeSet<usize> =
                part.inventory.fat_binaries.iter().filter_map(|held| held.section).collect();

            let discarded = repeated_comdat_sections(elf, &mut kept_groups);

            let mut fat = 0;
            for (index, section) in elf.sections.iter().enumerate() {
                if !section.has_flag(abi::SHF_ALLOC) || is_moved_away(elf, section, linker) {
                    continue;
                }
                let bytes = section.header.sh_size;
                if section.header.sh_type == abi::SHT_NOBITS {
                    layout.zeros = layout.zeros.saturating_add(bytes);
                } else if fat_sections.contains(&index) {
                    fat += bytes;
                } else if !discarded.contains(&index) {
                    layout.contents += bytes;
                }
            }
            layout.contents += fat;
            if fat > 0 {
                layout.holders.push((part, fat));
            }
        }
        layout.holders.sort_by_key(|&(_, bytes)| Reverse(bytes));
        layout
    }

    fn total(&self) -> u64 {
        self.contents.saturating_add(self.zeros)
    }

    fn fat_binary_bytes(&self) -> u64 {
        self.holders.iter().map(|&(_, bytes)| bytes).sum()
    }

    fn holders(&self) -> impl Iterator<Item = &'p LinkInput<'p>> {
        self.holders.iter().map(|&(part, _)| part)
    }

    /// Returns a line that says what keeping only `targets` would save, and whether that is enough.
    fn try_pruning(&self, targets: &[Target]) -> (String, bool) {
        let pruning = Prune { keep: targets.to_vec(), ..Prune::default() };
        let saved: u64 = self.holders().map(|part| pruning.saving_in_link(&part.inventory)).sum();
        let is_enough = self.total().saturating_sub(saved) < REACH;
        let verdict = if is_enough { "which is enough" } else { "which is not enough" };
        let names = names_of(targets);
        let saved = size(saved);
        (format!("pruning to {names} would save {saved}, {verdict}"), is_enough)
    }
}
