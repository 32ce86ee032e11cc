//! The symbol tables of an object from GCC's `-flto`, which has them beside ELF's own.
//!
//! ```text
//! name  COMDAT name  u8 kind  u8 visibility  u64 size  u32 slot
//! ```

use super::bytes::{Fields, c_string};
use super::elf::Elf;
use crate::Result;
use crate::error::Within;

const TABLE_SECTION: &[u8] = b".gnu.lto_.symtab";
const SIZE_AFTER_NAMES: usize = 14;

/// An object without machine code, which is GCC's default, has this ELF symbol.
const SLIM_MARKER: &[u8] = b"__gnu_lto_slim";

/// The kinds of symbols, as in `gcc_plugin_symbol_kind` of GCC's `lto-symtab.h`.
const GCCPK_DEF: u8 = 0;
const GCCPK_UNDEF: u8 = 2;
const GCCPK_WEAKUNDEF: u8 = 3;

pub struct LtoSymbol<'a> {
    pub name: &'a [u8],
    kind: u8,
}

impl LtoSymbol<'_> {
    pub fn is_defined(&self) -> bool {
        !matches!(self.kind, GCCPK_UNDEF | GCCPK_WEAKUNDEF)
    }

    pub fn is_strong_definition(&self) -> bool {
        self.kind == GCCPK_DEF
    }
}

/// Returns the symbols in GCC's LTO tables. There are none in an object that was compiled without
/// `-flto`.
pub fn symbols<'a>(elf: &Elf<'a>) -> Result<Vec<LtoSymbol<'a>>> {
    let mut symbols = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if section.name.starts_with(TABLE_SECTION) {
            symbols.extend(read_table(elf.contents(index)?).within(|| section.place())?);
        }
    }
    Ok(symbols)
}

/// Whether the LTO object lacks the machine code that `-ffat-lto-objects` adds.
pub fn is_slim(elf: &Elf<'_>) -> Result<bool> {
    Ok(elf.symbols()?.iter().any(|symbol| *symbol.name == *SLIM_MARKER))
}

fn read_table(table: &[u8]) -> Result<Vec<LtoSymbol<'_>>> {
    let mut symbols = Vec::new();
    let mut offset = 0;
    while offset < table.len() as u64 {
        let name = c_string(table, offset, "a symbol's name")?;
        offset += name.len() as u64 + 1;
        offset += c_string(table, offset, "a symbol's COMDAT")?.len() as u64 + 1;
        let [kind, ..] = Fields::at(table, offset, "a symbol").array::<SIZE_AFTER_NAMES>()?;
        offset += SIZE_AFTER_NAMES as u64;
        symbols.push(LtoSymbol { name, kind });
    }
    Ok(symbols)
}
