//! LLVM bitcode of any version from 5 on, read and trimmed without LLVM.
//!
//! A file is the magic and top-level blocks: who wrote it, the module, a symbol table for linkers,
//! and the string table that both take their names from.

mod attributes;
mod codes;
mod constants;
mod facts;
mod function;
mod metadata;
mod module;
mod sizes;
mod stream;
mod trim;
mod writer;

use self::codes::block;
pub use self::facts::{
    CODE_OBJECT_VERSION_FLAG, CONSTANT_ADDRESS_SPACE, CONSTRUCTOR_LISTS, Entity, Flag, FlagValue,
    Global, Inlining, Linkage, Module, SHARED_ADDRESS_SPACE, USED_LISTS, Visibility, symbol_name,
};
use self::stream::{Block, BlockInfo, Item};
pub use self::trim::{Form, Kept, Trimmer};
use super::bytes::{Fields, offset_in, slice};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::text::release_in;

pub const MAGIC: &[u8] = b"BC\xc0\xde";
const DAMAGED: &str = "truncated or damaged bitcode";

/// One bitcode file, with its top-level blocks found but not read.
pub struct File<'a> {
    pub data: &'a [u8],
    blocks: Vec<Block<'a>>,
}

/// A name that a bitcode file offers to a linker, or needs from it.
#[derive(Clone, Copy)]
pub struct LinkerSymbol<'a> {
    pub name: &'a [u8],
    pub defined: bool,
    pub weak: bool,
}

/// The files in `data`: more than one where `ld -r` has joined their sections.
pub fn split(mut data: &[u8]) -> Result<Vec<File<'_>>> {
    let mut files = Vec::new();
    while !data.is_empty() {
        let file = File::parse(data)?;
        let rest = &data[file.data.len()..];
        data = &rest[rest.iter().take_while(|&&byte| byte == 0).count()..];
        files.push(file);
    }
    Ok(files)
}

/// Whether the file that starts with `head` is from before LLVM 5, which [`File`] cannot read.
pub fn predates_string_tables(head: &[u8]) -> bool {
    const FIRST_VERSION_WITH_STRING_TABLES: u32 = 5;
    let Some(Ok(Some((first, _)))) = head.strip_prefix(MAGIC).map(Block::top_level) else {
        return false;
    };
    let version = File { data: head, blocks: vec![first] }.producer_version();
    version.is_some_and(|version| version < FIRST_VERSION_WITH_STRING_TABLES)
}

impl<'a> File<'a> {
    /// Reads the file that `data` starts with.
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        if !data.starts_with(MAGIC) {
            bail!("{DAMAGED}: a module does not start with the magic number");
        }
        let (mut blocks, mut end) = (Vec::new(), MAGIC.len());
        // The next file's magic does not open a block, so the walk stops there.
        while let Some((block, size)) = Block::top_level(&data[end..]).within(|| DAMAGED)? {
            blocks.push(block);
            end += size;
        }
        let file = Self { data: &data[..end], blocks };
        if file.block(block::MODULE).is_none() || file.block(block::STRTAB).is_none() {
            bail!("{DAMAGED}: it lacks a module or a string table");
        }
        Ok(file)
    }

    fn block(&self, id: u64) -> Option<Block<'a>> {
        self.blocks.iter().copied().find(|block| block.id == id)
    }

    fn blob(&self, id: u64) -> Result<&'a [u8]> {
        let Some(block) = self.block(id) else { return Ok(&[]) };
        let mut cursor = block.enter(&BlockInfo::default());
        cursor.next_record().within(|| DAMAGED)?;
        Ok(cursor.blob)
    }

    /// The bytes of all global names, which may be changed in place without moving anything.
    pub fn string_table(&self) -> Result<&'a [u8]> {
        self.blob(block::STRTAB)
    }

    /// The version of the LLVM that wrote this, such as `19.1.7` from `LLVM19.1.7`.
    fn producer_release(&self) -> Option<String> {
        let mut cursor = self.block(block::IDENTIFICATION)?.enter(&BlockInfo::default());
        cursor.next_record().ok()?;
        Some(release_in(str::from_utf8(&cursor.text()).ok()?)?.to_owned())
    }

    /// The major version of the LLVM that wrote this.
    pub fn producer_version(&self) -> Option<u32> {
        self.producer_release()?.split('.').next()?.parse().ok()
    }

    /// The file without its ThinLTO summary, so that a linker merges it with all other modules.
    pub fn for_full_lto(&self) -> Result<Vec<u8>> {
        // The summary only gets the id of a block that LLVM skips, so that no offset changes.
        const UNKNOWN_BLOCK: u64 = 0x7f;
        let (module, mut data) = (self.module_block()?, self.data.to_vec());
        let start = 8 * offset_in(self.data, module.body).unwrap_or_default();
        let mut cursor = module.enter(&BlockInfo::default());
        while let Some(item) = cursor.next_item().within(|| DAMAGED)? {
            if let Item::Block(Block { id: block::GLOBALVAL_SUMMARY, id_position, .. }) = item {
                for bit in (0..8).filter(|bit| UNKNOWN_BLOCK >> bit & 1 != 0) {
                    let at = start + id_position + bit;
                    data[at / 8] |= 1 << (at % 8);
                }
            }
        }
        Ok(data)
    }

    /// Everything about the module, with what each function and initializer refers to.
    pub fn module(&self) -> Result<Module<'a>> {
        self.read_module(module::Depth::References)
    }

    /// The module's triple, globals and embedded objects, without reading any function.
    pub fn outline(&self) -> Result<Module<'a>> {
        self.read_module(module::Depth::Outline)
    }

    /// The outline and the module flags, which come after all debug information.
    pub fn outline_with_flags(&self) -> Result<Module<'a>> {
        self.read_module(module::Depth::Flags)
    }

    fn module_block(&self) -> Result<Block<'a>> {
        self.block(block::MODULE).ok_or_else(|| error!("{DAMAGED}: it has no module"))
    }

    fn read_module(&self, depth: module::Depth) -> Result<Module<'a>> {
        let mut module =
            module::read(self.module_block()?, self.string_table()?, depth).within(|| DAMAGED)?;
        if self.blocks.iter().filter(|block| block.id == block::MODULE).count() > 1 {
            module.unreadable = Some("several modules in one file");
        }
        module.release = self.producer_release();
        Ok(module)
    }

    /// The non-local symbols as a linker sees them, those of module-level assembly included.
    pub fn linker_symbols(&self) -> Result<Vec<LinkerSymbol<'a>>> {
        const SYMBOLS_RANGE_AT: u64 = 28;
        const SYMBOL_SIZE: u64 = 24;
        const UNDEFINED: u32 = 1 << 3;
        const WEAK_OR_COMMON: u32 = 1 << 4 | 1 << 5;
        const GLOBAL: u32 = 1 << 10;
        const FORMAT_SPECIFIC: u32 = 1 << 11;

        let (table, names) = (self.blob(block::SYMTAB)?, self.string_table()?);
        if table.is_empty() {
            return Ok(self.outline()?.linker_symbols());
        }
        let mut range = Fields::at(table, SYMBOLS_RANGE_AT, "the bitcode's symbol table");
        let (start, count) = (u64::from(range.u32()?), u64::from(range.u32()?));
        let mut symbols = Vec::new();
        for at in (0..count).map(|index| start + index * SYMBOL_SIZE) {
            let mut entry = Fields::at(table, at, "a bitcode symbol");
            let name =
                slice(names, entry.u32()?.into(), entry.u32()?.into(), "a bitcode symbol's name")?;
            entry.bytes(12)?;
            let flags = entry.u32()?;
            if flags & (GLOBAL | FORMAT_SPECIFIC) == GLOBAL {
                symbols.push(LinkerSymbol {
                    name,
                    defined: flags & UNDEFINED == 0,
                    weak: flags & WEAK_OR_COMMON != 0,
                });
            }
        }
        Ok(symbols)
    }
}
