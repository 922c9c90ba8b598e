//! What pgoutput sends, read without any code of the extension.

use std::collections::HashMap;

use partrep_tests::{Cluster, SqlError};

/// A change: its letter, the table it bears the name of, and its columns with their values.
#[derive(Debug, PartialEq, Eq)]
pub struct Change {
    pub action: char,
    pub table: u32,
    pub row: Vec<(String, Option<String>)>,
}

pub fn decode(publisher: &Cluster, slot: &str, publications: &str) -> Result<Vec<Change>, Box<SqlError>> {
    let sql = format!(
        "SELECT data FROM pg_logical_slot_get_binary_changes(
             '{slot}', NULL, NULL, 'proto_version', '1', 'publication_names', '{publications}')"
    );
    let (mut columns, mut changes) = (HashMap::new(), Vec::new());
    for row in publisher.with_client(|client| client.query(&sql, &[]))? {
        let mut message = Reader(row.get(0));
        match char::from(message.take(1)[0]) {
            'R' => {
                let table = message.number(4);
                columns.insert(table, message.relation_columns());
            }
            action @ ('I' | 'U' | 'D') => {
                let (table, mut values) = (message.number(4), Vec::new());
                // An update's old row comes first, and is left out.
                while !message.0.is_empty() {
                    values = message.tuple();
                }
                assert_eq!(values.len(), columns[&table].len());
                changes.push(Change { action, table, row: columns[&table].iter().cloned().zip(values).collect() });
            }
            'T' => {
                let count = message.number(4);
                message.take(1);
                changes.extend((0..count).map(|_| Change { action: 'T', table: message.number(4), row: Vec::new() }));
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

    fn text(&mut self, length: usize) -> String {
        String::from_utf8(self.take(length).to_vec()).unwrap()
    }

    fn name(&mut self) -> String {
        let name = self.text(self.0.iter().position(|&byte| byte == 0).unwrap());
        self.take(1);
        name
    }

    fn relation_columns(&mut self) -> Vec<String> {
        let (_schema, _table, _identity) = (self.name(), self.name(), self.number(1));
        let count = self.number(2);
        let column = |_| {
            let (_flags, name, _type, _modifier) = (self.number(1), self.name(), self.number(4), self.number(4));
            name
        };
        (0..count).map(column).collect()
    }

    fn tuple(&mut self) -> Vec<Option<String>> {
        let (_kind, count) = (self.number(1), self.number(2));
        let value = |_| {
            (self.take(1) == b"t").then(|| {
                let length = self.number(4);
                self.text(length as usize)
            })
        };
        (0..count).map(value).collect()
    }
}
