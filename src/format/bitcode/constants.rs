//! The value table, which the operands of instructions index: globals first, then constants.

use std::collections::HashSet;

use super::codes::constant::*;
use super::stream::Cursor;
use crate::Result;

pub enum Value {
    Global(u32),
    Integer(u64),
    /// A constant with this many elements, none of which refers to another value.
    Data(u64),
    Bytes(Vec<u8>),
    /// An aggregate or an expression, made of these values.
    Compound(Vec<u64>),
    Assembly(Vec<u8>),
}

#[derive(Default)]
pub struct Values {
    pub table: Vec<Value>,
    /// The module has a kind of constant that this reader does not know.
    pub has_unknown: bool,
}

/// The globals and plain elements that a set of values is made of.
pub struct ValueContents {
    /// The indices of the globals among the values, sorted.
    pub globals: Vec<u32>,
    /// The number of elements that are not globals.
    pub elements: u64,
}

impl Values {
    /// Reads a constants block. Only strings whose value ids pass `is_wanted` keep their bytes.
    pub fn read(&mut self, mut cursor: Cursor<'_>, is_wanted: impl Fn(u64) -> bool) -> Result<()> {
        while let Some(code) = cursor.next_record()? {
            let value = match code {
                SETTYPE => continue,
                STRING if is_wanted(self.table.len() as u64) => Some(Value::Bytes(cursor.text())),
                _ => decode(code, &cursor.operands),
            };
            self.has_unknown |= value.is_none();
            self.table.push(value.unwrap_or(Value::Data(0)));
        }
        Ok(())
    }

    pub fn get(&self, id: u64) -> Option<&Value> {
        self.table.get(usize::try_from(id).ok()?)
    }

    /// Returns what the values with the ids `pending` are made of, looking through aggregates and
    /// constant expressions.
    pub fn contents_of(&self, mut pending: Vec<u64>) -> ValueContents {
        let mut globals = Vec::new();
        let mut elements = 0;
        let mut seen = HashSet::new();
        while let Some(id) = pending.pop() {
            match self.get(id) {
                Some(&Value::Global(global)) => globals.push(global),
                Some(Value::Compound(parts)) if seen.insert(id) => pending.extend(parts),
                Some(&Value::Data(count)) => elements += count,
                _ => elements += 1,
            }
        }
        globals.sort_unstable();
        globals.dedup();
        ValueContents { globals, elements }
    }
}

/// Returns `None` for a kind of constant that is not known here, or for a record that is too short.
fn decode(code: u64, operands: &[u64]) -> Option<Value> {
    match code {
        NULL => Some(Value::Integer(0)),
        // The lowest bit is the sign.
        INTEGER => {
            let magnitude = operands.first()? >> 1;
            Some(Value::Integer(if operands[0] & 1 == 1 {
                magnitude.wrapping_neg()
            } else {
                magnitude
            }))
        }
        UNDEF | WIDE_INTEGER | FLOAT | STRING | CSTRING | DATA | POISON => {
            Some(Value::Data(operands.len() as u64))
        }
        AGGREGATE | CE_SELECT | CE_SHUFFLEVEC => Some(Value::Compound(operands.to_vec())),
        CE_BINOP | CE_CMP => values_at(operands, &[1, 2]),
        CE_CAST => values_at(operands, &[2]),
        CE_EXTRACTELT => values_at(operands, &[1, 3]),
        CE_INSERTELT => values_at(operands, &[0, 1, 3]),
        CE_SHUFVEC_EX => values_at(operands, &[1, 2, 3]),
        BLOCKADDRESS | CE_UNOP | DSO_LOCAL_EQUIVALENT | NO_CFI_VALUE => values_at(operands, &[1]),

        // The source element type may come first.
        CE_GEP_OLD | CE_INBOUNDS_GEP => typed_values_from(operands, operands.len() % 2),
        // The source element type and the flags come first.
        CE_GEP_WITH_INRANGE_INDEX_OLD | CE_GEP => typed_values_from(operands, 2),
        // A range follows the type and the flags: its width, and two bounds of one operand each if
        // they fit.
        CE_GEP_WITH_INRANGE if *operands.get(2)? <= u64::BITS.into() => {
            typed_values_from(operands, 5)
        }

        // Flags precede the text, and in the newest form a type precedes the flags.
        INLINEASM_OLD | INLINEASM_OLD2 | INLINEASM_OLD3 => assembly_at(operands, 1),
        INLINEASM => assembly_at(operands, 2),
        _ => None,
    }
}

/// Returns a compound of the values at `positions`. The operands at the other positions are types
/// and opcodes.
fn values_at(operands: &[u64], positions: &[usize]) -> Option<Value> {
    let values = positions.iter().map(|&at| operands.get(at).copied());
    Some(Value::Compound(values.collect::<Option<_>>()?))
}

/// Reads pairs of a type and a value, up to the end of the record.
fn typed_values_from(operands: &[u64], start: usize) -> Option<Value> {
    let pairs = operands.get(start..)?.as_chunks().0;
    Some(Value::Compound(pairs.iter().map(|&[_type, value]| value).collect()))
}

/// Reads a length, and a text of that length.
fn assembly_at(operands: &[u64], start: usize) -> Option<Value> {
    let (&length, rest) = operands.get(start..)?.split_first()?;
    let text = rest.get(..usize::try_from(length).ok()?)?;
    Some(Value::Assembly(text.iter().map(|&byte| byte as u8).collect()))
}
