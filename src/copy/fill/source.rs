//! Copying a unit's rows from the publisher into its shadow.

use partrep_core::copy::shadow::{Shadow, Unit, outdated, row};
use partrep_core::model::{Forest, Oid};
use partrep_core::sql::copy_source;
use serde::Deserialize;

use super::POLL;
use crate::catalog::publisher::Reader;
use crate::catalog::{oid_array, rows};
use crate::pg::error::raise;
use crate::pg::libpq::Received;
use crate::pg::rows::Converter;

/// Gives the publisher's values the text that they will have in local columns of another type.
pub struct Conformer(Vec<Option<Converter>>);

impl Conformer {
    pub fn of(unit: &Unit) -> Option<Self> {
        let converter =
            |(at, name): (usize, &String)| unit.converted.contains(&at).then(|| Converter::new(unit.local.oid, name));
        (!unit.converted.is_empty()).then(|| Self(unit.columns.iter().enumerate().map(converter).collect()))
    }

    /// Call it as the table's owner.
    pub fn conform(&self, line: &[u8]) -> Vec<u8> {
        row::converted(line, |at, value| Some(self.0.get(at)?.as_ref()?.convert(value)))
    }
}

/// The rows that have yet to be read.
pub struct Source {
    statements: Vec<String>,
    conformer: Option<Conformer>,
    /// While it is, the reader can do nothing else.
    pub is_copying: bool,
    pub size: u64,
}

#[derive(Deserialize)]
struct Readable {
    name: String,
    conditions: Vec<String>,
    bytes: u64,
}

impl Source {
    pub fn new(reader: &Reader, forest: &Forest, unit: &Unit) -> Self {
        let mut source = Self { statements: Vec::new(), conformer: Conformer::of(unit), is_copying: false, size: 0 };

        for leaf in unit.sources.iter().rev().filter_map(|&oid| forest.table(oid)) {
            let lineage: Vec<Oid> = forest.lineage(leaf).map(|table| table.oid).collect();
            let Some(Readable { name, mut conditions, bytes }) =
                rows(reader, include_str!("sql/readable.sql"), &[&oid_array(lineage)]).pop()
            else {
                raise(outdated("It was dropped on the publisher."))
            };
            reader.reset();
            let through_ancestor = !conditions.is_empty();
            conditions.extend((!unit.filters.is_empty()).then(|| format!("({})", unit.filters.join(") OR ("))));
            let all_columns = &forest.root(leaf).columns;
            let generated = all_columns.iter().any(|column| column.generated && unit.columns.contains(&column.name));
            source.size += bytes;
            // The name and the conditions are the publisher's own text, and run only there.
            let rows = copy_source(&name, through_ancestor, &unit.columns, &conditions, generated);
            source.statements.push(format!("COPY {rows} TO STDOUT"));
        }
        source
    }

    pub fn is_done(&self) -> bool {
        !self.is_copying && self.statements.is_empty()
    }

    /// Reads about so many bytes, or with `hurried` what comes at once. Call it as the table's owner.
    pub fn load(&mut self, reader: &Reader, shadow: &mut Shadow, mut bytes: u64, hurried: bool) {
        while bytes > 0 {
            if !self.is_copying {
                let Some(statement) = self.statements.pop_if(|_| !hurried) else { return };
                reader.start_copy(&statement);
                self.is_copying = true;
            }
            let data = match reader.poll(2 * POLL) {
                Received::Data(data) => data,
                Received::NothingYet if hurried => return,
                Received::NothingYet => continue,
                Received::End => {
                    self.is_copying = false;
                    continue;
                }
            };
            bytes = bytes.saturating_sub(data.len() as u64);
            let line = data.strip_suffix(b"\n").unwrap_or(&data);
            match &self.conformer {
                Some(conformer) => shadow.push(&conformer.conform(line)),
                None => shadow.push(line),
            }
        }
    }
}
