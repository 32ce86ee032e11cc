//! What a function's body refers to.
//!
//! An operand is the distance back to its value, and every instruction with a result is a value.
//! So to learn which operands are globals, the reader must know for each instruction where its
//! operands lie and whether it has a result.

use std::collections::HashSet;

use super::codes::block;
use super::codes::instruction::*;
use super::constants::{Value, Values};
use super::facts::Global;
use super::metadata::BodyMetadata;
use super::stream::{BlockInfo, Cursor, StreamItem};
use super::types::Type;
use crate::Result;
use crate::error::{bail, error};

/// The bit of a call's calling convention that says that fast-math flags follow.
const CALL_FMF: u64 = 1 << 17;

/// The operand of an `alloca` that holds its element count, as an absolute value id.
const ALLOCA_COUNT: usize = 2;

/// How an instruction stores one of its operands.
#[derive(Clone, Copy)]
enum OperandField {
    /// Something other than a value, such as a type, a basic block or flags.
    Skip,
    /// A value whose type follows from the instruction.
    Plain,
    /// A value, followed by its type if it is a forward reference.
    Typed,
    /// Any number of `Typed` values, up to the end of the record.
    AllTyped,
}

/// Returns an instruction's operands up to its last value, and whether it has a result.
fn shape(code: u64, operand_count: usize) -> Option<(&'static [OperandField], bool)> {
    use OperandField::{AllTyped, Plain, Skip, Typed};
    Some(match code {
        CAST | LOAD | EXTRACTVAL | LOADATOMIC | UNOP | FREEZE => (&[Typed], true),
        BINOP | CMP2 | ATOMICRMW_OLD => (&[Typed, Plain], true),
        EXTRACTELT | INSERTVAL | ATOMICRMW => (&[Typed, Typed], true),
        INSERTELT | SHUFFLEVEC | VSELECT => (&[Typed, Plain, Plain], true),
        CMPXCHG => (&[Typed, Typed, Plain], true),
        GEP => (&[Skip, Skip, AllTyped], true),
        // The only value operand of an `alloca` is its size, which is an integer.
        ALLOCA => (&[], true),
        VAARG => (&[Skip, Plain], true),
        STORE | STOREATOMIC => (&[Typed, Typed], false),
        RET | RESUME => (&[AllTyped], false),
        // A conditional branch has two destinations, and then its condition.
        BR if operand_count == 3 => (&[Skip, Skip, Plain], false),
        SWITCH | INDIRECTBR => (&[Skip, Plain], false),
        BR | UNREACHABLE | FENCE => (&[], false),
        OPERAND_BUNDLE => (&[Skip, AllTyped], false),
        _ => return None,
    })
}

/// Whether the record only describes the instructions around it.
fn is_annotation(code: u64) -> bool {
    matches!(code, DECLAREBLOCKS | DEBUG_LOC_AGAIN | DEBUG_LOC | BLOCKADDR_USERS)
        || (DEBUG_RECORD_VALUE..=DEBUG_RECORD_DECLARE_VALUE).contains(&code)
}

struct BodyReader<'r, 'a> {
    types: &'r [Type],
    values: &'r mut Values,
    /// The id of the next instruction's result. Arguments are numbered between the module's
    /// constants and the function's.
    next_value: u32,
    mentioned: Vec<u64>,
    callees: Vec<u32>,
    /// Globals that are arguments of direct calls, each with the callee.
    arguments: Vec<(u32, u32)>,
    assembly_seen: HashSet<u32>,
    is_in_entry_block: bool,
    metadata: Option<&'r mut BodyMetadata<'a>>,
}

/// Fills in what `function` refers to. Returns false if it holds an instruction that is not known
/// here. Only the trimmer asks for `metadata`, which takes time to collect.
pub fn read<'a>(
    mut cursor: Cursor<'a>,
    info: &BlockInfo,
    types: &[Type],
    values: &mut Values,
    signature: u64,
    function: &mut Global<'_>,
    metadata: Option<&mut BodyMetadata<'a>>,
) -> Result<bool> {
    let module_values = values.table.len();
    let (_, parameters) = function_type(types, signature)?;
    values.table.extend(parameters.iter().map(|_| Value::Data(0)));
    let mut body = BodyReader {
        types,
        next_value: values.table.len() as u32,
        values,
        mentioned: Vec::new(),
        callees: Vec::new(),
        arguments: Vec::new(),
        assembly_seen: HashSet::new(),
        is_in_entry_block: true,
        metadata,
    };

    let mut understood = true;
    while let Some(item) = cursor.next_item()?
        && understood
    {
        match item {
            StreamItem::Block(block) if block.id == block::CONSTANTS => {
                body.values.read(block.enter(info), |_| false)?;
                body.next_value = body.values.table.len() as u32;
            }
            StreamItem::Block(block) => {
                if let Some(metadata) = &mut body.metadata {
                    metadata.note_block(block, info)?;
                }
            }
            StreamItem::Record(code) if is_annotation(code) => {
                if let Some(metadata) = &mut body.metadata {
                    metadata.note_annotation(code, &cursor.operands);
                }
            }
            StreamItem::Record(code) => {
                understood = body.instruction(code, &cursor.operands, function)?
            }
        }
    }

    body.callees.sort_unstable();
    function.calls =
        body.callees.chunk_by(|a, b| a == b).map(|sites| (sites[0], sites.len() as u32)).collect();
    function.mentions = body.values.contents_of(body.mentioned).globals;
    body.arguments.retain(|(argument, _)| function.mentions.binary_search(argument).is_err());
    body.arguments.sort_unstable();
    body.arguments.dedup();
    function.mentions.extend(body.arguments.iter().map(|&(argument, _)| argument));
    function.mentions.sort_unstable();
    function.mentions.dedup();
    function.only_passed = body.arguments;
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

impl BodyReader<'_, '_> {
    fn instruction(
        &mut self,
        code: u64,
        mut operands: &[u64],
        function: &mut Global<'_>,
    ) -> Result<bool> {
        function.size += 1;
        match code {
            ALLOCA => {
                let count = operands.get(ALLOCA_COUNT).and_then(|&id| self.values.get(id));
                function.has_dynamic_alloca |=
                    !self.is_in_entry_block || !matches!(count, Some(Value::Integer(_)));
            }
            RET | BR | SWITCH | INDIRECTBR | INVOKE | RESUME | UNREACHABLE => {
                self.is_in_entry_block = false
            }
            _ => {}
        }
        let has_result = match code {
            CALL | INVOKE => self.call(code, operands, function)?,
            PHI => {
                self.phi(operands);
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

    /// Notes the incoming values of a `phi`. After the type come pairs of a signed distance and a
    /// basic block. Flags may end the record.
    fn phi(&mut self, operands: &[u64]) {
        for &[distance, _block] in operands.get(1..).unwrap_or_default().as_chunks().0 {
            // The lowest bit is the sign. A forward reference cannot be to a global.
            if distance & 1 == 0 {
                self.mention(self.next_value.wrapping_sub((distance >> 1) as u32));
            }
        }
    }

    fn field(&mut self, field: OperandField, operands: &mut &[u64]) -> Result<()> {
        match field {
            OperandField::Skip => {
                take(operands)?;
            }
            OperandField::AllTyped => {
                while !operands.is_empty() {
                    self.field(OperandField::Typed, operands)?;
                }
            }
            OperandField::Plain | OperandField::Typed => {
                let id = self.value(field, operands)?;
                self.mention(id);
            }
        }
        Ok(())
    }

    fn value(&self, field: OperandField, operands: &mut &[u64]) -> Result<u32> {
        let id = self.next_value.wrapping_sub(take(operands)? as u32);
        if matches!(field, OperandField::Typed) && id >= self.next_value {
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
        let operands = &mut operands;
        let _attributes = take(operands)?;
        let convention = take(operands)?;
        if code == INVOKE {
            let _normal_block = take(operands)?;
            let _unwind_block = take(operands)?;
        } else if convention & CALL_FMF != 0 {
            let _fast_math_flags = take(operands)?;
        }

        let (result, parameters) = function_type(self.types, take(operands)?)?;
        let callee = self.value(OperandField::Typed, operands)?;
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
            if !matches!(self.types.get(parameter as usize), Some(Type::NoValue)) {
                let id = self.value(OperandField::Plain, operands)?;
                match (self.values.get(id.into()), self.values.get(callee.into())) {
                    (Some(&Value::Global(argument)), Some(&Value::Global(callee))) => {
                        self.arguments.push((argument, callee))
                    }
                    _ => self.mention(id),
                }
                continue;
            }
            // A metadata argument is stored as a relative id, like a value.
            let id = self.value(OperandField::Plain, operands)?;
            if let Some(metadata) = &mut self.metadata {
                metadata.references.push(id.into());
            }
        }
        // The rest are the extra arguments of a variadic function.
        self.field(OperandField::AllTyped, operands)?;
        Ok(!matches!(self.types.get(result as usize), Some(Type::Void)))
    }
}
