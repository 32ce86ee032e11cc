//! The module block: global variables, functions and aliases, then constants, metadata and bodies.

use std::collections::{HashMap, VecDeque};

use super::attributes::Attributes;
use super::constants::{Value, Values};
use super::facts::{Entity, Global, Linkage, Module};
use super::function::{self, CONSTANTS_BLOCK, Type};
use super::metadata;
use super::stream::{Block, BlockInfo, Cursor, Item};
use crate::Result;
use crate::error::{bail, error};
use crate::format::bytes::slice;

const ATTRIBUTE_LISTS_BLOCK: u64 = 9;
const ATTRIBUTE_GROUPS_BLOCK: u64 = 10;
const FUNCTION_BLOCK: u64 = 12;
const METADATA_BLOCK: u64 = 15;
const TYPE_BLOCK: u64 = 17;

const VERSION: u64 = 1;
const TRIPLE: u64 = 2;
const ASSEMBLY: u64 = 4;
const SECTION_NAME: u64 = 5;
const VARIABLE: u64 = 7;
const FUNCTION: u64 = 8;
const ALIAS: u64 = 14;
const IFUNC: u64 = 18;

/// The calling conventions of PTX, SPIR and AMDGPU kernels.
const WEAK_WITHOUT_ODR: [u64; 5] = [1, 4, 8, 16, 18];
const UNNAMED_ADDRESS: u64 = 1;
const KERNEL_CONVENTIONS: [u64; 3] = [71, 76, 91];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Outline,
    References,
}

#[derive(Default)]
struct Reader<'a> {
    module: Module<'a>,
    info: BlockInfo,
    attributes: Attributes,
    types: Vec<Type>,
    values: Values,
    /// Globals with the values that they hold: an initializer, an aliasee, a personality.
    held: Vec<(usize, u64)>,
    embedded: HashMap<u64, Vec<u8>>,
    /// The functions whose bodies are still to come, with their types.
    bodies: VecDeque<(usize, u64)>,
}

pub fn read<'a>(block: Block<'a>, names: &'a [u8], depth: Depth) -> Result<Module<'a>> {
    let mut reader = Reader::default();
    let mut cursor = block.enter(&reader.info);
    while let Some(item) = cursor.next_item()? {
        match item {
            Item::Block(block) => reader.block(block, depth)?,
            Item::Record(code) => reader.record(code, &cursor, names)?,
        }
    }
    if depth == Depth::References && !reader.bodies.is_empty() {
        bail!("a function has no body");
    }
    Ok(reader.finish())
}

impl<'a> Reader<'a> {
    fn block(&mut self, block: Block<'a>, depth: Depth) -> Result<()> {
        let cursor = block.enter(&self.info);
        match (block.id, depth) {
            (ATTRIBUTE_LISTS_BLOCK, _) => self.attributes.read_lists(cursor)?,
            (ATTRIBUTE_GROUPS_BLOCK, _) => self.attributes.read_groups(cursor)?,
            (CONSTANTS_BLOCK, _) => {
                self.values.read(cursor, |id| self.embedded.contains_key(&id))?
            }
            (TYPE_BLOCK, Depth::References) => self.types = function::read_types(cursor)?,
            (METADATA_BLOCK, Depth::References) => {
                self.module.flags.extend(metadata::read_flags(cursor, &self.values)?)
            }
            (FUNCTION_BLOCK, Depth::References) => {
                let (index, signature) =
                    self.bodies.pop_front().ok_or_else(|| error!("a body has no function"))?;
                let global = &mut self.module.globals[index];
                if !function::read(
                    cursor,
                    &self.info,
                    &self.types,
                    &mut self.values,
                    signature,
                    global,
                )? {
                    self.module.unreadable = Some("an instruction that fatsaw does not know");
                }
            }
            _ => self.info.absorb(block)?,
        }
        Ok(())
    }

    fn record(&mut self, code: u64, record: &Cursor<'_>, names: &'a [u8]) -> Result<()> {
        match code {
            VERSION if record.operand(0)? != 2 => {
                bail!("its module has version {}; fatsaw reads version 2", record.operand(0)?)
            }
            TRIPLE => self.module.triple = crate::text::raw(record.text()),
            ASSEMBLY if !record.text().trim_ascii().is_empty() => {
                self.module.unreadable = Some("module-level assembly")
            }
            SECTION_NAME => self.module.section_names.push(record.text()),
            VARIABLE | FUNCTION | ALIAS | IFUNC => {
                let name = slice(names, record.operand(0)?, record.operand(1)?, "a global's name")?;
                let (entity, is_defined) = match code {
                    VARIABLE => self.variable(record)?,
                    FUNCTION => self.function(record)?,
                    _ => {
                        self.held.push((self.module.globals.len(), record.operand(4)?));
                        (Entity::Alias, true)
                    }
                };
                self.values.table.push(Value::Global(self.module.globals.len() as u32));
                self.module.globals.push(Global {
                    name,
                    entity,
                    linkage: linkage(record.operand(5)?, is_defined),
                    may_differ: is_defined && WEAK_WITHOUT_ODR.contains(&record.operand(5)?),
                    has_identity: code == FUNCTION
                        && record.operand(11).ok() != Some(UNNAMED_ADDRESS),
                    size: 0,
                    calls: Vec::new(),
                    mentions: Vec::new(),
                    calls_indirectly: false,
                    assembly: Vec::new(),
                });
            }
            _ => {}
        }
        Ok(())
    }

    /// `[name, length, type, constant and address space, initializer + 1, linkage, alignment,
    /// section + 1, visibility, thread-local, unnamed_addr, externally_initialized, ...]`
    fn variable(&mut self, record: &Cursor<'_>) -> Result<(Entity, bool)> {
        let (bits, initializer) = (record.operand(3)?, record.operand(4)?.checked_sub(1));
        let section = record
            .operand(7)?
            .checked_sub(1)
            .and_then(|index| self.module.section_names.get(index as usize));
        let holds_containers =
            |name: &&Vec<u8>| name.starts_with(b".llvm.offloading") || name.ends_with(b"fatbin");
        self.embedded.extend(initializer.zip(section.filter(holds_containers).cloned()));
        self.held.extend(initializer.map(|value| (self.module.globals.len(), value)));
        let externally_initialized = record.operand(11).is_ok_and(|flag| flag != 0);
        // Clang 22 marks `__constant__` variables constant, though the host can write them.
        let writable = bits & 1 == 0 || externally_initialized;
        let entity = Entity::Variable {
            writable,
            externally_initialized,
            address_space: (bits >> 2) as u32,
            value: None,
        };
        Ok((entity, initializer.is_some()))
    }

    /// `[name, length, type, convention, is declaration, linkage, attributes, ...]`, and further on
    /// prologue data, prefix data and a personality, each plus 1.
    fn function(&mut self, record: &Cursor<'_>) -> Result<(Entity, bool)> {
        let (index, is_defined) = (self.module.globals.len(), record.operand(4)? == 0);
        if is_defined {
            self.bodies.push_back((index, record.operand(2)?));
        }
        self.held.extend(
            [12, 15, 16]
                .iter()
                .filter_map(|&at| Some((index, record.operand(at).ok()?.checked_sub(1)?))),
        );
        let is_kernel = KERNEL_CONVENTIONS.contains(&record.operand(3)?);
        Ok((
            if is_kernel {
                Entity::Kernel
            } else {
                Entity::Function(self.attributes.inlining(record.operand(6)?))
            },
            is_defined,
        ))
    }

    fn finish(mut self) -> Module<'a> {
        for (index, id) in self.held {
            let global = &mut self.module.globals[index];
            let (mentions, elements) = self.values.globals_in(vec![id]);
            global.mentions.extend(mentions);
            global.size += elements;
            if let (Entity::Variable { value, .. }, Some(&Value::Integer(integer))) =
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
        Module {
            processor: self.attributes.processor,
            ptx_version: self.attributes.ptx_version,
            embedded_objects: strings.collect(),
            ..self.module
        }
    }
}

fn linkage(code: u64, is_defined: bool) -> Linkage {
    match code {
        7 => Linkage::WeakUndefined,
        _ if !is_defined => Linkage::Undefined,
        2 => Linkage::Appending,
        3 | 9 | 13 | 14 => Linkage::Local,
        12 => Linkage::AvailableExternally,
        1 | 4 | 8 | 10 | 11 | 16..=19 => Linkage::Weak,
        _ => Linkage::Strong,
    }
}
