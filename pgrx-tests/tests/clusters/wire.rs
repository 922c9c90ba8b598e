//! pgoutput's messages, with names and old rows, read without any code of the extension.

use std::collections::HashMap;

use partrep_tests::{Cluster, SqlError};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Change {
    pub action: char,
    pub table: String,
    /// `name=value`, without unchanged TOAST values.
    pub old: Vec<String>,
    pub new: Vec<String>,
}

pub fn cell(name: &str, value: Option<&str>) -> String {
    value.map_or_else(|| format!("{name}=null"), |value| format!("{name}=\"{value}\""))
}

pub fn decode(cluster: &Cluster, slot: &str, publications: &str) -> Result<Vec<Change>, Box<SqlError>> {
    let sql = format!(
        "SELECT data FROM pg_logical_slot_peek_binary_changes(
             '{slot}', NULL, NULL, 'proto_version', '1', 'publication_names', '{publications}')"
    );
    let (mut tables, mut changes) = (HashMap::<u32, (String, Vec<String>)>::new(), Vec::new());
    for row in cluster.with_client(|client| client.query(&sql, &[]))? {
        let mut message = Reader(row.get(0));
        match char::from(message.take(1)[0]) {
            'R' => drop(tables.insert(message.number(4), message.relation())),
            action @ ('I' | 'U' | 'D') => {
                let (table, columns) = &tables[&message.number(4)];
                let mut change = Change { action, table: table.clone(), ..Change::default() };
                while !message.0.is_empty() {
                    let row = if message.take(1) == b"N" { &mut change.new } else { &mut change.old };
                    *row = message.tuple(columns);
                }
                changes.push(change);
            }
            'T' => {
                let (count, _flags) = (message.number(4), message.number(1));
                let truncate =
                    |_| Change { action: 'T', table: tables[&message.number(4)].0.clone(), ..Change::default() };
                changes.extend((0..count).map(truncate));
            }
            _ => {}
        }
    }
    Ok(changes)
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take(&mut self, count: usize) -> &[u8] {
        self.0.split_off(..count).unwrap()
    }

    fn number(&mut self, bytes: usize) -> u32 {
        self.take(bytes).iter().fold(0, |number, &byte| number << 8 | u32::from(byte))
    }

    fn name(&mut self) -> String {
        let length = self.0.iter().position(|&byte| byte == 0).unwrap();
        String::from_utf8_lossy(&self.take(length + 1)[..length]).into()
    }

    fn relation(&mut self) -> (String, Vec<String>) {
        let (schema, table, _identity, count) = (self.name(), self.name(), self.number(1), self.number(2));
        let column = |_| {
            let (_flags, name, _type, _modifier) = (self.number(1), self.name(), self.number(4), self.number(4));
            name
        };
        (format!("{schema}.{table}"), (0..count).map(column).collect())
    }

    fn tuple(&mut self, columns: &[String]) -> Vec<String> {
        assert_eq!(self.number(2) as usize, columns.len());
        let read = |name: &String| match self.take(1)[0] {
            b'u' => None,
            b'n' => Some(cell(name, None)),
            _ => {
                let length = self.number(4) as usize;
                Some(cell(name, Some(&String::from_utf8_lossy(self.take(length)))))
            }
        };
        columns.iter().filter_map(read).collect()
    }
}
