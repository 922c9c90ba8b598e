//! Tables and partitions that only one side has, or that the subscription does not know.

use partrep_tests::{Mode, Pair, Variant, each_mode};

use super::{diff, expect, mend, meter, of_kind, run_fixes, stall, unlike};
use crate::fixtures::{METER, bound, create_leaf, create_leaf_with_rows, following_meter, insert_rows};

each_mode!(a_missing_leaf_stops_apply);
fn a_missing_leaf_stops_apply(mode: Mode) {
    let pair = meter(mode);
    assert_eq!(diff(&pair), []);
    pair.subscriber.run("CREATE ROLE keeper SUPERUSER; ALTER TABLE meter OWNER TO keeper");
    pair.publisher.run(&create_leaf(1));
    expect(&pair, &["error missing_leaf meter_1"]);
    let message = if mode == Mode::Root { "no partition of relation" } else { "\"public.meter_1\" does not exist" };
    stall(&pair, &insert_rows(1), message);
    mend(&pair, &["error missing_leaf meter_1"]);
    pair.assert_trees_equal("meter");
    assert_eq!(pair.subscriber.value("SELECT tableowner FROM pg_tables WHERE tablename = 'meter_1'"), "keeper");
}

each_mode!(missing_tables_stop_apply);
fn missing_tables_stop_apply(mode: Mode) {
    let pair = unlike(mode, METER, METER, "ALL TABLES");
    let tables = "CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1);
        CREATE SCHEMA \"Far\"; CREATE TABLE \"Far\".sale (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE sale_1 PARTITION OF \"Far\".sale FOR VALUES IN (1); INSERT INTO sale_1 VALUES (1)";
    stall(&pair, tables, "\"public.note\" does not exist");
    run_fixes(&pair, &diff(&pair));
    expect(&pair, &[]);
    pair.publisher.run("INSERT INTO note VALUES (2)");
    pair.assert_rows_equal("note");
    pair.assert_trees_equal("\"Far\".sale");
}

#[test]
fn an_unregistered_leaf_is_skipped_in_silence() {
    let pair = meter(Mode::Leaf);
    pair.on_both(&(create_leaf(1) + "CREATE TABLE note (id int PRIMARY KEY)"));
    pair.publisher.run(&(insert_rows(1) + "ALTER PUBLICATION pub ADD TABLE note; INSERT INTO note VALUES (1)"));
    pair.wait_caught_up();
    assert_eq!((pair.subscriber.count("meter"), pair.subscriber.count("note"), pair.apply_errors()), (0, 0, 0));
    mend(&pair, &["error unregistered note", "error unregistered meter_1"]);
    pair.assert_trees_equal("meter");
    pair.assert_rows_equal("note");
}

each_mode!(a_flipped_mode_drops_every_change);
fn a_flipped_mode_drops_every_change(mode: Mode) {
    let pair = meter(mode);
    pair.publisher.run(&insert_rows(0));
    pair.publisher.run(&format!("ALTER PUBLICATION pub SET (publish_via_partition_root = {})", mode == Mode::Leaf));
    pair.publisher.run("INSERT INTO meter VALUES (50)");
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.count("meter"), 10);
    let (new, old) = if mode == Mode::Leaf { ("meter", "meter_0") } else { ("meter_0", "meter") };
    let expected = [
        format!("error unregistered {new}"),
        format!("error missing_rows {new}"),
        format!("warning stale_registration {old}"),
    ];
    mend(&pair, &expected.each_ref().map(String::as_str));
    pair.assert_trees_equal("meter");
}

#[test]
fn a_filled_table_that_is_attached_needs_its_rows() {
    let pair = meter(Mode::Root);
    pair.publisher.run("CREATE TABLE meter_1 (LIKE meter); INSERT INTO meter_1 VALUES (100)");
    pair.publisher.run(&format!("ALTER TABLE meter ATTACH PARTITION meter_1 {}", bound(1)));
    mend(&pair, &["error missing_leaf meter_1", "error missing_rows meter_1"]);
    pair.assert_trees_equal("meter");
}

each_mode!(a_name_matters_only_by_leaf);
fn a_name_matters_only_by_leaf(mode: Mode) {
    let pair = meter(mode);
    pair.publisher.run("ALTER TABLE meter_0 RENAME TO meter_first");
    if mode == Mode::Leaf {
        stall(&pair, &insert_rows(0), "\"public.meter_first\" does not exist");
        mend(&pair, &["error leaf_name meter_first"]);
    } else {
        pair.publisher.run(&insert_rows(0));
        expect(&pair, &[]);
    }
    pair.assert_rows_equal("meter");
}

#[test]
fn rows_in_the_default_block_their_leaf() {
    let pair = meter(Mode::Root);
    pair.subscriber.run("CREATE TABLE meter_rest PARTITION OF meter DEFAULT");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.wait_caught_up();
    pair.subscriber.expect_error("23514", &create_leaf(1));
    let found = diff(&pair);
    assert_eq!(of_kind(&found, "missing_leaf").severity, "warning");
    assert_eq!(of_kind(&found, "rows_in_default").relation, "public.meter_rest");
    run_fixes(&pair, &found);
    expect(&pair, &[]);
    assert_eq!(pair.subscriber.count("meter_1"), 10);
    pair.assert_rows_equal("meter");
}

#[test]
fn a_dropped_leaf_stays_registered_and_keeps_its_rows() {
    let pair = meter(Mode::Leaf);
    pair.disable();
    pair.publisher.run(&(insert_rows(0) + "DROP TABLE meter_0"));
    let found = expect(&pair, &["warning stale_registration meter_0"]);
    // Its rows are still on their way.
    pair.subscriber.expect_error("55000", &found[0].fix);
    pair.enable();
    mend(&pair, &["warning stale_registration meter_0"]);
    assert_eq!((pair.subscriber.count("meter"), pair.subscriber.count("pg_subscription_rel")), (10, 0));
    assert!(of_kind(&diff(&pair), "extra_leaf").consequence.contains("keeps its rows"));
}

#[test]
fn a_truncate_of_the_root_reaches_a_local_leaf() {
    let pair = meter(Mode::Root);
    pair.subscriber.run(&create_leaf(7));
    assert_eq!(of_kind(&expect(&pair, &[]), "extra_leaf").relation, "public.meter_7");
    for remaining in [0, 10] {
        pair.subscriber.run(&insert_rows(7));
        let found = expect(&pair, &["warning truncate_reaches_local_rows meter"]);
        if remaining > 0 {
            run_fixes(&pair, &found);
        }
        pair.publisher.run("TRUNCATE meter");
        pair.wait_caught_up();
        assert_eq!(pair.subscriber.count("meter_7"), remaining);
    }
    expect(&pair, &[]);
}

each_mode!(field_case_4_shows_what_was_kept);
fn field_case_4_shows_what_was_kept(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    pair.publisher.run(&(create_leaf_with_rows(1) + &create_leaf_with_rows(2)));
    pair.assert_in_step("meter");
    assert_eq!(diff(&pair), []);
    pair.publisher.run("ALTER TABLE meter DETACH PARTITION meter_1; DROP TABLE meter_2");
    pair.assert_in_step("meter");
    let kept = "SELECT severity, kind, relation FROM partrep.diff('sub') ORDER BY relation";
    pair.subscriber.wait_for_rows(kept, &["info|extra_leaf|public.meter_1", "info|extra_leaf|public.meter_2"]);
}

#[test]
fn foreign_and_unlogged_leaves() {
    let pair = Pair::new(Variant::catalog(Mode::Root));
    pair.on_both(
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE UNLOGGED TABLE t_2 PARTITION OF t FOR VALUES IN (2)",
    );
    pair.publisher.run("CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1)");
    pair.publisher.run("ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE t_1 REPLICA IDENTITY FULL; ALTER TABLE t_2 REPLICA IDENTITY FULL");
    pair.subscriber.run(
        "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw; ALTER TABLE t_2 SET LOGGED;
         CREATE FOREIGN TABLE t_1 PARTITION OF t FOR VALUES IN (1) SERVER files OPTIONS (filename '/dev/null')",
    );
    pair.subscribe("TABLE t");
    pair.install();
    stall(&pair, "INSERT INTO t VALUES (2), (1)", "foreign table");
    let expected = [
        "error unsupported_leaf t_1",
        "error missing_leaf t_1",
        "error missing_rows t_1",
        "warning unsupported_leaf t_2",
        "warning missing_rows t_2",
    ];
    mend(&pair, &expected);
    pair.assert_rows_equal("t");
}
