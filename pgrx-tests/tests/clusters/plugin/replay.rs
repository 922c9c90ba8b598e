//! Random transactions with savepoints and DDL, replayed from streamed and prepared lines as a consumer would.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use partrep_tests::{Cluster, ClusterBuilder, Session, from_environment, wait_for};
use serde_json::{Map, Value, json};

use super::streaming::{Receiver, whole_lines};
use super::{decoder_from, parse, peek};

const OPTIONS: [&str; 3] = ["streaming=on", "two-phase=on", "include-ddl=on"];

#[derive(Debug, Default, PartialEq)]
struct Table {
    columns: Vec<String>,
    rows: BTreeMap<i64, Map<String, Value>>,
}

/// It keeps a transaction's lines until that commits.
#[derive(Default)]
struct Consumer {
    tables: BTreeMap<String, Table>,
    pending: BTreeMap<u64, Vec<Value>>,
    current: u64,
    messages: BTreeSet<String>,
    actions: BTreeSet<String>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).to_owned()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Consumer {
    fn read(&mut self, line: Value) {
        let (action, xid) = (text(&line["action"]), line["xid"].as_u64().unwrap_or(0));
        match action.as_str() {
            "B" | "begin_prepare" | "stream_start" => {
                assert_eq!(self.pending.contains_key(&xid), line["first"] == false, "{line}");
                self.pending.entry(xid).or_default();
                self.current = xid;
            }
            "stream_stop" | "prepare" => {}
            "stream_abort" if line["subxid"] != xid => {
                self.pending.get_mut(&xid).unwrap().retain(|it| it["subxid"] != line["subxid"])
            }
            "stream_abort" | "rollback_prepared" => _ = self.pending.remove(&xid),
            "C" | "stream_commit" | "commit_prepared" => {
                self.pending.remove(&xid).unwrap_or_default().iter().for_each(|line| self.apply(line))
            }
            _ => self.pending.get_mut(&self.current).unwrap().push(line),
        }
        self.actions.insert(action);
    }

    fn apply(&mut self, line: &Value) {
        let (action, event) = (text(&line["action"]), line["event"].as_str().unwrap_or_default());
        if action == "M" {
            return assert!(self.messages.insert(text(&line["content"])), "{line}");
        }
        let name = text(&line["table"]);
        let earlier_name = line["old"]["table"].as_str().unwrap_or(&name);
        let is_new = action == "ddl" && ["create", "start"].contains(&event);
        let known =
            (!is_new).then(|| self.tables.remove(earlier_name).unwrap_or_else(|| panic!("no table for {line}")));
        let mut table = known.unwrap_or_default();
        let cells =
            |key: &str| Map::from_iter(list(&line[key]).iter().map(|it| (text(&it["name"]), it["value"].clone())));
        let id = |key| cells(key)["id"].as_i64().unwrap();
        match (action.as_str(), event) {
            ("ddl", "drop" | "stop") => return,
            ("ddl", _) => {
                let columns = list(&line["columns"]);
                table.columns = columns.iter().map(|it| text(&it["name"])).collect();
                for row in table.rows.values_mut() {
                    let value = |it: &Value| match it["added"] == true {
                        true => Value::Null,
                        false => row[&text(it.get("old_name").unwrap_or(&it["name"]))].clone(),
                    };
                    *row = columns.iter().map(|it| (text(&it["name"]), value(it))).collect();
                }
            }
            ("P", "attach") => {}
            ("P", _) => {
                let end = |side: &str| text(&line["bound"]["range"][side][0]["value"]).parse::<i64>().unwrap();
                table.rows.retain(|id, _| !(end("from")..end("to")).contains(id));
            }
            ("T", _) => table.rows.clear(),
            _ => {
                assert!(action == "I" || table.rows.remove(&id("identity")).is_some(), "{line}");
                assert!(action == "D" || table.rows.insert(id("columns"), cells("columns")).is_none(), "{line}");
            }
        }
        assert!(self.tables.insert(name, table).is_none(), "the name is taken: {line}");
    }
}

/// Writes only to tables whose names begin with its letter, and so never waits for another.
struct Writer {
    session: Session,
    letter: char,
    savepoints: usize,
    is_open: bool,
    prepared: Option<String>,
    has_ddl: bool,
    has_undone_ddl: bool,
}

impl Writer {
    fn any(&self, rng: &mut Rng, query: &str) -> Option<String> {
        rng.choice(self.session.rows(&format!("{query} ORDER BY 1")))
    }

    /// `serial` is a number that no other step has.
    fn step(&mut self, rng: &mut Rng, serial: usize) {
        if let Some(gid) = self.prepared.take() {
            let end = if rng.bool() && !self.has_ddl { "ROLLBACK" } else { "COMMIT" };
            return self.session.run(&format!("{end} PREPARED '{gid}'"));
        }
        if !std::mem::replace(&mut self.is_open, true) {
            (self.savepoints, self.has_ddl, self.has_undone_ddl) = (0, false, false);
            self.session.run("BEGIN");
        }
        let statement = match rng.u8(..20) {
            0..3 => {
                self.savepoints += 1;
                format!("SAVEPOINT s{}", self.savepoints)
            }
            3..6 if self.savepoints > 0 => {
                let (savepoint, is_kept) = (rng.usize(1..=self.savepoints), rng.u8(..3) == 0);
                self.savepoints = savepoint - usize::from(is_kept);
                format!("{} s{savepoint}", if is_kept { "RELEASE" } else { "ROLLBACK TO" })
            }
            6 | 7 => {
                self.is_open = false;
                self.prepared = (rng.u8(..3) == 0).then(|| format!("gid \"{serial}"));
                let end = rng.choice(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"]).unwrap().to_owned();
                self.prepared.as_ref().map_or(end, |gid| format!("PREPARE TRANSACTION '{gid}'"))
            }
            8 => {
                format!("INSERT INTO said VALUES ({serial}); SELECT pg_logical_emit_message(true, 'test', '{serial}')")
            }
            _ => self.change(rng, serial),
        };
        // With any plugin, PostgreSQL can fail on DDL that follows undone DDL, and on prepared DDL that is rolled back.
        let is_ddl = ["CREATE", "TRUNCATE", "ALTER", "DROP"].iter().any(|word| statement.contains(word));
        self.has_undone_ddl |= self.has_ddl && statement.starts_with("ROLLBACK TO");
        self.has_ddl |= is_ddl;
        if !is_ddl || !self.has_undone_ddl {
            self.session.run(&statement);
        }
    }

    fn change(&self, rng: &mut Rng, serial: usize) -> String {
        let name = format!("{}_{serial}", self.letter);
        let tables = format!(
            "SELECT relname FROM pg_class WHERE relname ~ '^{}_' AND relkind IN ('r', 'p') AND NOT relispartition",
            self.letter
        );
        let Some(table) = self.any(rng, &tables).filter(|_| rng.u8(..25) > 0) else {
            let key = if rng.bool() { "PARTITION BY RANGE (id)" } else { "" };
            return format!("CREATE TABLE {name} (id int PRIMARY KEY, c text) {key}");
        };
        let column = self.any(rng, &format!("SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 1 AND NOT attisdropped"));
        let leaf = self.any(
            rng,
            &format!("SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = '{table}'::regclass"),
        );
        let first = serial * 1000;
        match (rng.u8(..16), column, leaf) {
            (0, ..) => format!("ALTER TABLE {table} ADD c{serial} text"),
            (1, Some(column), _) => format!("ALTER TABLE {table} DROP {column}, ADD {column} text"),
            (2, Some(column), _) => format!("ALTER TABLE {table} RENAME {column} TO c{serial}"),
            (3, ..) => format!("ALTER TABLE {table} RENAME TO {name}"),
            (4, _, Some(leaf)) => format!("{} {leaf}", rng.choice(["DROP TABLE", "TRUNCATE"]).unwrap()),
            (4, ..) => format!("{} {table}", rng.choice(["DROP TABLE", "TRUNCATE"]).unwrap()),
            (5, Some(column), _) => format!("ALTER TABLE {table} ALTER {column} TYPE varchar({})", 50 + rng.u8(..9)),
            (6 | 7, Some(column), _) => {
                format!("UPDATE {table} SET {column} = '{serial}' WHERE id % 7 = {}", serial % 7)
            }
            (8, ..) => format!("DELETE FROM {table} WHERE id % 3 = {}", serial % 3),
            _ => {
                let is_tree =
                    self.session.count(&format!("pg_partitioned_table WHERE partrelid = '{table}'::regclass")) > 0;
                let leaf = is_tree.then(|| {
                    format!(
                        "CREATE TABLE leaf_{serial} PARTITION OF {table} FOR VALUES FROM ({first}) TO ({first} + 1000);"
                    )
                });
                let count = rng.choice([1, 3, 600]).unwrap();
                format!("{} INSERT INTO {table} SELECT {first} + generate_series(1, {count})", leaf.unwrap_or_default())
            }
        }
    }
}

/// Outside any plugin's callback, PostgreSQL fails on some DDL in subtransactions that have aborted.
fn is_fault_of_server(text: &str) -> bool {
    ["could not open relation with OID", "could not map file"].iter().any(|it| text.contains(it))
        && !text.contains("output plugin \"")
}

fn stored(cluster: &Cluster, name: &str) -> Table {
    let columns = format!(
        "SELECT attname FROM pg_attribute WHERE attrelid = '{name}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let rows = cluster.rows(&format!("SELECT to_json(t) FROM {name} t")).into_iter().map(|row| parse(&row));
    let keyed = |row: Value| (row["id"].as_i64().unwrap(), row.as_object().unwrap().clone());
    Table { columns: cluster.rows(&columns), rows: rows.map(keyed).collect() }
}

#[test]
fn a_consumer_of_streamed_and_prepared_lines_ends_with_the_tables() {
    let mut actions = BTreeSet::new();
    for seed in 0..from_environment("PARTREP_SEEDS", 4) {
        let settings = [("logical_decoding_work_mem", "64kB"), ("max_prepared_transactions", "5")];
        let schema = "CREATE PUBLICATION p FOR TABLES IN SCHEMA public WITH (publish_via_partition_root)";
        let cluster = decoder_from(ClusterBuilder::new("decoder").set_all(&settings), schema);
        cluster.run("SELECT pg_copy_logical_replication_slot('s', 'later')");
        cluster.run("CREATE TABLE said (id int PRIMARY KEY)");
        let options = [&OPTIONS[..], &[["batch=on", "publications=p"][seed as usize % 2]]].concat();
        let (receiver, mut rng) = (Receiver::start(&cluster, "out", &options), Rng::with_seed(seed));
        let writer = |letter| Writer {
            session: cluster.new_session(),
            letter,
            savepoints: 0,
            is_open: false,
            prepared: None,
            has_ddl: false,
            has_undone_ddl: false,
        };
        let mut writers = ['a', 'b', 'c'].map(writer);
        (1..400).for_each(|serial| writers[rng.usize(..3)].step(&mut rng, serial));
        for Writer { session, is_open, prepared, .. } in writers {
            is_open.then(|| session.run("COMMIT"));
            prepared.inspect(|gid| session.run(&format!("COMMIT PREPARED '{gid}'")));
        }
        cluster.run("BEGIN; INSERT INTO said VALUES (0); PREPARE TRANSACTION 'undone'");
        cluster.run("ROLLBACK PREPARED 'undone'");
        cluster.run("CREATE TABLE a_0 (id int PRIMARY KEY); INSERT INTO a_0 VALUES (1); TRUNCATE a_0");
        cluster.run("SELECT pg_logical_emit_message(false, 'the end', ''); CHECKPOINT");
        let live = wait_for("the end of the stream", || match whole_lines(&cluster, "out") {
            received if received.contains("the end") => Ok(Some(vec![received])),
            _ if is_fault_of_server(&cluster.log()) => Ok(None),
            _ => Err("neither the end nor an error".to_owned()),
        });
        drop(receiver);
        cluster.wait_until("NOT bool_or(active) FROM pg_replication_slots");
        cluster.run("SELECT pg_drop_replication_slot('s'); SELECT pg_copy_logical_replication_slot('later', 's')");
        // A reader that comes later finds subtransactions that have aborted.
        let later = cluster.try_query(&format!("SELECT data FROM {}", peek("s", &options))).inspect_err(|error| {
            assert!(is_fault_of_server(&(error.message.clone() + &error.context)), "seed {seed}: {error:?}")
        });
        let later = later.ok().map(|rows| Vec::from_iter(rows.into_iter().flatten().flatten()));
        for messages in [live, later].into_iter().flatten() {
            let mut consumer = Consumer::default();
            let all = messages.iter().flat_map(|message| message.lines()).map(parse);
            all.filter(|line| line["transactional"] != json!(false)).for_each(|line| consumer.read(line));
            let names =
                "SELECT relname FROM pg_class WHERE relname ~ '^([abc]_|said)' AND relkind IN ('r', 'p') ORDER BY 1";
            assert_eq!(Vec::from_iter(consumer.tables.keys().cloned()), cluster.rows(names), "seed {seed}");
            for (name, table) in &consumer.tables {
                let stored = stored(&cluster, name);
                assert!(*table == stored, "seed {seed}: {name} has {:?}, and not {:?}", table.columns, stored.columns);
            }
            assert_eq!(consumer.messages, cluster.rows("TABLE said").into_iter().collect(), "seed {seed}");
            assert!(consumer.pending.is_empty(), "seed {seed}: {:?}", consumer.pending.keys());
            actions.extend(consumer.actions);
        }
    }
    let expected = "B C D I M P T U begin_prepare commit_prepared ddl prepare rollback_prepared stream_abort stream_commit stream_start stream_stop";
    assert_eq!(Vec::from_iter(actions).join(" "), expected);
}
