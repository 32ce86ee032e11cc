//! The table of checks. A check is one file, and one row here.
//!
//! A check reads the model and returns a verdict. It sees no other check's findings, so the checks
//! can run in any order. Users put their names in `--allow` and in scripts, so none may change.

mod common;
mod constant_bank;
mod damaged_container;
mod duplicate_cuid;
mod duplicate_device_symbol;
mod duplicate_entry;
mod duplicate_fat_binary;
mod duplicate_symbol;
mod empty_device_link;
mod entry_without_image;
mod fat_binary_name;
mod forbidden_target;
mod foreign_bundle;
mod hidden_handle;
mod host_lto;
mod host_only_reference;
mod incompatible_device_code;
mod interposed_kernel;
mod merged_device_code;
mod missing_device_runtime;
mod missing_kernel;
mod missing_target;
mod mixed_code_object_versions;
mod mixed_drivers;
mod module_in_two_libraries;
mod needs_device_link;
mod newer_bitcode;
mod old_compression;
mod reader_mismatch;
mod register_limit;
mod relocation_overflow;
mod repeated_archive;
mod sealed_device_symbol;
mod sealed_indirect_call;
mod sealed_override;
mod shared_entries;
mod shared_handle;
mod shared_memory_limit;
mod shared_module;
mod size_mismatch;
mod split_variable;
mod stale_device_code;
mod stale_device_link;
mod stale_index;
mod stripped_code_object;
mod too_large;
mod undefined_device_symbol;
mod undefined_symbol;
mod uneven_targets;
mod unexpected_images;
mod unlinked_code;
mod unsealed_image;
mod variable_size;
mod wrong_image;

use std::str::FromStr;

use serde::Serialize;

use self::Occasion::{Always, Explain, OnRequest};
use self::Probe::{EachLink, Whole};
use super::model::{Link, Model};
use super::verdict::Verdict;
use crate::error::bail;
use crate::{Error, Result};

pub(super) struct Row {
    pub code: Code,
    pub occasion: Occasion,
    pub probe: Probe,
}

/// When a check runs.
#[derive(Clone, Copy)]
pub(super) enum Occasion {
    Always,
    /// It needs the whole of a link, which only `explain` has.
    Explain,
    OnRequest(fn(&Model<'_>) -> Request),
}

#[derive(PartialEq, Eq)]
pub(super) enum Request {
    Absent,
    /// It follows from the link's command.
    Implied,
    /// The user has asked for it with this flag, so it fails if it cannot be checked.
    Made(&'static str),
}

impl Request {
    fn made_if(is_made: bool, flag: &'static str) -> Self {
        if is_made { Self::Made(flag) } else { Self::Absent }
    }
}

/// What a check looks at.
#[derive(Clone, Copy)]
pub(super) enum Probe {
    EachLink(fn(&Link<'_>) -> Verdict),
    Whole(fn(&Model<'_>) -> Verdict),
}

macro_rules! checks {
    ($($(#[$summary:meta])* $variant:ident = $name:literal, $occasion:expr, $probe:expr;)*) => {
        /// What a finding is about. Each has a section in `docs/checks.md`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(into = "&str")]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$summary])* $variant,)*
        }

        impl Code {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its stable name, such as `shared-handle`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        pub(super) const TABLE: &[Row] =
            &[$(Row { code: Code::$variant, occasion: $occasion, probe: $probe }),*];
    };
}

// The variants are public and ordered, so a new row goes at the end.
checks! {
    /// A container or an image cannot be read.
    DamagedContainer = "damaged-container", Always, Whole(damaged_container::check);
    /// An image is not what its id says.
    WrongImage = "wrong-image", Always, EachLink(wrong_image::check);
    /// A second ELF reader sees something else.
    ReaderMismatch = "reader-mismatch", Always, Whole(reader_mismatch::check);
    /// An archive's index does not match its members.
    StaleIndex = "stale-index", Always, Whole(stale_index::check);
    /// A compressed bundle has version 1.
    OldCompression = "old-compression", Always, EachLink(old_compression::check);
    /// Two device links gave their fat binaries one name.
    DuplicateFatBinary = "duplicate-fat-binary", Always, EachLink(duplicate_fat_binary::check);
    /// Two device links define the same dummy entry.
    DuplicateEntry = "duplicate-entry", Always, EachLink(duplicate_entry::check);
    /// Two objects have one compilation id.
    DuplicateCuid = "duplicate-cuid", Explain, EachLink(duplicate_cuid::check);
    /// One handle serves two fat binaries.
    SharedHandle = "shared-handle", Always, EachLink(shared_handle::check);
    /// Two fat binaries register one entry section.
    SharedEntries = "shared-entries", Always, EachLink(shared_entries::check);
    /// One nvcc object is in two device links.
    SharedModule = "shared-module", Always, EachLink(shared_module::check);
    /// An offload link takes a finished image for an input.
    UnsealedImage = "unsealed-image", Always, EachLink(unsealed_image::check);
    /// Device code that is linked already would be linked again.
    StaleDeviceCode = "stale-device-code", Always, EachLink(stale_device_code::check);
    /// The compiler's device link cannot read what `ld -r` has joined.
    MergedDeviceCode = "merged-device-code", Explain, EachLink(merged_device_code::check);
    /// No one device link registers all these objects.
    MixedDrivers = "mixed-drivers", Always, EachLink(mixed_drivers::check);
    /// An rdc object lacks a target that others have.
    UnevenTargets = "uneven-targets", Always, EachLink(uneven_targets::check);
    /// Two objects define one device symbol.
    DuplicateDeviceSymbol = "duplicate-device-symbol", Explain,
        EachLink(duplicate_device_symbol::check);
    /// Device code needs a symbol of a finished image.
    SealedDeviceSymbol = "sealed-device-symbol", Explain, EachLink(sealed_device_symbol::check);
    /// Device code needs a symbol that nothing defines.
    UndefinedDeviceSymbol = "undefined-device-symbol", Explain,
        EachLink(undefined_device_symbol::check);
    /// An rdc object is in a plain host link.
    NeedsDeviceLink = "needs-device-link", Always, EachLink(needs_device_link::check);
    /// A wrapper defines a fat binary under another name than its objects want.
    FatBinaryName = "fat-binary-name", Always, EachLink(fat_binary_name::check);
    /// Kernels or variables have no image to be registered with.
    EntryWithoutImage = "entry-without-image", Always, EachLink(entry_without_image::check);
    /// An image lacks a kernel or variable that the host registers.
    MissingKernel = "missing-kernel", Always, EachLink(missing_kernel::check);
    /// One device variable has a copy in each of two images.
    SplitVariable = "split-variable", Always, EachLink(split_variable::check);
    /// Two objects define one ordinary host symbol.
    DuplicateSymbol = "duplicate-symbol", Explain, EachLink(duplicate_symbol::check);
    /// The linker finds no definition of an ordinary host symbol.
    UndefinedSymbol = "undefined-symbol", OnRequest(undefined_symbol::request),
        EachLink(undefined_symbol::check);
    /// Fat binaries push the link past the reach of its relocations.
    RelocationOverflow = "relocation-overflow", Explain, EachLink(relocation_overflow::check);
    /// A required GPU can load nothing from a fat binary.
    MissingTarget = "missing-target", OnRequest(missing_target::request),
        Whole(missing_target::check);
    /// There is code for a forbidden target.
    ForbiddenTarget = "forbidden-target", OnRequest(forbidden_target::request),
        Whole(forbidden_target::check);
    /// There is relocatable device code.
    UnlinkedCode = "unlinked-code", OnRequest(unlinked_code::request), Whole(unlinked_code::check);
    /// A file has too many bytes of device code.
    TooLarge = "too-large", OnRequest(too_large::request), Whole(too_large::check);
    /// The images differ from a saved list.
    UnexpectedImages = "unexpected-images", OnRequest(unexpected_images::request),
        Whole(unexpected_images::check);
    /// Device code overrides a weak function of a finished image.
    SealedOverride = "sealed-override", Explain, EachLink(sealed_override::check);
    /// Device code may pass a function to a finished image.
    SealedIndirectCall = "sealed-indirect-call", Explain, EachLink(sealed_indirect_call::check);
    /// Only host code names a kernel or variable that the device link lacks.
    HostOnlyReference = "host-only-reference", Explain, EachLink(host_only_reference::check);
    /// An archive with offload code is named twice.
    RepeatedArchive = "repeated-archive", Explain, EachLink(repeated_archive::check);
    /// The host code of nvcc's objects was compiled with `-flto`.
    HostLto = "host-lto", Explain, EachLink(host_lto::check);
    /// The modules of one device link differ in code object version or another setting.
    MixedCodeObjectVersions = "mixed-code-object-versions", Always,
        EachLink(mixed_code_object_versions::check);
    /// Device bitcode comes from a newer compiler than the link's.
    NewerBitcode = "newer-bitcode", OnRequest(newer_bitcode::request),
        EachLink(newer_bitcode::check);
    /// A kernel calls a function that needs more registers than it may have.
    RegisterLimit = "register-limit", Always, EachLink(register_limit::check);
    /// One device variable has two sizes.
    SizeMismatch = "size-mismatch", Always, EachLink(size_mismatch::check);
    /// The constants of one device link do not fit their bank.
    ConstantBank = "constant-bank", Always, EachLink(constant_bank::check);
    /// A kernel needs more shared memory than it may have.
    SharedMemoryLimit = "shared-memory-limit", Always, EachLink(shared_memory_limit::check);
    /// A device link was made for a GPU that its objects lack.
    EmptyDeviceLink = "empty-device-link", Always, EachLink(empty_device_link::check);
    /// A device-link object was made from older objects.
    StaleDeviceLink = "stale-device-link", Always, EachLink(stale_device_link::check);
    /// Device code needs a runtime library that the link lacks.
    MissingDeviceRuntime = "missing-device-runtime", Explain,
        EachLink(missing_device_runtime::check);
    /// The device linker cannot combine these objects.
    IncompatibleDeviceCode = "incompatible-device-code", Explain,
        EachLink(incompatible_device_code::check);
    /// One object is in the device links of two linked files.
    ModuleInTwoLibraries = "module-in-two-libraries", Always, Whole(module_in_two_libraries::check);
    /// A library launches another library's copy of a kernel.
    InterposedKernel = "interposed-kernel", Always, Whole(interposed_kernel::check);
    /// A file needs a kernel or a handle that a shared library hides.
    HiddenHandle = "hidden-handle", Always, Whole(hidden_handle::check);
    /// An image lacks what the loader needs.
    StrippedCodeObject = "stripped-code-object", Always, EachLink(stripped_code_object::check);
    /// A registered variable has another size in the image.
    VariableSize = "variable-size", Always, EachLink(variable_size::check);
    /// The link's clang does not recognise the bundle ids of an rdc object.
    ForeignBundle = "foreign-bundle", OnRequest(foreign_bundle::request),
        EachLink(foreign_bundle::check);
}

impl From<Code> for &str {
    fn from(code: Code) -> Self {
        code.name()
    }
}

impl FromStr for Code {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(&code) = Self::ALL.iter().find(|code| code.name() == name) {
            return Ok(code);
        }
        bail!(
            "the codes are {}",
            Vec::from_iter(Self::ALL.iter().map(|code| code.name())).join(", ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_section_for_each_code_and_for_no_other() {
        let manual = include_str!("../../../docs/checks.md");
        let (_, codes) = manual.split_once("\n## Codes\n").unwrap();
        let sections: Vec<&str> =
            codes.lines().filter_map(|line| line.strip_prefix("### ")).collect();
        assert_eq!(sections, Code::ALL.iter().map(|code| code.name()).collect::<Vec<_>>());
    }
}
