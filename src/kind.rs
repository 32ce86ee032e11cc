//! The languages of device code, and what containers call them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::bail;
use crate::{Error, Result};

/// The language that device code was written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// HIP.
    Hip,
    /// CUDA.
    Cuda,
    /// OpenMP target offload.
    OpenMp,
    /// SYCL.
    Sycl,
    /// The container names no language.
    None,
}

/// From `OffloadKind` in LLVM's `OffloadBinary.h`. The value for HIP changed when the kinds became
/// bit flags.
const OFK_OPENMP: u16 = 1;
const OFK_CUDA: u16 = 2;
const OFK_HIP_UP_TO_LLVM_19: u16 = 3;
const OFK_HIP: u16 = 4;
const OFK_SYCL: u16 = 8;

impl Kind {
    /// The name that JSON output uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hip => "hip",
            Self::Cuda => "cuda",
            Self::OpenMp => "openmp",
            Self::Sycl => "sycl",
            Self::None => "none",
        }
    }

    pub(crate) fn of_bundle_id(kind: &str) -> Self {
        if matches!(kind, "hipv4" | "hcc") { Self::Hip } else { kind.parse().unwrap_or(Self::None) }
    }

    pub(crate) fn of_offload_binary(kind: u16) -> Self {
        match kind {
            OFK_OPENMP => Self::OpenMp,
            OFK_CUDA => Self::Cuda,
            OFK_HIP_UP_TO_LLVM_19 | OFK_HIP => Self::Hip,
            OFK_SYCL => Self::Sycl,
            _ => Self::None,
        }
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match [Self::Hip, Self::Cuda, Self::OpenMp, Self::Sycl, Self::None]
            .into_iter()
            .find(|kind| kind.name() == name)
        {
            Some(kind) => Ok(kind),
            None => bail!("the kinds are hip, cuda, openmp, sycl and none"),
        }
    }
}
