//! Module flags: the nodes `!{behaviour, !"key", value}` that `!llvm.module.flags` lists.

use std::collections::HashMap;

use super::constants::{Value, Values};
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

/// The flags with numeric values in the module's metadata block.
pub fn read_flags<'a>(mut cursor: Cursor<'a>, values: &Values) -> Result<Vec<(&'a [u8], u64)>> {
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
                    let &(key, value): &(u64, u64) = triples.get(node)?;
                    Some((*strings.get(key as usize)?, *integers.get(&value)?))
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
            (NODE, &[_, key @ (1..), value @ (1..)]) => {
                triples.insert(next_id, (key - 1, value - 1));
            }
            _ => {}
        }
        next_id += 1;
    }
    Ok(Vec::new())
}
