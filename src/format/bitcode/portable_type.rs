//! Copies a variable's type from the table of one module into that of another.

use std::collections::HashMap;
use std::ops::Range;

use super::codes::type_code::*;
use super::stream::Cursor;
use super::writer::BitWriter;
use crate::Result;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct TypeRecord {
    code: u64,
    operands: Vec<u64>,
}

/// The records of a module's type table.
#[derive(Debug, Clone, Default)]
pub struct TypeTable {
    records: Vec<TypeRecord>,
    /// The position of each type's record. Other records give names and the count.
    positions: Vec<usize>,
}

/// A type that belongs to no module. It is the last record of the list, and each record refers only
/// to earlier records.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PortableType(Vec<TypeRecord>);

impl TypeRecord {
    /// Returns which operands are the ids of other types, or `None` for a type that cannot be
    /// copied.
    fn part_positions(&self) -> Option<Range<usize>> {
        match self.code {
            HALF | BFLOAT | FLOAT | DOUBLE | X86_FP80 | FP128 | PPC_FP128 => Some(0..0),
            INTEGER | BYTE | OPAQUE_POINTER => Some(0..0),
            ARRAY | VECTOR if self.operands.len() >= 2 => Some(1..2),
            STRUCT_ANON | STRUCT_NAMED if !self.operands.is_empty() => Some(1..self.operands.len()),
            _ => None,
        }
    }

    fn with_parts(&self, new_id: impl Fn(u64) -> u64) -> Self {
        let mut operands = self.operands.clone();
        for part in &mut operands[self.part_positions().unwrap_or_default()] {
            *part = new_id(*part);
        }
        // A struct's name means nothing to the optimiser.
        Self { code: if self.code == STRUCT_NAMED { STRUCT_ANON } else { self.code }, operands }
    }
}

impl TypeTable {
    pub fn read(mut cursor: Cursor<'_>) -> Result<Self> {
        let mut table = Self::default();
        while let Some(code) = cursor.next_record()? {
            if code == NUMENTRY {
                continue;
            }
            if code != STRUCT_NAME {
                table.positions.push(table.records.len());
            }
            table.records.push(TypeRecord { code, operands: cursor.operands.clone() });
        }
        Ok(table)
    }

    pub fn export(&self, id: u64) -> Option<PortableType> {
        let mut records = HashMap::new();
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            let record = &self.records[*self.positions.get(usize::try_from(id).ok()?)?];
            if records.insert(id, record).is_none() {
                let parts = &record.operands[record.part_positions()?];
                if parts.iter().any(|&part| part >= id) {
                    return None;
                }
                pending.extend(parts);
            }
        }

        let mut ids = Vec::from_iter(records.keys().copied());
        ids.sort_unstable();
        let new_id = |old: u64| ids.partition_point(|&id| id < old) as u64;
        Some(PortableType(ids.iter().map(|id| records[id].with_parts(new_id)).collect()))
    }

    /// Adds `portable` to the end of the table, and returns its id.
    pub fn import(&mut self, portable: &PortableType) -> u64 {
        let first_id = self.positions.len() as u64;
        for record in &portable.0 {
            self.positions.push(self.records.len());
            self.records.push(record.with_parts(|part| first_id + part));
        }
        self.positions.len() as u64 - 1
    }

    /// Removes the names of structs. A `STRUCT_NAME` record comes just before the type that it
    /// names, which need not be a struct.
    pub(super) fn drop_struct_names(&mut self) {
        let mut records = std::mem::take(&mut self.records).into_iter().peekable();
        self.positions.clear();
        while let Some(record) = records.next() {
            if record.code != STRUCT_NAME {
                self.positions.push(self.records.len());
            } else if records.peek().is_some_and(|named| named.code == STRUCT_NAMED) {
                continue;
            }
            self.records.push(record);
        }
    }

    /// Returns the body of a type block.
    pub(super) fn write<'a>(&self) -> BitWriter<'a> {
        let mut block = BitWriter::block_body();
        block.record(NUMENTRY, &[self.positions.len() as u64]);
        for record in &self.records {
            block.record(record.code, &record.operands);
        }
        block
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_table(random: &mut fastrand::Rng) -> TypeTable {
        let mut table = TypeTable::default();
        for id in 0..random.u64(1..30) {
            let (code, operands) = match random.u8(..3) {
                1 if id > 0 => (ARRAY, vec![random.u64(..99), random.u64(..id)]),
                2 if id > 0 => (STRUCT_NAMED, vec![0, random.u64(..id), random.u64(..id)]),
                _ => (INTEGER, vec![8 << random.u8(..4)]),
            };
            table.positions.push(table.records.len());
            table.records.push(TypeRecord { code, operands });
        }
        table
    }

    fn spelled(table: &TypeTable, id: u64) -> String {
        let record = &table.records[table.positions[id as usize]];
        match (record.code, &record.operands[..]) {
            (ARRAY, &[count, element]) => format!("[{count} x {}]", spelled(table, element)),
            (INTEGER, [bits]) => format!("i{bits}"),
            (_, fields) => {
                format!("{{{} {}}}", spelled(table, fields[1]), spelled(table, fields[2]))
            }
        }
    }

    #[test]
    fn a_type_is_the_same_in_the_table_that_imports_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let source = random_table(&mut random);
            let mut destination = random_table(&mut random);
            let id = random.u64(..source.positions.len() as u64);
            let new_id = destination.import(&source.export(id).unwrap());
            assert_eq!(spelled(&destination, new_id), spelled(&source, id));
        }
    }
}
