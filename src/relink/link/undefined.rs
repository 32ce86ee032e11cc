//! Explains a device link that has failed for undefined symbols.

use crate::Error;
use crate::error::error;
use crate::rdc::group::UndefinedUse;
use crate::text::{demangle, show};

/// How many undefined symbols one message lists.
pub(in crate::relink) const MOST_UNDEFINED_SHOWN: usize = 10;

/// Replaces the linker's `error`, if it is about undefined symbols, with an error that names the
/// members that need them. The bitcode has that information, which the linker loses in link-time
/// optimisation.
pub(super) fn explain(error: Error, purpose: &str, undefined: &[UndefinedUse<'_>]) -> Error {
    let message = error.to_string();
    let complaints: Vec<&str> =
        message.lines().filter(|line| line.to_lowercase().contains("undefined")).collect();
    if complaints.is_empty() || undefined.is_empty() {
        return error;
    }

    let named = undefined.iter().filter(|used| is_named_in(&complaints, used.symbol));
    let mut shown = Vec::from_iter(named.take(MOST_UNDEFINED_SHOWN));
    // The linker's demangler may spell a name differently from ours, so any use may be the cause.
    if shown.is_empty() {
        shown.extend(undefined.iter().take(MOST_UNDEFINED_SHOWN));
    }

    let mut lines = String::new();
    for UndefinedUse { symbol, user } in shown {
        let symbol = demangle(symbol);
        lines += &format!("\n  {user} needs the device symbol {symbol}, which no input defines");
    }
    error!(
        "{purpose} has undefined symbols:{lines}\nDevice code can only use what is relinked with \
         it: add the object or library that defines it."
    )
}

fn is_named_in(complaints: &[&str], symbol: &[u8]) -> bool {
    let demangled = demangle(symbol);
    let mangled = show(symbol);
    complaints.iter().any(|line| line.ends_with(&demangled) || line.contains(&mangled))
}
