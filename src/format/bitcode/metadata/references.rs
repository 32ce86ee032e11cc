//! Which metadata a record or a function's body refers to.
//!
//! LLVM's versions and AMD's fork add fields to these records. So every operand counts as a
//! reference unless it is known to be a number. A wrong guess then only keeps a node too many.

use super::attachments;
use crate::Result;
use crate::format::bitcode::codes::metadata::*;
use crate::format::bitcode::codes::{block, instruction};
use crate::format::bitcode::stream::{Block, BlockInfo};

/// What one function's body needs of the module's metadata.
#[derive(Default)]
pub struct BodyMetadata<'a> {
    /// The metadata ids that the body refers to, including those of function-local metadata.
    pub references: Vec<u64>,
    pub own: Option<Block<'a>>,
    pub attachments: Option<Block<'a>>,
}

/// Whether this reader knows how records with `code` refer to others. AMD's fork has given the
/// higher numbers other meanings than upstream.
pub(super) fn is_known(code: u64) -> bool {
    matches!(code, VALUE..=LOCATION | NAMED_NODE | GENERIC_DEBUG..=ASSIGN_ID)
}

/// Returns the positions of a debug record's operands that are numbers, besides the flags at
/// position 0.
fn number_positions(code: u64, flags: u64) -> &'static [usize] {
    // From LLVM 21 on, a flag says that a type's size and offset are metadata.
    let has_size_nodes = flags & if code == COMPOSITE_TYPE { 4 } else { 2 } != 0;
    match code {
        BASIC_TYPE if has_size_nodes => &[1, 4, 5, 6],
        BASIC_TYPE => &[1, 3, 4, 5, 6],
        DERIVED_TYPE | COMPOSITE_TYPE if has_size_nodes => &[1, 4, 8, 10, 12],
        DERIVED_TYPE | COMPOSITE_TYPE => &[1, 4, 7, 8, 9, 10, 12],
        FILE | LEXICAL_BLOCK_FILE | TEMPLATE_TYPE => &[3],
        SUBROUTINE_TYPE => &[1, 3],
        COMPILE_UNIT => &[1, 4, 6, 8, 14],
        SUBPROGRAM => &[5, 7, 9, 10, 11, 16],
        LEXICAL_BLOCK => &[3, 4],
        TEMPLATE_VALUE | IMPORTED_ENTITY => &[1, 4],
        GLOBAL_VAR => &[5, 7, 8, 11],
        LOCAL_VAR => &[4, 6, 7, 8],
        LABEL => &[4],
        _ => &[],
    }
}

/// Adds the ids that a record refers to. Most operands count from 1, since 0 means none.
pub(super) fn add_references(code: u64, operands: &[u64], ids: &mut Vec<u64>) {
    let optional = |operand: &u64| operand.checked_sub(1);
    match (code, operands) {
        (VALUE | EXPRESSION | STRINGS, _) => {}
        (NODE | DISTINCT_NODE, _) => ids.extend(operands.iter().filter_map(optional)),
        (ARG_LIST | NAMED_NODE, _) => ids.extend(operands),
        (LOCATION, [_, _, _, scope, inlined_at, ..]) => {
            ids.extend([Some(*scope), optional(inlined_at)].into_iter().flatten())
        }
        (ENUMERATOR, [_, _, name, ..]) => ids.extend(optional(name)),
        (_, [flags, ..]) if is_known(code) => {
            let numbers = number_positions(code, *flags);
            let others =
                operands.iter().enumerate().skip(1).filter(|(at, _)| !numbers.contains(at));
            ids.extend(others.filter_map(|(_, operand)| optional(operand)));
        }
        _ => ids.extend(operands.iter().flat_map(|&operand| [operand, operand.saturating_sub(1)])),
    }
}

impl<'a> BodyMetadata<'a> {
    pub fn note_block(&mut self, nested: Block<'a>, info: &BlockInfo) -> Result<()> {
        let mut cursor = nested.enter(info);
        if nested.id == block::METADATA {
            self.own = Some(nested);
            while let Some(code) = cursor.next_record()? {
                add_references(code, &cursor.operands, &mut self.references);
            }
        } else if nested.id == block::METADATA_ATTACHMENT {
            self.attachments = Some(nested);
            while cursor.next_record()?.is_some() {
                let (_, pairs) = attachments::split(&cursor.operands);
                self.references.extend(pairs.iter().map(|&[_, node]| node));
            }
        }
        Ok(())
    }

    /// Notes a record that describes the instructions around it.
    pub fn note_annotation(&mut self, code: u64, operands: &[u64]) {
        use instruction::*;
        match (code, operands) {
            (DEBUG_LOC, &[_, _, scope, inlined_at, ..]) => self
                .references
                .extend([scope, inlined_at].iter().filter_map(|it| it.checked_sub(1))),
            // The fourth operand of this record is a value, and not metadata.
            (DEBUG_RECORD_VALUE_SIMPLE, _) => self.references.extend(operands.iter().take(3)),
            (DEBUG_RECORD_VALUE..=DEBUG_RECORD_DECLARE_VALUE, _) => {
                self.references.extend(operands)
            }
            _ => {}
        }
    }
}
