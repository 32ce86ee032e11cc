//! Removes unstable names from alias scopes. The inliner names each scope after the function that
//! it came from. The names of OpenMP's outlined functions hold a file's inode and a line number, so
//! each new source line would change the piece. A scope is identified by its node, and no tool
//! reads its name.

use super::strings;
use super::table::is_debug_record;
use crate::Result;
use crate::format::bitcode::codes::metadata::STRINGS;
use crate::format::bitcode::stream::{Block, BlockInfo};
use crate::format::bitcode::writer::BitWriter;
use crate::naming::OPENMP_KERNEL_PREFIX;

/// Returns a new body for a function-local metadata block, with the names of OpenMP's outlined
/// functions blanked. Returns `None` if the block has no such names, or if it has debug
/// information, whose names matter.
pub fn without_scope_names<'a>(
    block: Block<'_>,
    info: &BlockInfo,
) -> Result<Option<BitWriter<'a>>> {
    if memchr::memmem::find(block.body, OPENMP_KERNEL_PREFIX).is_none() {
        return Ok(None);
    }
    let mut cursor = block.enter(info);
    let mut body = BitWriter::replacing(block);
    while let Some(code) = cursor.next_record()? {
        if let (STRINGS, &[count, text_at]) = (code, &cursor.operands[..]) {
            let mut texts = strings::read(cursor.blob, count, text_at)?;
            for text in texts.iter_mut().filter(|text| text.starts_with(OPENMP_KERNEL_PREFIX)) {
                *text = b"";
            }
            strings::write(&mut body, &texts);
        } else if is_debug_record(code) {
            return Ok(None);
        } else {
            body.record(code, &cursor.operands);
        }
    }
    Ok(Some(body))
}
