//! LLVM bitcode of any version from 5 on, read and trimmed without LLVM.
//!
//! A file is the magic and top-level blocks: the producer's identification, the module, a symbol
//! table for linkers, and the string table from which the module and the symbol table take their
//! names.

mod attributes;
mod codes;
mod constants;
mod facts;
mod file;
mod function;
mod metadata;
mod module;
mod portable_type;
mod stream;
mod symbol_table;
mod target_id;
mod trim;
mod types;
mod writer;

pub use self::facts::{
    CODE_OBJECT_VERSION_FLAG, CONSTANT_ADDRESS_SPACE, CONSTRUCTOR_LISTS, Flag, FlagValue, Global,
    GlobalKind, Inlining, Linkage, LinkerSymbol, ModuleFacts, SHARED_ADDRESS_SPACE, Visibility,
    symbol_name,
};
pub use self::file::{BitcodeFile, MAGIC, predates_string_tables, split};
pub use self::metadata::DebugShare;
pub use self::target_id::MODE_FLAGS;
pub use self::trim::{GlobalForm, Kept, TRIMMER_REVISION, Trimmer, VariableShape};
