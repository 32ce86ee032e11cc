//! Describes a piece for `groups` and `run --timings`: its kernels, what holds them together, and
//! what to change.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::mem::discriminant;

use fatsaw::relink::{Join, PlannedPiece, Reason};
use fatsaw::text::{count, demangle, show};

use crate::render::shortened;

const MOST_CAUSES_SHOWN: usize = 5;
const MOST_KERNELS_SHOWN: usize = 5;
/// Kokkos's kernels have names of many lines. `groups --json` has each name whole.
const LONGEST_NAME: usize = 200;

pub fn kernels(piece: &PlannedPiece) -> Vec<String> {
    let shown = piece.kernel_names.iter().take(MOST_KERNELS_SHOWN);
    let mut lines = Vec::from_iter(
        shown.map(|name| format!("kernel    {}", shortened(&demangle(name), LONGEST_NAME))),
    );
    if piece.kernel_names.len() > lines.len() {
        lines.push(format!("kernel    and {} more", piece.kernel_names.len() - lines.len()));
    }
    lines
}

pub fn joins(piece: &PlannedPiece) -> Vec<String> {
    let line = |(join, times): (&Join, usize)| {
        let extent = match join.reason {
            Reason::CostlyCopy => String::new(),
            Reason::Unreadable => format!(", in {}", show(&join.from)),
            _ => format!(": {}, such as {}", count(times, "join"), demangle(&join.from)),
        };
        format!("held by   {}{extent}", cause(join))
    };
    let mut lines = Vec::from_iter(commonest(piece.joins.iter()).into_iter().map(line));
    if piece.by_function {
        let serial = piece.serial_instructions;
        lines.push(format!(
            "cut       by function, so about {serial} instructions stay on one core"
        ));
    }
    lines
}

/// Returns what a user can change so that an oversized piece gets smaller.
pub fn advice(piece: &PlannedPiece) -> Vec<String> {
    let is_uncut = piece.joins.iter().any(|join| join.reason == Reason::Unreadable);
    let mut changes = Vec::new();
    if is_uncut || (piece.kernels > 1 && !piece.joins.is_empty()) {
        for change in
            commonest(piece.joins.iter()).into_iter().filter_map(|(join, _)| change_for(join))
        {
            if !changes.contains(&change) {
                changes.push(change);
            }
        }
    } else if piece.kernels > 0 && !piece.by_function {
        changes.push("Most of the piece is one kernel and its callees. Split that kernel.");
    }
    if piece.copies_assertions {
        changes.push("Its kernels reach assertions, which -DNDEBUG leaves out.");
    }
    changes.into_iter().map(|change| format!("change    {change}")).collect()
}

fn change_for(join: &Join) -> Option<&'static str> {
    Some(match join.reason {
        Reason::FunctionPointer => {
            "All kernels that reach an indirect or virtual call, or take a function's address, \
             share a piece. Call directly, with a switch or a template, or keep such calls out of \
             helpers that many kernels use."
        }
        Reason::FunctionAddress | Reason::Kernel => {
            "Take the address in one kernel, and pass it to the others in a writable variable."
        }
        Reason::CostlyCopy => {
            "Every piece needs its own copy of the functions that it calls. Make these smaller, or \
             call them from fewer kernels."
        }
        // `CannotCopy` may also name an alias, for which there is no advice.
        Reason::CannotCopy if join.symbol.starts_with("llvm.global_") => {
            "All device constructors share a piece. Use constant initializers."
        }
        Reason::Undefined => "Call printf through the HIP headers.",
        Reason::Unreadable => {
            "Change that code, or relink its file apart if it shares no device symbol."
        }
        _ => return None,
    })
}

pub fn cause(join: &Join) -> String {
    let symbol = demangle(&join.symbol);
    match join.reason {
        Reason::SharedVariable => format!("the variable {symbol}"),
        Reason::FunctionPointer => format!("a call through a pointer, in or to {symbol}"),
        Reason::FunctionAddress => format!("the address of {symbol}"),
        Reason::WeakDefinition => format!("the first weak definition of {symbol}"),
        Reason::Kernel => format!("the kernel {symbol}"),
        Reason::CannotCopy => format!("{symbol}, which must be compiled once"),
        Reason::CostlyCopy => format!("{symbol}, which is too costly to copy"),
        Reason::Undefined => format!("the undefined symbol {symbol}"),
        Reason::Unreadable => format!("{symbol}, which may hide references"),
        Reason::SharedEntries => format!("the section {symbol}, which two languages share"),
        _ => format!("the use of {symbol}"),
    }
}

/// Returns one join for each of the commonest causes, with the number of joins that have this
/// cause.
pub fn commonest<'j>(joins: impl Iterator<Item = &'j Join>) -> Vec<(&'j Join, usize)> {
    let mut causes = Vec::new();
    let mut positions = HashMap::new();
    for join in joins {
        let key = (&join.symbol, discriminant(&join.reason));
        let position = *positions.entry(key).or_insert(causes.len());
        if position == causes.len() {
            causes.push((join, 0));
        }
        causes[position].1 += 1;
    }
    causes.sort_by_key(|&(_, times)| Reverse(times));
    causes.truncate(MOST_CAUSES_SHOWN);
    causes
}
