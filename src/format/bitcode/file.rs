//! A bitcode file: its top-level blocks, and the ways to read the module among them.

use super::codes::block;
use super::facts::{LinkerSymbol, ModuleFacts};
use super::stream::{Block, BlockInfo, StreamItem, width};
use super::{module, symbol_table};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::format::bytes::offset_in;
use crate::text::release_in;

pub const MAGIC: &[u8] = b"BC\xc0\xde";
pub(super) const DAMAGED: &str = "truncated or damaged bitcode";

/// One bitcode file, with its top-level blocks found but not read.
pub struct BitcodeFile<'a> {
    pub data: &'a [u8],
    blocks: Vec<Block<'a>>,
}

/// Returns the files in `data`. There are several where `ld -r` has joined their sections.
pub fn split(mut data: &[u8]) -> Result<Vec<BitcodeFile<'_>>> {
    let mut files = Vec::new();
    while !data.is_empty() {
        let file = BitcodeFile::parse(data)?;
        let rest = &data[file.data.len()..];
        data = &rest[rest.iter().take_while(|&&byte| byte == 0).count()..];
        files.push(file);
    }
    Ok(files)
}

/// Whether the file that starts with `head` is from before LLVM 5, which [`BitcodeFile`] cannot
/// read.
pub fn predates_string_tables(head: &[u8]) -> bool {
    const FIRST_VERSION_WITH_STRING_TABLES: u32 = 5;
    let Some(Ok(Some((first, _)))) = head.strip_prefix(MAGIC).map(Block::top_level) else {
        return false;
    };
    let version = BitcodeFile { data: head, blocks: vec![first] }.producer_version();
    version.is_some_and(|version| version < FIRST_VERSION_WITH_STRING_TABLES)
}

impl<'a> BitcodeFile<'a> {
    /// Reads the file that `data` starts with.
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        if !data.starts_with(MAGIC) {
            bail!("{DAMAGED}: a module does not start with the magic number");
        }
        let mut blocks = Vec::new();
        let mut end = MAGIC.len();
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

    pub(super) fn block(&self, id: u64) -> Option<Block<'a>> {
        self.blocks.iter().copied().find(|block| block.id == id)
    }

    fn blob(&self, id: u64) -> Result<&'a [u8]> {
        let Some(block) = self.block(id) else { return Ok(&[]) };
        let mut cursor = block.enter(&BlockInfo::default());
        cursor.next_record().within(|| DAMAGED)?;
        Ok(cursor.blob)
    }

    /// Returns the string table with the names of all globals, which may be changed in place
    /// without moving anything.
    pub fn string_table(&self) -> Result<&'a [u8]> {
        self.blob(block::STRTAB)
    }

    /// Returns the version of the LLVM that wrote the file, such as `19.1.7` from `LLVM19.1.7`.
    fn producer_release(&self) -> Option<String> {
        let mut cursor = self.block(block::IDENTIFICATION)?.enter(&BlockInfo::default());
        cursor.next_record().ok()?;
        Some(release_in(str::from_utf8(&cursor.text()).ok()?)?.to_owned())
    }

    /// Returns the major version of the LLVM that wrote the file.
    pub fn producer_version(&self) -> Option<u32> {
        self.producer_release()?.split('.').next()?.parse().ok()
    }

    /// Returns the file without its ThinLTO summary, so that a linker merges it with all other
    /// modules.
    pub fn for_full_lto(&self) -> Result<Vec<u8>> {
        // The summary block stays, under an id that LLVM skips, so that no offset changes.
        const UNKNOWN_BLOCK: u64 = 0x7f;
        let module = self.module_block()?;
        let mut data = self.data.to_vec();
        let start = 8 * offset_in(self.data, module.body).unwrap_or_default();
        let mut cursor = module.enter(&BlockInfo::default());
        while let Some(item) = cursor.next_item().within(|| DAMAGED)? {
            if let StreamItem::Block(Block { id: block::GLOBALVAL_SUMMARY, id_position, .. }) = item
            {
                set_id_bits(&mut data, start + id_position, UNKNOWN_BLOCK);
            }
        }
        Ok(data)
    }

    /// Returns everything about the module, with what each function and initializer refers to.
    pub fn module(&self) -> Result<ModuleFacts<'a>> {
        self.read_module(module::Depth::References)
    }

    /// Returns the module's triple, globals and embedded objects, without reading any function.
    pub fn outline(&self) -> Result<ModuleFacts<'a>> {
        self.read_module(module::Depth::Outline)
    }

    /// Returns the outline and the module flags, which come after all debug information.
    pub fn outline_with_flags(&self) -> Result<ModuleFacts<'a>> {
        self.read_module(module::Depth::Flags)
    }

    pub(super) fn module_block(&self) -> Result<Block<'a>> {
        self.block(block::MODULE).ok_or_else(|| error!("{DAMAGED}: it has no module"))
    }

    fn read_module(&self, depth: module::Depth) -> Result<ModuleFacts<'a>> {
        let mut module =
            module::read(self.module_block()?, self.string_table()?, depth).within(|| DAMAGED)?;
        if self.blocks.iter().filter(|block| block.id == block::MODULE).count() > 1 {
            module.unreadable = Some("several modules in one file");
        }
        module.release = self.producer_release();
        Ok(module)
    }

    /// Returns the non-local symbols as a linker sees them, those of module-level assembly
    /// included.
    pub fn linker_symbols(&self) -> Result<Vec<LinkerSymbol<'a>>> {
        let table = self.blob(block::SYMTAB)?;
        let names = self.string_table()?;
        if table.is_empty() {
            return Ok(self.outline()?.linker_symbols());
        }
        symbol_table::read(table, names)
    }
}

/// Sets the bits of `id` in the block id that starts at bit `position` of `data`.
fn set_id_bits(data: &mut [u8], position: usize, id: u64) {
    for bit in 0..width::BLOCK_ID as usize {
        if id >> bit & 1 != 0 {
            let at = position + bit;
            data[at / 8] |= 1 << (at % 8);
        }
    }
}
