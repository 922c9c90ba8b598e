//! Where wal2json loses a change or writes something that is not JSON in UTF-8.

use partrep_tests::ClusterBuilder;
use serde_json::json;

use super::streaming::receive;
use super::{cells, changes, decoder, decoder_from, outline, parse};

#[test]
fn a_change_without_identity_is_sent() {
    let cluster = decoder(
        "CREATE TABLE keyless (id int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
         CREATE TABLE silent (id int PRIMARY KEY); ALTER TABLE silent REPLICA IDENTITY NOTHING",
    );
    for table in ["keyless", "deferred", "silent"] {
        cluster.run(&format!("INSERT INTO {table} VALUES (1); UPDATE {table} SET id = 2; DELETE FROM {table}"));
    }
    let sent = changes(&cluster, &["format-version=2", "include-pk=on"]);
    assert_eq!(sent.len(), 9);
    for (table, keys) in sent.chunks(3).zip([0, 0, 1]) {
        assert_eq!(cells(&table[1]["columns"]), ["id=2"]);
        assert_eq!([&table[1]["identity"], &table[2]["identity"]], [&json!([]); 2]);
        assert_eq!(table[2]["pk"].as_array().unwrap().len(), keys);
    }
}

#[test]
fn odd_types_defaults_and_messages_are_valid_json() {
    let cluster = decoder(
        r#"CREATE SCHEMA "S"; CREATE TYPE "S".e AS ENUM ('x'); CREATE TYPE "a""b\" AS ENUM ('y');
           CREATE TABLE t (e "S".e, q "a""b\", d text DEFAULT 'say "\"', b bytea)"#,
    );
    cluster.run(r"INSERT INTO t VALUES ('x', 'y', DEFAULT, 'abc'); SET bytea_output = escape");
    cluster.run(r"SELECT pg_logical_emit_message(true, 'p', '\x610062'::bytea), pg_logical_emit_message(true, 'p', '\x61ff'::bytea)");
    let sent = changes(&cluster, &["format-version=2", "include-default=on"]);
    let columns = &sent[0]["columns"];
    assert_eq!([&columns[0]["type"], &columns[1]["type"]], [r#""S".e"#, r#""a""b\""#]);
    assert_eq!(columns[2]["default"], r#"'say "\"'::text"#);
    assert_eq!(columns[3]["value"], "616263");
    assert_eq!((&sent[1]["content"], sent[1].get("content_hex")), (&json!("a\0b"), None));
    assert_eq!([&sent[2]["content"], &sent[2]["content_hex"]], ["a\u{fffd}", "61ff"]);
}

#[test]
fn every_encoding_gives_utf8() {
    // The bytes are not text in any of these, or have no Unicode equivalent.
    for (encoding, word, stray) in [("WIN1252", "é€", "81"), ("EUC_JP", "日本", "a9a1"), ("SQL_ASCII", "é", "ff")]
    {
        let schema = format!(
            "CREATE TABLE \"{word}\" (\"c{word}\" text, j jsonb, a text[]) PARTITION BY LIST (\"c{word}\");
             CREATE PUBLICATION \"p{word}\" FOR TABLE \"{word}\" WITH (publish_via_partition_root)"
        );
        let cluster = decoder_from(ClusterBuilder::new(encoding).encoding(encoding), &schema);
        cluster.run(&format!("SELECT pg_logical_emit_message(false, '{word}', '{word}')"));
        cluster.run(&format!(
            "CREATE TABLE \"l{word}\" PARTITION OF \"{word}\" FOR VALUES IN ('{word}'); CREATE TABLE rest PARTITION OF \"{word}\" DEFAULT;
             INSERT INTO \"{word}\" VALUES ('{word}', '[\"{word}\"]', '{{{word}}}'),
                 ('a' || repeat('{word}', 2000) || convert_from('\\x{stray}', '{encoding}') || 'z', NULL, NULL)"
        ));
        let options = [&format!("publications=\"p{word}\""), "include-transaction=off"];
        let sent = changes(&cluster, &options);
        assert_eq!([&sent[0]["prefix"], &sent[0]["content"]], [word; 2]);
        assert_eq!(sent[1]["bound"], json!({"list": [word]}));
        assert_eq!([&sent[3]["table"], &sent[3]["leaf"]["table"]], [word, &format!("l{word}")]);
        let expected = [format!("c{word}=\"{word}\""), format!(r#"j="[\"{word}\"]""#), format!("a=\"{{{word}}}\"")];
        assert_eq!(cells(&sent[3]["columns"]), expected);
        assert_eq!(sent[4]["columns"][0]["value"], format!("a{}\u{fffd}z", word.repeat(2000)));

        let end = cluster.value("SELECT pg_current_wal_flush_lsn()");
        let streamed = receive(&cluster, &end, &options[1..]);
        assert!(streamed.contains(word));
        assert_eq!(streamed.lines().map(parse).collect::<Vec<_>>(), sent);
    }
}

#[test]
fn a_name_that_is_not_utf8_does_not_block_the_slot() {
    let schema = "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF t DEFAULT";
    let cluster = decoder_from(ClusterBuilder::new("decoder").encoding("SQL_ASCII"), schema);
    cluster
        .run(r"DO $$ BEGIN EXECUTE format('ALTER TABLE t RENAME TO %I', convert_from('\x74e9', 'SQL_ASCII')); END $$");
    cluster.run("INSERT INTO leaf VALUES (1); DROP TABLE leaf");
    assert_eq!(outline(&cluster, &[]), ["I t\u{fffd}/leaf", "P drop t\u{fffd}/leaf"]);
}

#[test]
fn the_events_of_our_script_are_never_sent() {
    let cluster = decoder("CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE PUBLICATION p FOR ALL TABLES");
    cluster.create_extension();
    cluster.run("SELECT partrep.publish()");
    cluster.run("SELECT pg_create_logical_replication_slot('witness', 'test_decoding')");
    cluster.run("CREATE TABLE t1 PARTITION OF t DEFAULT; INSERT INTO t VALUES (1)");
    assert_eq!(cluster.count("pg_logical_slot_get_changes('witness', NULL, NULL) WHERE data ^@ 'message'"), 1);
    assert_eq!(outline(&cluster, &["format-version=2"]), ["I t1"]);
    assert_eq!(outline(&cluster, &["publications=p"]), ["P attach t1/t1", "I t1"]);
}
