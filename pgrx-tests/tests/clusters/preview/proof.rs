//! Random set-ups, in which the real pgoutput must send row for row what `preview` predicted.
//!
//! `PARTREP_SET_UPS` is how many, and `PARTREP_SEED` the first.

use std::collections::BTreeMap;

use partrep_tests::{Cluster, from_environment};
use serde_json::Value;

use super::publisher;
use super::set_up::{SetUp, Table};
use crate::wire::{Change, cell, decode};

/// A row of `preview`, which is null for a table that it does not list.
struct Prediction(Value);

impl Prediction {
    fn target(&self) -> Option<String> {
        self.0["target"].as_str().map(str::to_owned)
    }

    fn list(&self, column: &str) -> Vec<&str> {
        self.0[column].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
    }

    fn warns(&self, parts: &[&str]) -> bool {
        self.list("warnings").iter().any(|warning| parts.iter().all(|part| warning.contains(part)))
    }

    fn filter(&self, action: &str) -> &str {
        self.0[format!("{action}_filter")].as_str().or(self.0["row_filter"].as_str()).unwrap_or("true")
    }
}

struct Trial<'a> {
    publisher: &'a Cluster,
    set_up: &'a SetUp,
    publications: String,
    /// How often each kind of outcome was seen, so that the test cannot pass on nothing.
    seen: &'a mut BTreeMap<&'static str, usize>,
}

impl Trial<'_> {
    fn count(&mut self, what: &'static str, times: impl Into<usize>) {
        *self.seen.entry(what).or_default() += times.into();
    }

    fn run(&mut self) {
        let sql = format!(
            "SELECT relation, to_jsonb(p) || jsonb_build_object(
                 'target', (SELECT relnamespace::regnamespace || '.' || relname FROM pg_class WHERE oid = published_as))
             FROM partrep.preview('{}') p",
            self.publications
        );
        let rows = self.publisher.query(&sql).into_iter().map(|row| row.into_iter().flatten().collect::<Vec<_>>());
        let mut rows: BTreeMap<_, _> =
            rows.map(|row| (row[0].clone(), serde_json::from_str(&row[1]).unwrap())).collect();
        self.publisher.run("SELECT pg_create_logical_replication_slot('proof', 'pgoutput')");

        let (mut expected, mut conflicting) = (Vec::new(), None);
        for table in self.set_up.tables.iter().filter(|table| !table.partitioned) {
            let prediction = Prediction(rows.remove(&table.name).unwrap_or_default());
            self.check_copies(table, &prediction);
            if table.foreign {
                assert_eq!(prediction.target(), None);
            } else if prediction.warns(&["conflict"]) && !prediction.warns(&["crashes"]) {
                conflicting = Some(table);
            } else if !prediction.warns(&["crashes"]) {
                self.write(table, &prediction, &mut expected);
            }
        }
        assert!(rows.is_empty(), "{rows:?}");
        let mut sent = decode(self.publisher, "proof", &self.publications).unwrap();
        // Only an update's new row is predicted.
        sent.iter_mut().filter(|change| change.action == 'U').for_each(|update| update.old.clear());
        let first_difference = (0..sent.len().max(expected.len())).find(|&at| sent.get(at) != expected.get(at));
        assert_eq!(first_difference.map(|at| (sent.get(at), expected.get(at))), None, "sent, and predicted");
        self.count("changes", sent.len());

        if let Some(table) = conflicting {
            self.publisher.run(&insert(table));
            let error = decode(self.publisher, "proof", &self.publications).unwrap_err();
            assert!(error.mentions("cannot use different"), "{error:?}");
            self.count("conflicts", true);
        }
        self.publisher.run("SELECT pg_drop_replication_slot('proof')");
        [false, true].into_iter().for_each(|via_root| self.check_flip(via_root));
    }

    fn write(&mut self, table: &Table, prediction: &Prediction, expected: &mut Vec<Change>) {
        let name = &table.name;
        self.count(
            "tables under an ancestor's name",
            prediction.target().is_some() && prediction.0["published_as"] != **name,
        );
        self.count("tables not sent", prediction.target().is_none());
        self.count("filtered tables", prediction.0["row_filter"].is_string());
        self.publisher.run(&insert(table));
        expected.extend(self.predicted(table, prediction, "insert"));
        if self.attempt(&format!("UPDATE ONLY {name} SET w = w + 1"), prediction, "UPDATE") {
            expected.extend(self.predicted(table, prediction, "update"));
        }
        let deleted = self.predicted(table, prediction, "delete");
        if self.attempt(&format!("DELETE FROM ONLY {name}"), prediction, "DELETE") {
            expected.extend(deleted);
        }
        self.publisher.run(&format!("TRUNCATE ONLY {name}"));
        if prediction.list("actions").contains(&"truncate") && !prediction.warns(&["TRUNCATE", "not sent"]) {
            expected.push(Change { action: 'T', table: prediction.target().unwrap(), ..Change::default() });
        }
    }

    /// The statement must fail if, and only if, a warning says so.
    fn attempt(&mut self, sql: &str, prediction: &Prediction, command: &str) -> bool {
        let result = self.publisher.try_query(sql);
        assert_eq!(result.is_err(), prediction.warns(&[command, "will fail"]), "{sql}: {result:?}\n{}", prediction.0);
        self.count("refused writes", result.is_err());
        result.is_ok()
    }

    fn predicted(&self, table: &Table, prediction: &Prediction, action: &str) -> Vec<Change> {
        let Some(target) = prediction.target().filter(|_| prediction.list("actions").contains(&action)) else {
            return Vec::new();
        };
        let (columns, identity) = (prediction.list("columns"), prediction.list("identity_columns"));
        let values =
            columns.iter().map(|&name| if action != "delete" || identity.contains(&name) { name } else { "NULL" });
        let (values, filter) = (values.collect::<Vec<_>>().join(", "), prediction.filter(action));
        let rows =
            self.publisher.query(&format!("SELECT {values} FROM ONLY {} WHERE {filter} ORDER BY ctid", table.name));
        let letter = action.to_uppercase().remove(0);
        let change = |values: Vec<Option<String>>| {
            let row = columns.iter().zip(values).map(|(name, value)| cell(name, value.as_deref())).collect();
            let change = Change { action: letter, table: target.clone(), ..Change::default() };
            if letter == 'D' { Change { old: row, ..change } } else { Change { new: row, ..change } }
        };
        rows.into_iter().map(change).collect()
    }

    /// A subscriber on 15 copies every table in `pg_publication_tables`.
    fn check_copies(&mut self, table: &Table, prediction: &Prediction) {
        if prediction.target().is_none() || self.set_up.detach_pending || self.set_up.publications.len() == 1 {
            return;
        }
        let copies = self.publisher.number(&format!(
            "SELECT count(DISTINCT t.relid) FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
             WHERE t.relid = '{0}'::regclass OR t.relid IN (SELECT pg_partition_ancestors('{0}'))",
            table.name
        ));
        assert_eq!(copies > 1, prediction.warns(&["copied twice"]), "{}", prediction.0);
        self.count("tables copied twice", copies > 1);
    }

    /// Asking "what if" must give what really flipping gives.
    fn check_flip(&mut self, via_root: bool) {
        let preview = |more: &str| {
            format!("SELECT to_jsonb(p) - 'warnings' FROM partrep.preview('{}'{more}) p;", self.publications)
        };
        let imagined = self.publisher.query(&preview(&format!(", {via_root}")));
        let refused = self.publisher.count(&format!(
            "partrep.preview('{}', {via_root}) WHERE warnings::text LIKE '%will refuse%'",
            self.publications
        ));
        let alter = |name| format!("ALTER PUBLICATION {name} SET (publish_via_partition_root = {via_root});");
        let alter: String = self.set_up.publications.iter().map(alter).collect();
        let real = self.publisher.try_query(&format!("BEGIN; {alter} {}", preview("")));
        self.publisher.run("ROLLBACK");
        match real {
            Ok(real) => assert_eq!((real, 0), (imagined, refused)),
            Err(error) => assert!(refused > 0, "{error:?}"),
        }
    }
}

fn insert(table: &Table) -> String {
    let [k0, k1, k2] = table.keys;
    format!(
        "INSERT INTO {} (id, k0, k1, k2, v, w) SELECT n, {k0}, {k1}, {k2}, n * 7, 0 FROM generate_series(1, 4) n",
        table.name
    )
}

/// Prints the set-up if its trial fails.
struct Script<'a>(u64, &'a str);

impl Drop for Script<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- PARTREP_SEED={}\n{}", self.0, self.1);
        }
    }
}

#[test]
fn pgoutput_sends_what_preview_predicts() {
    let (first, count) = (from_environment("PARTREP_SEED", 0), from_environment("PARTREP_SET_UPS", 100));
    let publisher =
        publisher("CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing");
    let mut seen = BTreeMap::new();
    for seed in first..first + count {
        let set_up = SetUp::build(&publisher, seed);
        let _script = Script(seed, &set_up.script);
        let mut trial = Trial {
            publisher: &publisher,
            set_up: &set_up,
            publications: set_up.publications.join(","),
            seen: &mut seen,
        };
        trial.count("pending detaches", set_up.detach_pending);
        trial.run();
        set_up.tear_down(&publisher);
        if seed % 100 == 99 {
            publisher.run("VACUUM");
        }
    }
    println!("{count} set-ups: {seen:?}");
    assert!(count < 100 || seen.len() == 8 && seen.values().all(|&times| times > 0), "{seen:?}");
}
