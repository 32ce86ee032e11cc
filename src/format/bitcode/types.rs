//! The type table, and the room that each type takes in memory. All 64-bit targets that run device
//! code agree on that, except for the alignment of integers wider than 64 bits.

use super::codes::type_code::*;
use super::stream::Cursor;
use crate::Result;

/// The generic, global and constant address spaces. The pointer width of other address spaces
/// depends on the target.
const WIDE_ADDRESS_SPACES: [u64; 3] = [0, 1, 4];
const WIDEST_INTEGER_ALIGNMENT: u64 = 16;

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

/// Returns the types in the order of their ids.
pub fn read_types(mut cursor: Cursor<'_>) -> Result<Vec<Type>> {
    let mut types = Vec::new();
    while let Some(code) = cursor.next_record()? {
        types.push(match (code, &cursor.operands[..]) {
            (NUMENTRY | STRUCT_NAME, _) => continue,
            (VOID, _) => Type::Void,
            (LABEL | METADATA, _) => Type::NoValue,
            (FUNCTION, [_is_variadic, result, parameters @ ..]) => {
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
pub struct Extent {
    pub bytes: u64,
    alignment: u64,
}

impl Extent {
    /// Reads one record of the type table. Returns `None` for a type whose size is not known.
    fn of_record(type_code: u64, operands: &[u64], earlier: &[Type]) -> Option<Self> {
        match (type_code, operands) {
            (HALF | BFLOAT, _) => Self::self_aligned(2),
            (FLOAT, _) => Self::self_aligned(4),
            (DOUBLE, _) => Self::self_aligned(8),
            (X86_FP80 | FP128 | PPC_FP128, _) => Self::self_aligned(16),
            (INTEGER | BYTE, &[bits, ..]) => {
                let bytes = bits.div_ceil(8);
                let alignment = bytes.clamp(1, WIDEST_INTEGER_ALIGNMENT).next_power_of_two();
                Self::padded(bytes, alignment)
            }
            (POINTER, [_, space, ..]) | (OPAQUE_POINTER, [space, ..])
                if WIDE_ADDRESS_SPACES.contains(space) =>
            {
                Self::self_aligned(8)
            }
            (ARRAY, &[count, element, ..]) => {
                let element = Self::of_type(element, earlier)?;
                Self::padded(element.bytes.checked_mul(count)?, element.alignment)
            }
            (VECTOR, &[count, element, ..]) => {
                Self::self_aligned(Self::of_type(element, earlier)?.bytes.checked_mul(count)?)
            }
            (STRUCT_ANON | STRUCT_NAMED, [is_packed, fields @ ..]) => {
                Self::of_struct(*is_packed != 0, fields, earlier)
            }
            _ => None,
        }
    }

    pub fn of_type(id: u64, types: &[Type]) -> Option<Self> {
        match types.get(usize::try_from(id).ok()?)? {
            Type::Sized(extent) => Some(*extent),
            _ => None,
        }
    }

    fn of_struct(is_packed: bool, fields: &[u64], earlier: &[Type]) -> Option<Self> {
        let mut end = 0_u64;
        let mut widest = 1;
        for &field in fields {
            let field = Self::of_type(field, earlier)?;
            let alignment = if is_packed { 1 } else { field.alignment };
            end = end.checked_next_multiple_of(alignment)?.checked_add(field.bytes)?;
            widest = widest.max(alignment);
        }
        Self::padded(end, widest)
    }

    fn self_aligned(bytes: u64) -> Option<Self> {
        Self::padded(bytes, bytes.checked_next_power_of_two()?)
    }

    fn padded(bytes: u64, alignment: u64) -> Option<Self> {
        Some(Self { bytes: bytes.checked_next_multiple_of(alignment)?, alignment })
    }
}
