//! `status`, `diff`, `diagnose` and `sync` give one fix for one cause, and running it ends with equal rows.

use partrep_tests::{Mode, Pair, Variant, each_variant};

use super::{diff, findings, of_kind};
use crate::fixtures::{METER, create_leaf_with_rows, following_meter, wait_for_complaint};

/// The fix of `status`, once it names the culprit. The other three must give the same for this kind of finding.
#[track_caller]
fn common_fix(pair: &Pair, culprit: &str, kind: &str) -> String {
    let fix = wait_for_complaint(pair, culprit).fix;
    assert_eq!(of_kind(&diff(pair), kind).fix, fix, "diff");
    assert_eq!(of_kind(&findings(&pair.subscriber, "diagnose()"), kind).fix, fix, "diagnose");
    fix
}

#[track_caller]
fn fix_of_sync(pair: &Pair, action: &str) -> String {
    pair.subscriber
        .value(&format!("SELECT statement FROM partrep.sync('sub', dry_run => true) WHERE action = '{action}'"))
}

each_variant!(a_column_that_was_renamed_here_is_renamed_back);
fn a_column_that_was_renamed_here_is_renamed_back(variant: Variant) {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, old text) PARTITION BY RANGE (id);
        CREATE TABLE t_0 PARTITION OF t FOR VALUES FROM (0) TO (100);";
    let pair = Pair::following(variant, schema, "TABLE t");
    pair.publisher.run("INSERT INTO t VALUES (1, 'before')");
    pair.assert_in_step("t");
    pair.subscriber.run("ALTER TABLE t RENAME old TO new");
    pair.publisher.run("INSERT INTO t VALUES (2, 'after')");

    let fix = common_fix(&pair, "renamed", "missing_column");
    assert_eq!(fix, "ALTER TABLE public.t RENAME new TO old");
    assert_eq!(fix_of_sync(&pair, "missing_column"), fix);
    pair.subscriber.run(&fix);
    pair.assert_recovered("t");
}

#[test]
fn the_rows_of_a_leaf_whose_truncation_was_not_sent_are_deleted() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_recovered("meter");
    pair.publisher.run("TRUNCATE meter_1");

    let fix = common_fix(&pair, "that the publisher lacks", "missing_rows");
    assert!(fix.ends_with("resync('sub', 'public.meter_1', delete_extra => true)"), "{fix}");
    assert_eq!(fix_of_sync(&pair, "missing_rows"), fix);
    pair.subscriber.run(&fix);
    pair.assert_recovered("meter");
}

each_variant!(a_skipped_table_is_registered_and_then_filled);
fn a_skipped_table_is_registered_and_then_filled(variant: Variant) {
    let pair = Pair::following(variant, METER, "TABLE meter");
    pair.on_both("CREATE TABLE plain (id int PRIMARY KEY); INSERT INTO plain VALUES (1)");
    pair.publisher.run("ALTER PUBLICATION pub ADD TABLE plain; INSERT INTO plain VALUES (2)");
    pair.wait_caught_up();

    // `diff` lists the two steps as findings of their own. `status` has room for only one fix.
    let fix = wait_for_complaint(&pair, "plain").fix;
    for found in [diff(&pair), findings(&pair.subscriber, "diagnose()")] {
        let [register, resync] = ["unregistered", "missing_rows"].map(|kind| &of_kind(&found, kind).fix);
        assert_eq!(fix, format!("BEGIN;\n{register};\nCOMMIT;\n{resync}"));
    }
    assert_eq!(fix_of_sync(&pair, "unregistered"), fix);
    pair.subscriber.run(&fix);
    pair.wait_for_state("ok");
    pair.assert_rows_equal("plain");
}

#[test]
fn an_unlogged_leaf_is_made_logged() {
    let pair = following_meter(Variant::catalog(Mode::Leaf));
    pair.publisher.create_extension();
    pair.publisher.run("ALTER TABLE meter_0 SET UNLOGGED");
    let fix = "ALTER TABLE public.meter_0 SET LOGGED";
    assert_eq!(wait_for_complaint(&pair, "unlogged").fix, format!("-- On the publisher: {fix}"));
    assert_eq!(of_kind(&diff(&pair), "unsupported_leaf").fix, fix);
    assert_eq!(of_kind(&findings(&pair.publisher, "diagnose()"), "unsupported_leaf").fix, fix);
}
