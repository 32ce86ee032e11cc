//! Performs the link of one lld command line in pieces.

use std::sync::Arc;
use std::time::Instant;

use super::details::LinkDetails;
use super::link_line::LinkLine;
use super::modules::{self, LinkedModule};
use super::outcome::{Decline, FinishedLink, LinkOutcome, LinkStats};
use super::settings::RunSettings;
use crate::device_link::{
    self, DeviceLinkOutput, Event, Executor, Fallback, ImageLink, LinkFailure, PiecePlan,
};
use crate::device_link::{Cutting, LinkRequest, WholeLink, timed};
use crate::error::error;
use crate::text::show_path;
use crate::toolchain::Tool;

/// From this version on, a compile without rdc gives lld bitcode too.
const LLD_COMPILES_ALL_SINCE: u32 = 23;
/// A link of a single module, which may be such a compile, is cut only if it would fill this many
/// pieces.
const FEWEST_PIECES_OF_ONE_MODULE: u64 = 10;

pub(super) type Notify<'n> = &'n (dyn Fn(Event<'_>) + Sync);

pub(super) struct PieceLinker<'l> {
    pub lld: Arc<Tool>,
    pub settings: &'l RunSettings,
    pub notify: Notify<'l>,
    /// When the stand-in began with the link.
    pub start: Instant,
    /// Whether lld's link in one go is as good as the compiler's own. It is not for a module that a
    /// wrapper has merged, whose unused runtime functions lld would drop too early.
    pub can_link_whole: bool,
}

impl PieceLinker<'_> {
    /// Makes the image in memory, without writing the output file.
    pub fn link(&self, line: &LinkLine) -> Result<FinishedLink, LinkOutcome> {
        let Self { settings, notify, .. } = *self;
        let inputs = modules::open(line)?;
        let modules =
            timed(notify, "read device code", || modules::modules_of(line, &inputs, &self.lld))?;

        let facts = Vec::from_iter(modules.iter().map(|module| &module.facts));
        let cutting =
            Cutting { piece_size: settings.piece_size, function_pieces: settings.function_pieces };
        let plan = timed(notify, "plan pieces", || PiecePlan::new(&facts, Some(cutting)));
        check_plan(line, &modules, &plan, settings.piece_size)?;
        if !self.can_link_whole && !plan.is_sliced() {
            return Err(Decline::Uncuttable.into());
        }

        let image =
            self.make_image(line, &modules, &plan).map_err(|failure| match failure.verdict {
                Some(refusal) if !settings.compare => LinkOutcome::Refused(refusal),
                _ => LinkOutcome::Failed(failure.error),
            })?;
        notify(Event::Timing { phase: "longest chain of jobs", seconds: image.longest_chain });
        let stats = LinkStats {
            pieces: image.pieces.len(),
            cached: image.pieces.iter().filter(|piece| piece.cached).count(),
            seconds: self.start.elapsed().as_secs_f64(),
        };
        let details = LinkDetails::of(&plan, &image, &line.output);
        Ok(FinishedLink {
            stats,
            details,
            image: image.data,
            output: line.output.clone(),
            status: None,
        })
    }

    fn make_image(
        &self,
        line: &LinkLine,
        modules: &[LinkedModule<'_>],
        plan: &PiecePlan<'_>,
    ) -> Result<DeviceLinkOutput, LinkFailure> {
        let modules = modules.iter().map(|module| device_link::InputModule {
            // Clang's temporary files have random names, which must not get into the cache key.
            stem: b"module",
            extension: "bc",
            label: &module.label,
            data: module.data,
            is_thin: module.facts.is_thin,
            has_debug_info: module.facts.has_debug_info,
        });
        let request = LinkRequest {
            subject: show_path(line.output.file_name().unwrap_or_default()),
            lld: self.lld.clone(),
            options: line.options.clone(),
            modules: modules.collect(),
            trailing: vec!["--threads=1".into()],
        };

        let whole = WholeLink {
            recipe: request.whole()?,
            kernels: plan.pieces.iter().map(|piece| piece.kernels).sum(),
            instructions: plan.whole_cost,
            is_suspect: false,
            explain: Box::new(|error| error),
        };
        let link = ImageLink::as_planned(whole, request, plan);
        let executor = Executor::new(self.settings.for_executor(), self.notify)?;
        let image = device_link::link_all(&executor, &[link], Fallback::None)?.pop();
        Ok(image.ok_or_else(|| error!("no image was made"))?)
    }
}

fn check_plan(
    line: &LinkLine,
    modules: &[LinkedModule<'_>],
    plan: &PiecePlan<'_>,
    piece_size: u64,
) -> Result<(), Decline> {
    if plan.has_duplicates() {
        return Err(Decline::DuplicateSymbols);
    }
    if plan.has_outside_host_references() {
        return Err(Decline::OutsideHostReferences);
    }
    if may_be_compile_without_rdc(modules)
        && plan.whole_cost < piece_size.saturating_mul(FEWEST_PIECES_OF_ONE_MODULE)
    {
        return Err(Decline::OneSmallModule);
    }
    // With its own partitions, lld is faster on such a link than a single piece.
    let has_partitions = line.options.iter().any(|it| device_link::is_partitions_option(it));
    if has_partitions
        && matches!(&plan.pieces[..], [piece] if piece.by_function.is_none())
        && plan.whole_cost > piece_size.max(device_link::DEFAULT_PIECE_SIZE)
    {
        return Err(Decline::Uncuttable);
    }
    Ok(())
}

fn may_be_compile_without_rdc(modules: &[LinkedModule<'_>]) -> bool {
    let [module] = modules else { return false };
    !module.facts.is_openmp() && module.facts.major_version() >= Some(LLD_COMPILES_ALL_SINCE)
}
