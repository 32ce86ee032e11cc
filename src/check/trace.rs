//! `explain --symbol`: who defines a symbol and who needs it, in host and device code.

// These items serve only the binary, and `docs/checks.md` describes their fields as JSON.
#![allow(missing_docs)]

use std::ffi::OsString;

use itertools::Itertools;
use serde::Serialize;

use super::Options;
use super::explain::with_model;
use super::model::symbol_index::{IndexedSymbol, Occurrence, SymbolIndex, stem};
use crate::edit::Wildcard;
use crate::format::binding::Binding;
use crate::text::raw;
use crate::{Error, Image, Result};

#[derive(Default, Serialize)]
pub struct Trace {
    pub symbols: Vec<TracedSymbol>,
    /// The patterns that match no symbol.
    pub unmatched: Vec<String>,
    pub notes: Vec<String>,
    #[serde(serialize_with = "super::report::as_texts")]
    pub unreadable: Vec<Error>,
}

#[derive(Serialize)]
pub struct TracedSymbol {
    pub name: String,
    pub demangled: String,
    pub places: Vec<TracedPlace>,
}

#[derive(Serialize, Clone, PartialEq, Eq, Hash)]
pub struct TracedPlace {
    pub file: String,
    pub member: Option<String>,
    /// The target of the image, or `None` for host code.
    pub target: Option<String>,
    pub role: &'static str,
    pub binding: &'static str,
    pub form: &'static str,
    pub taken: bool,
}

/// Finds the symbols that match `patterns` in the inputs that [`explain`](super::explain) would
/// read.
pub fn trace(arguments: &[OsString], log: Option<&[u8]>, patterns: &[String]) -> Result<Trace> {
    with_model(arguments, log, &Options::default(), |model, notes| {
        let index = model.links[0].symbol_index();
        let mut trace = Trace { notes, unreadable: model.unreadable.to_vec(), ..Trace::default() };
        let mut symbols = Vec::new();
        for pattern in patterns {
            let matching = matching(index, pattern.trim())?;
            trace.unmatched.extend(matching.is_empty().then(|| pattern.clone()));
            symbols.extend(matching);
        }
        let has_found_all = trace.unmatched.is_empty();
        trace.notes.extend(index.extent.iter().skip(has_found_all.into()).cloned());
        for symbol in symbols.into_iter().unique_by(|symbol| &symbol.name) {
            let places = symbol.occurrences.iter().map(place).unique().collect();
            let demangled = symbol.demangled.clone();
            trace.symbols.push(TracedSymbol { name: raw(&symbol.name), demangled, places });
        }
        Ok(trace)
    })
}

/// Returns the symbols that match `pattern`. The `*` in `f(int*)` is no wildcard, so a whole
/// signature that exists matches only itself.
fn matching<'i, 'p>(
    index: &'i SymbolIndex<'p>,
    pattern: &str,
) -> Result<Vec<&'i IndexedSymbol<'p>>> {
    let mut symbols = Vec::from_iter(index.spelled(pattern));
    if symbols.is_empty() || !pattern.contains('(') {
        let wildcard = Wildcard::new(pattern.as_bytes())?;
        symbols.extend(index.symbols.iter().filter(|it| {
            let stem = stem(&it.demangled);
            let names = [&it.name, it.demangled.as_bytes(), stem.as_bytes()];
            let is_before_parameters =
                format!(" {}", it.demangled).contains(&format!(" {pattern}("));
            is_before_parameters || names.iter().any(|name| wildcard.matches(name))
        }));
    }
    Ok(if symbols.is_empty() { index.logged_as(pattern) } else { symbols })
}

fn place(at: &Occurrence<'_>) -> TracedPlace {
    let (file, member) = at.part.member.json_names();
    let binding = match at.binding {
        _ if at.is_hidden => "hidden",
        Binding::Local => "local",
        Binding::Weak => "weak",
        Binding::Strong | Binding::Undefined => "global",
    };
    let form = match at.image {
        _ if at.is_linked => "linked",
        Some(image) => image.format.name(),
        None if at.part.has_lto_code() => "bitcode",
        None => "object",
    };
    let role = if at.binding == Binding::Undefined { "needs" } else { "defines" };
    TracedPlace {
        file,
        member,
        target: at.image.map(Image::target_name),
        role,
        binding,
        form,
        taken: at.is_taken,
    }
}
