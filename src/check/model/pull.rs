//! Which archive members a linker takes.

use std::collections::{HashMap, HashSet};

use super::command::Mention;
use super::part::{FileId, Part, PartId};
use crate::check::command::line::{Line, Linker};
use crate::naming::Role;

pub(in crate::check) struct Pulled<'p> {
    /// The objects and members that the linker takes, and the shadowed wrappers, in order.
    pub objects: Vec<&'p Part<'p>>,
    /// See [`Command::shadowed`](super::Command::shadowed).
    pub shadowed: HashSet<PartId>,
    /// Nothing refers to any member, so all are taken.
    pub has_no_roots: bool,
}

#[derive(Default)]
struct Resolver<'p> {
    is_taken: Vec<bool>,
    defined: HashSet<&'p [u8]>,
    /// These symbols are needed, and have not been looked for in the archives at hand.
    wanted: Vec<&'p [u8]>,
    /// These symbols are needed, and are in none of the archives so far.
    unresolved: HashSet<&'p [u8]>,
    /// The first member of the archives at hand that defines each symbol.
    lazy: HashMap<&'p [u8], &'p Part<'p>>,
}

/// With only a log to go by, the `members_in_log` are known to be linked.
pub(in crate::check) fn pull<'p>(
    parts: &'p [Part<'p>],
    mentions: &[Mention],
    line: &'p Line,
    members_in_log: Option<&HashSet<Vec<u8>>>,
) -> Pulled<'p> {
    let mut resolver = Resolver { is_taken: vec![false; parts.len()], ..Resolver::default() };
    resolver.unresolved.extend(line.roots.iter().map(Vec::as_slice));
    resolver.unresolved.insert(b"main");
    for group in mentions.chunk_by(|a, b| a.group == b.group) {
        for mention in group {
            for part in parts_of(parts, mention.file) {
                match part.member.name {
                    Some(name) if members_in_log.is_some_and(|names| names.contains(name)) => {
                        resolver.take(part);
                    }
                    Some(_) if !mention.is_whole => resolver.offer(part),
                    _ => resolver.take(part),
                }
            }
            resolver.resolve();
        }
        // GNU ld and gold forget an archive once they are past it.
        if !line.linker.is_some_and(Linker::looks_back) {
            resolver.lazy = HashMap::new();
        }
    }

    let mut objects = Vec::from_iter(parts.iter().filter(|part| !part.is_linked()));
    let is_taken = resolver.is_taken;
    if !objects.is_empty() && !objects.iter().any(|part| is_taken[part.id.0]) {
        return Pulled { objects, shadowed: HashSet::new(), has_no_roots: true };
    }
    let shadowed = shadowed_wrappers(parts, &is_taken);
    objects.retain(|part| is_taken[part.id.0] || shadowed.contains(&part.id));
    Pulled { objects, shadowed, has_no_roots: false }
}

fn parts_of<'p>(parts: &'p [Part<'p>], file: FileId) -> &'p [Part<'p>] {
    let start = parts.partition_point(|part| part.file < file);
    let end = parts.partition_point(|part| part.file <= file);
    &parts[start..end]
}

impl<'p> Resolver<'p> {
    fn take(&mut self, part: &'p Part<'p>) {
        if !std::mem::replace(&mut self.is_taken[part.id.0], true) {
            self.defined.extend(part.definitions().map(|symbol| &*symbol.name));
            self.wanted.extend(part.needs());
        }
    }

    fn offer(&mut self, member: &'p Part<'p>) {
        for name in member.definitions().map(|symbol| &*symbol.name) {
            self.lazy.entry(name).or_insert(member);
            self.wanted.extend(self.unresolved.take(name));
        }
    }

    fn resolve(&mut self) {
        let mut next = 0;
        while let Some(&name) = self.wanted.get(next) {
            next += 1;
            if self.defined.contains(name) {
                continue;
            }
            if let Some(&member) = self.lazy.get(name) {
                self.take(member);
            } else {
                self.unresolved.insert(name);
            }
        }
        self.wanted.clear();
    }
}

fn shadowed_wrappers(parts: &[Part<'_>], is_taken: &[bool]) -> HashSet<PartId> {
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
