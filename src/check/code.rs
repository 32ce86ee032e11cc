//! The names of the checks. Users put them in `--allow` and in scripts, so none may change.

use std::str::FromStr;

use serde::Serialize;

use crate::error::error;
use crate::{Error, Result};

/// When a check runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    Always,
    OnRequest,
    /// It needs the whole of a link, which only `explain` has.
    Link,
}

macro_rules! codes {
    ($($variant:ident $name:literal $occasion:ident $summary:literal,)*) => {
        /// What a finding is about. Each has a section in `docs/checks.md`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(into = "&str")]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $summary] $variant,)*
        }

        impl Code {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its stable name, such as `shared-handle`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(super) fn occasion(self) -> Occasion {
                match self {
                    $(Self::$variant => Occasion::$occasion,)*
                }
            }
        }
    };
}

codes! {
    DamagedContainer "damaged-container" Always "A container or an image cannot be read.",
    WrongImage "wrong-image" Always "An image is not what its id says.",
    ReaderMismatch "reader-mismatch" Always "A second ELF reader sees something else.",
    StaleIndex "stale-index" Always "An archive's index does not match its members.",
    OldCompression "old-compression" Always "A compressed bundle has version 1.",
    DuplicateFatBinary "duplicate-fat-binary" Always "Two device links gave their fat binaries one name.",
    DuplicateEntry "duplicate-entry" Always "Two device links define the same dummy entry.",
    DuplicateCuid "duplicate-cuid" Link "Two objects have one compilation id.",
    SharedHandle "shared-handle" Always "One handle serves two fat binaries.",
    SharedEntries "shared-entries" Always "Two fat binaries register one entry section.",
    SharedModule "shared-module" Always "One nvcc object is in two device links.",
    UnsealedImage "unsealed-image" Always "An offload link takes a finished image for an input.",
    StaleDeviceCode "stale-device-code" Always "Device code that is linked already would be linked again.",
    MergedDeviceCode "merged-device-code" Link "The compiler's device link cannot read what `ld -r` has joined.",
    MixedDrivers "mixed-drivers" Always "No one device link registers all these objects.",
    UnevenTargets "uneven-targets" Always "An rdc object lacks a target that others have.",
    DuplicateDeviceSymbol "duplicate-device-symbol" Link "Two objects define one device symbol.",
    SealedDeviceSymbol "sealed-device-symbol" Link "Device code needs a symbol of a finished image.",
    UndefinedDeviceSymbol "undefined-device-symbol" Link "Device code needs a symbol that nothing defines.",
    NeedsDeviceLink "needs-device-link" Always "An rdc object is in a plain host link.",
    FatBinaryName "fat-binary-name" Always "A wrapper defines a fat binary under another name than its objects want.",
    EntryWithoutImage "entry-without-image" Always "Kernels or variables have no image to be registered with.",
    MissingKernel "missing-kernel" Always "An image lacks a kernel or variable that the host registers.",
    SplitVariable "split-variable" Always "One device variable has a copy in each of two images.",
    DuplicateSymbol "duplicate-symbol" Link "Two objects define one ordinary host symbol.",
    UndefinedSymbol "undefined-symbol" Link "The linker finds no definition of an ordinary host symbol.",
    RelocationOverflow "relocation-overflow" Link "Fat binaries push the link past the reach of its relocations.",
    MissingTarget "missing-target" OnRequest "A required GPU can load nothing from a fat binary.",
    ForbiddenTarget "forbidden-target" OnRequest "There is code for a forbidden target.",
    UnlinkedCode "unlinked-code" OnRequest "There is relocatable device code.",
    TooLarge "too-large" OnRequest "A file has too many bytes of device code.",
    UnexpectedImages "unexpected-images" OnRequest "The images differ from a saved list.",
    SealedOverride "sealed-override" Link "Device code overrides a weak function of a finished image.",
    SealedIndirectCall "sealed-indirect-call" Link "Device code may pass a function to a finished image.",
}

impl From<Code> for &str {
    fn from(code: Code) -> Self {
        code.name()
    }
}

impl FromStr for Code {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = || Self::ALL.iter().map(|code| code.name()).collect::<Vec<_>>().join(", ");
        Self::ALL
            .iter()
            .copied()
            .find(|code| code.name() == name)
            .ok_or_else(|| error!("the codes are {}", names()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_section_for_each_code_and_for_no_other() {
        let manual = include_str!("../../docs/checks.md");
        let sections: Vec<&str> =
            manual.lines().filter_map(|line| line.strip_prefix("### ")).collect();
        assert_eq!(sections, Code::ALL.iter().map(|code| code.name()).collect::<Vec<_>>());
    }
}
