//! Following from inside the apply worker: every way in which a transaction can reach it.

use std::time::{Duration, Instant};

use partrep_tests::{Mode, Pair, Source, Variant, each_mode, each_variant, major_under_test, wait_within};

use crate::fixtures::{
    METER, bound, create_leaf, create_leaf_with_rows, follow_with, following_meter, insert_rows, subscribed_to_meter,
    wait_for_complaint,
};

/// More than `logical_decoding_work_mem`, so that the transaction is streamed.
const BULK: &str = "INSERT INTO bulk SELECT repeat('x', 100) FROM generate_series(1, 1500);";

pub fn streaming_option() -> &'static str {
    if major_under_test() >= 16 { "streaming = parallel" } else { "streaming = on" }
}

pub fn pair_with(variant: Variant, schema: &str, tables: &str, options: &str) -> Pair {
    let settings = [("max_prepared_transactions", "10"), ("logical_decoding_work_mem", "64kB")];
    let pair = Pair::configured(variant, |it| it.set_all(&settings), |it| it.set_all(&settings));
    pair.on_both(schema);
    pair.subscribe_with(tables, &format!("copy_data = false, {options}"));
    follow_with(&pair, "mirror");
    pair.assert_healthy();
    pair
}

fn meter_with(variant: Variant, options: &str) -> Pair {
    pair_with(variant, &format!("{METER} CREATE TABLE bulk (filler text)"), "TABLE meter, bulk", options)
}

#[track_caller]
fn assert_equal_with_no_error(pair: &Pair) {
    pair.assert_recovered("meter");
    assert_eq!(pair.apply_errors(), 0);
}

each_variant!(a_leaf_that_is_written_at_once_causes_no_error, needs_preload);
fn a_leaf_that_is_written_at_once_causes_no_error(variant: Variant) {
    let pair = meter_with(variant, "disable_on_error = true");
    // The worker cannot be the one who is in time.
    pair.subscriber.run("ALTER SYSTEM SET partrep.poll_interval = '10min'");
    pair.subscriber.run("SELECT pg_reload_conf()");
    (1..4).for_each(|leaf| pair.publisher.run(&create_leaf_with_rows(leaf)));
    pair.publisher.run(&format!("ALTER TABLE meter ADD extra int DEFAULT 7; {}", insert_rows(0)));
    pair.publisher.run(&format!(
        "CREATE TABLE level PARTITION OF meter {} PARTITION BY HASH (id);
         CREATE TABLE level_0 PARTITION OF level FOR VALUES WITH (MODULUS 1, REMAINDER 0); {}",
        bound(4),
        insert_rows(4)
    ));
    pair.assert_trees_equal("meter");
    assert_eq!(pair.apply_errors(), 0);
}

each_mode!(without_the_script_a_backlog_of_changes_causes_no_error);
fn without_the_script_a_backlog_of_changes_causes_no_error(mode: Mode) {
    let pair = meter_with(Variant::catalog(mode), "disable_on_error = true");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_recovered("meter");
    pair.disable();
    pair.publisher.run("ALTER TABLE meter_1 RENAME TO renamed; UPDATE meter SET reading = 'renamed'");
    // In one transaction, so that the worker cannot see the leaf.
    pair.publisher.run(&(create_leaf_with_rows(2) + "DROP TABLE meter_2"));
    pair.publisher.run(&create_leaf_with_rows(3));
    pair.enable();
    assert_equal_with_no_error(&pair);
    let orphans = if mode == Mode::Root { "meter_orphans" } else { "meter_2_orphans" };
    assert_eq!(pair.subscriber.count(orphans), 10);
}

#[test]
fn rows_that_came_under_a_passing_name_are_not_lost_to_a_namesake() {
    let pair = following_meter(Variant::catalog(Mode::Leaf));
    pair.subscriber.run("CREATE TABLE passing (LIKE meter)");
    pair.assert_healthy();
    pair.publisher.run(
        "ALTER TABLE meter_0 RENAME TO passing; INSERT INTO meter VALUES (1); ALTER TABLE passing RENAME TO meter_0",
    );
    pair.assert_recovered("meter");
}

each_variant!(a_leaf_that_was_unlogged_for_a_while_loses_no_row);
fn a_leaf_that_was_unlogged_for_a_while_loses_no_row(variant: Variant) {
    let pair = following_meter(variant);
    pair.assert_healthy();
    pair.publisher.run(&format!("ALTER TABLE meter_0 SET UNLOGGED; {} ALTER TABLE meter_0 SET LOGGED", insert_rows(0)));
    // The catalogs show only a new file, as after VACUUM FULL.
    if variant.source != Source::Stream {
        pair.subscriber.run(&wait_for_complaint(&pair, "lacks 10 rows").fix);
    }
    assert_equal_with_no_error(&pair);
}

#[test]
fn a_new_default_takes_its_queued_rows_before_a_new_sibling_claims_them() {
    let pair = following_meter(Variant::catalog(Mode::Leaf));
    pair.disable();
    pair.publisher.run("CREATE TABLE meter_default PARTITION OF meter DEFAULT; INSERT INTO meter VALUES (150)");
    pair.publisher.run(&format!("DELETE FROM meter; {}", create_leaf_with_rows(1)));
    pair.subscriber.wait_until("to_regclass('meter_1') IS NOT NULL");
    pair.enable();
    assert_equal_with_no_error(&pair);
}

#[test]
fn a_root_is_renamed_and_renamed_back_between_writes() {
    let pair = following_meter(Variant::stream(Mode::Root));
    for (id, from, to) in [(1, "meter", "métre"), (2, "métre", "meter")] {
        pair.publisher.run(&format!("ALTER TABLE {from} RENAME TO {to}"));
        pair.publisher.run(&format!("INSERT INTO {to} VALUES ({id})"));
    }
    assert_equal_with_no_error(&pair);
}

each_variant!(a_synchronous_commit_that_makes_a_leaf_returns, needs_preload);
fn a_synchronous_commit_that_makes_a_leaf_returns(variant: Variant) {
    let pair = meter_with(variant, "synchronous_commit = on");
    pair.publisher.run("ALTER SYSTEM SET synchronous_standby_names = 'sub'");
    pair.publisher.run("SELECT pg_reload_conf()");
    pair.publisher.wait_until("bool_or(sync_state = 'sync') FROM pg_stat_replication");
    pair.publisher.run("SET statement_timeout = '20s'");
    (1..3).for_each(|leaf| pair.publisher.run(&create_leaf_with_rows(leaf)));
    if variant.source == Source::Stream {
        pair.publisher.run(&format!("TRUNCATE meter_1; {}", insert_rows(1)));
    }
    assert_equal_with_no_error(&pair);
}

each_variant!(a_prepared_transaction_makes_its_leaf_or_leaves_none, needs_preload);
fn a_prepared_transaction_makes_its_leaf_or_leaves_none(variant: Variant) {
    let pair = meter_with(variant, "two_phase = true");
    for (leaf, end) in [(1, "COMMIT"), (2, "ROLLBACK"), (3, "COMMIT")] {
        pair.publisher.run(&format!("BEGIN; {} PREPARE TRANSACTION 'it'", create_leaf_with_rows(leaf)));
        pair.subscriber.wait_until("count(*) = 1 FROM pg_prepared_xacts");
        pair.publisher.run(&format!("{end} PREPARED 'it'"));
        pair.subscriber.wait_until("count(*) = 0 FROM pg_prepared_xacts");
    }
    assert_equal_with_no_error(&pair);
}

each_variant!(a_streamed_transaction_makes_its_leaf, needs_preload);
fn a_streamed_transaction_makes_its_leaf(variant: Variant) {
    let pair = meter_with(variant, streaming_option());
    pair.publisher.run(&format!("BEGIN; {} {BULK}", create_leaf_with_rows(1)));
    pair.publisher.new_session().wait_until("stream_count > 0 FROM pg_stat_replication_slots WHERE slot_name = 'sub'");
    pair.publisher.run("COMMIT");
    assert_equal_with_no_error(&pair);
}

each_mode!(a_streamed_savepoint_takes_its_events_with_it);
fn a_streamed_savepoint_takes_its_events_with_it(mode: Mode) {
    let pair = meter_with(Variant::stream(mode), streaming_option());
    pair.publisher.run(&(insert_rows(0) + &create_leaf_with_rows(1)));
    let watcher = pair.publisher.new_session();
    pair.publisher
        .run(&format!("BEGIN; {} SAVEPOINT s; DROP TABLE meter_1; TRUNCATE meter_0; {BULK}", create_leaf_with_rows(2)));
    watcher.run("SELECT pg_current_xact_id(), pg_logical_emit_message(true, 'flush', '')");
    let flushed = watcher.value("SELECT pg_current_wal_flush_lsn()");
    watcher.wait_until(&format!("bool_or(write_lsn >= '{flushed}') FROM pg_stat_replication"));
    pair.publisher.run(&format!("ROLLBACK TO s; TRUNCATE meter_2; {} COMMIT", insert_rows(2)));
    assert_equal_with_no_error(&pair);
    assert_eq!(pair.subscriber.count("meter"), 30);
}

each_mode!(events_outlast_a_refresh_and_work_in_binary);
fn events_outlast_a_refresh_and_work_in_binary(mode: Mode) {
    let pair = meter_with(Variant::stream(mode), "binary = true");
    pair.subscriber.run("ALTER SUBSCRIPTION sub REFRESH PUBLICATION");
    pair.publisher.run(&format!("{} TRUNCATE meter_1; {}", create_leaf_with_rows(1), insert_rows(1)));
    assert_equal_with_no_error(&pair);
    assert_eq!(pair.subscriber.rows("SELECT subpublications FROM pg_subscription"), ["{pub}"]);
}

#[test]
fn a_subscription_that_is_not_followed_is_not_touched() {
    let pair = subscribed_to_meter(Variant::stream(Mode::Root));
    pair.install();
    let asks_for_messages = || {
        pair.wait_caught_up();
        pair.publisher.value("SELECT query ~ 'messages' FROM pg_stat_activity WHERE application_name = 'sub'") == "t"
    };
    pair.subscriber.restart();
    assert!(!asks_for_messages());
    pair.follow();
    pair.publisher.wait_until("bool_or(query ~ 'messages') FROM pg_stat_activity WHERE application_name = 'sub'");
    pair.subscriber.run("SELECT partrep.unfollow('sub'); DROP EXTENSION pg_partrep");
    pair.publisher.run(&insert_rows(0));
    pair.assert_rows_equal("meter");
    assert!(!asks_for_messages() && pair.apply_errors() == 0);
}

each_mode!(nothing_is_lost_while_apply_runs_without_us);
fn nothing_is_lost_while_apply_runs_without_us(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    pair.publisher.run(&insert_rows(0));
    pair.assert_in_step("meter");
    let restart_with = |libraries: &str| {
        pair.subscriber.run(&format!("ALTER SYSTEM SET shared_preload_libraries = {libraries}"));
        pair.subscriber.restart();
    };
    restart_with("plpgsql");
    pair.subscriber.run(&create_leaf(1));
    pair.publisher.run(&(create_leaf_with_rows(1) + "TRUNCATE meter_0"));
    pair.wait_caught_up();
    pair.disable();
    // Neither a later event nor a later row may hide what was missed.
    pair.publisher.run("ALTER TABLE meter_0 RENAME TO first; INSERT INTO meter VALUES (150)");
    pair.enable();
    pair.disable();
    restart_with("pg_partrep");
    pair.enable();
    if mode == Mode::Root {
        let fix = pair.wait_for_state("needs attention").fix;
        pair.subscriber.run(&fix);
    }
    pair.assert_recovered("meter");
}

#[test]
fn an_old_snapshot_undoes_nothing() {
    let pair = meter_with(Variant::stream(Mode::Root), "binary = false");
    pair.publisher.run(&insert_rows(0));
    let old = pair.publisher.new_session();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    pair.publisher.run(&format!(
        "ALTER TABLE meter_0 RENAME TO first; ALTER TABLE meter ADD z int; {}",
        create_leaf_with_rows(1)
    ));
    old.run(&format!("TRUNCATE first, meter_1; {} COMMIT", create_leaf_with_rows(2)));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'rename'"), 1);
}

each_variant!(a_read_only_default_does_not_stop_our_steps, needs_preload);
fn a_read_only_default_does_not_stop_our_steps(variant: Variant) {
    let pair = following_meter(variant);
    pair.subscriber.run("ALTER DATABASE postgres SET default_transaction_read_only = on");
    pair.subscriber.restart();
    pair.publisher.run(&create_leaf_with_rows(1));
    assert_equal_with_no_error(&pair);
    pair.publisher.run("ALTER TABLE meter DETACH PARTITION meter_1");
    assert_equal_with_no_error(&pair);
}

#[test]
fn apply_holds_up_no_reader_while_it_waits_for_another() {
    let tree = |name| {
        format!(
            "CREATE TABLE {name} (id int) PARTITION BY LIST (id); CREATE TABLE {name}_d PARTITION OF {name} DEFAULT;"
        )
    };
    let pair =
        pair_with(Variant::stream(Mode::Root), &(tree("t") + &tree("u")), "TABLE t, u", "disable_on_error = true");
    let report = pair.subscriber.new_session();
    report.run("BEGIN; TABLE u");
    pair.publisher.run(
        "CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE u_1 PARTITION OF u FOR VALUES IN (1);
         INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)",
    );
    for reader in [&report, &pair.subscriber.new_session()] {
        pair.subscriber.wait_until(
            "EXISTS (SELECT FROM pg_locks WHERE relation IN ('u'::regclass, 'u_d'::regclass) AND NOT granted)",
        );
        reader.run("SET lock_timeout = '5s'; TABLE t");
    }
    report.run("COMMIT");
    ["t", "u"].into_iter().for_each(|root| pair.assert_in_step(root));
}

#[test]
fn a_stock_truncation_after_our_step_deadlocks_no_reader() {
    let pair = meter_with(Variant::stream(Mode::Leaf), "disable_on_error = true");
    let report = pair.subscriber.new_session();
    report.run("BEGIN; TABLE bulk");
    pair.publisher.run("DROP TABLE meter_0; TRUNCATE bulk");
    pair.subscriber.wait_until("EXISTS (SELECT FROM pg_locks WHERE relation = 'bulk'::regclass AND NOT granted)");
    report.run("TABLE meter; COMMIT");
    pair.assert_in_step("meter");
}

#[test]
fn a_busy_reader_does_not_make_apply_restart_for_ever_after_a_stock_truncation() {
    let pair = meter_with(Variant::stream(Mode::Leaf), "disable_on_error = true");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    let reader = pair.subscriber.new_session();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let read = "LOCK ONLY meter, meter_1 IN ACCESS SHARE MODE; SELECT pg_sleep(0.05); TABLE meter_0";
            let start = Instant::now();
            while reader.try_query(read).is_ok() {
                assert!(start.elapsed() < Duration::from_secs(30), "apply has not got past the reader");
            }
        });
        pair.publisher.run("TRUNCATE meter_0; ALTER TABLE meter_1 RENAME TO renamed");
    });
    pair.assert_in_step("meter");
}

#[test]
fn a_transaction_that_is_prepared_after_a_restart_over_locks_keeps_out_no_other() {
    let pair = meter_with(Variant::stream(Mode::Leaf), "two_phase = true");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    let report = pair.subscriber.new_session();
    report.run("BEGIN; TABLE meter_1");
    pair.publisher
        .run("BEGIN; ALTER TABLE meter_0 RENAME TO a; ALTER TABLE meter_1 RENAME TO b; PREPARE TRANSACTION 'it'");
    pair.subscriber.wait_until("EXISTS (SELECT FROM pg_locks WHERE relation = 'meter_1'::regclass AND NOT granted)");
    report.run("TABLE meter_0; COMMIT");
    pair.subscriber.wait_for_log("apply will restart");
    pair.subscriber.wait_until("count(*) = 1 FROM pg_prepared_xacts");
    pair.publisher
        .run(&format!("CREATE TABLE meter_2 (LIKE meter); ALTER TABLE meter ATTACH PARTITION meter_2 {}", bound(2)));
    pair.publisher.run("COMMIT PREPARED 'it'");
    pair.assert_in_step("meter");
}

#[test]
fn a_reader_between_apply_and_its_prepared_transaction_is_canceled() {
    let pair = meter_with(Variant::stream(Mode::Root), "two_phase = true");
    let report = pair.subscriber.new_session();
    report.run("BEGIN; TABLE bulk");
    pair.publisher.run("BEGIN; ALTER TABLE meter_0 RENAME TO a; PREPARE TRANSACTION 'it'");
    pair.publisher.new_session().run("TRUNCATE bulk");
    pair.publisher.run("COMMIT PREPARED 'it'");
    pair.subscriber.wait_until("count(*) = 1 FROM pg_prepared_xacts");
    report.expect_error("57014", "TABLE meter_0");
    pair.subscriber.wait_for_log("due to a deadlock");
    pair.assert_in_step("meter");
}

each_mode!(without_the_script_a_prepared_transaction_hides_no_leaf_from_the_next);
fn without_the_script_a_prepared_transaction_hides_no_leaf_from_the_next(mode: Mode) {
    let pair = meter_with(Variant::catalog(mode), "two_phase = true");
    pair.subscriber.run("ALTER SYSTEM SET partrep.poll_interval = '1s'");
    pair.subscriber.run("SELECT pg_reload_conf()");
    pair.wait_for_next_check();
    pair.publisher.run(&create_leaf(1));
    pair.publisher.run("BEGIN; INSERT INTO meter VALUES (150); PREPARE TRANSACTION 'it'");
    pair.publisher.run(&insert_rows(1));
    pair.publisher.run("COMMIT PREPARED 'it'");
    assert_equal_with_no_error(&pair);
}

#[test]
fn a_record_that_the_publisher_has_flushed_in_part_is_no_lag() {
    let pair = following_meter(Variant::stream(Mode::Root));
    // Otherwise its snapshot flushes the log every 15 seconds.
    pair.publisher.run("ALTER SYSTEM SET bgwriter_delay = '10s'");
    pair.publisher.run("SELECT pg_reload_conf()");
    let writer = pair.publisher.new_session();
    writer.run("BEGIN");
    let end = writer.value("SELECT pg_logical_emit_message(true, 'other', repeat('x', 100000))");
    let is_sent = format!("SELECT bool_or(sent_lsn >= '{end}') FROM pg_stat_replication");
    wait_within(Duration::from_secs(10), "the rest of the record", || {
        (pair.publisher.value(&is_sent) == "t").then_some(()).ok_or_else(String::new)
    });
    pair.assert_healthy();
}

each_mode!(apply_never_waits_for_its_own_prepared_transaction);
fn apply_never_waits_for_its_own_prepared_transaction(mode: Mode) {
    reattach_beside_a_writer(mode, "two_phase = true", "PREPARE TRANSACTION 'writer'", "COMMIT PREPARED 'writer'");
}

#[test]
fn apply_never_waits_for_its_own_parallel_worker() {
    reattach_beside_a_writer(Mode::Root, streaming_option(), BULK, "COMMIT");
}

/// The writer's transaction reaches the subscriber with `pause`, and ends only after the leaf has come back.
fn reattach_beside_a_writer(mode: Mode, options: &str, pause: &str, end: &str) {
    let pair = meter_with(Variant::stream(mode), options);
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    let (reader, detacher, writer) =
        (pair.publisher.new_session(), pair.publisher.new_session(), pair.publisher.new_session());
    reader.run("BEGIN; TABLE meter");
    std::thread::scope(|scope| {
        scope.spawn(move || detacher.run("ALTER TABLE meter DETACH PARTITION meter_1 CONCURRENTLY"));
        pair.publisher.wait_until("EXISTS (SELECT FROM pg_locks WHERE locktype = 'virtualxid' AND NOT granted)");
        writer.run(&format!("BEGIN; {} {pause}", insert_rows(0)));
        reader.run("COMMIT");
    });
    pair.publisher.run(&format!("ALTER TABLE meter ATTACH PARTITION meter_1 {}", bound(1)));
    pair.publisher.run("UPDATE meter_1 SET reading = 'back'");
    pair.wait_caught_up();
    writer.run(end);
    pair.assert_in_step("meter");
}

/// Two trees that apply knows by name, and `options` for their subscription.
fn twin_trees(options: &str) -> Pair {
    let tree = |name| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE {name}_all PARTITION OF {name} DEFAULT;"
        )
    };
    let schema = tree("t") + &tree("w") + "CREATE TABLE bulk (filler text)";
    pair_with(Variant::stream(Mode::Root), &schema, "TABLE t, w, bulk", options)
}

const SWAP: &str = "ALTER TABLE t RENAME TO é; ALTER TABLE w RENAME TO t; ALTER TABLE é RENAME TO w;";

/// Writes to both trees, of which the first always gets odd ids. They must have reached the right ones by themselves.
#[track_caller]
fn assert_names_lead_right(pair: &Pair, id: u32) {
    let first = pair.publisher.value("SELECT pg_partition_root('t_all')");
    let second = pair.publisher.value("SELECT pg_partition_root('w_all')");
    pair.publisher.run(&format!("INSERT INTO {first} VALUES ({id}1); INSERT INTO {second} VALUES ({id}2)"));
    pair.wait_caught_up();
    assert_eq!(["t_all", "w_all"].map(|leaf| pair.oracle().same_rows(leaf)), [Ok(()), Ok(())]);
    assert_eq!(pair.apply_errors(), 0);
}

#[test]
fn roots_swap_their_names_in_streamed_transactions() {
    let pair = twin_trees(streaming_option());
    let (write, open) = ("INSERT INTO t VALUES (1); DELETE FROM t WHERE id = 1;", pair.publisher.new_session());
    for (id, transaction) in (1..).zip([
        format!("{write} {BULK} {SWAP} INSERT INTO w VALUES (3); {BULK} INSERT INTO w VALUES (5); COMMIT"),
        format!("{BULK} {SWAP} COMMIT"),
        format!("{write} {BULK} {SWAP} {BULK} ROLLBACK"),
        format!("{write} SAVEPOINT s; {BULK} {SWAP} {BULK} ROLLBACK TO s; INSERT INTO t VALUES (7); COMMIT"),
        format!("{write} {BULK} ALTER TABLE t RENAME TO x; INSERT INTO x VALUES (9); COMMIT"),
    ]) {
        assert_names_lead_right(&pair, id * 10);
        let (body, end) = transaction.rsplit_once(' ').unwrap();
        open.run(&format!("BEGIN; {body}"));
        // So that its blocks are sent before its end is known.
        pair.publisher.run("INSERT INTO bulk VALUES ('flush')");
        pair.wait_caught_up();
        open.run(end);
        assert_names_lead_right(&pair, id * 10 + 1);
    }
}

#[test]
fn roots_swap_their_names_in_prepared_transactions() {
    let pair = twin_trees("two_phase = true");
    for (id, end) in (1..).zip(["ROLLBACK", "ROLLBACK", "COMMIT"]) {
        pair.publisher.run(&format!("BEGIN; {SWAP} INSERT INTO w VALUES ({id}01); PREPARE TRANSACTION 'it'"));
        pair.subscriber.wait_until("EXISTS (SELECT FROM pg_prepared_xacts)");
        pair.publisher.run(&format!("{end} PREPARED 'it'"));
        assert_names_lead_right(&pair, id);
    }
}
