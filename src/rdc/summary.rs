//! What `groups` tells its caller.

use serde::Serialize;

use crate::Kind;
use crate::device_graph::Reason;
use crate::device_link::{Piece, PiecePlan};
use crate::text::raw;

/// The objects of one fat binary that [`relink`](crate::relink::relink) would make.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct GroupSummary {
    /// Its language.
    pub kind: Kind,
    /// It has one image for each.
    pub targets: Vec<String>,
    /// The objects whose device code it holds.
    pub members: Vec<String>,
    /// Always empty: an object whose functions a group uses is one of its members.
    pub borrowed: Vec<String>,
    /// What puts its members together: one for each member but the first.
    pub joins: Vec<Join>,
    /// An estimate of its size, in instructions for one target.
    pub instructions: u64,
    /// The pieces of all its images. The JSON lists those of all groups together.
    #[serde(skip)]
    pub pieces: Vec<PlannedPiece>,
}

/// Kernels that [`relink`](crate::relink::relink) would compile together.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PlannedPiece {
    /// Its group's position in the list of [`groups`](crate::relink::groups), from 0.
    pub group: usize,
    /// The target of its image.
    pub target: String,
    /// How many kernels it has.
    pub kernels: usize,
    /// An estimate of its size, with the functions that it copies.
    pub instructions: u64,
    /// The part of that estimate which must run on one core.
    pub serial_instructions: u64,
    /// What keeps it from being cut into smaller pieces.
    pub joins: Vec<Join>,
    /// The symbols of its kernels that are bitcode, not demangled.
    pub kernel_names: Vec<String>,
    /// Whether it is to be cut between its functions after it is optimised.
    pub by_function: bool,
    /// Whether it is oversized by copies, and has assertions that `-DNDEBUG` would remove.
    #[doc(hidden)]
    #[serde(skip)]
    pub copies_assertions: bool,
}

impl PlannedPiece {
    pub(crate) fn of<'f>(
        plan: &PiecePlan<'f>,
        piece: &Piece<'f>,
        group: usize,
        target: String,
    ) -> Self {
        let joins = piece.ties.iter().map(|tie| Join {
            symbol: raw(tie.symbol),
            reason: tie.reason,
            from: raw(tie.from),
            to: raw(tie.to),
        });
        let has_costly_copy = piece.ties.iter().any(|tie| tie.reason == Reason::CostlyCopy);
        Self {
            group,
            target,
            kernels: piece.kernels,
            instructions: piece.cost,
            serial_instructions: piece.serial_cost,
            joins: joins.collect(),
            kernel_names: plan.kernels_of(piece).into_iter().map(raw).collect(),
            by_function: piece.by_function.is_some(),
            copies_assertions: has_costly_copy && plan.has_assertions(piece),
        }
    }
}

/// Why two objects are in one image, or two kernels in one piece.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Join {
    /// The symbol behind it, not demangled.
    pub symbol: String,
    /// The rule that applies.
    pub reason: Reason,
    /// The member that needs the other. In a piece, the symbol of a kernel or a variable.
    pub from: String,
    /// The other.
    pub to: String,
}
