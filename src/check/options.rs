//! What a caller asks of the checks.

use std::path::PathBuf;

use super::Code;
use crate::target::PresentTargets;
use crate::{Image, Result, Runtime, Selection, Target};

/// What to check beyond what is always checked. The default asks for nothing.
///
/// A request that cannot be checked for some input is an error.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The GPUs that must find something to load in each fat binary.
    pub required_targets: Vec<Target>,
    /// The targets for which there must be no code.
    pub forbidden_targets: Vec<Target>,
    /// The releases that must be able to load the code of the required targets, or of all targets
    /// if none is required.
    pub required_runtimes: Vec<Runtime>,
    /// Whether relocatable device code is an error.
    pub no_rdc: bool,
    /// The most bytes of device code that one file may have, as they are stored.
    pub max_size: Option<u64>,
    /// The output of an earlier `fatsaw list --json`, which the images must match.
    pub expected: Option<PathBuf>,
    /// The codes whose findings do not count.
    pub allowed: Vec<Code>,
    /// Whether each file stands alone. Otherwise the objects and archives are taken for the inputs
    /// of one link, and all files for parts of one process.
    pub separately: bool,
    /// The images that are looked into and that the requests are about.
    pub selection: Selection,
    /// Whether a skipped check whose code is not allowed is listed in
    /// [`Report::denied`](super::Report::denied).
    pub deny_skipped: bool,
    /// Runs the checks in an order that this seed decides. The tests use the seed to show that the
    /// order does not matter.
    #[doc(hidden)]
    pub shuffle_seed: Option<u64>,
}

impl Options {
    pub(super) fn check_target_names<'i>(
        &self,
        images: impl Iterator<Item = &'i Image>,
    ) -> Result<()> {
        let present = PresentTargets::of(images.map(Image::offer));
        let named = [&self.required_targets, &self.forbidden_targets, &self.selection.targets];
        named.into_iter().flatten().try_for_each(|target| present.check_spelling(target))
    }
}
