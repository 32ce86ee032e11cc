//! What fatsaw knows about a module: its globals, and what each of them refers to.

use super::portable_type::TypeTable;

/// The address space of `__shared__` memory, called LDS on AMD GPUs.
pub const SHARED_ADDRESS_SPACE: u32 = 3;
/// The address space of `__constant__` memory.
pub const CONSTANT_ADDRESS_SPACE: u32 = 4;

/// Its value is 100 times the version.
pub const CODE_OBJECT_VERSION_FLAG: &[u8] = b"amdhsa_code_object_version";

const USED_LISTS: [&[u8]; 2] = [b"llvm.used", b"llvm.compiler.used"];
pub const CONSTRUCTOR_LISTS: [&[u8]; 2] = [b"llvm.global_ctors", b"llvm.global_dtors"];

#[derive(Debug, Default)]
pub struct ModuleFacts<'a> {
    pub triple: String,
    /// The path of the file that it was compiled from.
    pub source_file: Vec<u8>,
    /// The bytes of its types, attributes and constants, which every trimmed copy keeps.
    pub table_size: u64,
    /// The target id that its first function is compiled for, or that its triple names.
    pub processor: String,
    /// The `target-features` of that function, such as `+dpp,+wavefrontsize64`.
    pub features: String,
    /// The version of the LLVM that wrote it, such as `19.1.7`.
    pub release: Option<String>,
    /// It was compiled for ThinLTO.
    pub is_thin: bool,
    /// The newest PTX that one of its functions is compiled for, such as 85.
    pub ptx_version: Option<u32>,
    /// A reference to a global is its index in this list.
    pub globals: Vec<Global<'a>>,
    pub types: TypeTable,
    /// It describes its code for debuggers.
    pub has_debug_info: bool,
    /// The sections that its globals ask for.
    pub section_names: Vec<Vec<u8>>,
    /// The module flags whose values are numbers or strings.
    pub flags: Vec<Flag<'a>>,
    /// A flag that must match in all modules has a value of another kind.
    pub has_opaque_flag: bool,
    /// The containers that host bitcode carries, each with the name of the section that it asks
    /// for.
    pub embedded_objects: Vec<(Vec<u8>, Vec<u8>)>,
    /// Names a construct that may hide references. If this is set, the references are incomplete.
    pub unreadable: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flag<'a> {
    /// A flag that LLVM has renamed has its newest name here.
    pub name: &'a [u8],
    pub value: FlagValue<'a>,
    /// How LLVM merges the values that several modules give it.
    pub behaviour: u64,
}

impl Flag<'_> {
    /// From `ModFlagBehavior` in LLVM's `Module.h`.
    pub(super) const BEHAVIOUR_ERROR: u64 = 1;

    /// Whether LLVM refuses to merge modules that give it different values.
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
    /// Its COMDAT group. Of all groups with one name, a linker keeps only the first.
    pub comdat: Option<&'a [u8]>,
    /// It is weak, and no language rule says that its other definitions are the same.
    pub may_differ: bool,
    /// Its module may compare its address. That of a virtual function, say, means nothing.
    pub has_identity: bool,
    /// No module may compare its address, as with a vtable.
    pub is_mergeable: bool,
    /// For a variable, the position of its type in [`Module::types`].
    pub type_id: u64,
    /// Instructions in a function; elements in an initializer.
    pub size: u64,
    /// The memory that a variable takes, if its type says so.
    pub bytes: Option<u64>,
    /// The globals that it calls directly, each with its number of call sites.
    pub calls: Vec<(u32, u32)>,
    /// The globals that it refers to in any other way.
    pub mentions: Vec<u32>,
    /// Those of `mentions` that it only passes to direct calls, each with every such callee. Sorted.
    pub only_passed: Vec<(u32, u32)>,
    pub calls_indirectly: bool,
    /// It allocates stack whose size is known only when it runs.
    pub has_dynamic_alloca: bool,
    /// The texts of its inline assembly, which can name globals too.
    pub assembly: Vec<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GlobalKind {
    Kernel,
    Function(Inlining),
    Variable {
        /// The device or the host can change it.
        writable: bool,
        /// Device code cannot change it.
        constant: bool,
        /// The host can find it by name.
        externally_initialized: bool,
        address_space: u32,
        /// Its initial value, if that is one integer.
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

/// Of all visibilities that a symbol is given in a link, the greatest counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Visibility {
    #[default]
    Default,
    Protected,
    Hidden,
}

/// A global's name in an object file. A leading 1 asks LLVM to take the rest as it is.
pub fn symbol_name(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"\x01").unwrap_or(name)
}

impl<'a> Global<'a> {
    /// A global that refers to nothing.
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

    /// Whether it is `extern __shared__` memory, which a launch provides and no module defines.
    pub fn is_dynamic_lds(&self) -> bool {
        self.is_shared_memory() && self.is_declaration()
    }

    pub fn is_declaration(&self) -> bool {
        matches!(self.linkage, Linkage::Undefined | Linkage::WeakUndefined)
    }

    /// Whether two copies of it could come to differ. Shared memory cannot: it lives for one
    /// launch.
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

    /// LLVM's own functions and lists, which no object file defines.
    pub fn is_builtin(&self) -> bool {
        self.name.starts_with(b"llvm.")
    }

    /// Whether it lists globals that must stay. flang numbers such lists, one for each kernel.
    pub fn is_used_list(&self) -> bool {
        let mut suffixes = USED_LISTS.iter().filter_map(|name| self.name.strip_prefix(*name));
        suffixes.any(|suffix| suffix.iter().all(|&it| it == b'.' || it.is_ascii_digit()))
    }

    /// Whether it lists constructors or destructors.
    pub fn is_constructor_list(&self) -> bool {
        CONSTRUCTOR_LISTS.contains(&self.name) && !self.mentions.is_empty()
    }

    /// Every global that it refers to.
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

    /// The AMDGPU code object version that it was compiled for, if it says so.
    pub fn code_object_version(&self) -> Option<u64> {
        let in_device_library = self.globals.iter().find_map(|global| match global.entity {
            GlobalKind::Variable { value, .. } if global.name == b"__oclc_ABI_version" => value,
            _ => None,
        });
        Some(self.numeric_flag(CODE_OBJECT_VERSION_FLAG).or(in_device_library)? / 100)
    }

    /// The major version of the LLVM that wrote it.
    pub fn major_version(&self) -> Option<u32> {
        self.release.as_deref()?.split('.').next()?.parse().ok()
    }

    pub fn is_openmp(&self) -> bool {
        self.flags.iter().any(|flag| flag.name.starts_with(b"openmp"))
    }

    pub fn has_constructors(&self) -> bool {
        self.globals.iter().any(Global::is_constructor_list)
    }

    /// The headers of `--hipstdpar` bring functions that the linker must put in place of others.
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
