//! A seeded source of valid transactions that mix every kind of tree change with writes.

use std::collections::BTreeMap;

use partrep_tests::{Mode, Source, Variant};

pub const SCHEMA: &str = "CREATE TABLE item (id int PRIMARY KEY, note text) PARTITION BY RANGE (id)";

const SLOTS: u32 = 12;
const SLOT_WIDTH: u32 = 20;
const MOST_ADDED_COLUMNS: u32 = 5;

#[derive(Clone)]
struct Partition {
    name: String,
    /// It ends before this slot.
    end: u32,
}

pub struct Workload {
    rng: fastrand::Rng,
    most_operations: usize,
    /// By first slot.
    attached: BTreeMap<u32, Partition>,
    detached: Vec<(u32, Partition)>,
    serial: u32,
    added_columns: u32,
}

impl Workload {
    /// From the catalogs in root mode, a transaction that inserts a key, removes its leaf's rows
    /// unseen and inserts it again cannot be applied. So there each has one operation.
    pub fn new(seed: u64, variant: Variant) -> Self {
        let most_operations = if variant.mode == Mode::Root && variant.source != Source::Stream { 1 } else { 2 };
        let rng = fastrand::Rng::with_seed(seed);
        Self { rng, most_operations, attached: BTreeMap::new(), detached: Vec::new(), serial: 0, added_columns: 0 }
    }

    pub fn next_transaction(&mut self) -> String {
        let mut statements = Vec::new();
        let wanted = self.rng.usize(1..=self.most_operations);
        while statements.len() < wanted {
            statements.extend(self.operation());
        }
        statements.join(";\n")
    }

    fn operation(&mut self) -> Option<String> {
        let choice = self.rng.u32(..30);
        match choice {
            0..4 => return self.create(),
            4 => return self.attach_again(),
            5 => return self.add_column(),
            _ => {}
        }
        let at = self.rng.usize(..self.attached.len().max(1));
        let (start, partition) = self.attached.iter().nth(at).map(|(&start, partition)| (start, partition.clone()))?;
        let (name, low, high) = (partition.name.clone(), start * SLOT_WIDTH, partition.end * SLOT_WIDTH);
        let id = self.rng.u32(low..high);
        Some(match choice {
            6 => {
                self.attached.remove(&start);
                format!("DROP TABLE {name}")
            }
            7 => {
                self.attached.remove(&start);
                self.detached.push((start, partition));
                format!("ALTER TABLE item DETACH PARTITION {name}; DELETE FROM {name} WHERE id % 3 = 0")
            }
            8 => format!("TRUNCATE {name}"),
            9 | 10 => self.rename(start, &name, choice == 10),
            11 => return self.reshape(start, &partition),
            12..22 => self.insert(start, partition.end),
            22..26 => format!("UPDATE item SET note = 'note {}' WHERE id BETWEEN {low} AND {id}", self.next_serial()),
            26..28 => format!("DELETE FROM item WHERE id BETWEEN {id} AND {id} + 3"),
            _ => format!(
                "UPDATE item SET id = {id} WHERE id = (SELECT max(id) FROM item) AND NOT EXISTS (SELECT FROM item WHERE id = {id})"
            ),
        })
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn insert(&mut self, start: u32, end: u32) -> String {
        let (low, high, step) = (start * SLOT_WIDTH, end * SLOT_WIDTH - 1, self.rng.u32(2..9));
        let note = self.next_serial();
        format!(
            "INSERT INTO item (id, note) SELECT generate_series({low}, {high}, {step}), 'note {note}' ON CONFLICT DO NOTHING"
        )
    }

    fn is_free(&self, start: u32, end: u32) -> bool {
        self.attached.iter().all(|(&other, partition)| partition.end <= start || other >= end)
    }

    /// The slot's usual name where it is free, so that names come back.
    fn free_name(&mut self, start: u32) -> String {
        let usual = format!("public.item_{start}");
        let mut all = self.attached.values().chain(self.detached.iter().map(|(_, partition)| partition));
        if all.any(|partition| partition.name == usual) { format!("{usual}_{}", self.next_serial()) } else { usual }
    }

    fn create(&mut self) -> Option<String> {
        let start = self.rng.u32(..SLOTS);
        let end = start + self.rng.u32(1..3);
        if !self.is_free(start, end) {
            return None;
        }
        let (name, bound) = (self.free_name(start), bound(start, end));
        let made = match self.rng.u32(..4) {
            0 => format!(
                "CREATE TABLE {name} (LIKE item INCLUDING DEFAULTS); INSERT INTO {name} (id, note) VALUES ({}, 'loaded');
                 ALTER TABLE item ATTACH PARTITION {name} {bound}",
                start * SLOT_WIDTH + 1
            ),
            1 => {
                let halves = [0, 1].map(|remainder| {
                    let half = self.next_serial();
                    format!("CREATE TABLE half_{half} PARTITION OF {name} FOR VALUES WITH (modulus 2, remainder {remainder})")
                });
                format!("CREATE TABLE {name} PARTITION OF item {bound} PARTITION BY HASH (id); {}", halves.join("; "))
            }
            _ => format!("CREATE TABLE {name} PARTITION OF item {bound}"),
        };
        self.attached.insert(start, Partition { name, end });
        Some(format!("{made}; {}", self.insert(start, end)))
    }

    fn attach_again(&mut self) -> Option<String> {
        let (start, partition) = self.detached.pop()?;
        if !self.is_free(start, partition.end) {
            return Some(format!("DROP TABLE {}", partition.name));
        }
        let statement = format!("ALTER TABLE item ATTACH PARTITION {} {}", partition.name, bound(start, partition.end));
        self.attached.insert(start, partition);
        Some(statement)
    }

    /// A detached table would lack the column, and could not come back.
    fn add_column(&mut self) -> Option<String> {
        (self.detached.is_empty() && self.added_columns < MOST_ADDED_COLUMNS).then(|| {
            self.added_columns += 1;
            format!("ALTER TABLE item ADD extra_{0} int DEFAULT {0}", self.added_columns)
        })
    }

    fn rename(&mut self, start: u32, name: &str, to_other_schema: bool) -> String {
        let (schema, _) = name.split_once('.').expect("a qualified name");
        let table = format!("renamed_{}", self.next_serial());
        let mut statement = format!("ALTER TABLE {name} RENAME TO {table}");
        let mut new_name = format!("{schema}.{table}");
        if to_other_schema {
            let schema = format!("schema_{}", self.next_serial());
            statement = format!("{statement}; CREATE SCHEMA {schema}; ALTER TABLE {new_name} SET SCHEMA {schema}");
            new_name = format!("{schema}.{table}");
        }
        self.attached.get_mut(&start).expect("an attached partition").name = new_name;
        statement
    }

    /// Splits a wide partition, or merges a narrow one with its neighbour.
    fn reshape(&mut self, start: u32, partition: &Partition) -> Option<String> {
        let (old, ends) = if partition.end > start + 1 {
            (vec![start], vec![start + 1, partition.end])
        } else {
            (vec![start, partition.end], vec![self.attached.get(&partition.end)?.end])
        };
        let old: Vec<_> =
            old.iter().filter_map(|start| self.attached.remove(start)).map(|partition| partition.name).collect();
        let mut statements: Vec<_> =
            old.iter().map(|name| format!("ALTER TABLE item DETACH PARTITION {name}")).collect();
        let mut from = start;
        for end in ends {
            let name = format!("public.reshaped_{}", self.next_serial());
            statements.push(format!("CREATE TABLE {name} PARTITION OF item {}", bound(from, end)));
            self.attached.insert(from, Partition { name, end });
            from = end;
        }
        statements.extend(old.iter().map(|name| format!("INSERT INTO item SELECT * FROM {name}; DROP TABLE {name}")));
        Some(statements.join("; "))
    }
}

fn bound(start: u32, end: u32) -> String {
    format!("FOR VALUES FROM ({}) TO ({})", start * SLOT_WIDTH, end * SLOT_WIDTH)
}
