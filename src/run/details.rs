//! Where the time of a link went.

use std::collections::HashSet;
use std::path::Path;

use crate::device_link::{DeviceLinkOutput, PiecePlan};
use crate::format::device_elf;
use crate::format::elf::Elf;
use crate::rdc::PlannedPiece;
use crate::text::show_path;

const SLOWEST_PIECES_SHOWN: usize = 3;

/// What `--timings` shows of a link, besides its phases.
pub struct LinkDetails {
    /// The link's output and its GPU.
    pub title: String,
    /// The slowest pieces that were compiled, each with its seconds.
    pub slowest: Vec<(f64, PlannedPiece)>,
}

impl LinkDetails {
    pub(super) fn of(plan: &PiecePlan<'_>, image: &DeviceLinkOutput, output: &Path) -> Self {
        let target =
            Elf::parse(&image.data).map(|elf| device_elf::target(&elf)).unwrap_or_default();
        let outcomes = image.pieces.iter().map(|outcome| (outcome, &plan.pieces[outcome.planned]));
        let mut compiled = Vec::from_iter(outcomes.filter(|(outcome, _)| !outcome.cached));
        compiled.sort_by(|(a, _), (b, _)| b.seconds.total_cmp(&a.seconds));
        // The slowest job stands for a piece that is cut by function.
        let mut shown = HashSet::new();
        compiled.retain(|(outcome, _)| shown.insert(outcome.planned));
        compiled.truncate(SLOWEST_PIECES_SHOWN);

        let described = |piece| PlannedPiece::of(plan, piece, 0, target.clone());
        let slowest =
            compiled.into_iter().map(|(outcome, piece)| (outcome.seconds, described(piece)));
        let title = format!("{} for {target}", show_path(output.file_name().unwrap_or_default()));
        Self { slowest: slowest.collect(), title }
    }
}
