//! Both formats beside the real wal2json, byte for byte.

use fastrand::Rng;
use partrep_tests::{Cluster, ClusterBuilder, major_among};

use super::values::{DEFINITIONS, TYPES, expression, random_settings};
use super::{TOASTED, decoder_from, from_environment, peek};

const SWITCHES: &[&str] = &[
    "include-transaction",
    "include-schemas",
    "include-types",
    "include-xids",
    "include-timestamp",
    "include-origin",
    "include-lsn",
    "include-pk",
    "include-type-oids",
    "include-not-null",
    "include-column-positions",
    "include-default",
    "include-domain-data-type",
    "include-typmod",
    "pretty-print",
    "write-in-chunks",
];

const LISTS: &[(&str, &[&str])] = &[
    ("actions", &["insert", "update, delete", "truncate,insert", ""]),
    ("add-tables", &["public.*", "*.t1, other.odd\\ \\\"na\\.me", "public.tree,public.t*", "public.leaf_a", ""]),
    ("filter-tables", &["other.*", " public.t0 , *.leaf_b", "public.tree", ""]),
    ("add-msg-prefixes", &["a", "a, b", ""]),
    ("filter-msg-prefixes", &["a", "c,b"]),
    ("filter-origins", &["1", "0", "2, 3"]),
];

const FIXED_TABLES: &str = r#"
    CREATE TABLE tree (id int PRIMARY KEY, body text) PARTITION BY LIST (id);
    CREATE TABLE leaf_a PARTITION OF tree FOR VALUES IN (1);
    CREATE TABLE leaf_b (body text, id int NOT NULL);
    ALTER TABLE tree ATTACH PARTITION leaf_b DEFAULT;
    CREATE TABLE other."odd ""na.me" ("é ""x""" int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at date DEFAULT '2026-01-02', t text DEFAULT 'it''s',
        twice int GENERATED ALWAYS AS ("é ""x""" * 2) STORED, sum int DEFAULT 1 + 2);
    CREATE MATERIALIZED VIEW summary AS SELECT id FROM tree;
    CREATE UNIQUE INDEX ON summary (id);
    CREATE TABLE no_columns (); ALTER TABLE tree ADD n serial;
    SELECT pg_replication_origin_create('elsewhere');"#;

fn random_table(cluster: &Cluster, table: &str, rng: &mut Rng) {
    let types: Vec<_> = (0..rng.usize(1..16)).map(|_| rng.choice(TYPES).unwrap()).collect();
    let columns: String = types.iter().enumerate().map(|(at, (name, ..))| format!("c{at} {name}, ")).collect();
    let identity = rng.choice(["DEFAULT".into(), "FULL".into(), format!("USING INDEX {table}_key")]).unwrap();
    let values: String = types.iter().map(|kind| expression(kind) + ", ").collect();
    cluster.run(&format!(
        "DROP TABLE IF EXISTS {table};
         CREATE TABLE {table} (gone int, {columns} id int PRIMARY KEY, big text, code int NOT NULL);
         CREATE UNIQUE INDEX {table}_key ON {table} (code, id) INCLUDE (gone);
         ALTER TABLE {table} REPLICA IDENTITY {identity};
         INSERT INTO {table} SELECT 0, {values} n, CASE WHEN n % 4 = 0 THEN {TOASTED} END, n FROM generate_series(1, 16) n"
    ));
    cluster.run(&format!(
        "BEGIN; UPDATE {table} SET c0 = {} WHERE id < 9;
         ALTER TABLE {table} ADD later text DEFAULT 'missing in old rows', DROP c0;
         UPDATE {table} SET id = id + 100 WHERE id % 3 = 0;
         SAVEPOINT undone; DELETE FROM {table}; ROLLBACK TO undone;
         UPDATE {table} SET code = -code, big = big || 'x' WHERE id IN (7, 8);
         DELETE FROM {table} WHERE id % 2 = 0; COMMIT",
        expression(types[0])
    ));
}

fn fixed_changes(cluster: &Cluster) {
    for statement in [
        &format!("INSERT INTO tree VALUES (1, {TOASTED}), (2, 'b') ON CONFLICT DO NOTHING"),
        "UPDATE tree SET id = 3 WHERE id = 1; SELECT pg_logical_emit_message(true, 'a', any_text())",
        "SELECT pg_logical_emit_message(false, 'b', any_text())",
        "REFRESH MATERIALIZED VIEW summary WITH DATA; TRUNCATE leaf_a",
        "SELECT pg_replication_origin_session_setup('elsewhere')",
        "INSERT INTO other.\"odd \"\"na.me\" DEFAULT VALUES; INSERT INTO no_columns DEFAULT VALUES",
        "SELECT pg_replication_origin_session_reset()",
        "INSERT INTO tree VALUES (9, NULL); REFRESH MATERIALIZED VIEW CONCURRENTLY summary",
        "TRUNCATE tree, t0; REFRESH MATERIALIZED VIEW summary",
    ] {
        cluster.run(statement);
    }
}

fn random_options(rng: &mut Rng, format: u32) -> Vec<String> {
    let mut options = vec![format!("format-version={format}")];
    for switch in SWITCHES {
        options.extend(
            rng.choice(["1", "off", "True", "", ""])
                .filter(|value| !value.is_empty())
                .map(|value| format!("{switch}={value}")),
        );
    }
    for (name, values) in LISTS {
        if rng.u8(..5) == 0 {
            options.push(format!("{name}={}", rng.choice(*values).unwrap()));
        }
    }
    // Without types, format 1 of wal2json 2.5 leaves `columnoptionals` empty. Later releases do not.
    if format == 1 && options.contains(&"include-types=off".to_owned()) {
        options.push("include-not-null=off".to_owned());
    }
    // Nor does it give the primary key of a table that has another replica identity.
    if format == 1 && ["include-pk=1", "include-pk=True"].iter().any(|it| options.contains(&it.to_string())) {
        options.push("filter-tables=*.t0,*.t1,*.t2".to_owned());
    }
    options
}

#[test]
fn both_formats_are_wal2jsons_byte_for_byte() {
    // Only Debian's 15 is sure to have wal2json.
    let builder = ClusterBuilder::new("decoder").major(major_among(..=15));
    let cluster = decoder_from(builder, &format!("{DEFINITIONS} {FIXED_TABLES}"));
    cluster.run("SELECT pg_create_logical_replication_slot('theirs', 'wal2json')");
    let mut compared = 0;
    for seed in 0..from_environment("PARTREP_SEEDS", 8) {
        let mut rng = Rng::with_seed(seed);
        cluster.run(&format!("RESET ALL; SELECT setseed({})", rng.f64()));
        for table in ["t0", "t1", "t2"] {
            random_table(&cluster, table, &mut rng);
        }
        fixed_changes(&cluster);
        let end = cluster.value("SELECT pg_current_wal_flush_lsn()");
        for round in 0..12 {
            let (settings, options) = (random_settings(&mut rng), random_options(&mut rng, 1 + round % 2));
            cluster.run(&settings);
            let options: Vec<_> = options.iter().map(String::as_str).collect();
            let [ours, theirs] = ["s", "theirs"].map(|slot| {
                cluster
                    .rows(&format!("SELECT * FROM {}", peek(slot, &options).replacen("NULL", &format!("'{end}'"), 1)))
            });
            for (ours, theirs) in ours.iter().zip(&theirs) {
                // wal2json 2.5 can put a comma before a message that is not transactional.
                let theirs = &theirs.replace("[\n\t\t,{", "[\n\t\t{").replace(":[,{\"kind", ":[{\"kind");
                // Format 1 can take a domain's value for a number, and wal2json loses these numbers.
                let finite = |line: &str| {
                    ["\"NaN\"", "\"Infinity\"", "\"-Infinity\""]
                        .iter()
                        .fold(line.to_owned(), |line, it| line.replace(it, "null"))
                };
                let [ours, theirs] =
                    [ours, theirs].map(|line| if round % 2 == 0 { finite(line) } else { line.clone() });
                assert_eq!(ours, theirs, "seed {seed}, {settings}, {options:?}");
            }
            assert_eq!(ours.len(), theirs.len(), "seed {seed}, {options:?}");
            compared += ours.len();
        }
        cluster.run(&format!("SELECT pg_replication_slot_advance(slot_name, '{end}') FROM pg_replication_slots"));
    }
    assert!(compared > 1000, "only {compared} lines");
}
