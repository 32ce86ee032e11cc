//! The lists in which a compile unit names what no code refers to: its variables, constants, types,
//! `using` declarations and macros. Each trimmed module keeps only its share of them.

use std::collections::{HashMap, HashSet};

use super::table::{Marks, MetadataTable, is_debug_record};
use crate::Result;
use crate::error::error;
use crate::format::bitcode::codes::metadata::*;

/// The positions of the lists in a `COMPILE_UNIT` record.
const ENUMS: usize = 9;
const RETAINED_TYPES: usize = 10;
const GLOBALS: usize = 12;
const IMPORTS: usize = 13;
const MACROS: usize = 15;
const LISTS: [usize; 5] = [ENUMS, RETAINED_TYPES, GLOBALS, IMPORTS, MACROS];

const IMPORT_ENTITY: usize = 3;
/// Scopes nest less deeply than this, unless the module is damaged.
const DEEPEST_SCOPE: usize = 1000;

/// What a trimmed module describes beyond what its own code refers to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct DebugShare {
    /// The module is the one trimmed copy that has the types and constants which debuggers look up
    /// by name.
    pub is_home: bool,
    /// The module has code of the source file itself, and not only functions from headers. A
    /// debugger that stops there needs the file's constants, macros and `using` directives.
    pub has_own_code: bool,
}

pub(super) fn without_lists(unit: &[u64]) -> Vec<u64> {
    let fields = unit.iter().enumerate();
    fields.map(|(position, &field)| if LISTS.contains(&position) { 0 } else { field }).collect()
}

/// Marks the entries that `share` asks for. Returns new records by their ids: each compile unit,
/// and its lists with only the entries that are marked.
pub(super) fn shorten_lists(
    marks: &mut Marks<'_, '_>,
    share: DebugShare,
) -> Result<HashMap<u64, (u64, Vec<u64>)>> {
    let table = marks.table;
    let units = Vec::from_iter(table.ids(|code| code == COMPILE_UNIT).filter(|&id| marks.has(id)));
    let attached = table.attached_nodes();
    let mut wanted = Vec::new();
    for &unit in &units {
        for list in LISTS {
            let entries = entries_of(table, unit, list).into_iter();
            wanted.extend(entries.filter(|&entry| is_wanted(marks, &attached, list, entry, share)));
        }
    }
    marks.mark(wanted);

    // Adding an id would shift the ids of function-local metadata. So a shortened list takes an
    // unused id: each such list has dropped at least one entry, whose id is free.
    let mut unused_ids = table.ids(is_debug_record).filter(|&id| !marks.has(id));
    let mut records = HashMap::new();
    for unit in units {
        let mut fields = table.node(unit).map(|(_, fields)| fields.to_vec()).unwrap_or_default();
        for list in LISTS {
            let entries = entries_of(table, unit, list);
            let kept = Vec::from_iter(entries.iter().filter(|&&id| marks.has(id)).map(|id| id + 1));
            if kept.len() == entries.len() {
                continue;
            }
            fields[list] = 0;
            if !kept.is_empty() {
                let id =
                    unused_ids.next().ok_or_else(|| error!("no metadata id is free for a list"))?;
                records.insert(id, (NODE, kept));
                fields[list] = id + 1;
            }
        }
        records.insert(unit, (COMPILE_UNIT, fields));
    }
    Ok(records)
}

/// Whether `unit` lists one of `variables`.
pub(super) fn lists_any(table: &MetadataTable<'_>, unit: u64, variables: &HashSet<u64>) -> bool {
    !variables.is_empty()
        && entries_of(table, unit, GLOBALS).iter().any(|it| variables.contains(it))
}

/// Returns the node that the operand at `position` of the node `id` refers to.
fn field(table: &MetadataTable<'_>, id: u64, position: usize) -> Option<u64> {
    table.node(id)?.1.get(position)?.checked_sub(1)
}

fn entries_of(table: &MetadataTable<'_>, unit: u64, list: usize) -> Vec<u64> {
    let entries = field(table, unit, list).and_then(|id| table.node(id));
    entries.into_iter().flat_map(|(_, ids)| ids).filter_map(|id| id.checked_sub(1)).collect()
}

fn is_wanted(
    marks: &Marks<'_, '_>,
    attached: &HashSet<u64>,
    list: usize,
    entry: u64,
    share: DebugShare,
) -> bool {
    let table = marks.table;
    let is_in_scope =
        |otherwise| enclosing_function(table, entry).map_or(otherwise, |it| marks.has(it));
    match list {
        // A variable that has an address is marked already if the module keeps it.
        GLOBALS => !attached.contains(&entry) && is_in_scope(share.is_home || share.has_own_code),
        // The standard headers import hundreds of functions and types, which no code needs.
        IMPORTS => {
            let entity = field(table, entry, IMPORT_ENTITY).and_then(|id| table.node(id));
            let leads_to_variables =
                matches!(entity, Some((NAMESPACE | GLOBAL_VAR | IMPORTED_ENTITY | MODULE, _)));
            leads_to_variables && is_in_scope(share.has_own_code)
        }
        MACROS => share.has_own_code,
        // Another file's enumerator of the same name must not be the first that a debugger finds.
        ENUMS => share.is_home || share.has_own_code,
        _ => share.is_home,
    }
}

/// Returns the function in which a constant or a `using` is declared.
fn enclosing_function(table: &MetadataTable<'_>, mut id: u64) -> Option<u64> {
    for _ in 0..DEEPEST_SCOPE {
        let parent_position = match table.node(id)?.0 {
            SUBPROGRAM => return Some(id),
            GLOBAL_VAR_EXPR | GLOBAL_VAR | LEXICAL_BLOCK | LEXICAL_BLOCK_FILE => 1,
            IMPORTED_ENTITY => 2,
            _ => return None,
        };
        id = field(table, id, parent_position)?;
    }
    None
}
