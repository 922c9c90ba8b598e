//! `include-ddl`, and transactions that are sent before they commit.

use partrep_tests::{Cluster, ClusterBuilder};

use super::{READING, consume, decoder, decoder_from, lines, outline, peek};

const DDL: [&str; 2] = ["include-ddl=on", "include-transaction=off"];

#[test]
fn a_line_has_the_new_columns_and_tells_a_rename_from_a_drop_and_an_add() {
    let cluster = decoder("CREATE TABLE t (id int PRIMARY KEY, a text, b text, c int); CREATE SCHEMA s");
    let id = cluster.value("SELECT 't'::regclass::oid");
    cluster
        .run("ALTER TABLE t RENAME a TO x; ALTER TABLE t DROP b, ADD b date DEFAULT '2027-01-01', ALTER c TYPE bigint");
    cluster
        .run("CREATE INDEX ON t (x); CREATE TEMP TABLE own (); CREATE UNLOGGED TABLE lost (); CREATE VIEW v AS SELECT");
    cluster.run("VACUUM FULL t");
    let expected = format!(
        r#"{{"action":"ddl","event":"alter","id":{id},"schema":"public","table":"t","columns":[
        {{"name":"id","type":"integer","optional":false,"position":1,"default":null}},
        {{"name":"x","type":"text","optional":true,"position":2,"default":null,"old_name":"a"}},
        {{"name":"c","type":"bigint","optional":true,"position":4,"default":null,"retyped":true}},
        {{"name":"b","type":"date","optional":true,"position":5,"default":"'2027-01-01'::date","added":true}}
        ],"dropped":["b"],"rewritten":true,"pk":["id"]}}"#
    );
    assert_eq!(lines(&cluster, &[&DDL[..], &["include-default=on"]].concat()), [expected.replace("\n        ", "")]);
    assert_eq!(outline(&cluster, &[]), [""; 0]);
    consume(&cluster);
    for statement in ["ALTER TABLE t SET SCHEMA s", "ALTER SCHEMA s RENAME TO r", "DROP TABLE r.t"] {
        cluster.run(statement);
    }
    let found = lines(&cluster, &DDL);
    assert!(found[1].contains(r#""schema":"r","table":"t","old":{"schema":"s","table":"t"}"#), "{found:?}");
    assert_eq!(found[2], format!(r#"{{"action":"ddl","event":"drop","id":{id},"schema":"r","table":"t"}}"#));
    let filtered = outline(&cluster, &["include-ddl=on", "add-tables=s.*"]);
    assert_eq!(filtered, ["ddl start t", "ddl stop t"]);
}

#[test]
fn lines_are_about_the_tables_whose_names_rows_bear() {
    let cluster = decoder("CREATE PUBLICATION p");
    cluster.run(&format!("{READING} ALTER PUBLICATION p ADD TABLE reading_hi (id)"));
    cluster.run(
        "ALTER TABLE reading RENAME value TO v; INSERT INTO reading VALUES (100); ALTER TABLE reading RENAME id TO n",
    );
    cluster.run("ALTER TABLE reading DETACH PARTITION reading_lo");
    let seen = |option| outline(&cluster, &["include-ddl=on", option]).join(", ").replace("reading", "r");
    let by_root = "ddl create r, P attach r/r_lo, P attach r/r_hi, ddl alter r, I r/r_hi, ddl alter r, P detach r/r_lo, ddl start r_lo";
    assert_eq!(seen("via-root=on"), by_root);
    let by_leaf =
        "ddl create r_lo, ddl create r_hi, ddl alter r_lo, ddl alter r_hi, I r_hi, ddl alter r_lo, ddl alter r_hi";
    assert_eq!(seen("format-version=2"), by_leaf);
    assert_eq!(seen("publications=p"), "ddl create r_hi, P attach r_hi/r_hi, I r_hi, ddl alter r_hi");
}

fn streaming(schema: &str) -> Cluster {
    let settings = [("logical_decoding_work_mem", "64kB"), ("max_prepared_transactions", "5")];
    decoder_from(ClusterBuilder::new("decoder").set_all(&settings), schema)
}

/// Without the rows, and without repeats.
fn skeleton(cluster: &Cluster, options: &[&str]) -> Vec<String> {
    let mut found = outline(cluster, options);
    found.retain(|line| !["stream_start", "stream_stop"].contains(&line.as_str()));
    found.dedup();
    found
}

#[test]
fn ddl_outlasts_a_later_subtransaction_that_has_aborted_before_it_is_read() {
    let cluster = streaming("CREATE TABLE t (id int)");
    cluster.run("BEGIN; ALTER TABLE t ADD c int; SAVEPOINT s; INSERT INTO t SELECT generate_series(1, 2000); ROLLBACK TO s; COMMIT");
    assert_eq!(skeleton(&cluster, &["streaming=on", "include-ddl=on"]), ["ddl alter t", "stream_commit"]);
}

#[test]
fn a_detach_that_is_rolled_back_and_repeated_is_no_drop_wherever_a_block_ends() {
    let cluster = streaming(READING);
    for padding in (63_600..65_600).step_by(40) {
        let detach = "ALTER TABLE reading DETACH PARTITION reading_lo";
        cluster.run(&format!(
            "BEGIN; SAVEPOINT s; {detach}; ROLLBACK TO s; SELECT pg_logical_emit_message(true, 'x', repeat('x', {padding}));
             {detach}; COMMIT"
        ));
        cluster.run("ALTER TABLE reading ATTACH PARTITION reading_lo FOR VALUES FROM (0) TO (100)");
    }
    let mut found = outline(&cluster, &["streaming=on"]);
    found.retain(|line| line.starts_with('P'));
    assert_eq!(found, ["P detach reading/reading_lo", "P attach reading/reading_lo"].repeat(50));
}

#[test]
fn a_streamed_transaction_keeps_its_own_change_to_a_publication() {
    let cluster = streaming("CREATE TABLE t (id int); CREATE TABLE other (id int); CREATE PUBLICATION p");
    let long = cluster.new_session();
    long.run("BEGIN; ALTER PUBLICATION p ADD TABLE t; INSERT INTO other SELECT generate_series(1, 2000)");
    cluster.run("INSERT INTO t VALUES (1)");
    long.run("INSERT INTO t VALUES (2); COMMIT");
    assert_eq!(skeleton(&cluster, &["streaming=on", "publications=p"]), ["I t", "stream_commit"]);
}

#[test]
fn a_prepared_transaction_is_sent_at_prepare_and_its_slot_then_needs_the_option() {
    let cluster = streaming("CREATE TABLE t (id int)");
    cluster.run("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'it''s'");
    assert_eq!(outline(&cluster, &[]), [""; 0]);
    assert_eq!(outline(&cluster, &["two-phase=on"]), ["begin_prepare", "I t", "prepare"]);
    cluster.run(&format!("SELECT FROM {}", peek("s", &["two-phase=on"]).replace("peek", "get")));
    let xid = cluster.value("SELECT transaction FROM pg_prepared_xacts");
    cluster.run("COMMIT PREPARED 'it''s'");
    assert_eq!(
        lines(&cluster, &["two-phase=on"]),
        [format!(r#"{{"action":"commit_prepared","xid":{xid},"gid":"it's"}}"#)]
    );
    assert!(cluster.expect_error("55000", &format!("SELECT FROM {}", peek("s", &[]))).mentions("two-phase"));
}
