//! Phrases that the messages of many checks need.

use itertools::Itertools;

use crate::text::{demangle, listed_up_to};

/// How many names a message spells out. The fields of a finding have all of them.
const MOST_NAMED: usize = 3;

/// A verb in the form for one subject, and in the form for several.
pub(super) type VerbForms = [&'static str; 2];

pub(super) const HAS: VerbForms = ["has", "have"];
pub(super) const IS: VerbForms = ["is", "are"];
pub(super) const NEEDS: VerbForms = ["needs", "need"];

/// Returns `a`, `a and b`, or `a, b, c and 4 more`. An item that is repeated counts once.
pub(super) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    listed_up_to(MOST_NAMED, items)
}

/// Returns the [`listed`] items, followed by the form of the verb that suits their number.
pub(super) fn subject(items: impl IntoIterator<Item = impl ToString>, verb: VerbForms) -> String {
    let [one, several] = verb;
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    let verb = if items.iter().all(|item| *item == items[0]) { one } else { several };
    format!("{} {verb}", listed(items))
}

/// Like [`listed`], for symbols. Demangling is slow, so only the symbols that are shown are
/// demangled.
pub(super) fn listed_symbols(symbols: &[&[u8]]) -> String {
    let distinct = symbols.iter().unique().enumerate();
    listed(distinct.map(|(position, symbol)| {
        if position < MOST_NAMED { demangle(symbol) } else { position.to_string() }
    }))
}

/// Returns a number of bytes in a unit that people can read.
pub(super) fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}
