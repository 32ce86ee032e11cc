//! The names that compilers of every generation, and fatsaw itself, give to offload sections and
//! symbols.

use serde::Serialize;

use crate::Kind;

/// Fatsaw's own names lie outside the `__hip_` prefixes, which a later rdc link would define again.
pub(crate) const OWN_FAT_BINARY: &str = "__fatsaw_fatbin";
pub(crate) const OWN_HANDLE: &str = "__fatsaw_handle";
pub(crate) const OWN_CUID: &str = "__fatsaw_cuid";
pub(crate) const OWN_ANCHOR: &str = "__fatsaw_anchor";
pub(crate) const OWN_REGISTRATION: &str = "__fatsaw_register";

/// nvcc's names for one compilation, which end in its module id.
pub(crate) const NV_REGISTRATION: &str = "__cudaRegisterLinkedBinary";
pub(crate) const NV_WRAPPER: &str = "__fatbinwrap";

pub(crate) const HIP_FAT_BINARY_SECTION: &str = ".hip_fatbin";
pub(crate) const NV_FAT_BINARY_SECTION: &str = ".nv_fatbin";
pub(crate) const OPENMP_FAT_BINARY_SECTION: &str = ".omp_fatbin";
pub(crate) const NV_RELOCATABLE_SECTION: &str = "__nv_relfatbin";
/// What `__nv_relfatbin` is called once fatsaw has linked its device code.
pub(crate) const NV_PRELINKED_SECTION: &str = ".fatsaw.nv_prelinked";
pub(crate) const NV_MODULE_ID_SECTION: &str = "__nv_module_id";
/// The sections that nvlink reads, and their new names once fatsaw has linked their code.
pub(crate) const NV_LINK_SECTIONS: [(&str, &str); 2] = [
    (NV_RELOCATABLE_SECTION, NV_PRELINKED_SECTION),
    (NV_MODULE_ID_SECTION, ".fatsaw.nv_module_id"),
];
/// The section that points to nvcc's fatbins, and its new name once fatsaw has linked them.
pub(crate) const NV_WRAPPER_SECTION: (&str, &str) = (".nvFatBinSegment", ".fatsaw.nv_wrappers");
pub(crate) const STACK_NOTE_SECTION: &str = ".note.GNU-stack";

/// What a host symbol does for offloading.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
#[non_exhaustive]
pub enum Role {
    /// The fat binary that an object registers its kernels with.
    FatBinary,
    /// Where the runtime's handle for that fat binary is kept.
    Handle,
    /// The id of one compilation.
    Cuid,
    /// One kernel or variable in an entry section.
    Entry,
    /// The empty entry by which clang 15 and 16 make sure that the entry section exists.
    Dummy,
    /// The `__start_` or `__stop_` of an entry section.
    Bound,
    /// The function through which an nvcc object registers with its device-linked image.
    Registration,
    /// A reference that pulls an archive member into the link.
    Anchor,
}

/// The role of each prefix. The first matching prefix counts, so `None` makes an exception.
const ROLES: &[(&str, Option<Role>)] = &[
    ("__hip_fatbin_wrapper", None),
    (HIP_FAT_BINARY, Some(Role::FatBinary)),
    ("__fatbinwrap_", Some(Role::FatBinary)),
    (OWN_FAT_BINARY, Some(Role::FatBinary)),
    (HIP_HANDLE, Some(Role::Handle)),
    (OWN_HANDLE, Some(Role::Handle)),
    ("__hip_cuid_", Some(Role::Cuid)),
    (OWN_CUID, Some(Role::Cuid)),
    (".offloading.entry.", Some(Role::Entry)),
    (".omp_offloading.entry.", Some(Role::Entry)),
    ("__dummy.", Some(Role::Dummy)),
    (NV_REGISTRATION, Some(Role::Registration)),
    (OWN_REGISTRATION, Some(Role::Registration)),
    (OWN_ANCHOR, Some(Role::Anchor)),
];

impl Role {
    pub(crate) fn of(symbol: &[u8]) -> Option<Self> {
        if let Some(section) = bounded_section(symbol) {
            return EntrySection::of(section).map(|_| Self::Bound);
        }
        let (_, role) = ROLES.iter().find(|(prefix, _)| symbol.starts_with(prefix.as_bytes()))?;
        *role
    }
}

impl From<Role> for &str {
    fn from(role: Role) -> Self {
        match role {
            Role::FatBinary => "fatbin",
            Role::Handle => "handle",
            Role::Cuid => "cuid",
            Role::Entry => "entry",
            Role::Dummy => "dummy",
            Role::Bound => "bound",
            Role::Registration => "registration",
            Role::Anchor => "anchor",
        }
    }
}

/// The name prefix of OpenMP's kernels, and of their variables and outlined functions.
pub(crate) const OPENMP_KERNEL_PREFIX: &[u8] = b"__omp_offloading_";

/// The device symbol in which clang lists the kernels and variables that only host code refers to.
pub(crate) const HOST_REFERENCES: &[u8] = b"__clang_gpu_used_external";

/// The markers that precede the compilation id in the name of a static HIP kernel or variable.
pub(crate) const ID_MARKERS: [&[u8]; 3] = [b".static.", b".intern.", b".anon."];

/// The prefixes of clang's names for a fat binary and its handle. Newer versions append an id.
pub(crate) const HIP_FAT_BINARY: &str = "__hip_fatbin";
pub(crate) const HIP_HANDLE: &str = "__hip_gpubin_handle";

/// The fat binary and the handle of clang 15 and 16, which have no id in their names.
pub(crate) const FIRST_HIP_NAMES: [&str; 2] = [HIP_FAT_BINARY, HIP_HANDLE];

/// The stems of the names that may end in an id. Each pair has clang's stem and fatsaw's stem for
/// the same role.
const STEMS: [(&str, &str); 4] = [
    (HIP_FAT_BINARY, OWN_FAT_BINARY),
    (HIP_HANDLE, OWN_HANDLE),
    ("__hip_cuid", OWN_CUID),
    (OWN_ANCHOR, OWN_ANCHOR),
];

/// Returns fatsaw's own stem for `symbol`, and the rest of `symbol` after its current stem.
pub(crate) fn own_stem(symbol: &[u8]) -> Option<(&'static str, &[u8])> {
    for (clang_stem, own_stem) in STEMS {
        for stem in [clang_stem, own_stem] {
            if let Some(id) = symbol.strip_prefix(stem.as_bytes()) {
                return Some((own_stem, id));
            }
        }
    }
    None
}

/// Returns the name of the handle that goes with the fat binary `symbol`.
pub(crate) fn handle_of(symbol: &[u8]) -> Option<Vec<u8>> {
    for (fat_binary, handle) in [(HIP_FAT_BINARY, HIP_HANDLE), (OWN_FAT_BINARY, OWN_HANDLE)] {
        if let Some(id) = symbol.strip_prefix(fat_binary.as_bytes()) {
            return Some([handle.as_bytes(), id].concat());
        }
    }
    None
}

/// Whether every device link of some compiler uses this very name, for a symbol or an entry
/// section.
pub(crate) fn is_common_to_all_links(name: &[u8]) -> bool {
    FIRST_HIP_NAMES.iter().any(|first| name == first.as_bytes())
        || (Role::of(name) == Some(Role::Dummy) && name.ends_with(b".entry"))
        || EntrySection::of(name).is_some_and(|known| name == known.name.as_bytes())
}

/// The prefixes of the symbols that linkers define at the two ends of a section.
pub(crate) const BOUNDS: [&[u8]; 2] = [START_PREFIX, STOP_PREFIX];
pub(crate) const START_PREFIX: &[u8] = b"__start_";
const STOP_PREFIX: &[u8] = b"__stop_";

/// Returns the section whose start or end `symbol` marks, if it is a `__start_` or `__stop_`
/// symbol.
pub(crate) fn bounded_section(symbol: &[u8]) -> Option<&[u8]> {
    BOUNDS.iter().find_map(|prefix| symbol.strip_prefix(*prefix))
}

/// How an entry of the new driver is laid out. Only the entry's bytes reveal the layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum EntryLayout {
    /// Up to LLVM 19: address, name, u64 size, i32 flags, i32 data.
    Short,
    /// From LLVM 20: u64 0, u16 version, u16 kind, u32 flags, address, name, u64 size, u64 data,
    /// second address.
    Long,
}

/// A section in which the new driver lists what the wrapper must register.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct EntrySection {
    /// The name as the compiler writes it. Early links append a suffix.
    pub name: &'static str,
    /// None if all kinds share the section. An entry in the long layout states its own kind.
    pub kind: Option<Kind>,
}

/// The suffix that is added, along with a hash, to the name of a local device symbol that pieces
/// share.
pub(crate) const PIECE_SUFFIX: &str = ".fatsaw.";

pub(crate) const SHARED_ENTRY_SECTION: &str = "llvm_offload_entries";

const ENTRY_SECTIONS: [EntrySection; 4] = [
    EntrySection { name: "hip_offloading_entries", kind: Some(Kind::Hip) },
    EntrySection { name: "cuda_offloading_entries", kind: Some(Kind::Cuda) },
    EntrySection { name: "omp_offloading_entries", kind: Some(Kind::OpenMp) },
    EntrySection { name: SHARED_ENTRY_SECTION, kind: None },
];

impl EntrySection {
    /// Returns a section that can hold the entries of `kind` in either layout.
    pub(crate) fn own_of(kind: Kind) -> &'static Self {
        let [own @ .., shared] = &ENTRY_SECTIONS;
        own.iter().find(|known| known.kind == Some(kind)).unwrap_or(shared)
    }

    /// Recognizes a section that holds entries of `kind` that no early link has claimed yet.
    pub(crate) fn pending(section: &[u8], kind: Kind) -> Option<&'static Self> {
        Self::of(section).filter(|known| {
            known.name.as_bytes() == section && known.kind.is_none_or(|own| own == kind)
        })
    }

    pub(crate) fn of(section: &[u8]) -> Option<&'static Self> {
        ENTRY_SECTIONS.iter().find(|known| section.starts_with(known.name.as_bytes()))
    }
}
