//! Rewrites a module with only some of its globals, without LLVM and without rewriting an
//! instruction.
//!
//! Instructions, constants and metadata refer to globals by their position, so no global can be
//! removed. An unwanted global becomes a declaration without a name, which LLVM does not link. If
//! something that was kept does refer to that declaration, the link fails with an undefined symbol.
//!
//! Copying instructions works for every LLVM version. lld could trim too, but would read and
//! optimise each whole module again for each piece.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};

use super::codes::{self, GlobalLayout, alias, block, function, global, linkage, record, variable};
use super::facts::{Linkage, Visibility};
use super::file::{BitcodeFile, DAMAGED, MAGIC};
use super::metadata::{
    BodyMetadata, DebugShare, MetadataTable, kind_named, without_kind, without_scope_names,
};
use super::module::{self, name_in};
use super::portable_type::{PortableType, TypeTable};
use super::stream::{Block, BlockInfo, Cursor, StreamItem};
use super::types::{Type, read_types};
use super::writer::BitWriter;
use crate::Result;
use crate::error::{Within, bail, error};
use crate::format::bytes::Rope;

/// Identifies the trimmer in cache keys. It must change whenever the trimmer's output does.
pub const TRIMMER_REVISION: u32 = 1;

const STRTAB_BLOB: u64 = 1;
/// Inline assembly has its offset in the source file attached under this name. The offset only
/// serves error messages, and would make each new comment above the assembly change the piece.
const SOURCE_POSITION_KIND: &[u8] = b"srcloc";

/// The form that a kept global takes in the trimmed module. The global always leaves its COMDAT
/// group.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Kept<'a> {
    /// The global's position among the module's globals.
    pub index: u32,
    pub form: GlobalForm,
    pub name: Cow<'a, [u8]>,
    /// `None` leaves the visibility unchanged. Anything else also makes a local definition global.
    pub visibility: Option<Visibility>,
    /// A variable's alignment, encoded as in [`Global::alignment`](super::Global::alignment).
    pub alignment: u8,
    /// For the declaration of a variable that another module defines, what that definition says.
    pub shape: Option<VariableShape>,
}

/// What the optimiser learns from a variable's definition, apart from its alignment and its value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct VariableShape {
    /// `None` leaves the declared type.
    pub value_type: Option<PortableType>,
    pub constant: bool,
    pub externally_initialized: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GlobalForm {
    Declaration,
    /// The optimiser sees the definition, but it is not emitted.
    AvailableExternally,
    /// The global keeps its definition and its linkage.
    Unchanged,
    /// A weak definition becomes a strong one.
    Strong,
}

/// A module that has been taken apart, from which any number of trimmed modules can be written.
pub struct Trimmer<'a> {
    identification: Option<Block<'a>>,
    globals: Vec<GlobalRecord<'a>>,
    entries: Vec<ModuleItem<'a>>,
    info: BlockInfo,
    body_metadata: HashMap<usize, BodyMetadata<'a>>,
    source_position_kind: Option<u64>,
    keeps_struct_names: bool,
}

enum ModuleItem<'a> {
    Block(Block<'a>),
    Metadata(MetadataTable<'a>),
    Record { code: u64, operands: Vec<u64> },
    Global { index: usize },
    Body { global: usize, block: Block<'a> },
}

#[derive(Clone)]
struct GlobalRecord<'a> {
    code: u64,
    fields: Vec<u64>,
    name: &'a [u8],
    has_function_type: bool,
}

impl<'a> Trimmer<'a> {
    pub fn new(file: &BitcodeFile<'a>) -> Result<Self> {
        let module = file.module_block()?;
        let names = file.string_table()?;
        let mut trimmer = Self {
            identification: file.block(block::IDENTIFICATION),
            globals: Vec::new(),
            entries: Vec::new(),
            info: BlockInfo::default(),
            body_metadata: module::read_body_metadata(module, names).within(|| DAMAGED)?,
            source_position_kind: None,
            keeps_struct_names: true,
        };
        trimmer.read(module, names).within(|| DAMAGED)?;
        Ok(trimmer)
    }

    /// Drops the names of structs. A merged module numbers structs of the same name, and those
    /// numbers shift with edits.
    pub fn without_struct_names(self) -> Self {
        Self { keeps_struct_names: false, ..self }
    }

    /// Takes the triple and the data layout of `other`, so that LLVM links the two without a
    /// warning.
    pub fn for_target_of(mut self, other: &Trimmer<'_>) -> Self {
        for entry in &mut self.entries {
            if let ModuleItem::Record {
                code: code @ (record::TRIPLE | record::DATALAYOUT),
                operands,
            } = entry
                && let Some(theirs) = other.record(*code)
            {
                *operands = theirs.to_vec();
            }
        }
        self
    }

    fn record(&self, wanted: u64) -> Option<&[u64]> {
        self.entries.iter().find_map(|entry| match entry {
            ModuleItem::Record { code, operands } if *code == wanted => Some(&operands[..]),
            _ => None,
        })
    }

    fn read(&mut self, module: Block<'a>, names: &'a [u8]) -> Result<()> {
        let mut info = BlockInfo::default();
        let mut types = Vec::new();
        let mut bodies = VecDeque::new();
        let mut cursor = module.enter(&info);
        while let Some(item) = cursor.next_item()? {
            match item {
                // These items hold file offsets, or describe the module as it was. LLVM needs none
                // of them.
                StreamItem::Record(record::VSTOFFSET | record::HASH | record::COMDAT)
                | StreamItem::Block(Block {
                    id:
                        block::VALUE_SYMTAB
                        | block::USELIST
                        | block::GLOBALVAL_SUMMARY
                        | block::FULL_LTO_GLOBALVAL_SUMMARY,
                    ..
                }) => {}
                StreamItem::Record(record::IFUNC) => bail!("it has an indirect function"),
                StreamItem::Record(
                    code @ (record::GLOBALVAR | record::FUNCTION | record::ALIAS),
                ) => {
                    let index = self.globals.len();
                    if code == record::FUNCTION && cursor.operand(function::IS_DECLARATION)? == 0 {
                        bodies.push_back(index);
                    }
                    self.globals.push(GlobalRecord::read(code, &cursor, names, &types)?);
                    self.entries.push(ModuleItem::Global { index });
                }
                StreamItem::Record(code) => self
                    .entries
                    .push(ModuleItem::Record { code, operands: cursor.operands.clone() }),
                StreamItem::Block(block) if block.id == block::FUNCTION => {
                    let global =
                        bodies.pop_front().ok_or_else(|| error!("a body has no function"))?;
                    self.entries.push(ModuleItem::Body { global, block });
                }
                StreamItem::Block(block) if block.id == block::METADATA => {
                    let table = MetadataTable::read(block.enter(&info))?;
                    self.entries.push(table.map_or(ModuleItem::Block(block), ModuleItem::Metadata));
                }
                StreamItem::Block(block) => {
                    if block.id == block::TYPE {
                        types = read_types(block.enter(&info))?;
                    } else if block.id == block::METADATA_KIND {
                        self.source_position_kind =
                            kind_named(block.enter(&info), SOURCE_POSITION_KIND)?;
                    }
                    info.absorb(block)?;
                    self.entries.push(ModuleItem::Block(block));
                }
            }
        }
        self.info = info;
        Ok(())
    }

    /// Returns the module with only the globals in `kept`, which is sorted by index, and LLVM's
    /// intrinsics.
    pub fn write(&self, kept: &[Kept<'_>], share: DebugShare) -> Result<Rope<'a>> {
        let mut module = BitWriter::block_body();
        let mut names = Vec::new();
        let mut imported_types = HashMap::new();
        for entry in &self.entries {
            match *entry {
                ModuleItem::Block(block) if block.id == block::TYPE => {
                    imported_types = self.write_types(block, kept, &mut module)?;
                }
                ModuleItem::Block(block) => module.copy_block(block),
                ModuleItem::Metadata(ref table) => {
                    module.new_block(block::METADATA, self.write_metadata(table, kept, share)?)
                }
                ModuleItem::Record { code, ref operands } => module.record(code, operands),
                ModuleItem::Global { index } => {
                    let mut global = self.globals[index].trimmed(find(kept, index), &mut names);
                    if let Some(&type_id) = imported_types.get(&index) {
                        global.fields[global::TYPE] = type_id;
                    }
                    module.record(global.code, &global.fields);
                }
                ModuleItem::Body { global, block } => {
                    if find(kept, global).is_some_and(|kept| kept.form != GlobalForm::Declaration) {
                        self.write_body(global, block, &mut module)?;
                    }
                }
            }
        }

        let mut file = BitWriter::file(MAGIC);
        let mut string_table = BitWriter::block_body();
        if let Some(identification) = self.identification {
            file.copy_block(identification);
        }
        file.new_block(block::MODULE, module);
        string_table.blob(STRTAB_BLOB, &[], names);
        file.new_block(block::STRTAB, string_table);
        Ok(file.finish())
    }

    fn write_metadata(
        &self,
        table: &MetadataTable<'a>,
        kept: &[Kept<'_>],
        share: DebugShare,
    ) -> Result<BitWriter<'a>> {
        let with_bodies = kept.iter().filter(|kept| kept.form != GlobalForm::Declaration);
        let bodies = with_bodies.filter_map(|kept| self.body_metadata.get(&(kept.index as usize)));
        let roots = bodies.flat_map(|body| &body.references).copied().collect();
        let is_absent = |index: u64| {
            (index as usize) < self.globals.len() && find(kept, index as usize).is_none()
        };
        table.write(roots, is_absent, self.source_position_kind, share)
    }

    fn write_body(&self, global: usize, body: Block<'a>, module: &mut BitWriter<'a>) -> Result<()> {
        let metadata = self.body_metadata.get(&global);
        let mut replaced = Vec::new();
        if let Some(old) = metadata.and_then(|it| it.own) {
            replaced.extend(without_scope_names(old, &self.info)?.map(|new| (old, new)));
        }
        if let Some(old) = metadata.and_then(|it| it.attachments)
            && let Some(kind) = self.source_position_kind
        {
            replaced.push((old, without_kind(old, &self.info, kind)?));
        }
        module.copy_block_with(body, replaced);
        Ok(())
    }

    /// Writes the type table with the types that declarations take from other modules. Returns the
    /// id of each such type by the index of its variable.
    fn write_types(
        &self,
        types: Block<'a>,
        kept: &[Kept<'_>],
        module: &mut BitWriter<'a>,
    ) -> Result<HashMap<usize, u64>> {
        let foreign =
            kept.iter().filter_map(|it| Some((it, it.shape.as_ref()?.value_type.as_ref()?)));
        let foreign = Vec::from_iter(foreign);
        if foreign.is_empty() && self.keeps_struct_names {
            module.copy_block(types);
            return Ok(HashMap::new());
        }
        let mut table = TypeTable::read(types.enter(&self.info))?;
        let ids =
            foreign.iter().map(|(kept, portable)| (kept.index as usize, table.import(portable)));
        let ids = ids.collect();
        if !self.keeps_struct_names {
            table.drop_struct_names();
        }
        module.new_block(block::TYPE, table.write());
        Ok(ids)
    }
}

fn find<'k, 'n>(kept: &'k [Kept<'n>], index: usize) -> Option<&'k Kept<'n>> {
    let at = kept.binary_search_by_key(&index, |kept| kept.index as usize).ok()?;
    Some(&kept[at])
}

impl<'a> GlobalRecord<'a> {
    fn read(code: u64, record: &Cursor<'_>, names: &'a [u8], types: &[Type]) -> Result<Self> {
        let layout = GlobalLayout::of(code);
        let mut fields = record.operands.clone();
        // The fields that a short record lacks are 0.
        fields.resize(fields.len().max(layout.partition + 2), 0);
        // The name of a partition lies in the old string table. lld has partitions only for
        // Android.
        fields[layout.partition..][..2].fill(0);
        if let Some(comdat) = layout.comdat {
            fields[comdat] = 0;
        }
        let value_type = types.get(fields[global::TYPE] as usize);
        let has_function_type = matches!(value_type, Some(Type::Function { .. }));
        Ok(Self { code, fields, name: name_in(record, names)?, has_function_type })
    }

    /// Returns the record for the trimmed module, and adds its name to `names`.
    fn trimmed(&self, kept: Option<&Kept<'_>>, names: &mut Vec<u8>) -> Self {
        let mut record = self.clone();
        let name = match kept {
            Some(kept) => {
                record.apply(kept);
                &kept.name
            }
            // Only an intrinsic may take metadata, and LLVM knows an intrinsic by its name.
            None if self.code == record::FUNCTION && self.name.starts_with(b"llvm.") => self.name,
            None => {
                record.make_declaration();
                record.fields[global::LINKAGE] = linkage::EXTERNAL;
                record.set_visibility(Visibility::Hidden);
                &[]
            }
        };
        record.fields[global::NAME_OFFSET] = names.len() as u64;
        record.fields[global::NAME_SIZE] = name.len() as u64;
        names.extend(name);
        record
    }

    fn apply(&mut self, kept: &Kept<'_>) {
        match kept.form {
            GlobalForm::Declaration => self.make_declaration(),
            GlobalForm::AvailableExternally => {
                self.fields[global::LINKAGE] = linkage::AVAILABLE_EXTERNALLY
            }
            GlobalForm::Unchanged => {}
            GlobalForm::Strong => self.fields[global::LINKAGE] = linkage::EXTERNAL,
        }
        if self.code == record::GLOBALVAR {
            self.fields[variable::ALIGNMENT] = kept.alignment.into();
            if let Some(shape) = &kept.shape {
                self.fields[variable::FLAGS] &= !variable::IS_CONSTANT;
                self.fields[variable::FLAGS] |= u64::from(shape.constant) * variable::IS_CONSTANT;
                self.fields[variable::EXTERNALLY_INITIALIZED] = shape.externally_initialized.into();
                // A weak reference to a variable that exists is never null.
                self.fields[global::LINKAGE] = linkage::EXTERNAL;
            }
        }
        if let Some(visibility) = kept.visibility {
            if module::linkage(self.fields[global::LINKAGE], true) == Linkage::Local {
                self.fields[global::LINKAGE] = linkage::EXTERNAL;
            }
            self.set_visibility(visibility);
        }
    }

    fn set_visibility(&mut self, visibility: Visibility) {
        let layout = GlobalLayout::of(self.code);
        self.fields[layout.visibility] = match visibility {
            Visibility::Default => codes::visibility::DEFAULT,
            Visibility::Protected => codes::visibility::PROTECTED,
            Visibility::Hidden => codes::visibility::HIDDEN,
        };
        if visibility != Visibility::Default {
            self.fields[layout.dso_local] = 1;
        }
    }

    fn make_declaration(&mut self) {
        if self.code == record::ALIAS {
            self.replace_alias();
        }
        if self.code == record::FUNCTION {
            self.fields[function::IS_DECLARATION] = 1;
            for field in [function::PROLOGUE, function::PREFIX, function::PERSONALITY] {
                self.fields[field] = 0;
            }
        } else {
            self.fields[variable::INITIALIZER] = 0;
        }
        if self.fields[global::LINKAGE] != linkage::EXTERN_WEAK {
            self.fields[global::LINKAGE] = linkage::EXTERNAL;
        }
    }

    /// An alias cannot be a declaration, so it becomes a function or a variable of its type.
    fn replace_alias(&mut self) {
        self.code = if self.has_function_type { record::FUNCTION } else { record::GLOBALVAR };
        let layout = GlobalLayout::of(self.code);
        let old = std::mem::replace(&mut self.fields, vec![0; layout.partition + 2]);
        self.fields[global::TYPE] = old[global::TYPE];
        self.fields[layout.visibility] = old[alias::VISIBILITY];
        self.fields[layout.dso_local] = old[alias::DSO_LOCAL];
        if self.has_function_type {
            self.fields[function::ADDRESS_SPACE] = old[alias::ADDRESS_SPACE];
        } else {
            self.fields[variable::FLAGS] = old[alias::ADDRESS_SPACE]
                << variable::ADDRESS_SPACE_SHIFT
                | variable::HAS_EXPLICIT_TYPE;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_revision_changes_with_the_output() {
        let data = include_bytes!("../../../corpus/clang-24/module.bc");
        let file = BitcodeFile::parse(data).unwrap();
        let globals = file.module().unwrap().globals;
        let kept = (0..).zip(&globals).skip(1).map(|(index, global)| Kept {
            index,
            form: if global.is_declaration() {
                GlobalForm::Declaration
            } else {
                GlobalForm::Unchanged
            },
            name: global.name.into(),
            visibility: Some(Visibility::Hidden),
            alignment: global.alignment,
            shape: None,
        });
        let trimmed =
            Trimmer::new(&file).unwrap().write(&Vec::from_iter(kept), DebugShare::default());
        let hash = blake3::hash(&trimmed.unwrap().to_vec()).to_hex();
        assert_eq!((TRIMMER_REVISION, &hash[..16]), (1, "08c174a88755e593"));
    }
}
