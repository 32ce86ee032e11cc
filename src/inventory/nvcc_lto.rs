//! nvcc's objects whose host code was compiled with `-flto`.
//!
//! nvcc hands its fatbin to the host compiler as top-level assembly, under a local label. With
//! `-flto` that assembly stays text inside the compiler's intermediate code, and the compiler takes
//! the label for an undefined symbol.

use super::HostFile;
use crate::Result;
use crate::format::{bitcode, gcc_lto};

/// The label of the fatbin in every object of nvcc.
pub(crate) const FATBIN_LABEL: &str = "fatbinData";
const REGISTRATION_PREFIX: &[u8] = b"__cudaRegister";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NvccLto {
    GccSlim,
    /// A fat LTO object of GCC, which also has machine code and an ordinary fatbin, for links
    /// without LTO.
    GccFat,
    Clang,
}

impl NvccLto {
    pub fn of(host: &HostFile<'_>) -> Result<Option<Self>> {
        match host {
            HostFile::Elf(elf) => {
                let undefined = gcc_lto::symbols(elf)?.into_iter().filter(|it| !it.is_defined());
                if !registers_fatbin(undefined.map(|symbol| symbol.name).collect()) {
                    return Ok(None);
                }
                Ok(Some(if gcc_lto::is_slim(elf)? { Self::GccSlim } else { Self::GccFat }))
            }
            HostFile::Bitcode(data) => {
                let symbols = bitcode::BitcodeFile::parse(data)?.linker_symbols()?;
                let undefined = symbols.iter().filter(|symbol| !symbol.defined);
                if !registers_fatbin(undefined.map(|symbol| symbol.name).collect()) {
                    return Ok(None);
                }
                Ok(Some(Self::Clang))
            }
            HostFile::Windows(_) | HostFile::None => Ok(None),
        }
    }
}

fn registers_fatbin(undefined: Vec<&[u8]>) -> bool {
    undefined.contains(&FATBIN_LABEL.as_bytes())
        && undefined.iter().any(|name| name.starts_with(REGISTRATION_PREFIX))
}
