//! What users of wal2json have reported.

use serde_json::json;

use super::{READING, TOASTED, cells, changes, decoder, lines, outline};

#[test]
fn asking_for_the_root_gives_its_leaves_rows() {
    let cluster = decoder(&format!("{READING} CREATE TABLE other (id int)"));
    cluster.run("INSERT INTO reading VALUES (1, 'a'); INSERT INTO other VALUES (1)");
    let row = r#"{"action":"I","schema":"public","table":"reading","leaf":{"schema":"public","table":"reading_lo"},"columns":[{"name":"id","type":"integer","value":1},{"name":"value","type":"text","value":"a"}]}"#;
    assert_eq!(lines(&cluster, &["add-tables=public.reading"]), [r#"{"action":"B"}"#, row, r#"{"action":"C"}"#]);
    assert_eq!(outline(&cluster, &["add-tables=public.reading", "via-root=off"]), ["I reading_lo"]);
    assert_eq!(outline(&cluster, &["add-tables=public.reading", "format-version=2", "via-root=on"]), ["I reading"]);
    assert_eq!(outline(&cluster, &["filter-tables=public.reading"]), ["I other"]);
}

#[test]
fn a_table_is_sent_from_when_it_joins_the_publication() {
    let cluster = decoder("CREATE TABLE tenant_b (id int PRIMARY KEY); CREATE PUBLICATION p WITH (publish = 'insert')");
    cluster.run("INSERT INTO tenant_b VALUES (1)");
    cluster.run(
        "INSERT INTO tenant_b VALUES (2); ALTER PUBLICATION p ADD TABLE tenant_b; INSERT INTO tenant_b VALUES (3)",
    );
    cluster.run("DELETE FROM tenant_b");
    let sent: Vec<_> = changes(&cluster, &["publications=p"]).iter().map(|line| cells(&line["columns"])).collect();
    assert_eq!(sent, [["id=3"]]);
}

#[test]
fn empty_transactions_are_skipped_and_the_slot_advances() {
    let cluster = decoder("CREATE TABLE alarm (id int); CREATE TABLE busy (id int)");
    cluster.run("INSERT INTO busy VALUES (1)");
    cluster.run("CREATE TABLE more (id int)");
    assert!(lines(&cluster, &["add-tables=public.alarm", "skip-empty-xacts=off"]).len() >= 4);
    let end = cluster.value("SELECT pg_current_wal_flush_lsn()");
    assert_eq!(cluster.count("pg_logical_slot_get_changes('s', NULL, NULL, 'add-tables', 'public.alarm')"), 0);
    assert_eq!(cluster.count(&format!("pg_replication_slots WHERE confirmed_flush_lsn >= '{end}'")), 1);
}

#[test]
fn a_large_value_left_alone_is_named_or_filled() {
    let cluster = decoder(&format!(
        "CREATE TABLE article (id int PRIMARY KEY, title text, body text); INSERT INTO article VALUES (1, 'a', {TOASTED})"
    ));
    cluster.run(
        "UPDATE article SET title = 'b'; ALTER TABLE article REPLICA IDENTITY FULL; UPDATE article SET title = 'c'",
    );
    let [named, filled] = &changes(&cluster, &[])[..] else { panic!("expected two updates") };
    assert_eq!(cells(&named["columns"]), ["id=1", "title=\"b\""]);
    assert_eq!(named["unchanged"], json!(["body"]));
    assert_eq!(filled["columns"][2]["value"], cluster.value("SELECT body FROM article"));
    assert!(filled.get("unchanged").is_none());
    for line in changes(&cluster, &["include-unchanged=off"]) {
        assert_eq!((cells(&line["columns"]).len(), line.get("unchanged")), (2, None));
    }
}

#[test]
fn awkward_numbers_arrive_exactly() {
    let wide = "1234567890123456789012345678901234567890.5";
    let cluster = decoder("CREATE TABLE quote (price numeric, low float4, high float8)");
    cluster.run(&format!("INSERT INTO quote VALUES ('NaN', '-Infinity', 'Infinity'), ({wide}, 1.5, 'NaN')"));
    let sent = changes(&cluster, &["numeric-data-types-as-string=on"]);
    let special = [r#"price="NaN""#, r#"low="-Infinity""#, r#"high="Infinity""#];
    assert_eq!(cells(&sent[0]["columns"]), special);
    assert_eq!(cells(&sent[1]["columns"]), [&format!("price=\"{wide}\""), r#"low="1.5""#, r#"high="NaN""#]);
    assert_eq!(cells(&changes(&cluster, &["format-version=2"])[0]["columns"]), special);
    assert!(lines(&cluster, &[])[2].contains(&format!("\"value\":{wide}}}")));
}
