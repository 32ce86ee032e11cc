//! Which archive members a linker takes.

use std::collections::HashSet;
use std::sync::Arc;

use super::command::FileMention;
use super::part::{FileId, LinkInput, LinkInputId};
use crate::check::command::line::{Line, Linker};
use crate::device_graph::archive_members::{self, LinkCandidate};
use crate::format::bitcode::LinkerSymbol;
use crate::naming::Role;

pub(in crate::check) struct Pulled<'p> {
    /// The objects and members that the linker takes, and the shadowed wrappers, in order.
    pub objects: Vec<&'p LinkInput<'p>>,
    /// See [`LinkCommand::shadowed`](super::LinkCommand::shadowed).
    pub shadowed: HashSet<LinkInputId>,
    /// Nothing refers to any member, so all are taken.
    pub has_no_roots: bool,
}

/// Returns the objects and archive members that the linker takes. If there is only a log to go by,
/// `members_in_log` names the members that are known to be linked.
pub(in crate::check) fn pull<'p>(
    parts: &'p [LinkInput<'p>],
    mentions: &[FileMention],
    line: &'p Line,
    members_in_log: Option<&HashSet<Vec<u8>>>,
) -> Pulled<'p> {
    let roots = line.roots.iter().map(Vec::as_slice).chain([&b"main"[..]]);
    let roots = roots.map(|name| LinkerSymbol { name, defined: false, weak: false });
    let symbols = Vec::from_iter(parts.iter().map(linker_symbols));
    let forgets = !line.linker.is_some_and(Linker::looks_back);

    let mut candidates = vec![LinkCandidate::new(false, Vec::from_iter(roots))];
    let mut origins = vec![None];
    for group in mentions.chunk_by(|a, b| a.group == b.group) {
        let mut ends_earlier_archives = forgets;
        for mention in group {
            for part in parts_of(parts, mention.file) {
                let is_lazy = part.member.name.is_some_and(|name| {
                    !mention.is_whole && !members_in_log.is_some_and(|names| names.contains(name))
                });
                let symbols = symbols[part.id.0].clone();
                candidates.push(LinkCandidate { is_lazy, ends_earlier_archives, symbols });
                origins.push(Some(part.id));
                ends_earlier_archives = false;
            }
        }
    }
    let mut is_taken = vec![false; parts.len()];
    for id in archive_members::taken(&candidates).order.into_iter().filter_map(|at| origins[at]) {
        is_taken[id.0] = true;
    }

    let mut objects = Vec::from_iter(parts.iter().filter(|part| !part.is_linked()));
    if !objects.is_empty() && !objects.iter().any(|part| is_taken[part.id.0]) {
        return Pulled { objects, shadowed: HashSet::new(), has_no_roots: true };
    }
    let shadowed = shadowed_wrappers(parts, &is_taken);
    objects.retain(|part| is_taken[part.id.0] || shadowed.contains(&part.id));
    Pulled { objects, shadowed, has_no_roots: false }
}

fn parts_of<'p>(parts: &'p [LinkInput<'p>], file: FileId) -> &'p [LinkInput<'p>] {
    let start = parts.partition_point(|part| part.file < file);
    let end = parts.partition_point(|part| part.file <= file);
    &parts[start..end]
}

fn linker_symbols<'p>(part: &'p LinkInput<'p>) -> Arc<[LinkerSymbol<'p>]> {
    let symbols = part.symbols.iter().map(|symbol| LinkerSymbol {
        name: &symbol.name,
        defined: symbol.binding.is_exported(),
        weak: symbol.is_optional,
    });
    symbols.collect()
}

fn shadowed_wrappers(parts: &[LinkInput<'_>], is_taken: &[bool]) -> HashSet<LinkInputId> {
    let mut needed: HashSet<(FileId, &[u8])> = HashSet::new();
    for part in parts.iter().filter(|part| is_taken[part.id.0]) {
        let generated = part.needs().filter(|name| Role::of(name).is_some());
        needed.extend(generated.map(|name| (part.file, name)));
    }

    let mut shadowed = HashSet::new();
    for part in parts.iter().filter(|part| !is_taken[part.id.0]) {
        let mut names = part.code.fat_binary_names.keys();
        if part.code.registrars.is_empty() && names.any(|it| needed.contains(&(part.file, it))) {
            shadowed.insert(part.id);
        }
    }
    shadowed
}
