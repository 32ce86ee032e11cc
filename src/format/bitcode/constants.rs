//! The table of values that operands number: globals first, then constants.

use std::collections::HashSet;

use super::stream::Cursor;
use crate::Result;

const SET_TYPE: u64 = 1;
const STRING: u64 = 8;

pub enum Value {
    Global(u32),
    Integer(u64),
    /// This many elements, none of which refers to anything.
    Data(u64),
    Bytes(Vec<u8>),
    /// An aggregate or an expression, made of these values.
    Compound(Vec<u64>),
    Assembly(Vec<u8>),
}

#[derive(Default)]
pub struct Values {
    pub table: Vec<Value>,
    /// A kind of constant was met that this reader does not know.
    pub has_unknown: bool,
}

impl Values {
    /// Reads a constants block. Only strings whose numbers are in `wanted` keep their bytes.
    pub fn read(&mut self, mut cursor: Cursor<'_>, is_wanted: impl Fn(u64) -> bool) -> Result<()> {
        while let Some(code) = cursor.next_record()? {
            let value = match code {
                SET_TYPE => continue,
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

    /// The globals inside the values `pending`, sorted, and how many elements those values have.
    pub fn globals_in(&self, mut pending: Vec<u64>) -> (Vec<u32>, u64) {
        let (mut globals, mut elements) = (Vec::new(), 0);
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
        (globals, elements)
    }
}

/// The codes are those of `ConstantsCodes` in LLVM's `LLVMBitCodes.h`.
fn decode(code: u64, operands: &[u64]) -> Option<Value> {
    let pick = |positions: &[usize]| {
        positions
            .iter()
            .map(|&at| operands.get(at).copied())
            .collect::<Option<_>>()
            .map(Value::Compound)
    };
    // Address arithmetic ends in pairs of a type and a value.
    let pairs_from = |start: usize| {
        Some(Value::Compound(operands.get(start..)?.iter().skip(1).step_by(2).copied().collect()))
    };
    match code {
        2 => Some(Value::Integer(0)),
        4 => Some(Value::Integer(operands.first()? >> 1)),
        // undef, wide integer, float, strings, data, poison
        3 | 5 | 6 | 8 | 9 | 22 | 26 => Some(Value::Data(operands.len() as u64)),
        // aggregate, select, shuffle
        7 | 13 | 16 => Some(Value::Compound(operands.to_vec())),
        // binary operator, comparison
        10 | 17 => pick(&[1, 2]),
        // cast
        11 => pick(&[2]),
        // extract element, insert element, shuffle with a type
        14 => pick(&[1, 3]),
        15 => pick(&[0, 1, 3]),
        19 => pick(&[1, 2, 3]),
        // block address, unary operator, dso_local_equivalent, no_cfi
        21 | 25 | 27 | 29 => pick(&[1]),
        // getelementptr: without flags, with them, and with a range of one word
        12 | 20 => pairs_from(operands.len() % 2),
        24 | 32 => pairs_from(2),
        31 if *operands.get(2)? <= 64 => pairs_from(5),
        // inline assembly: the text follows its length, after the flags and, lately, a type
        18 | 23 | 28 | 30 => {
            let (&length, rest) = operands.get(if code == 30 { 2 } else { 1 }..)?.split_first()?;
            Some(Value::Assembly(
                rest.get(..usize::try_from(length).ok()?)?.iter().map(|&byte| byte as u8).collect(),
            ))
        }
        _ => None,
    }
}
