//! Device code that fatsaw can recognise and cannot read. It must never count as no device code.

use serde::Serialize;

use super::nvcc_lto::NvccLto;
use super::{Format, Host, Inventory, Selection, format_of};
use crate::format::Magic;
use crate::format::elf::{Elf, Symbol};
use crate::text::{count, show};
use crate::{Input, Member, Result, parallel};

/// GCC's intermediate code for the device, which only its link compiles.
const GCC_OFFLOAD_CODE: &[u8] = b".gnu.offload_lto_";
/// The addresses of the host's copies of GCC's kernels and device variables.
const GCC_OFFLOAD_TABLES: [&[u8]; 2] = [b".gnu.offload_funcs", b".gnu.offload_vars"];
/// GCC's link defines this for the code that registers its images.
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
    /// `gcc-offload`, `nvcc-lto`, `no-section-table` or `damaged-symbols`.
    pub cause: &'static str,
    /// The same in words.
    pub reason: &'static str,
}

#[derive(Clone, Copy)]
enum Cause {
    GccOffload,
    NvccLto,
    NoSectionTable,
    DamagedSymbols,
}

impl Inventory<'_> {
    /// Says why [`Self::images`] may not be all of its device code.
    pub fn unsupported(&self) -> Option<Unsupported> {
        Unsupported::of(&self.member, &self.host)
    }
}

impl Unsupported {
    /// Looks at the selected members of `inputs`, without reading their containers. What is no
    /// readable object is left to the caller, which reports it when it reads the same inputs.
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
            let Self { file, member, reason, .. } = &run[0];
            let mut place = show(file);
            if let Some(member) = member {
                place += &format!("({})", show(member));
            }
            if run.len() > 1 {
                place += &format!(", like {}", count(run.len() - 1, "other member"));
            }
            warnings.push(format!("{place}: unsupported: {reason}"));
        }
        warnings
    }

    fn of(member: &Member<'_>, host: &Host<'_>) -> Option<Self> {
        let cause = Cause::of(host).unwrap_or(Some(Cause::DamagedSymbols))?;
        let (file, member) = member.json_names();
        Some(Self { file, member, cause: cause.name(), reason: cause.reason() })
    }
}

impl Cause {
    fn of(host: &Host<'_>) -> Result<Option<Self>> {
        if let Host::Elf(elf) = host {
            if elf.sections.is_empty() {
                return Ok(Some(Self::NoSectionTable));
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
            Self::NoSectionTable => "it has no section table",
            Self::DamagedSymbols => {
                "its symbols are damaged, so fatsaw cannot tell whether it has more device code"
            }
        }
    }
}

fn host_of(data: &[u8]) -> Option<Host<'_>> {
    match Magic::of(data) {
        Magic::Elf if format_of(data).0 == Format::Object => Elf::parse(data).ok().map(Host::Elf),
        Magic::Bitcode => Some(Host::Bitcode(data.into())),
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
    // With a static runtime, a stripped file does not show whether it registers one.
    let symbols = elf.symbols()?;
    Ok(symbols.is_empty() || has_name_with(GCC_REGISTERED_TABLE, &symbols))
}

fn has_name_with(prefix: &[u8], symbols: &[Symbol<'_>]) -> bool {
    symbols.iter().any(|symbol| symbol.name.starts_with(prefix))
}
