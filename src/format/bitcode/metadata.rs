//! Module flags: the nodes `!{behaviour, !"key", value}` that `!llvm.module.flags` lists.

use std::collections::HashMap;

use super::constants::{Value, Values};
use super::facts::{CODE_OBJECT_VERSION_FLAG, Flag, FlagValue};
use super::stream::{Bits, Cursor};
use crate::Result;
use crate::format::bytes::slice;

const VALUE: u64 = 2;
const NODE: u64 = 3;
const NAME: u64 = 4;
const KIND: u64 = 6;
const NAMED_NODE: u64 = 10;
const STRINGS: u64 = 35;
const GLOBAL_ATTACHMENT: u64 = 36;
const INDEX_OFFSET: u64 = 38;
const INDEX: u64 = 39;

/// From `ModFlagBehavior` in LLVM's `Module.h`.
const BEHAVIOUR_ERROR: u64 = 1;
/// Before LLVM 19. Later versions rename it as they read it.
const OLD_CODE_OBJECT_VERSION_FLAG: &[u8] = b"amdgpu_code_object_version";

/// The flags with numbers or strings as values in the module's metadata block.
pub fn read_flags<'a>(mut cursor: Cursor<'a>, values: &Values) -> Result<Vec<Flag<'a>>> {
    let mut strings = Vec::new();
    let (mut integers, mut triples) = (HashMap::new(), HashMap::new());
    let (mut next_id, mut names_flags) = (0, false);
    while let Some(code) = cursor.next_record()? {
        match (code, &cursor.operands[..]) {
            (STRINGS, &[count, text_at]) => {
                let (mut lengths, mut at) =
                    (Bits::new(slice(cursor.blob, 0, text_at, "metadata strings")?), text_at);
                for _ in 0..count {
                    let string = slice(cursor.blob, at, lengths.vbr(6)?, "a metadata string")?;
                    at += string.len() as u64;
                    strings.push(string);
                }
                next_id += count;
                continue;
            }
            (NAME, _) => {
                names_flags = cursor.text() == b"llvm.module.flags";
                continue;
            }
            (NAMED_NODE, nodes) if names_flags => {
                let flag = |node| {
                    let &[behaviour, key, value]: &[u64; 3] = triples.get(node)?;
                    let name = match *strings.get(key as usize)? {
                        OLD_CODE_OBJECT_VERSION_FLAG => CODE_OBJECT_VERSION_FLAG,
                        name => name,
                    };
                    let value = match integers.get(&value) {
                        Some(&number) => FlagValue::Number(number),
                        None => FlagValue::Text(strings.get(value as usize)?),
                    };
                    let must_match = integers.get(&behaviour) == Some(&BEHAVIOUR_ERROR);
                    Some(Flag { name, value, must_match })
                };
                return Ok(nodes.iter().filter_map(flag).collect());
            }
            (KIND | NAMED_NODE | GLOBAL_ATTACHMENT | INDEX_OFFSET | INDEX, _) => continue,
            (VALUE, &[_, value]) => {
                if let Some(&Value::Integer(integer)) = values.get(value) {
                    integers.insert(next_id, integer);
                }
            }
            // A node's operands count from 1, since 0 means none.
            (NODE, &[behaviour @ (1..), key @ (1..), value @ (1..)]) => {
                triples.insert(next_id, [behaviour - 1, key - 1, value - 1]);
            }
            _ => {}
        }
        next_id += 1;
    }
    Ok(Vec::new())
}
