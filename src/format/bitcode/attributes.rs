//! The two function attributes that matter here: whether to inline, and the processor.

use std::collections::HashMap;

use super::facts::Inlining;
use super::stream::Cursor;
use crate::Result;

const ALWAYS_INLINE: u64 = 2;
const NO_INLINE: u64 = 14;
/// In place of a parameter's number, for attributes of the function itself.
const WHOLE_FUNCTION: u64 = 0xffff_ffff;

#[derive(Default)]
pub struct Attributes {
    groups: HashMap<u64, Inlining>,
    /// Each function names one of these lists of groups, counting from 1.
    lists: Vec<Vec<u64>>,
    pub processor: String,
}

impl Attributes {
    pub fn read_lists(&mut self, mut cursor: Cursor<'_>) -> Result<()> {
        while cursor.next_record()?.is_some() {
            self.lists.push(cursor.operands.clone());
        }
        Ok(())
    }

    pub fn read_groups(&mut self, mut cursor: Cursor<'_>) -> Result<()> {
        while cursor.next_record()?.is_some() {
            let [group, WHOLE_FUNCTION, ref attributes @ ..] = cursor.operands[..] else { continue };
            // Attributes without a value come first, each as a 0 and its key.
            for pair in attributes.chunks(2).take_while(|pair| pair[0] == 0) {
                match pair.get(1) {
                    Some(&ALWAYS_INLINE) => self.groups.insert(group, Inlining::Always),
                    Some(&NO_INLINE) => self.groups.insert(group, Inlining::Never),
                    _ => None,
                };
            }
            if self.processor.is_empty() {
                const KEY: &[u8] = b"target-cpu\0";
                let text = cursor.text();
                if let Some(at) = memchr::memmem::find(&text, KEY) {
                    self.processor = crate::text::raw(crate::format::bytes::until_nul(&text[at + KEY.len()..]));
                }
            }
        }
        Ok(())
    }

    pub fn inlining(&self, list: u64) -> Inlining {
        let groups = list.checked_sub(1).and_then(|index| self.lists.get(index as usize));
        groups.into_iter().flatten().find_map(|group| self.groups.get(group).copied()).unwrap_or_default()
    }
}
