//! The containers of all vendors, and what callers ask about them.

use serde::{Deserialize, Serialize};

/// What wraps an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Container {
    /// A section of its own in an rdc object of clang's old driver.
    BundleSection,
    /// A clang offload bundle.
    Bundle,
    /// A compressed clang offload bundle.
    CompressedBundle,
    /// LLVM's OffloadBinary.
    OffloadBinary,
    /// NVIDIA's fatbin.
    NvFatbin,
    /// Nothing: the file is the image.
    Bare,
}

/// The compiler driver that writes a container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Producer {
    OldDriver,
    NewDriver,
    Nvcc,
    Unknown,
}

impl Container {
    pub(crate) fn producer(self) -> Producer {
        match self {
            Self::BundleSection | Self::Bundle | Self::CompressedBundle => Producer::OldDriver,
            Self::OffloadBinary => Producer::NewDriver,
            Self::NvFatbin => Producer::Nvcc,
            Self::Bare => Producer::Unknown,
        }
    }

    pub(crate) fn is_of_old_driver(self) -> bool {
        self.producer() == Producer::OldDriver
    }

    pub(crate) fn is_of_new_driver(self) -> bool {
        self.producer() == Producer::NewDriver
    }

    pub(crate) fn is_of_nvcc(self) -> bool {
        self.producer() == Producer::Nvcc
    }

    pub(crate) fn holds_one_image(self) -> bool {
        matches!(self, Self::BundleSection | Self::OffloadBinary)
    }

    pub(crate) fn header_decides_format(self) -> bool {
        self == Self::NvFatbin
    }
}
