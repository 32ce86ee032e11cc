//! Device code that fatsaw can recognise and cannot read. A file with such code must never count as
//! a file without device code.

use serde::Serialize;

use super::nvcc_lto::NvccLto;
use super::{FatBinary, Format, HostFile, Inventory, Selection, format_of, kpack};
use crate::format::Magic;
use crate::format::elf::{Elf, Symbol};
use crate::text::{count, show};
use crate::{Input, Member, Result, parallel};

/// The name prefix of the sections with GCC's intermediate device code, which only GCC's link
/// compiles.
const GCC_OFFLOAD_CODE: &[u8] = b".gnu.offload_lto_";
/// The sections with the addresses of the host's copies of GCC's kernels and device variables.
const GCC_OFFLOAD_TABLES: [&[u8]; 2] = [b".gnu.offload_funcs", b".gnu.offload_vars"];
/// GCC's link defines this symbol for the code that registers its images.
const GCC_REGISTERED_TABLE: &[u8] = b"__OFFLOAD_TABLE__";
const GCC_REGISTER: &[u8] = b"GOMP_offload_register";
const GCC_RUNTIME_PREFIXES: [&[u8]; 2] = [b"GOMP_", b"GOACC_"];

/// A file or member that has, or may have, device code which fatsaw cannot read.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Unsupported {
    /// The input.
    pub file: String,
    /// The archive member.
    pub member: Option<String>,
    /// The cause: `gcc-offload`, `nvcc-lto`, `kpack`, `nesting-limit`, `no-section-table` or
    /// `damaged-symbols`.
    pub cause: &'static str,
    /// The cause in words.
    pub reason: &'static str,
    /// With `kpack`, where the runtime looks for the archives, if that can be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub archives: Vec<String>,
}

#[derive(Clone, Copy)]
enum UnsupportedCause {
    GccOffload,
    NvccLto,
    Kpack,
    NestingLimit,
    NoSectionTable,
    DamagedSymbols,
}

impl Inventory<'_> {
    /// Says why [`Self::images`] may not be all of the member's device code.
    pub fn unsupported(&self) -> Option<Unsupported> {
        self.unsupported_among(&self.fat_binaries)
    }

    /// Says why the images of `fat_binaries`, which the inventory need not list, may not be all of
    /// the member's device code.
    pub(crate) fn unsupported_among(&self, fat_binaries: &[FatBinary<'_>]) -> Option<Unsupported> {
        let in_host = Unsupported::of(&self.member, &self.host);
        if in_host.is_none() && fat_binaries.iter().any(FatBinary::has_unread_containers) {
            return Some(Unsupported::new(&self.member, UnsupportedCause::NestingLimit));
        }
        in_host
    }
}

impl Unsupported {
    /// Looks at the selected members of `inputs`, without reading their containers. Unreadable
    /// objects and containers that are nested too deeply are left to the caller, which reads the
    /// same inputs.
    #[doc(hidden)]
    pub fn find<'a>(
        inputs: impl IntoIterator<Item = &'a Input>,
        selection: &Selection,
    ) -> Vec<Self> {
        let members = inputs.into_iter().flat_map(|input| input.members().unwrap_or_default());
        let members = Vec::from_iter(members.filter(|member| selection.has_member(member)));
        let found = parallel::map(&members, |member| Self::of(member, &host_of(member.data)?));
        found.into_iter().flatten().collect()
    }

    /// Returns one warning for each run of members that have the same file and cause.
    #[doc(hidden)]
    pub fn warnings(all: &[Self]) -> Vec<String> {
        let mut warnings = Vec::new();
        for run in all.chunk_by(|a, b| a.file == b.file && a.cause == b.cause) {
            let Self { file, member, reason, archives, .. } = &run[0];
            let mut place = show(file);
            if let Some(member) = member {
                place += &format!("({})", show(member));
            }
            if run.len() > 1 {
                place += &format!(", like {}", count(run.len() - 1, "other member"));
            }
            let mut warning = format!("{place}: unsupported: {reason}");
            if !archives.is_empty() {
                warning += &format!("; the runtime looks in {}", show(archives.join(", ")));
            }
            warnings.push(warning);
        }
        warnings
    }

    /// Whether the device code is in kpack archives that the file names.
    pub(crate) fn names_archives(&self) -> bool {
        !self.archives.is_empty()
    }

    fn of(member: &Member<'_>, host: &HostFile<'_>) -> Option<Self> {
        let cause = UnsupportedCause::of(host).unwrap_or(Some(UnsupportedCause::DamagedSymbols))?;
        let mut unsupported = Self::new(member, cause);
        if let (UnsupportedCause::Kpack, HostFile::Elf(elf)) = (cause, host) {
            unsupported.archives = kpack::reference_in(elf).unwrap_or_default().search_paths;
        }
        Some(unsupported)
    }

    fn new(member: &Member<'_>, cause: UnsupportedCause) -> Self {
        let (file, member) = member.json_names();
        Self { file, member, cause: cause.name(), reason: cause.reason(), archives: Vec::new() }
    }
}

impl UnsupportedCause {
    fn of(host: &HostFile<'_>) -> Result<Option<Self>> {
        if matches!(host, HostFile::Windows(file) if kpack::is_used_on_windows(file)) {
            return Ok(Some(Self::Kpack));
        }
        if let HostFile::Elf(elf) = host {
            if elf.sections.is_empty() {
                return Ok(Some(Self::NoSectionTable));
            }
            if kpack::is_used_by(elf) {
                return Ok(Some(Self::Kpack));
            }
            if has_gcc_offload_code(elf)? {
                return Ok(Some(Self::GccOffload));
            }
        }
        Ok(match NvccLto::of(host)? {
            Some(NvccLto::GccSlim | NvccLto::Clang) => Some(Self::NvccLto),
            Some(NvccLto::GccFat) | None => None,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::GccOffload => "gcc-offload",
            Self::NvccLto => "nvcc-lto",
            Self::Kpack => "kpack",
            Self::NestingLimit => "nesting-limit",
            Self::NoSectionTable => "no-section-table",
            Self::DamagedSymbols => "damaged-symbols",
        }
    }

    fn reason(self) -> &'static str {
        match self {
            Self::GccOffload => {
                "it has device code of GCC's OpenMP or OpenACC offloading, which fatsaw cannot read"
            }
            Self::NvccLto => {
                "it has nvcc's device code inside host code that was compiled with -flto, where \
                 fatsaw cannot read it"
            }
            Self::Kpack => "its device code is in AMD's kpack archives, outside the file",
            Self::NestingLimit => {
                "it has containers inside containers that are more than 4 deep, or too large for \
                 the outer one, which fatsaw does not read"
            }
            Self::NoSectionTable => "it has no section table",
            Self::DamagedSymbols => {
                "its symbols are damaged, so fatsaw cannot tell whether it has more device code"
            }
        }
    }
}

fn host_of(data: &[u8]) -> Option<HostFile<'_>> {
    match Magic::of(data) {
        Magic::Elf if format_of(data).0 == Format::Object => {
            Elf::parse(data).ok().map(HostFile::Elf)
        }
        Magic::Bitcode => Some(HostFile::Bitcode(data.into())),
        _ => None,
    }
}

fn has_gcc_offload_code(elf: &Elf<'_>) -> Result<bool> {
    if elf.sections.iter().any(|section| section.name.starts_with(GCC_OFFLOAD_CODE)) {
        return Ok(true);
    }
    if !elf.sections.iter().any(|section| GCC_OFFLOAD_TABLES.contains(&&*section.name)) {
        return Ok(false);
    }

    // A link without an offload compiler keeps the tables, but makes no image and registers none.
    let imports = Vec::from_iter(elf.dynamic_symbols()?.into_iter().filter(|it| !it.is_defined()));
    if GCC_RUNTIME_PREFIXES.iter().any(|prefix| has_name_with(prefix, &imports)) {
        return Ok(has_name_with(GCC_REGISTER, &imports));
    }
    // With a static runtime, a stripped file does not show whether it registers an image.
    let symbols = elf.symbols()?;
    Ok(symbols.is_empty() || has_name_with(GCC_REGISTERED_TABLE, &symbols))
}

fn has_name_with(prefix: &[u8], symbols: &[Symbol<'_>]) -> bool {
    symbols.iter().any(|symbol| symbol.name.starts_with(prefix))
}
