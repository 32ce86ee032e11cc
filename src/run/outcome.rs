//! The outcomes of a device link in a stand-in.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use super::details::LinkDetails;
use crate::Error;
use crate::device_link::Refusal;

/// What a stand-in has done about a device link.
pub enum LinkOutcome {
    /// The output is written.
    Linked(Box<FinishedLink>),
    /// The real linker has to run. This is expected, so the summary only counts it.
    Declined(Decline),
    /// The real linker has to run, and the user always sees this cause.
    Failed(Error),
    /// lld has refused one piece for a reason that holds for the whole link too.
    Refused(Refusal),
}

/// A link that fatsaw has done.
pub struct FinishedLink {
    /// What the summary counts.
    pub stats: LinkStats,
    /// What `--timings` shows.
    pub details: LinkDetails,
    pub(super) image: Vec<u8>,
    /// The file that the real program would write.
    pub(super) output: PathBuf,
    /// How the wrapper has ended, if the link went through one.
    pub status: Option<ExitStatus>,
}

/// The figures of a link that fatsaw has done.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct LinkStats {
    /// How many pieces the link had.
    pub pieces: usize,
    /// How many of those pieces came from the cache.
    pub cached: usize,
    /// The link's wall time.
    pub seconds: f64,
}

/// Why a device link is left to the real linker.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Decline {
    /// A link in pieces does not support this option.
    UnknownOption(String),
    /// The line lacks `-shared`, `-o` or the value of an option.
    IncompleteLine,
    /// An input is a pipe, a linker script, or is absent.
    OtherInput,
    /// An input is compiled already.
    NativeObjects,
    /// An archive or a module is damaged, or of an unknown form.
    UnreadableInput,
    /// Whether lld takes an archive member depends on its list of library calls.
    LibraryCallMember,
    /// No input has a module.
    NoDeviceCode,
    /// No folder of `-L` has a library that `-l` names.
    AbsentLibrary,
    /// The linker wrapper compiles the bitcode itself, and cannot be given a finished image.
    OldWrapper,
    /// A wrapper that compiles bitcode itself takes a finished image only for one GPU and one
    /// language.
    SeveralImagesInWrapper,
    /// A wrapper that compiles bitcode itself would leave `xnack` and `sramecc` out of a finished
    /// image's label.
    FeaturesInWrapper,
    /// The modules differ in triple or code object version, which a single link would refuse.
    MixedTargets,
    /// A symbol has two strong definitions, which a single link would refuse.
    DuplicateSymbols,
    /// Host code refers to an undefined kernel or variable, and only the linker can tell whether
    /// that is an error.
    OutsideHostReferences,
    /// The code cannot be cut, and lld's own partitions, or a wrapper's own link, are faster than a
    /// single piece.
    Uncuttable,
    /// Starting lld for each piece would cost a compile without rdc more than it saves.
    OneSmallModule,
}

impl LinkStats {
    /// Whether fatsaw can have saved time. A single piece that the cache lacked takes as long as
    /// the linker's own link.
    pub fn is_faster(&self) -> bool {
        self.pieces > 1 || self.cached > 0
    }
}

impl From<Decline> for LinkOutcome {
    fn from(decline: Decline) -> Self {
        Self::Declined(decline)
    }
}

impl From<Error> for LinkOutcome {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The text completes "a link with".
impl fmt::Display for Decline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownOption(option) => return write!(f, "the option {option}"),
            Self::IncompleteLine => "no -shared or no -o",
            Self::OtherInput => "an input that is no object or archive",
            Self::NativeObjects => "native objects (from code without -fgpu-rdc)",
            Self::UnreadableInput => "an input that fatsaw cannot read",
            Self::LibraryCallMember => "an archive that defines functions of the C library",
            Self::NoDeviceCode => "no device code",
            Self::AbsentLibrary => "a library that was not found",
            Self::OldWrapper => "a linker wrapper that lacks --override-image, as up to clang 18",
            Self::SeveralImagesInWrapper => {
                "several targets or languages in clang 19's linker wrapper"
            }
            Self::FeaturesInWrapper => "xnack or sramecc in clang 19's linker wrapper",
            Self::MixedTargets => "mixed triples or code object versions",
            Self::DuplicateSymbols => "duplicate symbols",
            Self::OutsideHostReferences => {
                "host code that refers to undefined kernels or variables"
            }
            Self::Uncuttable => "code that cannot be cut into pieces",
            Self::OneSmallModule => "one small module",
        })
    }
}
