//! The module block: global variables, functions and aliases, then constants, metadata and bodies.

use std::collections::{HashMap, VecDeque};

use super::attributes::FunctionAttributes;
use super::codes::{self, GlobalLayout, alias, block, comdat, global, record, variable};
use super::constants::{Value, Values};
use super::facts::{Global, GlobalKind, Linkage, ModuleFacts, Visibility};
use super::metadata::BodyMetadata;
use super::portable_type::TypeTable;
use super::stream::{Block, BlockInfo, Cursor, StreamItem};
use super::target_id::target_id;
use super::types::{Extent, Type, read_types};
use super::{function, metadata};
use crate::Result;
use crate::error::{bail, error};
use crate::format::bytes::slice;

/// The module version in which names are in a string table, and operands are relative.
const MODULE_VERSION: u64 = 2;

/// How much of a module to read. Each depth includes those before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Outline,
    Flags,
    References,
}

#[derive(Default)]
struct ModuleReader<'a> {
    module: ModuleFacts<'a>,
    info: BlockInfo,
    attributes: FunctionAttributes,
    types: Vec<Type>,
    values: Values,
    /// The name of each COMDAT group, or `None` for one that linkers do not deduplicate.
    comdats: Vec<Option<&'a [u8]>>,
    /// The index of a global and the id of a value that it holds, such as its initializer, its
    /// aliasee or its personality function.
    held: Vec<(usize, u64)>,
    /// The section of each initializer that holds containers, by the id of its value.
    embedded: HashMap<u64, Vec<u8>>,
    /// The functions whose bodies are still to come, with their types.
    bodies: VecDeque<(usize, u64)>,
    /// If this is set, the reader collects here the metadata that each function body needs, by the
    /// index of the function.
    body_metadata: Option<HashMap<usize, BodyMetadata<'a>>>,
}

pub fn read<'a>(block: Block<'a>, names: &'a [u8], depth: Depth) -> Result<ModuleFacts<'a>> {
    let mut reader = ModuleReader::default();
    reader.read(block, names, depth)?;
    Ok(reader.finish())
}

/// Returns what the body of each function needs of the metadata, by the function's index.
pub fn read_body_metadata<'a>(
    block: Block<'a>,
    names: &'a [u8],
) -> Result<HashMap<usize, BodyMetadata<'a>>> {
    let mut reader =
        ModuleReader { body_metadata: Some(HashMap::new()), ..ModuleReader::default() };
    reader.read(block, names, Depth::References)?;
    Ok(reader.body_metadata.unwrap_or_default())
}

impl<'a> ModuleReader<'a> {
    fn read(&mut self, block: Block<'a>, names: &'a [u8], depth: Depth) -> Result<()> {
        let mut cursor = block.enter(&self.info);
        while let Some(item) = cursor.next_item()? {
            match item {
                StreamItem::Block(block) => self.block(block, depth)?,
                StreamItem::Record(code) => self.record(code, &cursor, names)?,
            }
        }
        if depth == Depth::References && !self.bodies.is_empty() {
            bail!("a function has no body");
        }
        Ok(())
    }

    fn block(&mut self, block: Block<'a>, depth: Depth) -> Result<()> {
        // Metadata does not count as a table, since the trimmer empties most of it.
        if block.id != block::FUNCTION && block.id != block::METADATA {
            self.module.table_size += block.body.len() as u64;
        }

        let cursor = block.enter(&self.info);
        match (block.id, depth) {
            (block::PARAMATTR, _) => self.attributes.read_lists(cursor)?,
            (block::PARAMATTR_GROUP, _) => self.attributes.read_groups(cursor)?,
            (block::CONSTANTS, _) => {
                self.values.read(cursor, |id| self.embedded.contains_key(&id))?
            }
            (block::TYPE, Depth::References) => {
                self.types = read_types(cursor)?;
                self.module.types = TypeTable::read(block.enter(&self.info))?;
            }
            (block::METADATA, Depth::Flags | Depth::References) => {
                metadata::read_flags(cursor, &self.values, &mut self.module)?
            }
            (block::FUNCTION, Depth::References) => self.body(cursor)?,
            (block::GLOBALVAL_SUMMARY, _) => self.module.is_thin = true,
            _ => self.info.absorb(block)?,
        }
        Ok(())
    }

    fn body(&mut self, cursor: Cursor<'a>) -> Result<()> {
        let (index, signature) =
            self.bodies.pop_front().ok_or_else(|| error!("a body has no function"))?;
        let global = &mut self.module.globals[index];
        let metadata = self.body_metadata.as_mut().map(|all| all.entry(index).or_default());
        let Self { info, types, values, .. } = self;
        if !function::read(cursor, info, types, values, signature, global, metadata)? {
            self.module.unreadable = Some("an instruction that fatsaw does not know");
        }
        Ok(())
    }

    fn record(&mut self, code: u64, record: &Cursor<'_>, names: &'a [u8]) -> Result<()> {
        match code {
            record::VERSION if record.operand(0)? != MODULE_VERSION => {
                bail!("its module has version {}; fatsaw reads version 2", record.operand(0)?)
            }
            record::TRIPLE => self.module.triple = crate::text::raw(record.text()),
            record::SOURCE_FILENAME => self.module.source_file = record.text(),
            record::ASM if !record.text().trim_ascii().is_empty() => {
                self.module.unreadable = Some("module-level assembly")
            }
            record::SECTIONNAME => self.module.section_names.push(record.text()),
            record::COMDAT => {
                let is_unique = record.operand(comdat::SELECTION_KIND)? != comdat::NO_DEDUPLICATE;
                self.comdats.push(is_unique.then_some(name_in(record, names)?));
            }
            record::GLOBALVAR | record::FUNCTION | record::ALIAS | record::IFUNC => {
                self.global(code, record, names)?
            }
            _ => {}
        }
        Ok(())
    }

    fn global(&mut self, code: u64, record: &Cursor<'_>, names: &'a [u8]) -> Result<()> {
        let (entity, is_defined) = match code {
            record::GLOBALVAR => self.variable(record)?,
            record::FUNCTION => self.function(record)?,
            _ => {
                self.held.push((self.module.globals.len(), record.operand(alias::ALIASEE)?));
                (GlobalKind::Alias, true)
            }
        };

        let linkage_code = record.operand(global::LINKAGE)?;
        if code == record::IFUNC {
            self.module.unreadable = Some("an indirect function");
        } else if linkage_code == codes::linkage::COMMON {
            // Linkers take the largest definition, and the device graph takes the first.
            self.module.unreadable = Some("a common symbol");
        }

        // A record may end early, and the fields that it lacks are then 0.
        let layout = GlobalLayout::of(code);
        let comdat = layout.comdat.and_then(|at| record.operand_or_zero(at).checked_sub(1));
        let unnamed_addr = record.operand_or_zero(layout.unnamed_addr);
        self.values.table.push(Value::Global(self.module.globals.len() as u32));
        self.module.globals.push(Global {
            may_differ: is_defined && is_weak_without_odr(linkage_code),
            has_identity: unnamed_addr == codes::unnamed_addr::NONE,
            is_mergeable: unnamed_addr == codes::unnamed_addr::GLOBAL,
            type_id: record.operand(global::TYPE)?,
            visibility: visibility(record.operand_or_zero(layout.visibility)),
            alignment: if code == record::GLOBALVAR {
                record.operand(variable::ALIGNMENT)? as u8
            } else {
                0
            },
            bytes: Extent::of_type(record.operand(global::TYPE)?, &self.types).map(|it| it.bytes),
            comdat: comdat.and_then(|index| *self.comdats.get(index as usize)?),
            ..Global::new(name_in(record, names)?, entity, linkage(linkage_code, is_defined))
        });
        Ok(())
    }

    /// Returns what the variable is, and whether it is defined.
    fn variable(&mut self, record: &Cursor<'_>) -> Result<(GlobalKind, bool)> {
        let flags = record.operand(variable::FLAGS)?;
        let initializer = record.operand(variable::INITIALIZER)?.checked_sub(1);
        let section = record.operand(variable::SECTION)?.checked_sub(1);
        let section = section.and_then(|index| self.module.section_names.get(index as usize));
        if let Some(value) = initializer {
            self.held.push((self.module.globals.len(), value));
            if let Some(name) = section.filter(|name| holds_containers(name)) {
                self.embedded.insert(value, name.clone());
            }
        }

        let externally_initialized = record.operand_or_zero(variable::EXTERNALLY_INITIALIZED) != 0;
        let entity = GlobalKind::Variable {
            // Clang 22 marks `__constant__` variables constant, though the host can write them.
            writable: flags & variable::IS_CONSTANT == 0 || externally_initialized,
            constant: flags & variable::IS_CONSTANT != 0,
            externally_initialized,
            address_space: (flags >> variable::ADDRESS_SPACE_SHIFT) as u32,
            value: None,
        };
        Ok((entity, initializer.is_some()))
    }

    /// Returns what the function is, and whether it is defined.
    fn function(&mut self, record: &Cursor<'_>) -> Result<(GlobalKind, bool)> {
        use codes::calling_convention::*;
        use codes::function::*;

        let index = self.module.globals.len();
        let is_defined = record.operand(IS_DECLARATION)? == 0;
        if is_defined {
            self.bodies.push_back((index, record.operand(global::TYPE)?));
        }
        for field in [PROLOGUE, PREFIX, PERSONALITY] {
            if let Some(value) = record.operand_or_zero(field).checked_sub(1) {
                self.held.push((index, value));
            }
        }

        let entity = match record.operand(CALLING_CONVENTION)? {
            PTX_KERNEL | SPIR_KERNEL | AMDGPU_KERNEL => GlobalKind::Kernel,
            _ => GlobalKind::Function(self.attributes.inlining(record.operand(ATTRIBUTES)?)),
        };
        Ok((entity, is_defined))
    }

    fn finish(mut self) -> ModuleFacts<'a> {
        for (index, id) in self.held {
            let global = &mut self.module.globals[index];
            let contents = self.values.contents_of(vec![id]);
            global.mentions.extend(contents.globals);
            global.size += contents.elements;
            if let (GlobalKind::Variable { value, .. }, Some(&Value::Integer(integer))) =
                (&mut global.entity, self.values.get(id))
            {
                *value = Some(integer);
            }
        }

        if self.values.has_unknown {
            self.module.unreadable = Some("a constant that fatsaw does not know");
        }

        let strings = (0..).zip(self.values.table).filter_map(|(id, value)| match value {
            Value::Bytes(bytes) => Some((self.embedded.remove(&id)?, bytes)),
            _ => None,
        });
        ModuleFacts {
            processor: target_id(&self.module, self.attributes.processor),
            features: self.attributes.features,
            ptx_version: self.attributes.ptx_version,
            embedded_objects: strings.collect(),
            ..self.module
        }
    }
}

pub fn name_in<'a>(record: &Cursor<'_>, names: &'a [u8]) -> Result<&'a [u8]> {
    let offset = record.operand(global::NAME_OFFSET)?;
    let size = record.operand(global::NAME_SIZE)?;
    slice(names, offset, size, "a global's name")
}

fn holds_containers(section: &[u8]) -> bool {
    section.starts_with(b".llvm.offloading") || section.ends_with(b"fatbin")
}

/// Whether two definitions with this linkage may differ. The `_odr` linkages promise that they
/// don't.
fn is_weak_without_odr(code: u64) -> bool {
    use codes::linkage::*;
    matches!(code, WEAK_ANY | WEAK_ANY_OLD | LINKONCE_ANY | LINKONCE_ANY_OLD | COMMON)
}

pub fn linkage(code: u64, is_defined: bool) -> Linkage {
    use codes::linkage::*;
    match (code, is_defined) {
        (EXTERN_WEAK, _) => Linkage::WeakUndefined,
        (_, false) => Linkage::Undefined,
        (APPENDING, _) => Linkage::Appending,
        (INTERNAL | PRIVATE | LINKER_PRIVATE_OLD | LINKER_PRIVATE_WEAK_OLD, _) => Linkage::Local,
        (AVAILABLE_EXTERNALLY, _) => Linkage::AvailableExternally,
        (WEAK_ODR | WEAK_ODR_OLD | LINKONCE_ODR | LINKONCE_ODR_OLD, _) => Linkage::Weak,
        _ if is_weak_without_odr(code) => Linkage::Weak,
        _ => Linkage::Strong,
    }
}

fn visibility(code: u64) -> Visibility {
    match code {
        codes::visibility::HIDDEN => Visibility::Hidden,
        codes::visibility::PROTECTED => Visibility::Protected,
        _ => Visibility::Default,
    }
}
