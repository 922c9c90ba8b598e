//! When transactions share a commit, and which tables take the slow path.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use partrep_tests::{Mode, Pair, Variant, each_mode, major_among};

use super::{GATE, drain, follow_fast, one_by_one, wait_for_slow_path};
use crate::fixtures::{METER, create_leaf};

fn fast_meter(mode: Mode, subscriber_settings: &[(&str, &str)]) -> Pair {
    let pair = Pair::configured(Variant::catalog(mode), |it| it.preload(), |it| it.set_all(subscriber_settings));
    pair.on_both(&format!("{METER} {} {GATE}", String::from_iter((1..30).map(create_leaf))));
    pair.subscribe("TABLE meter, gate");
    follow_fast(&pair);
    pair
}

/// How many local transactions apply needs for a backlog of 500.
fn local_transactions(pair: &Pair) -> i64 {
    pair.publisher.run("DELETE FROM meter");
    drain(pair, &one_by_one(1, 500, "INSERT INTO meter VALUES (i)"));
    pair.assert_rows_equal("meter");
    pair.subscriber.number("SELECT count(DISTINCT xmin::text) FROM meter")
}

each_mode!(a_backlog_is_merged_unless_that_would_show);
fn a_backlog_is_merged_unless_that_would_show(mode: Mode) {
    let pair = fast_meter(mode, &[]);
    assert!(local_transactions(&pair) < 250);
    for (change, undo) in [
        ("CREATE PUBLICATION onward FOR TABLE meter_2", "DROP PUBLICATION onward"),
        (
            "ALTER SUBSCRIPTION sub SET (disable_on_error = true)",
            "ALTER SUBSCRIPTION sub SET (disable_on_error = false)",
        ),
        ("SELECT partrep.follow('sub', fast_apply => false)", "SELECT partrep.follow('sub', fast_apply => true)"),
    ] {
        pair.subscriber.run(change);
        assert_eq!(local_transactions(&pair), 500, "{change}");
        pair.subscriber.run(undo);
    }
}

#[test]
fn with_commit_timestamps_nothing_is_merged_and_other_origins_are_reported() {
    partrep_tests::allow_differences();
    let pair = fast_meter(Mode::Root, &[("track_commit_timestamp", "on")]);
    assert_eq!(local_transactions(&pair), 500);
    pair.subscriber.run("UPDATE meter SET reading = 'own' WHERE id % 100 = 50");
    pair.publisher.run("UPDATE meter SET reading = 'new'");
    pair.assert_rows_equal("meter");
    if pair.subscriber.major() == major_among(18..) {
        pair.subscriber.wait_for_rows("SELECT confl_update_origin_differs FROM pg_stat_subscription_stats", &["5"]);
    }
}

#[test]
fn a_reader_never_sees_part_of_a_transaction() {
    let pair = fast_meter(Mode::Root, &[]);
    let (reader, is_done) = (pair.subscriber.new_session(), AtomicBool::new(false));
    let transfer = "INSERT INTO meter VALUES (i, '1'), (i + 1500, '-1'); DELETE FROM meter WHERE id IN (i - 9, i - 9 + 1500) AND i > 9";
    thread::scope(|scope| {
        let is_done = &is_done;
        scope.spawn(move || {
            while !is_done.load(Ordering::Relaxed) {
                assert_eq!(reader.number("SELECT coalesce(sum(reading::int), 0) FROM meter"), 0);
            }
        });
        let _end = scopeguard::guard((), |()| is_done.store(true, Ordering::Relaxed));
        drain(&pair, &one_by_one(1, 1400, transfer));
    });
    pair.assert_rows_equal("meter");
}

#[test]
fn subscription_state_gives_the_counts_and_the_cause_of_a_slow_path() {
    let pair = fast_meter(Mode::Leaf, &[]);
    pair.subscriber.run(
        "CREATE FUNCTION counted() RETURNS bool LANGUAGE sql RETURN (SELECT count(*) >= 0 FROM public.gate);
         ALTER TABLE gate ADD CHECK (counted()); ALTER TABLE meter_1 ADD UNIQUE (reading) DEFERRABLE",
    );
    pair.publisher.run(
        "INSERT INTO meter SELECT n, n FROM generate_series(0, 199) n; UPDATE meter SET reading = 'u' WHERE id < 7",
    );
    pair.publisher.run("DELETE FROM meter WHERE id < 3");
    pair.subscriber.run("BEGIN; INSERT INTO meter VALUES (2999); UPDATE meter SET id = id WHERE id = 50; DELETE FROM meter WHERE id = 2999; COMMIT");
    wait_for_slow_path(&pair, "meter_1", "deferrable");
    partrep_tests::wait_for("the function to be noticed", || {
        pair.publisher.run("INSERT INTO gate VALUES (1), (2)");
        let sql = "partrep.subscription_state('sub') WHERE relation = 'gate'::regclass AND slow_path ~ 'function'";
        (pair.subscriber.count(sql) == 1).then_some(()).ok_or(String::new())
    });
    let sql = "SELECT inserts, updates, deletes, slow_path FROM partrep.subscription_state('sub') WHERE relation = 'meter_0'::regclass";
    pair.subscriber.wait_for_rows(sql, &["100|7|3|"]);
}

#[test]
fn more_indexes_than_the_lock_table_holds_are_written_in_one_transaction() {
    let pair = fast_meter(Mode::Root, &[("max_locks_per_transaction", "10"), ("max_connections", "10")]);
    (0..60).for_each(|n| pair.subscriber.run(&format!("CREATE INDEX by_{n} ON meter ((id + {n}))")));
    pair.publisher.run("INSERT INTO meter SELECT n * 100 % 2999 FROM generate_series(1, 300) n");
    pair.wait_caught_up();
    (0..60).for_each(|n| pair.subscriber.run(&format!("DROP INDEX by_{n}")));
    pair.assert_rows_equal("meter");
    assert!(pair.apply_errors() == 0 && !pair.subscriber.log().contains("Fast apply has met an error"));
}

#[test]
fn a_function_behind_a_domain_or_an_operator_sees_each_earlier_row() {
    let pair = fast_meter(Mode::Leaf, &[]);
    pair.subscriber.run(
        "CREATE FUNCTION counted(int, int) RETURNS int LANGUAGE plpgsql
         AS 'BEGIN RETURN (SELECT count(*) FROM public.meter) + (SELECT count(*) FROM public.gate); END';
         CREATE DOMAIN earlier AS int DEFAULT counted(0, 0); ALTER TABLE meter ADD earlier earlier;
         CREATE OPERATOR ### (FUNCTION = counted, LEFTARG = int, RIGHTARG = int); ALTER TABLE gate ADD earlier int DEFAULT 0 ### 0",
    );
    pair.disable();
    pair.enable();
    pair.publisher
        .run("INSERT INTO meter SELECT generate_series(1, 9); INSERT INTO gate SELECT generate_series(10, 19)");
    pair.subscriber.wait_for_rows("SELECT count(*) FROM meter WHERE earlier = id - 1", &["9"]);
    pair.subscriber.wait_for_rows("SELECT count(*) FROM gate WHERE earlier = at - 1", &["10"]);
}

#[test]
fn a_query_in_a_default_sees_each_earlier_row() {
    let pair = fast_meter(Mode::Root, &[]);
    pair.subscriber.run("ALTER TABLE meter ADD earlier tsquery DEFAULT ts_rewrite('n', $$SELECT 'n'::tsquery, count(*)::text::tsquery FROM public.meter$$)");
    pair.disable();
    pair.enable();
    pair.publisher.run("INSERT INTO meter SELECT generate_series(1, 9)");
    pair.subscriber.wait_for_rows("SELECT count(*) FROM meter WHERE earlier = (id - 1)::text::tsquery", &["9"]);
}

#[test]
fn a_new_slot_of_another_plugin_ends_merging() {
    let pair = fast_meter(Mode::Root, &[("wal_level", "logical")]);
    assert!(local_transactions(&pair) < 250);
    pair.subscriber.run("SELECT pg_create_logical_replication_slot('onward', 'pg_partrep')");
    partrep_tests::wait_for("500 transactions", || match local_transactions(&pair) {
        500 => Ok(()),
        count => Err(count.to_string()),
    });
}

#[test]
fn the_locks_of_merged_transactions_cause_no_deadlock() {
    let pair = fast_meter(Mode::Root, &[]);
    pair.publisher.run("INSERT INTO meter SELECT generate_series(1, 20)");
    pair.assert_rows_equal("meter");
    pair.disable();
    pair.publisher.run(&one_by_one(1, 20, "UPDATE meter SET reading = 'new' WHERE id = i"));
    let application = pair.subscriber.new_session();
    application.run("BEGIN; UPDATE meter SET id = id WHERE id = 10");
    pair.enable();
    pair.subscriber.wait_until("count(reading) = 9 FROM meter");
    application.run("UPDATE meter SET id = id WHERE id = 9; COMMIT");
    pair.assert_rows_equal("meter");
    assert_eq!(pair.apply_errors(), 0);
}
