//! What a function's body refers to.
//!
//! An operand is the distance back to its value, and every instruction with a result is a value.
//! So to learn which operands are globals, the reader must know for each instruction where its
//! operands lie and whether it has a result.

use std::collections::HashSet;

use super::codes::block;
use super::constants::{Value, Values};
use super::facts::Global;
use super::sizes::Extent;
use super::stream::{BlockInfo, Cursor, Item};
use crate::Result;
use crate::error::{bail, error};

pub enum Type {
    Void,
    /// A label or metadata: an argument of this type is not numbered among the values.
    NoValue,
    Function {
        result: u64,
        parameters: Vec<u64>,
    },
    Sized(Extent),
    Other,
}

/// Reads the type table.
pub fn read_types(mut cursor: Cursor<'_>) -> Result<Vec<Type>> {
    let mut types = Vec::new();
    while let Some(code) = cursor.next_record()? {
        types.push(match (code, &cursor.operands[..]) {
            // The number of types, and a structure's name.
            (1 | 19, _) => continue,
            (2, _) => Type::Void,
            (5 | 16, _) => Type::NoValue,
            (21, [_, result, parameters @ ..]) => {
                Type::Function { result: *result, parameters: parameters.to_vec() }
            }
            (_, operands) => {
                Extent::of_record(code, operands, &types).map_or(Type::Other, Type::Sized)
            }
        });
    }
    Ok(types)
}

#[derive(Clone, Copy)]
enum Field {
    /// No value: a type, a block, flags.
    Skip,
    Plain,
    /// A value, followed by its type if it is defined further down.
    Typed,
    /// `Typed` to the record's end.
    AllTyped,
}

const CALL: u64 = 34;
const INVOKE: u64 = 13;
const PHI: u64 = 16;
const OPERAND_BUNDLE: u64 = 55;

/// An instruction's operands up to its last value, and whether it has a result.
/// The codes are those of `FunctionCodes` in LLVM's `LLVMBitCodes.h`.
fn shape(code: u64, operand_count: usize) -> Option<(&'static [Field], bool)> {
    use Field::{AllTyped, Plain, Skip, Typed};
    Some(match code {
        // cast, load, extractvalue, atomic load, unary operator, freeze
        3 | 20 | 26 | 41 | 56 | 58 => (&[Typed], true),
        // binary operator, comparison, atomicrmw before LLVM 13
        2 | 28 | 38 => (&[Typed, Plain], true),
        // extractelement, insertvalue, atomicrmw
        6 | 27 | 59 => (&[Typed, Typed], true),
        // insertelement, shufflevector, select
        7 | 8 | 29 => (&[Typed, Plain, Plain], true),
        // cmpxchg
        46 => (&[Typed, Typed, Plain], true),
        // getelementptr
        43 => (&[Skip, Skip, AllTyped], true),
        // alloca, whose size is an integer
        19 => (&[], true),
        // va_arg
        23 => (&[Skip, Plain], true),
        // store, atomic store
        44 | 45 => (&[Typed, Typed], false),
        // ret, resume
        10 | 39 => (&[AllTyped], false),
        // conditional branch
        11 if operand_count == 3 => (&[Skip, Skip, Plain], false),
        // switch, indirectbr
        12 | 31 => (&[Skip, Plain], false),
        // branch, unreachable, fence
        11 | 15 | 36 => (&[], false),
        OPERAND_BUNDLE => (&[Skip, AllTyped], false),
        _ => return None,
    })
}

/// Block counts, block addresses and debug information.
fn is_annotation(code: u64) -> bool {
    matches!(code, 1 | 33 | 35 | 60..=66)
}

struct Body<'r> {
    types: &'r [Type],
    values: &'r mut Values,
    /// Arguments are numbered between the module's constants and the function's.
    next_value: u32,
    mentioned: Vec<u64>,
    callees: Vec<u32>,
    assembly_seen: HashSet<u32>,
}

/// Fills in what `function` refers to. Returns false if it holds an instruction that is not known
/// here.
pub fn read(
    mut cursor: Cursor<'_>,
    info: &BlockInfo,
    types: &[Type],
    values: &mut Values,
    signature: u64,
    function: &mut Global<'_>,
) -> Result<bool> {
    let module_values = values.table.len();
    let (_, parameters) = function_type(types, signature)?;
    values.table.extend(parameters.iter().map(|_| Value::Data(0)));
    let mut body = Body {
        types,
        next_value: values.table.len() as u32,
        values,
        mentioned: Vec::new(),
        callees: Vec::new(),
        assembly_seen: HashSet::new(),
    };
    let mut understood = true;
    while let Some(item) = cursor.next_item()?.filter(|_| understood) {
        match item {
            Item::Block(block) if block.id == block::CONSTANTS => {
                body.values.read(block.enter(info), |_| false)?;
                body.next_value = body.values.table.len() as u32;
            }
            Item::Block(_) => {}
            Item::Record(code) if is_annotation(code) => {}
            Item::Record(code) => {
                understood = body.instruction(code, &cursor.operands, function)?
            }
        }
    }
    body.callees.sort_unstable();
    function.calls =
        body.callees.chunk_by(|a, b| a == b).map(|sites| (sites[0], sites.len() as u32)).collect();
    function.mentions.extend(body.values.globals_in(body.mentioned).0);
    values.table.truncate(module_values);
    Ok(understood)
}

fn function_type(types: &[Type], id: u64) -> Result<(u64, &[u64])> {
    match types.get(id as usize) {
        Some(Type::Function { result, parameters }) => Ok((*result, parameters)),
        _ => bail!("type {id} is no function type"),
    }
}

fn take(operands: &mut &[u64]) -> Result<u64> {
    operands.split_off_first().copied().ok_or_else(|| error!("an instruction is too short"))
}

impl Body<'_> {
    fn instruction(
        &mut self,
        code: u64,
        mut operands: &[u64],
        function: &mut Global<'_>,
    ) -> Result<bool> {
        function.size += 1;
        let has_result = match code {
            CALL | INVOKE => self.call(code, operands, function)?,
            PHI => {
                // After the type come pairs of a signed distance and a block; flags may end the
                // record.
                for pair in operands
                    .get(1..)
                    .unwrap_or_default()
                    .chunks_exact(2)
                    .filter(|pair| pair[0] & 1 == 0)
                {
                    self.mention(self.next_value.wrapping_sub((pair[0] >> 1) as u32));
                }
                true
            }
            _ => {
                let Some((fields, has_result)) = shape(code, operands.len()) else {
                    return Ok(false);
                };
                for &field in fields {
                    self.field(field, &mut operands)?;
                }
                has_result
            }
        };
        self.next_value = self.next_value.wrapping_add(has_result.into());
        Ok(true)
    }

    fn field(&mut self, field: Field, operands: &mut &[u64]) -> Result<()> {
        match field {
            Field::Skip => take(operands).map(drop),
            Field::AllTyped => {
                while !operands.is_empty() {
                    self.field(Field::Typed, operands)?;
                }
                Ok(())
            }
            _ => self.value(field, operands).map(|id| self.mention(id)),
        }
    }

    fn value(&self, field: Field, operands: &mut &[u64]) -> Result<u32> {
        let id = self.next_value.wrapping_sub(take(operands)? as u32);
        if matches!(field, Field::Typed) && id >= self.next_value {
            take(operands)?;
        }
        Ok(id)
    }

    fn mention(&mut self, id: u32) {
        if matches!(self.values.get(id.into()), Some(Value::Global(_) | Value::Compound(_))) {
            self.mentioned.push(id.into());
        }
    }

    /// Returns whether the call has a result.
    fn call(&mut self, code: u64, mut operands: &[u64], function: &mut Global<'_>) -> Result<bool> {
        const HAS_MATH_FLAGS: u64 = 1 << 17;
        let operands = &mut operands;
        let (_attributes, convention) = (take(operands)?, take(operands)?);
        for _ in 0..if code == INVOKE { 2 } else { u8::from(convention & HAS_MATH_FLAGS != 0) } {
            take(operands)?;
        }
        let (result, parameters) = function_type(self.types, take(operands)?)?;
        let callee = self.value(Field::Typed, operands)?;
        match self.values.get(callee.into()) {
            Some(&Value::Global(global)) => self.callees.push(global),
            Some(Value::Assembly(text)) => {
                if self.assembly_seen.insert(callee) {
                    function.assembly.push(text.clone());
                }
            }
            _ => {
                function.calls_indirectly = true;
                self.mention(callee);
            }
        }
        for &parameter in parameters {
            let is_value = !matches!(self.types.get(parameter as usize), Some(Type::NoValue));
            self.field(if is_value { Field::Plain } else { Field::Skip }, operands)?;
        }
        self.field(Field::AllTyped, operands)?;
        Ok(!matches!(self.types.get(result as usize), Some(Type::Void)))
    }
}
