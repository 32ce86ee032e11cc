//! What keeps two kernels in one piece.

use crate::device_graph::Reason;

/// Why the kernels or variables `from` and `to` are in one piece.
#[derive(Clone, Copy)]
pub(crate) struct PieceJoin<'f> {
    pub reason: Reason,
    pub symbol: &'f [u8],
    pub from: &'f [u8],
    pub to: &'f [u8],
}
