//! Rows under an ancestor's name, and `P` lines.

use serde_json::json;

use super::{READING, cells, changes, consume, decoder, lines, outline};

const LEVELS: &str = "
    CREATE TABLE root (gone int, day date, kind text, n int) PARTITION BY RANGE (day);
    ALTER TABLE root DROP gone;
    CREATE TABLE middle (n int, kind text, day date) PARTITION BY LIST (kind);
    ALTER TABLE root ATTACH PARTITION middle FOR VALUES FROM (MINVALUE) TO ('2026-02-01');
    CREATE TABLE leaf (kind text, extra int, n int PRIMARY KEY, day date);
    ALTER TABLE leaf DROP extra;
    ALTER TABLE middle ATTACH PARTITION leaf FOR VALUES IN ('a', NULL);";

#[test]
fn a_row_has_its_ancestor_s_columns_and_its_leaf_s_identity() {
    let cluster = decoder(&format!("{LEVELS} ALTER TABLE root REPLICA IDENTITY FULL"));
    cluster.run("INSERT INTO root VALUES ('2026-01-01', 'a', 1); UPDATE root SET n = 2; DELETE FROM root");
    let [day, kind, n] = [r#"day="2026-01-01""#, r#"kind="a""#, "n=2"];
    for (depth, table, columns) in
        [("on", "root", [day, kind, n]), ("1", "middle", [n, kind, day]), ("off", "leaf", [kind, n, day])]
    {
        let sent = changes(&cluster, &[&format!("via-root={depth}")]);
        assert_eq!(sent[1]["table"], table);
        assert_eq!(cells(&sent[1]["columns"]), columns);
        assert_eq!([cells(&sent[1]["identity"]), cells(&sent[2]["identity"])], [["n=1"], ["n=2"]]);
    }
}

#[test]
fn ddl_takes_effect_at_its_place_within_a_transaction() {
    let cluster = decoder(READING);
    cluster.run(
        "BEGIN; INSERT INTO reading VALUES (1), (101);
         CREATE TABLE spare (LIKE reading); INSERT INTO spare VALUES (200);
         ALTER TABLE reading ATTACH PARTITION spare FOR VALUES FROM (200) TO (300); INSERT INTO spare VALUES (201);
         ALTER TABLE spare RENAME TO reading_top; INSERT INTO reading VALUES (202);
         ALTER TABLE reading RENAME TO gauge; INSERT INTO gauge VALUES (2);
         SAVEPOINT undone; DROP TABLE reading_lo; ROLLBACK TO undone;
         CREATE TABLE brief PARTITION OF gauge DEFAULT; DROP TABLE brief;
         ALTER TABLE gauge DETACH PARTITION reading_hi; INSERT INTO reading_hi VALUES (102);
         CREATE TABLE late PARTITION OF gauge DEFAULT; DROP TABLE reading_lo;
         SAVEPOINT kept; CREATE TABLE again PARTITION OF gauge FOR VALUES FROM (0) TO (100); COMMIT",
    );
    let expected = [
        "I reading/reading_lo",
        "I reading/reading_hi",
        "I spare",
        "P attach reading/spare",
        "I reading/spare",
        "I reading/reading_top",
        "I gauge/reading_lo",
        "P detach gauge/reading_hi",
        "I reading_hi",
        "P attach gauge/late",
        "P drop gauge/reading_lo",
        "P attach gauge/again",
    ];
    assert_eq!(outline(&cluster, &[]), expected);
}

#[test]
fn renamed_schemas_types_and_columns_show_at_once() {
    let cluster = decoder(&format!("{READING} CREATE TYPE e AS ENUM ('x'); ALTER TABLE reading ADD e e"));
    for (id, ddl) in (1..).zip([
        "",
        "ALTER TYPE e RENAME TO f",
        "ALTER TABLE reading RENAME e TO g",
        "ALTER SCHEMA public RENAME TO s",
    ]) {
        cluster.run(&format!("SET search_path = public, s; {ddl}"));
        cluster.run(&format!("INSERT INTO reading VALUES ({id})"));
    }
    let seen =
        |line: &serde_json::Value| json!([line["schema"], line["columns"][2]["name"], line["columns"][2]["type"]]);
    let expected = json!([["public", "e", "e"], ["public", "e", "f"], ["public", "g", "f"], ["s", "g", "f"]]);
    assert_eq!(changes(&cluster, &[]).iter().map(seen).collect::<serde_json::Value>(), expected);
}

#[test]
fn a_p_line_has_the_parent_the_leaf_and_the_bounds() {
    let cluster = decoder(LEVELS);
    cluster.run("DROP TABLE leaf; SET DateStyle = German");
    let line = concat!(
        r#"{"action":"P","event":"drop","schema":"public","table":"root","parent":{"schema":"public","table":"middle"},"#,
        r#""leaf":{"schema":"public","table":"leaf"},"bound":{"list":["a",null]},"#,
        r#""ancestor_bounds":[{"range":{"from":["minvalue"],"to":[{"value":"2026-02-01"}]}}]}"#
    );
    assert_eq!(lines(&cluster, &[]), [r#"{"action":"B"}"#, line, r#"{"action":"C"}"#]);
    assert_eq!(cluster.value("SHOW DateStyle"), "German, DMY");
    assert!(lines(&cluster, &["include-partitions=off"]).is_empty());
    assert!(lines(&cluster, &["filter-tables=public.root"]).is_empty());

    consume(&cluster);
    cluster.run(
        "ALTER TABLE root DETACH PARTITION middle; ALTER TABLE root ATTACH PARTITION middle DEFAULT;
         CREATE TABLE plain (); CREATE TABLE heir () INHERITS (plain); CREATE INDEX ON root (n)",
    );
    assert_eq!(outline(&cluster, &[]), ["P detach root/middle", "P attach root/middle"]);
    let attached = &changes(&cluster, &[])[1];
    assert_eq!([&attached["partitioned"], &attached["bound"]], [&json!(true), &json!("default")]);
}

#[test]
fn a_leaf_s_truncate_is_never_its_root_s() {
    let cluster = decoder(&format!("{LEVELS} CREATE PUBLICATION p FOR TABLE root WITH (publish_via_partition_root)"));
    for table in ["leaf", "middle", "root"] {
        cluster.run(&format!("TRUNCATE {table}"));
    }
    let emptied = "P truncate root/leaf";
    assert_eq!(outline(&cluster, &[]), [emptied, emptied, "T root"]);
    assert_eq!(outline(&cluster, &["publications=p"]), [emptied, emptied, "T root"]);
    assert_eq!(outline(&cluster, &["include-partitions=off"]), ["T root"]);
    assert_eq!(outline(&cluster, &["add-tables=public.leaf"]), [emptied; 3]);
    assert_eq!(outline(&cluster, &["via-root=1"]), ["P truncate middle/leaf", "T middle", "T root", "T middle"]);
    assert!(outline(&cluster, &["actions=insert"]).is_empty());
}

#[test]
fn a_tree_dropped_with_its_schema_and_its_key_s_type_is_told() {
    let cluster = decoder(
        "CREATE SCHEMA s; CREATE TYPE s.e AS ENUM ('x');
         CREATE TABLE s.a (k s.e) PARTITION BY LIST (k); CREATE TABLE s.a1 PARTITION OF s.a FOR VALUES IN ('x');
         CREATE TABLE s.b (k int) PARTITION BY HASH (k); CREATE TABLE s.b1 PARTITION OF s.b FOR VALUES WITH (modulus 2, remainder 1);
         CREATE PUBLICATION p FOR TABLE s.b; CREATE TABLE after (id int)",
    );
    cluster.run("DROP SCHEMA s CASCADE; INSERT INTO after VALUES (1)");
    let sent = changes(&cluster, &[]);
    let bound =
        |table: &str| &sent.iter().find(|line| line["table"] == table && line["schema"] == "s").unwrap()["bound"];
    assert_eq!([bound("a"), bound("b")], [&json!(null), &json!({"hash": {"modulus": 2, "remainder": 1}})]);
    assert_eq!(sent[2]["table"], "after");
    assert_eq!(outline(&cluster, &["publications=p"]), ["P drop b1/b1"]);
}

#[test]
fn another_transaction_s_ddl_is_told_once() {
    let cluster = decoder(READING);
    let other = cluster.new_session();
    other.run("BEGIN; CREATE TABLE own (id int); INSERT INTO reading VALUES (1)");
    cluster.run("CREATE TABLE new (LIKE reading); ALTER TABLE reading ATTACH PARTITION new DEFAULT");
    other.run("ALTER TABLE own ADD v int; INSERT INTO new VALUES (500); COMMIT");
    assert_eq!(outline(&cluster, &[]), ["P attach reading/new", "I reading/reading_lo", "I reading/new"]);
}

/// This history crashes pgoutput.
#[test]
fn a_pending_detach_is_survived_and_told_when_it_ends() {
    let cluster = decoder(&format!("{READING} CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root)"));
    let (reader, detacher) = (cluster.new_session(), cluster.new_session());
    reader.run("BEGIN; SELECT FROM reading");
    std::thread::scope(|scope| {
        let pid = detacher.number("SELECT pg_backend_pid()");
        scope.spawn(|| detacher.expect_error("57014", "ALTER TABLE reading DETACH PARTITION reading_lo CONCURRENTLY"));
        cluster.wait_until("bool_or(inhdetachpending) FROM pg_inherits");
        cluster.run(&format!("SELECT pg_cancel_backend({pid})"));
    });
    reader.run("COMMIT");
    cluster.run("INSERT INTO reading_lo VALUES (1)");
    cluster.run("ALTER TABLE reading DETACH PARTITION reading_lo FINALIZE");
    cluster.run("INSERT INTO reading_lo VALUES (2)");
    assert_eq!(outline(&cluster, &[]), ["I reading/reading_lo", "P detach reading/reading_lo", "I reading_lo"]);
    assert_eq!(outline(&cluster, &["publications=p"]), ["I reading_lo", "P detach reading/reading_lo", "I reading_lo"]);
}
