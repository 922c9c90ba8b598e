//! A growing tree that keeps only its recent leaves.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, quote_literal};

use crate::fixtures::follow_with;
use crate::inside_apply::streaming_option;

/// The publisher has a row for each of 0, 10, 20 and 30 days ago. No test depends on a row near a cutoff.
fn prepared(variant: Variant, published_type: &str) -> Pair {
    let settings = [("max_prepared_transactions", "10"), ("logical_decoding_work_mem", "64kB")];
    let pair = Pair::configured(variant, |it| it.set_all(&settings), |it| it.set_all(&settings));
    pair.publisher.run(&format!(
        "CREATE TABLE t (k {published_type}, n int, body text, PRIMARY KEY (k, n)); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT current_date - n, n, repeat('x', 9000) FROM generate_series(0, 30, 10) n"
    ));
    pair.subscriber.run("CREATE TABLE t (k timestamp, n int, body text, PRIMARY KEY (k, n)) PARTITION BY RANGE (k)");
    pair.install();
    pair.subscriber.run("SELECT partrep.configure('t', leaf_interval => '1 day')");
    pair
}

fn subscribe(pair: &Pair) {
    pair.publisher.run("CREATE PUBLICATION pub FOR TABLE t WITH (publish_via_partition_root)");
    let conninfo = quote_literal(&pair.publisher.conninfo());
    pair.subscriber.run(&format!("CALL partrep.subscribe('sub', {conninfo}, 'pub')"));
}

fn retain(pair: &Pair, interval: &str) {
    pair.subscriber.run(&format!("SELECT partrep.configure('t', retention => '{interval}')"));
}

/// The subscriber has the rows of these numbers, and no comparison finds a difference.
#[track_caller]
fn assert_holds(pair: &Pair, numbers: &str) {
    pair.subscriber.wait_for_rows("SELECT string_agg(n::text, ' ' ORDER BY n) FROM t", &[numbers]);
    pair.assert_healthy();
    assert_eq!(pair.subscriber.count("partrep.verify('sub') WHERE missing + extra + different > 0"), 0);
    assert_eq!(pair.apply_errors(), 0);
}

/// The harness would take the expired rows for a difference under `ok`.
fn end(pair: &Pair) {
    retain(pair, "-");
    pair.assert_rows_equal("t");
    pair.assert_healthy();
}

fn count_leaves(pair: &Pair, condition: &str) -> i64 {
    pair.subscriber.count(&format!("pg_class WHERE relkind = 'r' AND relname ~ '^t_p' AND {condition}"))
}

each_source!(old_leaves_are_detached_and_late_changes_to_them_are_left_out);
fn old_leaves_are_detached_and_late_changes_to_them_are_left_out(source: Source) {
    let pair = prepared(Variant { source, ..Variant::catalog(Mode::Root) }, "timestamp");
    subscribe(&pair);
    assert_holds(&pair, "0 10 20 30");
    retain(&pair, " 15 Days ");
    assert_holds(&pair, "0 10");
    pair.publisher.run(
        "INSERT INTO t VALUES (current_date - 40, 40), ('-infinity', 99), (current_date, 1);
         UPDATE t SET body = 'late' WHERE n = 20; DELETE FROM t WHERE n = 40",
    );
    assert_holds(&pair, "0 1 10");
    pair.publisher.run("UPDATE t SET k = current_date - 50 WHERE n = 10; UPDATE t SET k = current_date WHERE n = 20");
    assert_holds(&pair, "0 1 20");
    assert_eq!([count_leaves(&pair, "relispartition"), count_leaves(&pair, "NOT relispartition")], [2, 2]);
    assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'fill'"), 0);
    // This update does not send the long value.
    pair.publisher.run("UPDATE t SET k = current_date WHERE n = 30");
    assert_holds(&pair, "0 1 20 30");
    retain(&pair, "60 days");
    assert_holds(&pair, "0 1 10 20 30");
    end(&pair);
}

#[test]
fn subscribe_loads_only_what_is_kept_and_mirror_drops_what_expires() {
    let pair = prepared(Variant::catalog(Mode::Root), "timestamp");
    retain(&pair, "25 days");
    subscribe(&pair);
    assert_eq!(count_leaves(&pair, "true"), 3);
    follow_with(&pair, "keep");
    retain(&pair, "5 days");
    assert_holds(&pair, "0 10 20");
    follow_with(&pair, "mirror");
    assert_holds(&pair, "0");
    assert_eq!(count_leaves(&pair, "true"), 1);
    end(&pair);
}

#[test]
fn a_difference_among_the_kept_rows_is_found_whatever_the_publishers_type() {
    let pair = prepared(Variant::catalog(Mode::Root), "timestamp(3)");
    retain(&pair, "15 days");
    subscribe(&pair);
    assert_holds(&pair, "0 10");
    pair.subscriber.run("CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (current_date - 99, 99)");
    pair.subscriber.run("DELETE FROM t WHERE n = 10");
    assert_eq!(pair.subscriber.value("SELECT sum(missing), sum(extra) FROM partrep.verify('sub')"), "1|0");
    pair.subscriber.run("SELECT partrep.resync('sub', 't'); DELETE FROM rest");
    assert_holds(&pair, "0 10");
    end(&pair);
}

#[test]
fn a_running_transaction_loses_nothing_when_the_retention_grows() {
    for two_phase in [false, true] {
        let pair = prepared(Variant::catalog(Mode::Root), "timestamp");
        pair.publisher.run("DELETE FROM t");
        pair.subscribe_with("TABLE t", &format!("two_phase = {two_phase}, {}", streaming_option()));
        follow_with(&pair, "mirror");
        pair.publisher.run("INSERT INTO t VALUES (current_date - 30, 0)");
        pair.assert_rows_equal("t");
        retain(&pair, "15 days");
        pair.subscriber.wait_until("count(*) = 0 FROM t");
        pair.publisher.run("DELETE FROM t");
        let writer = pair.publisher.new_session();
        writer.run("BEGIN; INSERT INTO t SELECT current_date - 20, generate_series(1, 5000)");
        pair.publisher.run("INSERT INTO t VALUES (current_date, 0)");
        pair.subscriber.wait_until("count(*) = 1 FROM t");
        retain(&pair, "-");
        writer.run("COMMIT");
        end(&pair);
    }
}

#[test]
fn a_prepared_transaction_gets_through_many_expired_leaves_and_leaves_none_behind() {
    let pair = prepared(Variant::catalog(Mode::Root), "timestamp");
    pair.publisher.run("DELETE FROM t");
    pair.subscribe_with("TABLE t", "two_phase = true");
    follow_with(&pair, "detach");
    pair.publisher
        .run("INSERT INTO t VALUES (current_date - 99, 0); DELETE FROM t; INSERT INTO t VALUES (current_date, 0)");
    pair.assert_rows_equal("t");
    retain(&pair, "15 days");
    pair.subscriber.wait_until("count(*) = 1 FROM pg_class WHERE relkind = 'r' AND relname ~ '^t_p'");
    pair.publisher.run("INSERT INTO t SELECT current_date - n, n FROM generate_series(20, 30) n");
    pair.publisher.run("BEGIN; UPDATE t SET body = 'late'; PREPARE TRANSACTION 'late'");
    pair.publisher.run("COMMIT PREPARED 'late'");
    pair.subscriber.wait_for_rows("SELECT body FROM t", &["late"]);
    pair.subscriber.wait_until("count(*) = 1 FROM pg_class WHERE relkind = 'r' AND relname ~ '^t_p'");
    assert_holds(&pair, "0");
    assert_eq!(pair.subscriber.count("partrep.cutover('sub', true) WHERE item = 'expired rows'"), 1);
    end(&pair);
}

#[test]
fn a_leaf_that_cannot_be_removed_is_reported_and_configure_refuses_what_does_not_fit() {
    let pair = prepared(Variant::catalog(Mode::Root), "timestamp");
    subscribe(&pair);
    pair.subscriber.run(
        "CREATE TABLE note (k timestamp, n int, FOREIGN KEY (k, n) REFERENCES t); INSERT INTO note SELECT k, n FROM t;
         CREATE TABLE bare (k date) PARTITION BY RANGE (k); CREATE TABLE ids (k int) PARTITION BY RANGE (k)",
    );
    retain(&pair, "15 days");
    pair.subscriber
        .wait_until("NOT healthy AND last_error ~ 'could not remove an expired.*foreign key' FROM partrep.status");
    pair.subscriber.run("DELETE FROM note");
    assert_holds(&pair, "0 10");
    for (arguments, cause) in [
        ("'t', retention => '30'", "between the leaf_interval"),
        ("'t', retention => 'a year'", "such as '1 year'"),
        ("'t', retention => '-1 year'", "between the leaf_interval"),
        ("'t', leaf_interval => '-'", "clear both"),
        ("'bare', retention => '1 year'", "Set both"),
        ("'ids', leaf_interval => '10', retention => '1 year'", "dates or timestamps"),
    ] {
        let error = pair.subscriber.error(&format!("SELECT partrep.configure({arguments})"));
        assert!(format!("{} {}", error.detail, error.hint).contains(cause), "{error:?}");
    }
    end(&pair);
}
