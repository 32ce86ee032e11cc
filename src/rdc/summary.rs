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
    /// The group's language.
    pub kind: Kind,
    /// The group's targets, each of which gets one image.
    pub targets: Vec<String>,
    /// The objects whose device code the group holds.
    pub members: Vec<String>,
    /// Always empty: an object whose functions a group uses is one of its members.
    pub borrowed: Vec<String>,
    /// Why the members are together: one join for each member but the first.
    pub joins: Vec<Join>,
    /// An estimate of the group's size, in instructions for one target.
    pub instructions: u64,
    /// The pieces of all images of the group. The JSON lists those of all groups together.
    #[serde(skip)]
    pub pieces: Vec<PlannedPiece>,
}

/// Kernels that [`relink`](crate::relink::relink) would compile together.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PlannedPiece {
    /// The position of the piece's group in the list of [`groups`](crate::relink::groups), from 0.
    pub group: usize,
    /// The target of the piece's image.
    pub target: String,
    /// How many kernels the piece has.
    pub kernels: usize,
    /// An estimate of the piece's size, with the functions that it copies.
    pub instructions: u64,
    /// The share of `instructions` that must run on one core.
    pub serial_instructions: u64,
    /// What keeps the piece from being cut into smaller pieces.
    pub joins: Vec<Join>,
    /// The symbols of the piece's kernels that are bitcode, not demangled.
    pub kernel_names: Vec<String>,
    /// Whether the piece is to be cut between its functions after it is optimised.
    pub by_function: bool,
    /// Whether the piece is oversized because a cut would copy too much code, and has assertions
    /// that `-DNDEBUG` would remove.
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
    /// The symbol that causes the join, not demangled.
    pub symbol: String,
    /// The rule that applies.
    pub reason: Reason,
    /// The member that needs `to`. In a piece, the symbol of a kernel or a variable.
    pub from: String,
    /// The member that `from` needs. In a piece, the symbol of a kernel or a variable.
    pub to: String,
}
