//! The local rows that a repair deletes or updates.

use itertools::Itertools;

use super::buffer::SpillBuffer;
use super::{LeafGroup, Resources, row};
use crate::model::{Name, Oid};
use crate::plan::Statement;
use crate::sql::{identifier, identifiers, literal};

/// A batch ends at this many rows, or once their values have this many bytes.
const BATCH_ROWS: usize = 200;
const BATCH_BYTES: usize = 256 * 1024;
/// In a list of VALUES, the columns before this one say which row is meant.
const FIRST_VALUE: usize = 4;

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

    pub fn bytes(&self) -> u64 {
        self.entries.end - self.taken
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
    /// Gives those of the rows their values that are still as they were seen.
    pub fn update_statement(&self, leaf: &Name, rows: &[WrongRow]) -> String {
        // The key is equal already, and an identity column would refuse even its own value.
        let is_set = |at: &usize| self.key.0.as_ref().is_none_or(|key| !key.contains(at));
        let positions = (0..self.columns.len()).filter(is_set).collect_vec();
        let set = positions.iter().zip(FIRST_VALUE..);
        let set = set.map(|(&at, number)| format!("{} = v.column{number}", identifier(&self.columns[at]))).join(", ");
        format!("UPDATE ONLY {leaf} t SET {set} FROM {}", self.joined_values(leaf, &positions, rows))
    }

    /// The same for rows that no UPDATE can repair, because they exchange unique values or belong in another leaf. It
    /// deletes and inserts them at once, so no reader misses one. The sort makes all deletes come first.
    pub fn replace_statement(&self, rows: &[WrongRow]) -> String {
        let (table, only) = (&self.local.name, if self.local.is_partitioned() { "" } else { "ONLY " });
        let values = self.joined_values(table, &(0..self.columns.len()).collect_vec(), rows);
        let sent = (FIRST_VALUE..).take(self.columns.len()).map(|number| format!("v.column{number}"));
        let kept = self.own_columns.iter().map(|name| format!("t.{}", identifier(name)));
        let (returned, columns) = (sent.chain(kept).join(", "), self.columns.iter().chain(&self.own_columns));
        format!(
            "WITH gone AS (DELETE FROM {only}{table} t USING {values} RETURNING {returned}) \
             INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT * FROM gone ORDER BY random()",
            identifiers(columns)
        )
    }

    /// A list `v` of the rows' values at these positions, and the condition that joins it with the table `t`.
    fn joined_values(&self, table: &Name, positions: &[usize], rows: &[WrongRow]) -> String {
        // Escapes keep the bytes as they are, in any encoding.
        let value = |field: &[u8]| match field {
            row::NULL => "NULL".to_owned(),
            _ => format!("E'{}'", row::unescaped(field).escape_ascii().to_string().replace("\\'", "''")),
        };
        let tuple = |(RowVersion { table, block, offset, xmin }, line): &WrongRow| {
            format!(
                "('{table}', '({block},{offset})', '{xmin}', {})",
                row::select(line, positions).map(value).join(", ")
            )
        };
        // The first row matches nothing, and gives the literals their types.
        let types = positions.iter().map(|&at| format!("(NULL::{table}).{}", identifier(&self.columns[at]))).join(", ");
        format!(
            "(VALUES (NULL::oid, NULL::tid, NULL::xid, {types}), {}) v \
             WHERE t.tableoid = v.column1 AND t.ctid = v.column2 AND t.xmin = v.column3",
            rows.iter().map(tuple).join(", ")
        )
    }

    /// The columns by which `history` names a row.
    pub fn key_columns(&self) -> Vec<String> {
        let is_in_key = |at: &usize| self.key.0.as_ref().is_none_or(|key| key.contains(at));
        (0..self.columns.len()).filter(is_in_key).map(|at| self.columns[at].clone()).collect()
    }
}

/// The keys of the first rows that a repair deletes from one table.
#[derive(Default)]
pub struct DeletedKeys {
    noted: usize,
}

impl DeletedKeys {
    const LIMIT: usize = 100;
    const VALUE_CHARACTERS: usize = 200;

    /// How many more are wanted.
    pub fn room(&self) -> usize {
        Self::LIMIT.saturating_sub(self.noted)
    }

    /// The text for `history`. `lines` have the values of `columns`.
    pub fn note(&mut self, columns: &[String], lines: &[Vec<u8>], decode: impl Fn(&[u8]) -> String) -> String {
        self.noted += lines.len();
        let value = |field: &[u8]| match field {
            row::NULL => "NULL".to_owned(),
            _ => match decode(&row::unescaped(field)) {
                text if text.chars().count() <= Self::VALUE_CHARACTERS => literal(&text).trim_start().to_owned(),
                text => literal(&String::from_iter(text.chars().take(Self::VALUE_CHARACTERS))) + "...",
            },
        };
        let keys = lines.iter().map(|line| format!("({})", row::fields(line).map(value).join(", "))).join(", ");
        Statement::Comment(format!("({}) IN ({keys})", identifiers(columns))).to_string()
    }
}
