//! The list of checks. A check is one file, with a `mod` line and a row here.
//!
//! A check reads the model and returns a verdict. It sees no other check's findings, so the checks
//! can run in any order. Users put their names in `--allow` and in scripts, so none may change.

mod common;
pub(super) mod table;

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
mod incomplete_kpack;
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
mod newer_runtime;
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
mod split_entries;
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

pub(super) use self::common::host_symbols::relation_to_offloading;

/// Passes the rows to the macro `$expand`. `code.rs` makes the enum `Code` from them, and
/// `table.rs` makes the table of functions. The checks can thus use `Code` without depending on
/// each other.
///
/// A row reads `Variant = "name", Occasion, Probe(module);`. The module has a function `check`, and
/// for the occasion `OnRequest` also a function `request`. The variants are public and ordered, so
/// a new row goes at the end.
macro_rules! with_rows {
    ($expand:ident) => {
        $expand! {
            /// A container or an image cannot be read.
            DamagedContainer = "damaged-container", Always, Whole(damaged_container);
            /// An image is not what its id says.
            WrongImage = "wrong-image", Always, EachLink(wrong_image);
            /// A second ELF reader sees something else.
            ReaderMismatch = "reader-mismatch", Always, Whole(reader_mismatch);
            /// An archive's index does not match its members.
            StaleIndex = "stale-index", Always, Whole(stale_index);
            /// A compressed bundle has version 1.
            OldCompression = "old-compression", Always, EachLink(old_compression);
            /// Two device links gave their fat binaries one name.
            DuplicateFatBinary = "duplicate-fat-binary", Always, EachLink(duplicate_fat_binary);
            /// Two device links define the same dummy entry.
            DuplicateEntry = "duplicate-entry", Always, EachLink(duplicate_entry);
            /// Two objects have one compilation id.
            DuplicateCuid = "duplicate-cuid", Explain, EachLink(duplicate_cuid);
            /// One handle serves two fat binaries.
            SharedHandle = "shared-handle", Always, EachLink(shared_handle);
            /// Two fat binaries register one entry section.
            SharedEntries = "shared-entries", Always, EachLink(shared_entries);
            /// One nvcc object is in two device links.
            SharedModule = "shared-module", Always, EachLink(shared_module);
            /// An offload link takes a finished image for an input.
            UnsealedImage = "unsealed-image", Always, EachLink(unsealed_image);
            /// Device code that is linked already would be linked again.
            StaleDeviceCode = "stale-device-code", Always, EachLink(stale_device_code);
            /// The compiler's device link cannot read what `ld -r` has joined.
            MergedDeviceCode = "merged-device-code", Explain, EachLink(merged_device_code);
            /// No single device link registers all these objects.
            MixedDrivers = "mixed-drivers", Always, EachLink(mixed_drivers);
            /// An rdc object lacks a target that others have.
            UnevenTargets = "uneven-targets", Always, EachLink(uneven_targets);
            /// Two objects define one device symbol.
            DuplicateDeviceSymbol = "duplicate-device-symbol", Explain,
                EachLink(duplicate_device_symbol);
            /// Device code needs a symbol of a finished image.
            SealedDeviceSymbol = "sealed-device-symbol", Explain, EachLink(sealed_device_symbol);
            /// Device code needs a symbol that nothing defines.
            UndefinedDeviceSymbol = "undefined-device-symbol", Explain,
                EachLink(undefined_device_symbol);
            /// An rdc object is in a plain host link.
            NeedsDeviceLink = "needs-device-link", Always, EachLink(needs_device_link);
            /// A wrapper defines a fat binary under another name than its objects want.
            FatBinaryName = "fat-binary-name", Always, EachLink(fat_binary_name);
            /// Kernels or variables have no image to be registered with.
            EntryWithoutImage = "entry-without-image", Always, EachLink(entry_without_image);
            /// An image lacks a kernel or variable that the host registers.
            MissingKernel = "missing-kernel", Always, EachLink(missing_kernel);
            /// One device variable has a copy in each of two images.
            SplitVariable = "split-variable", Always, EachLink(split_variable);
            /// Two objects define one ordinary host symbol.
            DuplicateSymbol = "duplicate-symbol", Explain, EachLink(duplicate_symbol);
            /// The linker finds no definition of an ordinary host symbol.
            UndefinedSymbol = "undefined-symbol", OnRequest, EachLink(undefined_symbol);
            /// Fat binaries push the link past the reach of its relocations.
            RelocationOverflow = "relocation-overflow", Explain, EachLink(relocation_overflow);
            /// A required GPU can load nothing from a fat binary.
            MissingTarget = "missing-target", OnRequest, Whole(missing_target);
            /// There is code for a forbidden target.
            ForbiddenTarget = "forbidden-target", OnRequest, Whole(forbidden_target);
            /// There is relocatable device code.
            UnlinkedCode = "unlinked-code", OnRequest, Whole(unlinked_code);
            /// A file has too many bytes of device code.
            TooLarge = "too-large", OnRequest, Whole(too_large);
            /// The images differ from a saved list.
            UnexpectedImages = "unexpected-images", OnRequest, Whole(unexpected_images);
            /// Device code overrides a weak function of a finished image.
            SealedOverride = "sealed-override", Explain, EachLink(sealed_override);
            /// Device code may pass a function to a finished image.
            SealedIndirectCall = "sealed-indirect-call", Explain, EachLink(sealed_indirect_call);
            /// Only host code names a kernel or variable that the device link lacks.
            HostOnlyReference = "host-only-reference", Explain, EachLink(host_only_reference);
            /// An archive with offload code is named twice.
            RepeatedArchive = "repeated-archive", Explain, EachLink(repeated_archive);
            /// The host code of nvcc's objects was compiled with `-flto`.
            HostLto = "host-lto", Explain, EachLink(host_lto);
            /// The modules of one device link differ in code object version or another setting.
            MixedCodeObjectVersions = "mixed-code-object-versions", Always,
                EachLink(mixed_code_object_versions);
            /// Device bitcode comes from a newer compiler than the link's.
            NewerBitcode = "newer-bitcode", OnRequest, EachLink(newer_bitcode);
            /// A kernel calls a function that needs more registers than it may have.
            RegisterLimit = "register-limit", Always, EachLink(register_limit);
            /// One device variable has two sizes.
            SizeMismatch = "size-mismatch", Always, EachLink(size_mismatch);
            /// The constants of one device link do not fit their bank.
            ConstantBank = "constant-bank", Always, EachLink(constant_bank);
            /// A kernel needs more shared memory than it may have.
            SharedMemoryLimit = "shared-memory-limit", Always, EachLink(shared_memory_limit);
            /// A device link was made for a GPU that its objects lack.
            EmptyDeviceLink = "empty-device-link", Always, EachLink(empty_device_link);
            /// A device-link object was made from older objects.
            StaleDeviceLink = "stale-device-link", Always, EachLink(stale_device_link);
            /// Device code needs a runtime library that the link lacks.
            MissingDeviceRuntime = "missing-device-runtime", Explain,
                EachLink(missing_device_runtime);
            /// The device linker cannot combine these objects.
            IncompatibleDeviceCode = "incompatible-device-code", Explain,
                EachLink(incompatible_device_code);
            /// One object is in the device links of two linked files.
            ModuleInTwoLibraries = "module-in-two-libraries", Always,
                Whole(module_in_two_libraries);
            /// A library launches another library's copy of a kernel.
            InterposedKernel = "interposed-kernel", Always, Whole(interposed_kernel);
            /// A file needs a kernel or a handle that a shared library hides.
            HiddenHandle = "hidden-handle", Always, Whole(hidden_handle);
            /// An image lacks what the loader needs.
            StrippedCodeObject = "stripped-code-object", Always, EachLink(stripped_code_object);
            /// A registered variable has another size in the image.
            VariableSize = "variable-size", Always, EachLink(variable_size);
            /// The link's clang does not recognise the bundle ids of an rdc object.
            ForeignBundle = "foreign-bundle", OnRequest, EachLink(foreign_bundle);
            /// The host linker has split an entry section in two.
            SplitEntries = "split-entries", Always, EachLink(split_entries);
            /// The kpack archives of a library have code for only some of its wrappers.
            IncompleteKpack = "incomplete-kpack", OnRequest, Whole(incomplete_kpack);
            /// Code needs a newer driver or ROCm than the one that is required.
            NewerRuntime = "newer-runtime", OnRequest, Whole(newer_runtime);
        }
    };
}
pub(super) use with_rows;
