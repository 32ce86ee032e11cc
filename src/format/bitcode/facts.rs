//! What fatsaw knows about a module: its globals, and what each of them refers to.

use super::portable_type::TypeTable;

/// The address space of `__shared__` memory, called LDS on AMD GPUs.
pub const SHARED_ADDRESS_SPACE: u32 = 3;
/// The address space of `__constant__` memory.
pub const CONSTANT_ADDRESS_SPACE: u32 = 4;

/// The module flag whose value is 100 times the code object version.
pub const CODE_OBJECT_VERSION_FLAG: &[u8] = b"amdhsa_code_object_version";

const USED_LISTS: [&[u8]; 2] = [b"llvm.used", b"llvm.compiler.used"];
pub const CONSTRUCTOR_LISTS: [&[u8]; 2] = [b"llvm.global_ctors", b"llvm.global_dtors"];

#[derive(Debug, Default)]
pub struct ModuleFacts<'a> {
    pub triple: String,
    /// The path of the file that the module was compiled from.
    pub source_file: Vec<u8>,
    /// The size in bytes of the module's types, attributes and constants, which every trimmed copy
    /// keeps.
    pub table_size: u64,
    /// The target id that the module's first function is compiled for, or that the triple names.
    pub processor: String,
    /// The `target-features` of the module's first function, such as `+dpp,+wavefrontsize64`.
    pub features: String,
    /// The version of the LLVM that wrote the module, such as `19.1.7`.
    pub release: Option<String>,
    /// The module was compiled for ThinLTO.
    pub is_thin: bool,
    /// The newest PTX version that any of the module's functions is compiled for, such as 85.
    pub ptx_version: Option<u32>,
    /// A reference to a global is its index in this list.
    pub globals: Vec<Global<'a>>,
    pub types: TypeTable,
    /// The module has the flag `Debug Info Version`.
    pub has_debug_info: bool,
    /// The names of the sections that the module's globals are assigned to.
    pub section_names: Vec<Vec<u8>>,
    /// The module flags whose values are numbers or strings.
    pub flags: Vec<Flag<'a>>,
    /// A module flag that must match in all modules has a value that is neither a number nor a
    /// string, and so is missing from `flags`.
    pub has_opaque_flag: bool,
    /// The containers that host bitcode carries, each with the name of its section.
    pub embedded_objects: Vec<(Vec<u8>, Vec<u8>)>,
    /// Names a construct that may hide references. If this is set, the references are incomplete.
    pub unreadable: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flag<'a> {
    /// The flag's key. For a flag that LLVM has renamed, this is the newest name.
    pub name: &'a [u8],
    pub value: FlagValue<'a>,
    /// How LLVM merges the values that several modules give the flag.
    pub behaviour: u64,
}

impl Flag<'_> {
    /// From `ModFlagBehavior` in LLVM's `Module.h`.
    pub(super) const BEHAVIOUR_ERROR: u64 = 1;

    /// Whether LLVM refuses to merge modules that give this flag different values.
    pub fn must_match(&self) -> bool {
        self.behaviour == Self::BEHAVIOUR_ERROR
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FlagValue<'a> {
    Number(u64),
    Text(&'a [u8]),
}

#[derive(Debug)]
pub struct Global<'a> {
    pub name: &'a [u8],
    pub entity: GlobalKind,
    pub linkage: Linkage,
    pub visibility: Visibility,
    /// For a variable, one more than the logarithm of its alignment. It is 0 if the type decides.
    pub alignment: u8,
    /// The name of the global's COMDAT group. Of all groups with one name, a linker keeps only the
    /// first.
    pub comdat: Option<&'a [u8]>,
    /// The definition is weak without an `_odr` linkage, so other definitions of the name may
    /// differ.
    pub may_differ: bool,
    /// The global has neither `unnamed_addr` nor `local_unnamed_addr`, so its module may compare
    /// its address. The address of a virtual function, for example, is not significant.
    pub has_identity: bool,
    /// The global is `unnamed_addr`, like a vtable, so no module may compare its address.
    pub is_mergeable: bool,
    /// For a variable, the position of its type in [`ModuleFacts::types`].
    pub type_id: u64,
    /// The number of instructions in a function, or of elements in an initializer.
    pub size: u64,
    /// The size of a variable in bytes, if its type determines that.
    pub bytes: Option<u64>,
    /// The globals that this function calls directly, each with its number of call sites.
    pub calls: Vec<(u32, u32)>,
    /// The globals that this global refers to other than by a direct call.
    pub mentions: Vec<u32>,
    /// Sorted pairs of a global and a callee that receives it, for each global in `mentions` that
    /// is used only as an argument of direct calls.
    pub only_passed: Vec<(u32, u32)>,
    pub calls_indirectly: bool,
    /// The function allocates stack whose size is known only at run time.
    pub has_dynamic_alloca: bool,
    /// The texts of the function's inline assembly, which can name globals too.
    pub assembly: Vec<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GlobalKind {
    Kernel,
    Function(Inlining),
    Variable {
        /// The device or the host can change the variable.
        writable: bool,
        /// Device code cannot change the variable.
        constant: bool,
        /// The host can find the variable by name.
        externally_initialized: bool,
        address_space: u32,
        /// The variable's initial value, if that is one integer.
        value: Option<u64>,
    },
    Alias,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Inlining {
    #[default]
    IfSmall,
    Always,
    Never,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Linkage {
    Local,
    Strong,
    /// Any of several definitions may be taken: weak, linkonce or common.
    Weak,
    /// A body to inline, whose definition is elsewhere.
    AvailableExternally,
    /// A list that LLVM joins across modules, such as `llvm.used`.
    Appending,
    Undefined,
    WeakUndefined,
}

/// A name that a file offers to a linker, or needs from it.
#[derive(Clone, Copy)]
pub struct LinkerSymbol<'a> {
    pub name: &'a [u8],
    pub defined: bool,
    pub weak: bool,
}

/// A symbol's visibility, ordered by strictness. A link gives each symbol the strictest visibility
/// that any input states.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Visibility {
    #[default]
    Default,
    Protected,
    Hidden,
}

/// Returns a global's name in an object file. A leading `\x01` tells LLVM not to mangle the rest.
pub fn symbol_name(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"\x01").unwrap_or(name)
}

impl<'a> Global<'a> {
    /// Creates a global that refers to nothing.
    pub fn new(name: &'a [u8], entity: GlobalKind, linkage: Linkage) -> Self {
        Self {
            name,
            entity,
            linkage,
            visibility: Visibility::Default,
            alignment: 0,
            comdat: None,
            may_differ: false,
            has_identity: false,
            is_mergeable: false,
            type_id: 0,
            size: 0,
            bytes: None,
            calls: Vec::new(),
            mentions: Vec::new(),
            only_passed: Vec::new(),
            calls_indirectly: false,
            has_dynamic_alloca: false,
            assembly: Vec::new(),
        }
    }

    pub fn symbol_name(&self) -> &'a [u8] {
        symbol_name(self.name)
    }

    /// Whether the global is `extern __shared__` memory, which a launch provides and no module
    /// defines.
    pub fn is_dynamic_lds(&self) -> bool {
        self.is_shared_memory() && self.is_declaration()
    }

    pub fn is_declaration(&self) -> bool {
        matches!(self.linkage, Linkage::Undefined | Linkage::WeakUndefined)
    }

    /// Whether two copies of the global could come to hold different values. Shared memory cannot,
    /// since it lives for only one launch.
    pub fn is_state(&self) -> bool {
        matches!(self.entity, GlobalKind::Variable { writable: true, .. })
            && !self.is_shared_memory()
    }

    pub fn is_exported_definition(&self) -> bool {
        matches!(self.linkage, Linkage::Strong | Linkage::Weak)
    }

    pub fn is_variable(&self) -> bool {
        matches!(self.entity, GlobalKind::Variable { .. })
    }

    pub fn is_shared_memory(&self) -> bool {
        matches!(self.entity, GlobalKind::Variable { address_space: SHARED_ADDRESS_SPACE, .. })
    }

    /// Whether the global is an LLVM intrinsic or a list such as `llvm.used`, which no object file
    /// defines.
    pub fn is_builtin(&self) -> bool {
        self.name.starts_with(b"llvm.")
    }

    /// Whether the global is `llvm.used` or `llvm.compiler.used`. flang numbers such lists, one for
    /// each kernel.
    pub fn is_used_list(&self) -> bool {
        let mut suffixes = USED_LISTS.iter().filter_map(|name| self.name.strip_prefix(*name));
        suffixes.any(|suffix| suffix.iter().all(|&it| it == b'.' || it.is_ascii_digit()))
    }

    /// Whether the global lists constructors or destructors.
    pub fn is_constructor_list(&self) -> bool {
        CONSTRUCTOR_LISTS.contains(&self.name) && !self.mentions.is_empty()
    }

    /// Returns every global that this global calls or mentions.
    pub fn references(&self) -> impl Iterator<Item = u32> {
        self.calls.iter().map(|&(callee, _)| callee).chain(self.mentions.iter().copied())
    }
}

impl<'a> ModuleFacts<'a> {
    pub fn numeric_flag(&self, name: &[u8]) -> Option<u64> {
        match self.flags.iter().find(|flag| flag.name == name)?.value {
            FlagValue::Number(number) => Some(number),
            FlagValue::Text(_) => None,
        }
    }

    /// Returns the AMDGPU code object version that the module was compiled for, if it states one.
    pub fn code_object_version(&self) -> Option<u64> {
        let in_device_library = self.globals.iter().find_map(|global| match global.entity {
            GlobalKind::Variable { value, .. } if global.name == b"__oclc_ABI_version" => value,
            _ => None,
        });
        Some(self.numeric_flag(CODE_OBJECT_VERSION_FLAG).or(in_device_library)? / 100)
    }

    /// Returns the major version of the LLVM that wrote the module.
    pub fn major_version(&self) -> Option<u32> {
        self.release.as_deref()?.split('.').next()?.parse().ok()
    }

    pub fn is_openmp(&self) -> bool {
        self.flags.iter().any(|flag| flag.name.starts_with(b"openmp"))
    }

    pub fn has_constructors(&self) -> bool {
        self.globals.iter().any(Global::is_constructor_list)
    }

    /// Whether the module uses `--hipstdpar`, whose headers bring functions that the linker must
    /// put in place of others.
    pub fn is_for_hipstdpar(&self) -> bool {
        self.globals.iter().any(|global| global.name.starts_with(b"__hipstdpar_"))
    }

    pub fn linker_symbols(&self) -> Vec<LinkerSymbol<'a>> {
        let mut symbols = Vec::new();
        for global in &self.globals {
            if global.linkage != Linkage::Local && !global.is_builtin() {
                symbols.push(LinkerSymbol {
                    name: global.symbol_name(),
                    defined: global.is_exported_definition(),
                    weak: matches!(global.linkage, Linkage::Weak | Linkage::WeakUndefined),
                });
            }
        }
        symbols
    }
}
