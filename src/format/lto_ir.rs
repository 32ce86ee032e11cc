//! NVIDIA's LTO-IR as a file of its own. The layout is not documented; this reading agrees with
//! what `nvcc --ltoir` writes.
//!
//! ```text
//! u32 0x7F4E43ED  8 bytes of versions  u16 offset of the fields  ...  fields: u16 tag  u16 value
//! ```

use super::bytes::Fields;

pub const MAGIC: &[u8] = b"\xed\x43\x4e\x7f";
const FIELDS_OFFSET_AT: u64 = 12;
/// The tag of the first field, whose value is ten times the number in `sm_90`.
const ARCHITECTURE_TAG: u16 = 1;

/// Returns the GPU that `data` was compiled for, if that can be read.
pub fn target(data: &[u8]) -> Option<String> {
    let start = Fields::at(data, FIELDS_OFFSET_AT, "LTO-IR").u16().ok()?;
    let mut fields = Fields::at(data, start.into(), "LTO-IR");
    let tag = fields.u16().ok()?;
    let value = fields.u16().ok()?;
    (tag == ARCHITECTURE_TAG && value.is_multiple_of(10)).then(|| format!("sm_{}", value / 10))
}
