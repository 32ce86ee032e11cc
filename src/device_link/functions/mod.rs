//! Function pieces, for a large piece that cannot be cut between its kernels.
//!
//! lld optimises such a piece as a whole, which also lays out its LDS. The result is cut between
//! functions, whose code is generated in parallel. A kernel then calls into other pieces, whose
//! register and stack needs LLVM does not know, so fatsaw writes those needs into the kernel
//! descriptor.
//!
//! The needs are the most VGPRs, AGPRs and SGPRs that the kernel reaches, the `accum_offset` that
//! follows from them, and the deepest stack along a chain of calls. An indirect call reaches every
//! function whose address is taken. Only an indirect call, recursion or a dynamic `alloca` sets the
//! flag for a dynamic stack.

mod calls;
mod cut;
mod plan;
mod probe;
#[cfg(test)]
mod tests;

pub(super) use self::cut::FunctionCut;
use crate::format::bitcode::ModuleFacts;
use crate::format::kernel_needs::RegisterFile;

/// lld 16 gives wrong addresses to dynamic LDS in a module that was optimised before.
const OLDEST_LLVM: u32 = 17;
/// Before this version, a kernel has no flag for a stack of unknown size.
const OLDEST_CODE_OBJECT_VERSION: u64 = 5;
/// Function pieces cost more runs of lld. So they are used only if the code outside the largest
/// function would fill this many pieces.
const FEWEST_PIECES_GAINED: u64 = 3;
/// Starting lld costs about as much as this many instructions.
const SMALLEST_USEFUL_PIECE: u64 = 500;

/// When a piece is cut between its functions too.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FunctionPieces {
    /// Where a piece stays far above the piece size.
    #[default]
    Auto,
    /// Wherever such a cut is safe.
    Always,
    /// Each piece holds all that its kernels call.
    Never,
}

impl FunctionPieces {
    /// Whether a piece of this `cost` is cut by function. `gain` gives the cost of the piece
    /// without its largest function or kernel.
    pub(super) fn applies(self, piece_size: u64, cost: u64, gain: impl FnOnce() -> u64) -> bool {
        let least = piece_size.max(SMALLEST_USEFUL_PIECE).saturating_mul(FEWEST_PIECES_GAINED);
        self == Self::Always || (self == Self::Auto && cost >= least && gain() >= least)
    }
}

/// Returns the register file of the processor, if function pieces are known to be right for
/// `modules`.
pub(super) fn supported_registers(modules: &[&ModuleFacts<'_>]) -> Option<RegisterFile> {
    let versions = modules.iter().filter_map(|module| module.code_object_version());
    let is_supported = versions.min() >= Some(OLDEST_CODE_OBJECT_VERSION)
        && modules.iter().map(|module| module.major_version()).max().flatten() >= Some(OLDEST_LLVM)
        && !modules.iter().any(|module| module.is_openmp());
    let processors = modules.iter().filter_map(|module| module.processor.split(':').next());
    let mut files = processors.filter(|name| !name.is_empty()).map(RegisterFile::of);
    let first = files.next()??;
    (is_supported && files.all(|file| file == Some(first))).then_some(first)
}
