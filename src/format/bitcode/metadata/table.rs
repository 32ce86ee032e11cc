//! Writes a module's metadata again, with only the debug information that some of its globals need.
//!
//! Function bodies refer to metadata by position, so no record can be removed. A debug record that
//! is not needed becomes an empty node, which LLVM reads in a fraction of the time. Plain nodes
//! always stay as they are, since the optimiser relies on them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use itertools::Itertools;

use super::compile_unit::{self, DebugShare};
use super::references::{add_references, is_known};
use super::{attachments, strings};
use crate::Result;
use crate::format::bitcode::codes::metadata::*;
use crate::format::bitcode::stream::Cursor;
use crate::format::bitcode::writer::BitWriter;

/// Where a `FILE` record has the kind of its checksum, and the checksum.
const CHECKSUM: Range<usize> = 3..5;
const IMPORT_LINE: usize = 4;
/// This named metadata tells the compiler in which order the host has OpenMP's entries. It holds
/// inodes and line numbers, and no link reads it.
const HOST_ORDER: &[u8] = b"omp_offload.info";

struct Record {
    code: u64,
    operands: Range<usize>,
}

/// The records of a module's metadata block. The strings have the first ids, and the nodes follow.
#[derive(Default)]
pub struct MetadataTable<'a> {
    strings: Vec<&'a [u8]>,
    nodes: Vec<Record>,
    /// The named metadata: each `NAME` record is followed by its `NAMED_NODE` record.
    named: Vec<Record>,
    /// The records that attach metadata to variables and to declared functions.
    of_globals: Vec<Record>,
    operands: Vec<u64>,
    /// Whether a plain node refers to each string.
    is_string_needed: Vec<bool>,
}

/// The metadata ids that have been marked as needed so far.
pub(super) struct Marks<'t, 'a> {
    pub table: &'t MetadataTable<'a>,
    is_marked: Vec<bool>,
}

impl<'a> MetadataTable<'a> {
    /// Returns `None` for a block with a record that is not known here.
    pub fn read(mut cursor: Cursor<'a>) -> Result<Option<Self>> {
        let mut table = Self::default();
        while let Some(code) = cursor.next_record()? {
            let list = match (code, &cursor.operands[..]) {
                (STRINGS, &[count, text_at]) if table.len() == 0 => {
                    table.strings = strings::read(cursor.blob, count, text_at)?;
                    continue;
                }
                // The index only lets LLVM load nodes lazily, and its offsets would be wrong in the
                // output.
                (INDEX_OFFSET | INDEX, _) => continue,
                (NAME | NAMED_NODE, _) => &mut table.named,
                (GLOBAL_DECL_ATTACHMENT, [_, ..]) => &mut table.of_globals,
                (STRINGS | KIND | GLOBAL_DECL_ATTACHMENT, _) => return Ok(None),
                _ if is_known(code) => &mut table.nodes,
                _ => return Ok(None),
            };
            let start = table.operands.len();
            table.operands.extend(&cursor.operands);
            list.push(Record { code, operands: start..table.operands.len() });
        }
        table.is_string_needed = table.strings_of_plain_nodes();
        Ok(Some(table))
    }

    fn strings_of_plain_nodes(&self) -> Vec<bool> {
        let mut ids = Vec::new();
        for node in self.nodes.iter().filter(|node| !is_debug_record(node.code)) {
            add_references(node.code, self.operands_of(node), &mut ids);
        }
        let mut is_needed = vec![false; self.strings.len()];
        for id in ids.into_iter().filter(|&id| id < self.strings.len() as u64) {
            is_needed[id as usize] = true;
        }
        is_needed
    }

    fn len(&self) -> usize {
        self.strings.len() + self.nodes.len()
    }

    fn operands_of(&self, record: &Record) -> &[u64] {
        &self.operands[record.operands.clone()]
    }

    /// Returns the code and the operands of the node `id`.
    pub(super) fn node(&self, id: u64) -> Option<(u64, &[u64])> {
        let node = self.nodes.get(usize::try_from(id).ok()?.checked_sub(self.strings.len())?)?;
        Some((node.code, self.operands_of(node)))
    }

    /// Returns the value that the node `id` starts with. `!nvvm.annotations` has such a node for
    /// each kernel.
    fn annotated_value(&self, id: u64) -> Option<u64> {
        let (NODE, [first, ..]) = self.node(id)? else { return None };
        let (VALUE, &[_type, value]) = self.node(first.checked_sub(1)?)? else { return None };
        Some(value)
    }

    /// Returns the ids of the nodes with a code that is `wanted`.
    pub(super) fn ids(&self, wanted: impl Fn(u64) -> bool) -> impl Iterator<Item = u64> {
        let ids = (self.strings.len() as u64..).zip(&self.nodes);
        ids.filter(move |(_, node)| wanted(node.code)).map(|(id, _)| id)
    }

    /// Returns the nodes that are attached to any variable or declared function.
    pub(super) fn attached_nodes(&self) -> HashSet<u64> {
        let pairs =
            self.of_globals.iter().flat_map(|it| attachments::split(self.operands_of(it)).1);
        pairs.map(|&[_, node]| node).collect()
    }

    /// Returns the body of the trimmed metadata block. `roots` are the ids that the kept function
    /// bodies refer to. `is_absent` tells whether a value is a global that was trimmed away. No
    /// global keeps attachments of `dropped_kind`.
    pub fn write<'w>(
        &self,
        mut roots: Vec<u64>,
        is_absent: impl Fn(u64) -> bool,
        dropped_kind: Option<u64>,
        share: DebugShare,
    ) -> Result<BitWriter<'w>> {
        let of_globals = self.of_globals.iter().map(|record| self.operands_of(record));
        let of_globals = of_globals.filter(|operands| !is_absent(operands[0]));
        let of_globals = Vec::from_iter(
            of_globals.filter_map(|it| attachments::record_without(it, dropped_kind)),
        );
        // A kept function marks its own compile unit. Unless `share.is_home` is set, any other
        // compile unit is left out unless it lists a kept variable.
        let attached = of_globals.iter().flat_map(|it| attachments::split(it).1);
        let attached = HashSet::from_iter(attached.map(|&[_, id]| id));
        roots.extend(&attached);
        let is_wanted = |id: &&u64| match self.node(**id) {
            Some((COMPILE_UNIT, _)) => {
                share.is_home || compile_unit::lists_any(self, **id, &attached)
            }
            _ => self.annotated_value(**id).is_none_or(|value| !is_absent(value)),
        };
        for [name, list] in self.named.as_chunks().0 {
            if !self
                .operands_of(name)
                .iter()
                .copied()
                .eq(HOST_ORDER.iter().map(|&it| u64::from(it)))
            {
                roots.extend(self.operands_of(list).iter().filter(is_wanted));
            }
        }

        let mut marks = Marks { table: self, is_marked: vec![false; self.len()] };
        marks.mark(roots);
        let replaced = compile_unit::shorten_lists(&mut marks, share)?;

        let mut block = BitWriter::block_body();
        self.write_nodes(&mut block, &marks, &replaced);
        for record in &self.named {
            let mut operands = self.operands_of(record).to_vec();
            if record.code == NAMED_NODE {
                // A merged module repeats the compiler's name for each input, even for an unused
                // input.
                operands = operands.into_iter().filter(|&id| marks.has(id)).unique().collect();
            }
            block.record(record.code, &operands);
        }
        for operands in &of_globals {
            block.record(GLOBAL_DECL_ATTACHMENT, operands);
        }
        Ok(block)
    }

    fn write_nodes(
        &self,
        block: &mut BitWriter<'_>,
        marks: &Marks<'_, '_>,
        replaced: &HashMap<u64, (u64, Vec<u64>)>,
    ) {
        let texts = self.strings.iter().zip(&self.is_string_needed).zip(&marks.is_marked);
        let texts = texts.map(
            |((&text, &is_needed), &is_marked)| {
                if is_needed || is_marked { text } else { &[] }
            },
        );
        strings::write(block, &Vec::from_iter(texts));

        for (id, node) in (self.strings.len() as u64..).zip(&self.nodes) {
            if let Some((code, operands)) = replaced.get(&id) {
                block.record(*code, operands);
            } else if marks.has(id) || !is_debug_record(node.code) {
                block
                    .record(node.code, &without_volatile_fields(node.code, self.operands_of(node)));
            } else {
                block.record(NODE, &[]);
            }
        }
    }
}

impl Marks<'_, '_> {
    pub fn has(&self, id: u64) -> bool {
        self.is_marked.get(id as usize).is_some_and(|&is_marked| is_marked)
    }

    /// Marks `pending` and all that they refer to, without following the lists of a compile unit.
    pub fn mark(&mut self, mut pending: Vec<u64>) {
        while let Some(id) = pending.pop() {
            let Some(is_marked @ false) = self.is_marked.get_mut(id as usize) else { continue };
            *is_marked = true;
            match self.table.node(id) {
                Some((COMPILE_UNIT, operands)) => add_references(
                    COMPILE_UNIT,
                    &compile_unit::without_lists(operands),
                    &mut pending,
                ),
                Some((code, operands)) => add_references(code, operands, &mut pending),
                None => {}
            }
        }
    }
}

/// Whether only debuggers need a record with `code`. An expression is too small to matter.
pub(super) fn is_debug_record(code: u64) -> bool {
    !matches!(code, VALUE | NODE | DISTINCT_NODE | EXPRESSION | ARG_LIST | ASSIGN_ID)
}

/// Returns `operands` without a file's checksum or the line of a `using`, which change with edits
/// of host code. No debugger needs either to find a line or a variable.
fn without_volatile_fields(code: u64, operands: &[u64]) -> Cow<'_, [u64]> {
    let fields = match code {
        FILE => CHECKSUM,
        IMPORTED_ENTITY => IMPORT_LINE..IMPORT_LINE + 1,
        _ => return operands.into(),
    };
    let mut operands = operands.to_vec();
    if let Some(fields) = operands.get_mut(fields) {
        fields.fill(0);
    }
    operands.into()
}
