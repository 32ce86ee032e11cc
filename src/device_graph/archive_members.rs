//! Which archive members lld takes into a link, and in which order.
//!
//! lld takes a member when a symbol that it defines is needed and not defined yet, whether the
//! reference comes before the archive or after it. lld reads that member at once, before the rest
//! of the file that needed it. The order decides between weak definitions. GNU ld and gold differ
//! in that they forget an archive once they are past it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::format::bitcode::LinkerSymbol;

pub(crate) struct LinkCandidate<'a> {
    /// The candidate is an archive member that is linked only if needed.
    pub is_lazy: bool,
    /// From this candidate on, the linker takes no more members from the archives before it.
    pub ends_earlier_archives: bool,
    /// The candidate's symbols. A link line may name one archive many times, and those mentions
    /// share this list.
    pub symbols: Arc<[LinkerSymbol<'a>]>,
}

impl<'a> LinkCandidate<'a> {
    pub fn new(is_lazy: bool, symbols: impl Into<Arc<[LinkerSymbol<'a>]>>) -> Self {
        Self { is_lazy, ends_earlier_archives: false, symbols: symbols.into() }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum SymbolState {
    Defined,
    Needed,
    /// The lazy member at this position defines the symbol.
    Offered(usize),
}

struct Resolver<'c, 'a> {
    candidates: &'c [LinkCandidate<'a>],
    states: HashMap<&'a [u8], SymbolState>,
    is_taken: Vec<bool>,
    order: Vec<usize>,
    /// The members before this position are forgotten.
    first_at_hand: usize,
}

pub(crate) struct Taken<'a> {
    /// The positions of the candidates that are linked, in the order of the link.
    pub order: Vec<usize>,
    /// The symbols that only members which are not linked define.
    pub passed_over: Vec<&'a [u8]>,
}

pub(crate) fn taken<'a>(candidates: &[LinkCandidate<'a>]) -> Taken<'a> {
    let is_taken = vec![false; candidates.len()];
    let mut resolver = Resolver {
        candidates,
        states: HashMap::new(),
        is_taken,
        order: Vec::new(),
        first_at_hand: 0,
    };
    for (position, candidate) in candidates.iter().enumerate() {
        if candidate.ends_earlier_archives {
            resolver.first_at_hand = position;
        }
        if !candidate.is_lazy || resolver.offer(position) {
            resolver.take(position);
        }
    }

    let passed_over =
        resolver.states.iter().filter(|(_, state)| matches!(state, SymbolState::Offered(_)));
    Taken { passed_over: passed_over.map(|(&name, _)| name).collect(), order: resolver.order }
}

impl<'a> Resolver<'_, 'a> {
    /// Returns the state of `name`, which becomes `new` if the name is unknown or forgotten.
    fn state_or(&mut self, name: &'a [u8], new: SymbolState) -> SymbolState {
        let state = self.states.entry(name).or_insert(new);
        if matches!(*state, SymbolState::Offered(member) if member < self.first_at_hand) {
            *state = new;
        }
        *state
    }

    /// Notes what a lazy member defines. Returns whether the link needs the member already.
    fn offer(&mut self, position: usize) -> bool {
        for symbol in self.candidates[position].symbols.iter().filter(|symbol| symbol.defined) {
            if self.state_or(symbol.name, SymbolState::Offered(position)) == SymbolState::Needed {
                return true;
            }
        }
        false
    }

    /// Takes a file, and the members that it needs. There is no recursion, as chains can be long.
    fn take(&mut self, position: usize) {
        let candidates = self.candidates;
        self.define(position);
        let mut open = vec![candidates[position].symbols.iter()];
        while let Some(symbols) = open.last_mut() {
            // A weak reference takes no member.
            let Some(reference) = symbols.find(|symbol| !symbol.defined && !symbol.weak) else {
                open.pop();
                continue;
            };
            if let SymbolState::Offered(member) = self.state_or(reference.name, SymbolState::Needed)
                && !self.is_taken[member]
            {
                self.define(member);
                open.push(candidates[member].symbols.iter());
            }
        }
    }

    fn define(&mut self, position: usize) {
        self.is_taken[position] = true;
        self.order.push(position);
        for symbol in self.candidates[position].symbols.iter().filter(|symbol| symbol.defined) {
            self.states.insert(symbol.name, SymbolState::Defined);
        }
    }
}
