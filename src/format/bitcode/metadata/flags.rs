//! Module flags: the nodes `!{behaviour, !"key", value}` that `!llvm.module.flags` lists.

use std::collections::HashMap;

use super::strings;
use crate::Result;
use crate::format::bitcode::codes::metadata::*;
use crate::format::bitcode::constants::{Value, Values};
use crate::format::bitcode::facts::{CODE_OBJECT_VERSION_FLAG, Flag, FlagValue, ModuleFacts};
use crate::format::bitcode::stream::Cursor;

/// LLVM 19 and later rename this flag as they read it.
const OLD_CODE_OBJECT_VERSION_FLAG: &[u8] = b"amdgpu_code_object_version";

/// The metadata that a flag can be made of, by id. The strings have the first ids.
#[derive(Default)]
struct Metadata<'a> {
    strings: Vec<&'a [u8]>,
    integers: HashMap<u64, u64>,
    /// The ids of the operands of each node that has three.
    triples: HashMap<u64, [u64; 3]>,
}

/// Reads the module flags from a metadata block into `module`.
pub fn read_flags<'a>(
    mut cursor: Cursor<'a>,
    values: &Values,
    module: &mut ModuleFacts<'a>,
) -> Result<()> {
    let mut metadata = Metadata::default();
    let mut next_id = 0;
    let mut is_list_of_flags = false;
    while let Some(code) = cursor.next_record()? {
        match (code, &cursor.operands[..]) {
            (STRINGS, &[count, text_at]) => {
                metadata.strings.extend(strings::read(cursor.blob, count, text_at)?);
                next_id += count;
            }
            (NAME, _) => is_list_of_flags = cursor.text() == b"llvm.module.flags",
            (NAMED_NODE, nodes) if is_list_of_flags => {
                for &node in nodes {
                    match metadata.flag(node) {
                        Some(flag) => module.flags.push(flag),
                        None => module.has_opaque_flag |= metadata.must_match(node),
                    }
                }
                module.has_debug_info = module.numeric_flag(b"Debug Info Version").is_some();
                return Ok(());
            }
            // These records take no id.
            (KIND | NAMED_NODE | GLOBAL_DECL_ATTACHMENT | INDEX_OFFSET | INDEX, _) => {}
            (VALUE, &[_type, value]) => {
                if let Some(&Value::Integer(integer)) = values.get(value) {
                    metadata.integers.insert(next_id, integer);
                }
                next_id += 1;
            }
            // A node's operands count from 1, since 0 means none.
            (NODE, &[behaviour @ (1..), key @ (1..), value @ (1..)]) => {
                metadata.triples.insert(next_id, [behaviour - 1, key - 1, value - 1]);
                next_id += 1;
            }
            _ => next_id += 1,
        }
    }
    Ok(())
}

impl<'a> Metadata<'a> {
    fn flag(&self, node: u64) -> Option<Flag<'a>> {
        let &[behaviour, key, value] = self.triples.get(&node)?;
        let name = match *self.strings.get(key as usize)? {
            OLD_CODE_OBJECT_VERSION_FLAG => CODE_OBJECT_VERSION_FLAG,
            name => name,
        };
        let value = match self.integers.get(&value) {
            Some(&number) => FlagValue::Number(number),
            None => FlagValue::Text(self.strings.get(value as usize)?),
        };
        Some(Flag { name, value, behaviour: *self.integers.get(&behaviour)? })
    }

    fn must_match(&self, node: u64) -> bool {
        let behaviour = self.triples.get(&node).and_then(|[id, ..]| self.integers.get(id));
        behaviour == Some(&Flag::BEHAVIOUR_ERROR)
    }
}
