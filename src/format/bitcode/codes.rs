//! The block ids, record codes and field positions of bitcode, named as in LLVM's `LLVMBitCodes.h`
//! and `BitcodeReader.cpp`.

pub mod block {
    pub const MODULE: u64 = 8;
    pub const PARAMATTR: u64 = 9;
    pub const PARAMATTR_GROUP: u64 = 10;
    pub const CONSTANTS: u64 = 11;
    pub const FUNCTION: u64 = 12;
    pub const IDENTIFICATION: u64 = 13;
    pub const VALUE_SYMTAB: u64 = 14;
    pub const METADATA: u64 = 15;
    pub const METADATA_ATTACHMENT: u64 = 16;
    pub const TYPE: u64 = 17;
    pub const USELIST: u64 = 18;
    pub const GLOBALVAL_SUMMARY: u64 = 20;
    pub const METADATA_KIND: u64 = 22;
    pub const STRTAB: u64 = 23;
    pub const FULL_LTO_GLOBALVAL_SUMMARY: u64 = 24;
    pub const SYMTAB: u64 = 25;
}

/// The records of the module block.
pub mod record {
    pub const VERSION: u64 = 1;
    pub const TRIPLE: u64 = 2;
    pub const DATALAYOUT: u64 = 3;
    pub const ASM: u64 = 4;
    pub const SECTIONNAME: u64 = 5;
    pub const GLOBALVAR: u64 = 7;
    pub const FUNCTION: u64 = 8;
    pub const COMDAT: u64 = 12;
    pub const VSTOFFSET: u64 = 13;
    pub const ALIAS: u64 = 14;
    pub const IFUNC: u64 = 18;
    pub const SOURCE_FILENAME: u64 = 16;
    pub const HASH: u64 = 17;
}

/// The positions of the fields that are the same in the records of all kinds of globals.
pub mod global {
    pub const NAME_OFFSET: usize = 0;
    pub const NAME_SIZE: usize = 1;
    pub const TYPE: usize = 2;
    pub const LINKAGE: usize = 5;
}

/// The other fields of a `GLOBALVAR` record. References to values and tables count from 1.
pub mod variable {
    pub const FLAGS: usize = 3;
    pub const INITIALIZER: usize = 4;
    /// The base-2 logarithm of the alignment plus 1, or 0 if the type decides.
    pub const ALIGNMENT: usize = 6;
    pub const SECTION: usize = 7;
    pub const VISIBILITY: usize = 8;
    pub const UNNAMED_ADDR: usize = 10;
    pub const EXTERNALLY_INITIALIZED: usize = 11;
    pub const COMDAT: usize = 13;
    pub const DSO_LOCAL: usize = 15;
    pub const PARTITION: usize = 16;

    pub const IS_CONSTANT: u64 = 1;
    pub const HAS_EXPLICIT_TYPE: u64 = 2;
    pub const ADDRESS_SPACE_SHIFT: u32 = 2;
}

/// The other fields of a `FUNCTION` record. References to values and tables count from 1.
pub mod function {
    pub const CALLING_CONVENTION: usize = 3;
    pub const IS_DECLARATION: usize = 4;
    pub const ATTRIBUTES: usize = 6;
    pub const VISIBILITY: usize = 9;
    pub const UNNAMED_ADDR: usize = 11;
    pub const PROLOGUE: usize = 12;
    pub const COMDAT: usize = 14;
    pub const PREFIX: usize = 15;
    pub const PERSONALITY: usize = 16;
    pub const DSO_LOCAL: usize = 17;
    pub const ADDRESS_SPACE: usize = 18;
    pub const PARTITION: usize = 19;
}

/// The other fields of an `ALIAS` record.
pub mod alias {
    pub const ADDRESS_SPACE: usize = 3;
    pub const ALIASEE: usize = 4;
    pub const VISIBILITY: usize = 6;
    pub const UNNAMED_ADDR: usize = 9;
    pub const DSO_LOCAL: usize = 10;
    pub const PARTITION: usize = 11;
}

/// The values of a global's field `UNNAMED_ADDR`.
pub mod unnamed_addr {
    pub const NONE: u64 = 0;
    pub const GLOBAL: u64 = 1;
}

/// The fields of a `COMDAT` record, after its name.
pub mod comdat {
    pub const SELECTION_KIND: usize = 2;
    pub const NO_DEDUPLICATE: u64 = 4;
}

pub mod linkage {
    pub const EXTERNAL: u64 = 0;
    pub const WEAK_ANY_OLD: u64 = 1;
    pub const APPENDING: u64 = 2;
    pub const INTERNAL: u64 = 3;
    pub const LINKONCE_ANY_OLD: u64 = 4;
    pub const EXTERN_WEAK: u64 = 7;
    pub const COMMON: u64 = 8;
    pub const PRIVATE: u64 = 9;
    pub const WEAK_ODR_OLD: u64 = 10;
    pub const LINKONCE_ODR_OLD: u64 = 11;
    pub const AVAILABLE_EXTERNALLY: u64 = 12;
    pub const LINKER_PRIVATE_OLD: u64 = 13;
    pub const LINKER_PRIVATE_WEAK_OLD: u64 = 14;
    pub const WEAK_ANY: u64 = 16;
    pub const WEAK_ODR: u64 = 17;
    pub const LINKONCE_ANY: u64 = 18;
    pub const LINKONCE_ODR: u64 = 19;
}

pub mod visibility {
    pub const DEFAULT: u64 = 0;
    pub const HIDDEN: u64 = 1;
    pub const PROTECTED: u64 = 2;
}

/// From LLVM's `CallingConv.h`.
pub mod calling_convention {
    pub const PTX_KERNEL: u64 = 71;
    pub const SPIR_KERNEL: u64 = 76;
    pub const AMDGPU_KERNEL: u64 = 91;
}

/// The records of the type table, from `TypeCodes`.
pub mod type_code {
    pub const NUMENTRY: u64 = 1;
    pub const VOID: u64 = 2;
    pub const FLOAT: u64 = 3;
    pub const DOUBLE: u64 = 4;
    pub const LABEL: u64 = 5;
    pub const INTEGER: u64 = 7;
    pub const POINTER: u64 = 8;
    pub const HALF: u64 = 10;
    pub const ARRAY: u64 = 11;
    pub const VECTOR: u64 = 12;
    pub const X86_FP80: u64 = 13;
    pub const FP128: u64 = 14;
    pub const PPC_FP128: u64 = 15;
    pub const METADATA: u64 = 16;
    pub const STRUCT_ANON: u64 = 18;
    pub const STRUCT_NAME: u64 = 19;
    pub const STRUCT_NAMED: u64 = 20;
    pub const FUNCTION: u64 = 21;
    pub const BFLOAT: u64 = 23;
    pub const OPAQUE_POINTER: u64 = 25;
    pub const BYTE: u64 = 27;
}

/// The records of a constants block, from `ConstantsCodes`. `CE` means a constant expression.
pub mod constant {
    pub const SETTYPE: u64 = 1;
    pub const NULL: u64 = 2;
    pub const UNDEF: u64 = 3;
    pub const INTEGER: u64 = 4;
    pub const WIDE_INTEGER: u64 = 5;
    pub const FLOAT: u64 = 6;
    pub const AGGREGATE: u64 = 7;
    pub const STRING: u64 = 8;
    pub const CSTRING: u64 = 9;
    pub const CE_BINOP: u64 = 10;
    pub const CE_CAST: u64 = 11;
    pub const CE_GEP_OLD: u64 = 12;
    pub const CE_SELECT: u64 = 13;
    pub const CE_EXTRACTELT: u64 = 14;
    pub const CE_INSERTELT: u64 = 15;
    pub const CE_SHUFFLEVEC: u64 = 16;
    pub const CE_CMP: u64 = 17;
    pub const INLINEASM_OLD: u64 = 18;
    pub const CE_SHUFVEC_EX: u64 = 19;
    pub const CE_INBOUNDS_GEP: u64 = 20;
    pub const BLOCKADDRESS: u64 = 21;
    pub const DATA: u64 = 22;
    pub const INLINEASM_OLD2: u64 = 23;
    pub const CE_GEP_WITH_INRANGE_INDEX_OLD: u64 = 24;
    pub const CE_UNOP: u64 = 25;
    pub const POISON: u64 = 26;
    pub const DSO_LOCAL_EQUIVALENT: u64 = 27;
    pub const INLINEASM_OLD3: u64 = 28;
    pub const NO_CFI_VALUE: u64 = 29;
    pub const INLINEASM: u64 = 30;
    pub const CE_GEP_WITH_INRANGE: u64 = 31;
    pub const CE_GEP: u64 = 32;
}

/// The records of a function's body, from `FunctionCodes`.
pub mod instruction {
    pub const DECLAREBLOCKS: u64 = 1;
    pub const BINOP: u64 = 2;
    pub const CAST: u64 = 3;
    pub const EXTRACTELT: u64 = 6;
    pub const INSERTELT: u64 = 7;
    pub const SHUFFLEVEC: u64 = 8;
    pub const RET: u64 = 10;
    pub const BR: u64 = 11;
    pub const SWITCH: u64 = 12;
    pub const INVOKE: u64 = 13;
    pub const UNREACHABLE: u64 = 15;
    pub const PHI: u64 = 16;
    pub const ALLOCA: u64 = 19;
    pub const LOAD: u64 = 20;
    pub const VAARG: u64 = 23;
    pub const EXTRACTVAL: u64 = 26;
    pub const INSERTVAL: u64 = 27;
    pub const CMP2: u64 = 28;
    pub const VSELECT: u64 = 29;
    pub const INDIRECTBR: u64 = 31;
    pub const DEBUG_LOC_AGAIN: u64 = 33;
    pub const CALL: u64 = 34;
    pub const DEBUG_LOC: u64 = 35;
    pub const FENCE: u64 = 36;
    pub const ATOMICRMW_OLD: u64 = 38;
    pub const RESUME: u64 = 39;
    pub const LOADATOMIC: u64 = 41;
    pub const GEP: u64 = 43;
    pub const STORE: u64 = 44;
    pub const STOREATOMIC: u64 = 45;
    pub const CMPXCHG: u64 = 46;
    pub const OPERAND_BUNDLE: u64 = 55;
    pub const UNOP: u64 = 56;
    pub const FREEZE: u64 = 58;
    pub const ATOMICRMW: u64 = 59;
    pub const BLOCKADDR_USERS: u64 = 60;
    pub const DEBUG_RECORD_VALUE: u64 = 61;
    pub const DEBUG_RECORD_VALUE_SIMPLE: u64 = 64;
    pub const DEBUG_RECORD_DECLARE_VALUE: u64 = 66;
}

/// The records of a metadata block, from `MetadataCodes`.
pub mod metadata {
    pub const VALUE: u64 = 2;
    pub const NODE: u64 = 3;
    pub const NAME: u64 = 4;
    pub const DISTINCT_NODE: u64 = 5;
    pub const KIND: u64 = 6;
    pub const LOCATION: u64 = 7;
    pub const NAMED_NODE: u64 = 10;
    pub const ATTACHMENT: u64 = 11;
    pub const GENERIC_DEBUG: u64 = 12;
    pub const ENUMERATOR: u64 = 14;
    pub const BASIC_TYPE: u64 = 15;
    pub const FILE: u64 = 16;
    pub const DERIVED_TYPE: u64 = 17;
    pub const COMPOSITE_TYPE: u64 = 18;
    pub const SUBROUTINE_TYPE: u64 = 19;
    pub const COMPILE_UNIT: u64 = 20;
    pub const SUBPROGRAM: u64 = 21;
    pub const LEXICAL_BLOCK: u64 = 22;
    pub const LEXICAL_BLOCK_FILE: u64 = 23;
    pub const NAMESPACE: u64 = 24;
    pub const TEMPLATE_TYPE: u64 = 25;
    pub const TEMPLATE_VALUE: u64 = 26;
    pub const GLOBAL_VAR: u64 = 27;
    pub const LOCAL_VAR: u64 = 28;
    pub const EXPRESSION: u64 = 29;
    pub const IMPORTED_ENTITY: u64 = 31;
    pub const MODULE: u64 = 32;
    pub const STRINGS: u64 = 35;
    pub const GLOBAL_DECL_ATTACHMENT: u64 = 36;
    pub const GLOBAL_VAR_EXPR: u64 = 37;
    pub const INDEX_OFFSET: u64 = 38;
    pub const INDEX: u64 = 39;
    pub const LABEL: u64 = 40;
    pub const ARG_LIST: u64 = 46;
    pub const ASSIGN_ID: u64 = 47;
}

/// The positions of the fields that variables, functions and aliases have in different places.
pub struct GlobalLayout {
    pub visibility: usize,
    pub unnamed_addr: usize,
    pub dso_local: usize,
    pub comdat: Option<usize>,
    /// The field with the offset of the partition's name. The next field has the name's size.
    pub partition: usize,
}

impl GlobalLayout {
    pub fn of(code: u64) -> Self {
        match code {
            record::GLOBALVAR => Self {
                visibility: variable::VISIBILITY,
                unnamed_addr: variable::UNNAMED_ADDR,
                dso_local: variable::DSO_LOCAL,
                comdat: Some(variable::COMDAT),
                partition: variable::PARTITION,
            },
            record::FUNCTION => Self {
                visibility: function::VISIBILITY,
                unnamed_addr: function::UNNAMED_ADDR,
                dso_local: function::DSO_LOCAL,
                comdat: Some(function::COMDAT),
                partition: function::PARTITION,
            },
            _ => Self {
                visibility: alias::VISIBILITY,
                unnamed_addr: alias::UNNAMED_ADDR,
                dso_local: alias::DSO_LOCAL,
                comdat: None,
                partition: alias::PARTITION,
            },
        }
    }
}
