//! The local rows that a repair deletes or updates.

use itertools::Itertools;

use super::buffer::SpillBuffer;
use super::{LeafGroup, Resources, row};
use crate::model::{Name, Oid};
use crate::sql::{identifier, literal};

/// A batch ends at this many rows, or once their values have this many bytes.
const BATCH_ROWS: usize = 200;
const BATCH_BYTES: usize = 256 * 1024;

/// One version of a local row. Its block and offset alone may be reused after VACUUM.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RowVersion {
    pub table: Oid,
    pub block: u32,
    pub offset: u16,
    pub xmin: u32,
}

impl RowVersion {
    pub(super) fn packed(self) -> u128 {
        let parts = [self.table, self.block, self.offset.into(), self.xmin];
        parts.into_iter().fold(0, |all, part| all << 32 | u128::from(part))
    }

    pub(super) fn unpacked(all: u128) -> Self {
        Self { table: (all >> 96) as u32, block: (all >> 64) as u32, offset: (all >> 32) as u16, xmin: all as u32 }
    }
}

/// A local row, and the publisher's values if it is to get them.
pub type WrongRow = (RowVersion, Vec<u8>);

/// In the order of their tables.
pub struct WrongRows {
    entries: SpillBuffer,
    taken: u64,
}

impl WrongRows {
    pub fn new(resources: Resources) -> Self {
        Self { entries: SpillBuffer::new(resources, 64), taken: 0 }
    }

    pub fn push(&mut self, version: RowVersion, line: &[u8]) {
        self.entries.append(&version.packed().to_ne_bytes());
        self.entries.append(&(line.len() as u64).to_ne_bytes());
        self.entries.append(line);
    }

    pub fn is_empty(&self) -> bool {
        self.taken == self.entries.end
    }

    /// Removes and returns the next rows, which are all in one table.
    pub fn take_batch(&mut self) -> Vec<WrongRow> {
        let (mut batch, mut bytes): (Vec<WrongRow>, _) = (Vec::new(), 0);
        while !self.is_empty() && batch.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            let version = RowVersion::unpacked(u128::from_ne_bytes(self.entries.array(self.taken)));
            if batch.first().is_some_and(|(first, _)| first.table != version.table) {
                break;
            }
            let (length_at, mut line) = (self.taken + size_of::<u128>() as u64, Vec::new());
            let (length, line_at) = (self.entries.number(length_at), length_at + size_of::<u64>() as u64);
            self.entries.read_onto(line_at, length as usize, &mut line);
            (self.taken, bytes) = (line_at + length, bytes + line.len());
            batch.push((version, line));
        }
        batch
    }
}

impl LeafGroup {
    /// Gives those of the rows their values that are still as they were seen. `None` if a value is not UTF-8.
    pub fn update_statement(&self, leaf: &Name, rows: &[WrongRow]) -> Option<String> {
        // The key is equal already, and an identity column would refuse even its own value.
        let is_set = |at: &usize| self.key.0.as_ref().is_none_or(|key| !key.contains(at));
        let positions = (0..self.columns.len()).filter(is_set).collect_vec();
        let value = |field: &[u8]| match field {
            row::NULL => Some("NULL".to_owned()),
            _ => String::from_utf8(row::unescaped(field)).ok().map(|text| literal(&text)),
        };
        let tuple = |(RowVersion { block, offset, xmin, .. }, line): &WrongRow| {
            let values: Vec<_> = row::select(line, &positions).map(value).collect::<Option<_>>()?;
            Some(format!("('({block},{offset})', '{xmin}', {})", values.join(", ")))
        };
        let tuples = rows.iter().map(tuple).collect::<Option<Vec<_>>>()?.join(", ");
        let columns = || positions.iter().map(|&at| identifier(&self.columns[at]));
        // The first row matches nothing, and gives the literals their types.
        let types = columns().map(|column| format!("(NULL::{leaf}).{column}")).join(", ");
        let set = columns().zip(3..).map(|(column, number)| format!("{column} = v.column{number}")).join(", ");
        Some(format!(
            "UPDATE ONLY {leaf} t SET {set} FROM (VALUES (NULL::tid, NULL::xid, {types}), {tuples}) v \
             WHERE t.ctid = v.column1 AND t.xmin = v.column2"
        ))
    }
}
