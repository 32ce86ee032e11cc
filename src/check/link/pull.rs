//! Which archive members a linker takes.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::check::part::Part;

/// A file at one place on the link line. It may stand there more than once.
pub(super) struct Stop {
    pub parts: Range<usize>,
    pub is_whole: bool,
    pub group: usize,
}

#[derive(Default)]
struct Linker<'p> {
    taken: Vec<bool>,
    defined: HashSet<&'p [u8]>,
    /// Needed, and not yet looked for in the archives at hand.
    wanted: Vec<&'p [u8]>,
    /// Needed, and in none of the archives so far.
    unresolved: HashSet<&'p [u8]>,
    /// The first member of the archives at hand that defines each symbol.
    lazy: HashMap<&'p [u8], usize>,
}

/// For each part, whether it is linked. GNU ld and gold forget an archive once they are past it.
pub(super) fn pull<'p>(
    parts: &'p [Part<'p>],
    stops: &[Stop],
    roots: &[&'p [u8]],
    forced: &[usize],
    looks_back: bool,
) -> Vec<bool> {
    let mut linker = Linker { taken: vec![false; parts.len()], ..Linker::default() };
    linker.unresolved.extend(roots);
    let forced: HashSet<usize> = forced.iter().copied().collect();
    for group in stops.chunk_by(|a, b| a.group == b.group) {
        for stop in group {
            for index in stop.parts.clone() {
                if stop.is_whole || !parts[index].is_in_archive() || forced.contains(&index) {
                    linker.take(parts, index);
                    continue;
                }
                for name in parts[index].definitions().map(|symbol| &*symbol.name) {
                    linker.lazy.entry(name).or_insert(index);
                    linker.wanted.extend(linker.unresolved.take(name));
                }
            }
            linker.resolve(parts);
        }
        if !looks_back {
            linker.lazy = HashMap::new();
        }
    }
    linker.taken
}

impl<'p> Linker<'p> {
    fn take(&mut self, parts: &'p [Part<'p>], index: usize) {
        if !std::mem::replace(&mut self.taken[index], true) {
            self.defined.extend(parts[index].definitions().map(|symbol| &*symbol.name));
            self.wanted.extend(parts[index].needs());
        }
    }

    fn resolve(&mut self, parts: &'p [Part<'p>]) {
        let mut next = 0;
        while let Some(&name) = self.wanted.get(next) {
            next += 1;
            match self.lazy.get(name) {
                _ if self.defined.contains(name) => {}
                Some(&member) => self.take(parts, member),
                None => _ = self.unresolved.insert(name),
            }
        }
        self.wanted.clear();
    }
}
