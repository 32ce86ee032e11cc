//! LLVM reports register and stack needs only for kernels. So each function is compiled beside a
//! *probe*: a kernel that only calls it, and that the final link drops again.

use crate::Result;
use crate::format::bitcode::{BitcodeFile, DebugShare, GlobalForm, Kept, Trimmer};

const MODULE: &[u8] = include_bytes!("probe.bc");
const PREFIX: &str = "fatsaw.probe.";
/// The indices of the globals in `probe.bc`.
const FUNCTION: u32 = 0;
const KERNEL: u32 = 1;

pub(super) struct Probes(Trimmer<'static>);

impl Probes {
    pub fn for_functions_of(module: &Trimmer<'_>) -> Result<Self> {
        Ok(Self(Trimmer::new(&BitcodeFile::parse(MODULE)?)?.for_target_of(module)))
    }

    /// Returns the bitcode of the probe for `function`.
    pub fn write(&self, function: &[u8]) -> Result<Vec<u8>> {
        let kept = |index, form, name: Vec<u8>| Kept {
            index,
            form,
            name: name.into(),
            visibility: None,
            alignment: 0,
            shape: None,
        };
        let declaration = kept(FUNCTION, GlobalForm::Declaration, function.to_vec());
        let kernel = kept(KERNEL, GlobalForm::Unchanged, name_for(function));
        Ok(self.0.write(&[declaration, kernel], DebugShare::default())?.to_vec())
    }
}

pub(super) fn name_for(function: &[u8]) -> Vec<u8> {
    format!("{PREFIX}{}", &blake3::hash(function).to_hex()[..16]).into_bytes()
}

/// Whether `symbol` is that of a probe or of its descriptor.
pub(super) fn is_probe(symbol: &[u8]) -> bool {
    symbol.starts_with(PREFIX.as_bytes())
}
