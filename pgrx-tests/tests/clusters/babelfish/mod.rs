//! Babelfish needs a patched server, so these tests run on a stand-in.

use std::process::Command;

use partrep_tests::{Cluster, Mode, Pair, Variant, each_variant, quote_literal};

use crate::fixtures::{assert_fixes_make_equal, wait_for_complaint};

/// Each function with its bytes, its schemes, and the tables that use those.
const PARTITIONING: &str = "
    SELECT concat_ws(' ', f.partition_function_name, ARRAY(SELECT sys.sqlvariantsend(v) FROM unnest(range_values) v),
                     partition_scheme_name, schema_name, table_name)
    FROM sys.babelfish_partition_function f LEFT JOIN sys.babelfish_partition_scheme USING (dbid, partition_function_name)
    FULL JOIN sys.babelfish_partition_depend USING (dbid, partition_scheme_name)
    WHERE dbid = sys.db('shop') ORDER BY table_name, f.partition_function_name";

fn install(cluster: &Cluster) {
    let (source, library) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clusters/babelfish/stand_in.c"),
        cluster.scratch_dir().join("stand_in.so"),
    );
    let headers = cluster.run_program("pg_config", &["--includedir-server"]);
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-D_GNU_SOURCE", "-I", headers.trim(), source, "-o"]).arg(&library);
    assert!(compile.status().is_ok_and(|status| status.success()), "could not compile {source}");
    cluster.run(&include_str!("stand_in.sql").replace(":library", &library.to_string_lossy()));
}

/// The database `shop` has another id on each server. Only the publisher has its schema `Sales`.
fn prepared(variant: Variant, columns: &str) -> Pair {
    let pair = Pair::new(variant);
    [&pair.publisher, &pair.subscriber].into_iter().for_each(install);
    pair.subscriber.run("CALL sys.create_database('other'); CALL sys.create_scheme('other', 'Id', '{10,20}')");
    pair.on_both("CALL sys.create_database('shop')");
    pair.publisher.run(&format!(
        "CALL sys.create_schema('shop', 'Sales'); CALL sys.create_scheme('shop', 'Id', '{{10,20}}');
         CALL sys.create_table('orders', '{columns}', 'Id')"
    ));
    pair.install();
    pair
}

fn publish(pair: &Pair, tables: &str) {
    let via_root = pair.variant.mode == Mode::Root;
    pair.publisher.run(&format!("CREATE PUBLICATION pub FOR {tables} WITH (publish_via_partition_root = {via_root})"));
}

fn subscribe(pair: &Pair) {
    let conninfo = quote_literal(&pair.publisher.conninfo());
    pair.subscriber.run(&format!("CALL partrep.subscribe('sub', {conninfo}, 'pub')"));
    pair.wait_for_source(pair.variant.source);
}

#[track_caller]
fn assert_followed(pair: &Pair, table: &str) {
    pair.assert_rows_equal(&format!("shop_sales.{table}"));
    let expected = pair.publisher.rows(PARTITIONING);
    pair.subscriber.wait_for_rows(PARTITIONING, &Vec::from_iter(expected.iter().map(String::as_str)));
    pair.assert_trees_equal(&format!("shop_sales.{table}"));
    pair.assert_healthy();
}

each_variant!(functions_schemes_and_their_tables_are_made_renamed_remade_and_removed);
fn functions_schemes_and_their_tables_are_made_renamed_remade_and_removed(variant: Variant) {
    let pair = prepared(variant, "");
    publish(&pair, "TABLES IN SCHEMA shop_sales");
    subscribe(&pair);
    assert_followed(&pair, "orders");
    let sales = "pg_namespace JOIN sys.babelfish_namespace_ext USING (nspname) WHERE orig_name = 'Sales'";
    assert_eq!(pair.subscriber.value(&format!("SELECT dbid, nspowner::regrole FROM {sales}")), "6|shop_dbo");
    pair.publisher.run("CALL sys.rename_table('orders', 'sold'); INSERT INTO shop_sales.sold VALUES (1), (15), (99)");
    assert_followed(&pair, "sold");
    pair.publisher.run(
        "CALL sys.drop_table('sold'); CALL sys.drop_scheme('Id'); CALL sys.create_scheme('shop', 'Id', '{5,15,25}');
         CALL sys.create_table('sold', '', 'Id'); INSERT INTO shop_sales.sold VALUES (2), (16), (30)",
    );
    assert_followed(&pair, "sold");
    let last = "shop_sales.'  || quote_ident(md5('sold') || '_partition_3') || '";
    pair.publisher.run(&format!("DO $$ BEGIN EXECUTE 'ALTER TABLE shop_sales.sold DETACH PARTITION {last}'; END $$"));
    assert_followed(&pair, "sold");
    pair.publisher.run("CALL sys.drop_table('sold'); CALL sys.drop_scheme('Id')");
    pair.subscriber.wait_for_rows(PARTITIONING, &[]);
    assert_eq!(pair.subscriber.count("sys.babelfish_partition_function"), 1);
    assert_eq!(pair.subscriber.count("shop_sales.sold"), 2);
}

each_variant!(values_whose_text_depends_on_the_process_arrive_as_apply_gets_them);
fn values_whose_text_depends_on_the_process_arrive_as_apply_gets_them(variant: Variant) {
    let pair = prepared(variant, ", v sys.sql_variant, b sys.varbinary, at timestamptz");
    pair.publisher.run("INSERT INTO shop_sales.orders VALUES (1, 42, 'ab'), (2, '42', 'cd'), (3, 7, NULL)");
    publish(&pair, "TABLE shop_sales.orders");
    subscribe(&pair);
    let assert_same = |columns: &str| {
        assert_followed(&pair, "orders");
        pair.oracle().same_result(&format!("SELECT id, b, {columns} FROM shop_sales.orders")).unwrap();
    };
    assert_same("sys.sqlvariantsend(v)");
    // With a time of another type, values are converted for a comparison.
    pair.subscriber.run("ALTER TABLE shop_sales.orders ALTER at TYPE timestamptz(6)");
    pair.subscriber.run("UPDATE shop_sales.orders SET v = '42' WHERE id = 1");
    assert_eq!(pair.subscriber.value("SELECT sum(different) FROM partrep.verify('sub')"), "1");
    pair.subscriber.run("DELETE FROM shop_sales.orders WHERE id = 2");
    pair.subscriber.run("SELECT partrep.resync('sub', 'shop_sales.orders')");
    assert_same("sys.sqlvariantsend(v)");
    pair.publisher.run("ALTER TABLE shop_sales.orders ADD w sys.sql_variant DEFAULT 5; ALTER TABLE shop_sales.orders ALTER w DROP DEFAULT");
    pair.publisher.run("INSERT INTO shop_sales.orders VALUES (4, 4)");
    assert_same("sys.sqlvariantsend(v), sys.sqlvariantsend(w)");
}

#[test]
fn each_server_makes_its_own_row_versions() {
    let pair = prepared(Variant::catalog(Mode::Root), ", rv sys.rowversion");
    pair.publisher.run("INSERT INTO shop_sales.orders VALUES (1, -1)");
    publish(&pair, "TABLE shop_sales.orders");
    subscribe(&pair);
    pair.assert_healthy();
    assert_eq!(pair.subscriber.value("SELECT id, rv > 0 FROM shop_sales.orders"), "1|t");
    assert_eq!(pair.subscriber.value("SELECT sum(missing + extra + different) FROM partrep.verify('sub')"), "0");
    pair.publisher.create_extension();
    assert_eq!(pair.publisher.value("SELECT DISTINCT columns FROM partrep.preview('pub')"), "{id}");
    partrep_tests::allow_differences();
}

#[test]
fn diff_and_diagnose_speak_only_of_what_published_tables_use() {
    let pair = prepared(Variant::catalog(Mode::Leaf), "");
    pair.publisher
        .run("CALL sys.create_scheme('shop', 'Private', '{1}'); CALL sys.create_table('secret', '', 'Private')");
    publish(&pair, "TABLE shop_sales.orders");
    let conninfo = pair.publisher.conninfo();
    pair.subscriber
        .run(&format!("CREATE SUBSCRIPTION sub CONNECTION '{conninfo}' PUBLICATION pub WITH (connect = false)"));
    let said =
        |kind: &str| pair.subscriber.rows(&format!("SELECT consequence FROM partrep.diagnose() WHERE kind = '{kind}'"));
    let create = "CREATE PARTITION FUNCTION [PF_Id] (int) AS RANGE RIGHT FOR VALUES (10, 20);";
    let found = said("babelfish_partitioning");
    assert!(found.len() == 3 && found[0].ends_with(&format!("T-SQL: USE [shop]; {create}")), "{found:?}");
    let by_leaf = said("babelfish_by_leaf");
    assert!(by_leaf.len() == 1 && by_leaf[0].contains("ALTER PUBLICATION pub SET (publish_via_partition_root = true)"));

    pair.subscriber.run("CALL sys.create_scheme('shop', 'Id', '{10}')");
    let remake =
        format!("DROP PARTITION SCHEME [PS_Id]; DROP PARTITION FUNCTION [PF_Id]; {create} CREATE PARTITION SCHEME");
    assert!(said("babelfish_partitioning")[0].contains(&remake));

    pair.subscriber.run(&pair.subscriber.value("SELECT fix FROM partrep.diff('sub') WHERE kind = 'missing_table'"));
    assert_eq!(pair.subscriber.value("SELECT relowner::regrole FROM pg_class WHERE relname = 'orders'"), "shop_dbo");

    pair.publisher.run("CREATE ROLE reader LOGIN REPLICATION");
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub CONNECTION '{conninfo} user=reader'"));
    assert!(matches!(&said("babelfish_partitioning")[..], [only] if only.contains("the publisher's cannot be read")));
    pair.subscriber.run("SET client_min_messages = warning; DROP EVENT TRIGGER refuse; DROP SCHEMA sys CASCADE");
    assert_eq!(said("babelfish_partitioning"), [""; 0]);
}

#[test]
fn a_key_that_ignores_case_only_on_the_publisher_is_reported() {
    let pair = prepared(Variant::catalog(Mode::Leaf), "");
    for (server, collation) in [(&pair.publisher, "sys.any_case"), (&pair.subscriber, "\"C\"")] {
        server.run(&format!(
            "CREATE TABLE t (k text COLLATE {collation}) PARTITION BY RANGE (k);
             CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM ('a') TO ('m')"
        ));
    }
    pair.subscribe("TABLE t");
    assert_eq!(pair.subscriber.count("partrep.diff('sub') WHERE kind = 'key_mismatch' AND severity = 'error'"), 1);
}

#[test]
fn apply_waits_for_a_database_that_only_t_sql_can_make() {
    let pair = prepared(Variant::catalog(Mode::Root), "");
    publish(&pair, "TABLES IN SCHEMA shop_sales");
    subscribe(&pair);
    pair.publisher.run(
        "CALL sys.create_database('late'); ALTER PUBLICATION pub ADD TABLES IN SCHEMA late_dbo;
         CREATE TABLE late_dbo.t (id int PRIMARY KEY); INSERT INTO late_dbo.t VALUES (1)",
    );
    assert!(wait_for_complaint(&pair, "T-SQL database [late]").fix.contains("CREATE DATABASE [late]"));
    pair.subscriber.run("CALL sys.create_database('late')");
    pair.assert_rows_equal("late_dbo.t");
}

#[test]
fn a_change_to_one_of_two_rows_that_differ_only_in_case_is_doubted() {
    let pair = prepared(Variant::catalog(Mode::Root), "");
    pair.publisher.run(
        "CREATE TABLE t (word text COLLATE sys.any_case); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES ('a'), ('A')",
    );
    publish(&pair, "TABLE t");
    subscribe(&pair);
    pair.assert_healthy();
    pair.publisher.run("DELETE FROM t WHERE word COLLATE \"C\" = 'A'");
    pair.wait_for_state("needs attention");
    assert_fixes_make_equal(&pair, "t");
}
