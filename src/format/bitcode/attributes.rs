//! The function attributes that matter here: whether to inline, and the target.

use std::collections::HashMap;

use super::facts::Inlining;
use super::stream::Cursor;
use crate::Result;
use crate::format::bytes::until_nul;
use crate::text::raw;

/// From `AttributeKindCodes` in LLVM's `LLVMBitCodes.h`.
const ALWAYS_INLINE: u64 = 2;
const NO_INLINE: u64 = 14;
/// An attribute of this form has a key and no value.
const ENUM_ATTRIBUTE: u64 = 0;
/// The parameter index that marks the attributes of the function itself.
const WHOLE_FUNCTION: u64 = 0xffff_ffff;

#[derive(Default)]
pub struct FunctionAttributes {
    groups: HashMap<u64, Inlining>,
    /// Each function names one of these lists of groups, counting from 1.
    lists: Vec<Vec<u64>>,
    pub processor: String,
    pub features: String,
    pub ptx_version: Option<u32>,
}

impl FunctionAttributes {
    pub fn read_lists(&mut self, mut cursor: Cursor<'_>) -> Result<()> {
        while cursor.next_record()?.is_some() {
            self.lists.push(cursor.operands.clone());
        }
        Ok(())
    }

    pub fn read_groups(&mut self, mut cursor: Cursor<'_>) -> Result<()> {
        while cursor.next_record()?.is_some() {
            let [group, WHOLE_FUNCTION, ref attributes @ ..] = cursor.operands[..] else {
                continue;
            };
            // Attributes without a value come first, each as its form and its key.
            for pair in attributes.chunks(2).take_while(|pair| pair[0] == ENUM_ATTRIBUTE) {
                match pair.get(1) {
                    Some(&ALWAYS_INLINE) => self.groups.insert(group, Inlining::Always),
                    Some(&NO_INLINE) => self.groups.insert(group, Inlining::Never),
                    _ => None,
                };
            }
            if self.processor.is_empty() {
                let text = cursor.text();
                self.features = value_of(b"target-features\0", &text).unwrap_or_default();
                self.processor = target_in(&text, &self.features).unwrap_or_default();
            }
            if self.processor.starts_with("sm_") {
                self.ptx_version = self.ptx_version.max(ptx_version_in(&cursor.text()));
            }
        }
        Ok(())
    }

    pub fn inlining(&self, list: u64) -> Inlining {
        let Some(groups) = list.checked_sub(1).and_then(|index| self.lists.get(index as usize))
        else {
            return Inlining::default();
        };
        groups.iter().find_map(|group| self.groups.get(group).copied()).unwrap_or_default()
    }
}

fn ptx_version_in(attributes: &[u8]) -> Option<u32> {
    let rest = after(b"+ptx", attributes)?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    raw(&rest[..digits]).parse().ok()
}

/// Returns the value of the string attribute `key`. The keys and values in a group end in NUL.
fn value_of(key: &[u8], attributes: &[u8]) -> Option<String> {
    Some(raw(until_nul(after(key, attributes)?)))
}

fn after<'a>(text: &[u8], attributes: &'a [u8]) -> Option<&'a [u8]> {
    Some(&attributes[memchr::memmem::find(attributes, text)? + text.len()..])
}

/// Returns a target id such as `gfx90a:xnack+`.
fn target_in(attributes: &[u8], features: &str) -> Option<String> {
    let mut id = value_of(b"target-cpu\0", attributes)?;
    for feature in features.split(',') {
        if let Some((sign, name @ ("sramecc" | "xnack"))) = feature.split_at_checked(1) {
            id += &format!(":{name}{sign}");
        }
    }
    Some(id)
}
