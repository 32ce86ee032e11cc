//! The room that a type takes in memory. All 64-bit targets that run device code agree on it,
//! except for the alignment of integers wider than 64 bits.

use super::function::Type;

/// From `TypeCodes` in LLVM's `LLVMBitCodes.h`.
mod code {
    pub const FLOAT: u64 = 3;
    pub const DOUBLE: u64 = 4;
    pub const INTEGER: u64 = 7;
    pub const POINTER: u64 = 8;
    pub const HALF: u64 = 10;
    pub const ARRAY: u64 = 11;
    pub const VECTOR: u64 = 12;
    pub const X86_FP80: u64 = 13;
    pub const FP128: u64 = 14;
    pub const PPC_FP128: u64 = 15;
    pub const STRUCT_ANON: u64 = 18;
    pub const STRUCT_NAMED: u64 = 20;
    pub const BFLOAT: u64 = 23;
    pub const OPAQUE_POINTER: u64 = 25;
}

/// The generic, global and constant address spaces. The others' width depends on the target.
const WIDE_ADDRESS_SPACES: [u64; 3] = [0, 1, 4];
const WIDEST_INTEGER_ALIGNMENT: u64 = 16;

#[derive(Clone, Copy)]
pub struct Extent {
    pub bytes: u64,
    alignment: u64,
}

impl Extent {
    /// Reads one record of the type table. Returns `None` for a type whose size is not known.
    pub fn of_record(type_code: u64, operands: &[u64], earlier: &[Type]) -> Option<Self> {
        use code::*;
        match (type_code, operands) {
            (HALF | BFLOAT, _) => Self::self_aligned(2),
            (FLOAT, _) => Self::self_aligned(4),
            (DOUBLE, _) => Self::self_aligned(8),
            (X86_FP80 | FP128 | PPC_FP128, _) => Self::self_aligned(16),
            (INTEGER, &[bits, ..]) => {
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
        let (mut end, mut widest) = (0_u64, 1);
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
