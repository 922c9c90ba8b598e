//! `publications` beside the real pgoutput, row for row, while trees and publications change.

use std::collections::BTreeSet;

use fastrand::Rng;
use partrep_tests::Cluster;
use serde_json::Value;

use super::{TOASTED, cells, changes, decoder, from_environment, peek};
use crate::wire::{self, Change};

/// Three levels over two schemas, with columns in several orders.
const TREE: &str = "
    CREATE SCHEMA a; CREATE SCHEMA b;
    CREATE TABLE a.root (gone int, k int, id int, v int, body text, twice int GENERATED ALWAYS AS (v * 2) STORED,
        PRIMARY KEY (k, id)) PARTITION BY RANGE (k);
    ALTER TABLE a.root DROP gone;
    CREATE TABLE b.middle (body text, v int, twice int GENERATED ALWAYS AS (v * 2) STORED, id int NOT NULL, k int NOT NULL)
        PARTITION BY LIST (k);
    ALTER TABLE a.root ATTACH PARTITION b.middle FOR VALUES FROM (0) TO (2);
    CREATE TABLE a.leaf0 PARTITION OF b.middle FOR VALUES IN (0);
    CREATE TABLE b.leaf1 (LIKE a.root INCLUDING GENERATED);
    ALTER TABLE b.middle ATTACH PARTITION b.leaf1 FOR VALUES IN (1);
    CREATE TABLE a.leaf2 PARTITION OF a.root FOR VALUES FROM (2) TO (3);
    CREATE TABLE b.plain (LIKE a.root INCLUDING ALL);";

const TABLES: [&str; 6] = ["a.root", "b.middle", "a.leaf0", "b.leaf1", "a.leaf2", "b.plain"];
const LEAVES: [(&str, u32); 4] = [("a.leaf0", 0), ("b.leaf1", 1), ("a.leaf2", 2), ("b.plain", 3)];

fn member(rng: &mut Rng) -> String {
    let columns = rng.choice(["", "", "", "", " (k, id, v)", " (body, id, k)"]).unwrap();
    let filter =
        rng.choice(["", "", " WHERE (id % 2 = 0)", " WHERE (id > 20 OR k = 1)", " WHERE (nullif(id, 3) < 30)"]);
    format!("TABLE {}{columns}{}", rng.choice(TABLES).unwrap(), filter.unwrap())
}

fn parameters(rng: &mut Rng, major: u32) -> String {
    let actions: Vec<_> = ["insert", "update", "delete", "truncate"].into_iter().filter(|_| rng.u8(..5) > 0).collect();
    let generated = if major >= 18 && rng.u8(..5) == 0 { ", publish_generated_columns = stored" } else { "" };
    format!("(publish = '{}', publish_via_partition_root = {}{generated})", actions.join(", "), rng.u8(..3) > 0)
}

fn create_publication(cluster: &Cluster, name: &str, rng: &mut Rng) {
    loop {
        let members = match rng.u8(..8) {
            0 => "ALL TABLES".into(),
            1 => format!("TABLES IN SCHEMA {}, {}", rng.choice(["a", "b"]).unwrap(), member(rng)),
            2..5 => format!("{}, {}", member(rng), member(rng)),
            _ => member(rng),
        };
        let parameters = parameters(rng, cluster.major());
        if cluster.try_query(&format!("CREATE PUBLICATION {name} FOR {members} WITH {parameters}")).is_ok() {
            return;
        }
    }
}

/// The server refuses some of these, which is as good a history as any.
fn statement(rng: &mut Rng, major: u32) -> String {
    let ((leaf, k), table, id) = (rng.choice(LEAVES).unwrap(), rng.choice(TABLES).unwrap(), rng.u32(..40));
    let publication = rng.choice(["p", "q"]).unwrap();
    match rng.u8(..26) {
        0..8 => format!(
            "INSERT INTO {leaf} (k, id, v, body) SELECT {k}, n, nullif(n % 5, 0), CASE WHEN n % 4 = 0 THEN {TOASTED} END
             FROM generate_series({id}, {id} + 3) n ON CONFLICT DO NOTHING"
        ),
        8..11 => format!("UPDATE {table} SET v = v + 1 WHERE id % 3 = {id} % 3"),
        11..14 => format!("UPDATE {table} SET id = id + 41 WHERE id % 3 = {id} % 3"),
        14 => format!("UPDATE a.root SET k = (k + 1) % 3 WHERE id % 5 = {id} % 5"),
        15..17 => format!("DELETE FROM {table} WHERE id % 4 = {id} % 4"),
        17 | 18 => format!("TRUNCATE {table}"),
        19 => format!("ALTER PUBLICATION {publication} ADD {}", member(rng)),
        20 => format!("ALTER PUBLICATION {publication} SET {}", member(rng)),
        21 => format!("ALTER PUBLICATION {publication} SET {}", parameters(rng, major)),
        22 => "ALTER TABLE a.root DETACH PARTITION b.middle".into(),
        23 => "ALTER TABLE a.root ATTACH PARTITION b.middle FOR VALUES FROM (0) TO (2)".into(),
        24 => "ALTER TABLE a.root ATTACH PARTITION b.plain FOR VALUES FROM (3) TO (4)".into(),
        _ => format!("ALTER TABLE {leaf} REPLICA IDENTITY {}", rng.choice(["FULL", "DEFAULT"]).unwrap()),
    }
}

#[track_caller]
fn assert_same(line: &Value, theirs: &Change, seed: u64) {
    let text = |key: &str| line[key].as_str().unwrap();
    let ours = (text("action"), format!("{}.{}", text("schema"), text("table")), cells(&line["columns"]));
    assert_eq!(ours, (&*theirs.action.to_string(), theirs.table.clone(), theirs.new.clone()), "seed {seed}");

    // pgoutput pads a key with NULLs, and sends none that is unchanged.
    let identity = cells(&line["identity"]);
    let logged = if theirs.old.is_empty() { &theirs.new } else { &theirs.old };
    assert!(identity.iter().all(|cell| logged.contains(cell)), "seed {seed}: {line} for {theirs:?}");
    assert!(theirs.old.iter().all(|cell| cell.ends_with("=null") || identity.contains(cell)), "seed {seed}: {line}");
    assert_eq!(identity.is_empty(), !"UD".contains(theirs.action), "seed {seed}: {line}");
}

#[test]
fn publications_send_what_pgoutput_sends() {
    let cluster = decoder("");
    let (mut seen, mut rows) = (BTreeSet::new(), 0);
    for seed in 0..5 * from_environment("PARTREP_SEEDS", 8) {
        let mut rng = Rng::with_seed(seed);
        cluster.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
        cluster.run(&format!("DROP PUBLICATION IF EXISTS p, q; DROP SCHEMA IF EXISTS a, b CASCADE; {TREE}"));
        create_publication(&cluster, "p", &mut rng);
        create_publication(&cluster, "q", &mut rng);
        cluster.run("SELECT pg_create_logical_replication_slot('s', 'pg_partrep')");
        cluster.run("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')");
        for _ in 0..20 {
            let statements: Vec<_> = (0..rng.u8(1..4)).map(|_| statement(&mut rng, cluster.major())).collect();
            drop(cluster.try_query(&statements.join(";")));
        }

        for publications in ["p", "q", "p, q"] {
            let list = format!("publications={publications}");
            let options = [&list, "numeric-data-types-as-string=on", "include-partitions=off", "include-unchanged=off"];
            match wire::decode(&cluster, "theirs", publications) {
                Ok(theirs) => {
                    let ours = changes(&cluster, &options);
                    ours.iter().zip(&theirs).for_each(|(line, theirs)| assert_same(line, theirs, seed));
                    assert_eq!(ours.len(), theirs.len(), "seed {seed}, {publications}");
                    seen.extend(theirs.iter().map(|change| (change.action, change.table.clone())));
                    rows += theirs.len();
                }
                // A truncate has no columns, so lists that disagree need not stop it.
                Err(theirs) if theirs.mentions("truncate callback") => {}
                Err(theirs) => {
                    let ours = cluster.try_query(&format!("SELECT FROM {}", peek("s", &options))).err();
                    assert_eq!(
                        ours.map(|ours| ours.sqlstate).as_ref(),
                        Some(&theirs.sqlstate),
                        "seed {seed}: {theirs:?}"
                    );
                }
            }
        }
    }
    assert_eq!(seen.len(), 4 * TABLES.len(), "{seen:?}");
    assert!(rows > 1000, "only {rows} rows");
}
