//! Doubts: what raises one, what may be written for it, and what clears it.

use partrep_tests::{ClusterBuilder, Mode, Pair, Source, Variant, each_mode, each_source, each_variant};

use crate::fixtures::{
    METER, assert_fix_makes_equal, assert_fixes_make_equal, attach_filled, create_leaf, following_meter, insert_rows,
    wait_for_complaint,
};
use crate::inside_apply::{pair_with, streaming_option};

const DOUBTS: &str = "SELECT relation, cause, state FROM partrep.doubts ORDER BY 1";

fn with_rows(variant: Variant) -> Pair {
    let schema = format!("{METER} {} CREATE TABLE plain (id int PRIMARY KEY)", create_leaf(1));
    let pair = pair_with(variant, &schema, "TABLE meter, plain", streaming_option());
    pair.publisher.run(&format!("{} {} INSERT INTO plain VALUES (1), (2)", insert_rows(0), insert_rows(1)));
    pair.assert_recovered("meter");
    pair
}

/// Returns with `meter_0` left to a person.
fn miss_a_row(pair: &Pair) -> String {
    pair.subscriber.run("DELETE FROM meter WHERE id = 1");
    pair.publisher.run("UPDATE meter SET reading = 'new' WHERE id = 1");
    wait_for_complaint(pair, "Table public.meter_0 lacks 1 row").fix
}

each_mode!(a_row_that_apply_does_not_find_is_left_to_a_person);
fn a_row_that_apply_does_not_find_is_left_to_a_person(mode: Mode) {
    let pair = with_rows(Variant::stream(mode));
    let fix = miss_a_row(&pair);
    assert_eq!(pair.subscriber.rows(DOUBTS), ["meter_0|apply found no row to update or delete|needs attention"]);
    assert_eq!(pair.subscriber.count("meter_0"), 9);
    assert!(!pair.subscriber.log().contains("DEBUG"));
    pair.subscriber.run(&fix);
    pair.assert_in_step("meter");
}

#[test]
fn a_plain_table_is_doubted_too_and_the_log_level_is_the_users() {
    let pair = with_rows(Variant::catalog(Mode::Root));
    for level in ["debug1", "fatal"] {
        pair.subscriber.run(&format!("ALTER SYSTEM SET log_min_messages = {level}"));
        pair.subscriber.run("SELECT pg_reload_conf()");
        pair.wait_for_next_check();
        // Each table is doubted only once in a few seconds.
        let (table, logged) = (if level == "debug1" { "plain" } else { "meter_0" }, pair.subscriber.log().len());
        pair.subscriber.run(&format!("DELETE FROM {table}"));
        pair.publisher.run(&format!("DELETE FROM {table} WHERE id = 1"));
        pair.subscriber
            .wait_until(&format!("EXISTS (SELECT FROM partrep.doubts WHERE relation = '{table}'::regclass)"));
        let log = pair.subscriber.log().split_off(logged);
        assert_eq!(log.contains("did not find row") || log.contains("delete_missing"), level == "debug1");
    }
    pair.subscriber.run(&wait_for_complaint(&pair, "lacks").fix);
}

#[test]
fn a_row_that_both_sides_have_deleted_settles_by_itself() {
    let pair = with_rows(Variant::stream(Mode::Root));
    pair.subscriber.run("DELETE FROM meter WHERE id = 1");
    pair.publisher.run("DELETE FROM meter WHERE id = 1");
    pair.subscriber.wait_until("EXISTS (SELECT FROM partrep.stored_state WHERE kind = 'comparing pause')");
    pair.subscriber.wait_for_rows(DOUBTS, &[]);
    pair.assert_in_step("meter");
}

each_mode!(a_skipped_transaction_is_left_to_a_person);
fn a_skipped_transaction_is_left_to_a_person(mode: Mode) {
    let pair = with_rows(Variant::stream(mode));
    pair.subscriber.run("INSERT INTO plain VALUES (3)");
    pair.publisher.run("INSERT INTO plain VALUES (3); DELETE FROM meter WHERE id = 101");
    pair.subscriber.wait_until("error_lsn IS NOT NULL FROM partrep.status");
    let lsn = pair.subscriber.value("SELECT error_lsn FROM partrep.status");
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub SKIP (lsn = '{lsn}')"));
    pair.subscriber.wait_for_rows(DOUBTS, &["meter_1|a transaction was skipped|needs attention"]);
    pair.subscriber.run(&wait_for_complaint(&pair, "has 1 row that the publisher lacks").fix);
    pair.assert_recovered("meter");
}

each_mode!(a_rewrite_undoes_no_local_edit);
fn a_rewrite_undoes_no_local_edit(mode: Mode) {
    let pair = with_rows(Variant::catalog(mode));
    pair.subscriber.run("UPDATE meter SET reading = 'mine' WHERE id = 1");
    pair.publisher.run("VACUUM FULL meter");
    pair.subscriber.wait_for_rows(DOUBTS, &["meter_0|the publisher rewrote or truncated it|needs attention"]);
    assert_eq!(pair.subscriber.count("meter WHERE reading = 'mine'"), 1);
}

#[test]
fn only_accept_takes_a_difference_as_it_is_and_only_until_a_resync() {
    let pair = with_rows(Variant::stream(Mode::Root));
    miss_a_row(&pair);
    let read = "SELECT relation, since, state, fix FROM partrep.doubts";
    let doubt = pair.subscriber.rows(read).concat();
    pair.subscriber.run("SELECT partrep.unfollow('sub')");
    pair.subscriber.run("SELECT partrep.follow('sub')");
    pair.subscriber.crash();
    pair.subscriber.start();
    pair.subscriber.wait_for_rows(read, &[&doubt]);
    wait_for_complaint(&pair, "public.meter_0");

    pair.subscriber.run("CREATE TABLE own ()");
    pair.subscriber.expect_error("22023", "SELECT partrep.accept('sub', 'own')");
    pair.subscriber.run("SELECT partrep.accept('sub', 'meter')");
    pair.publisher.run("UPDATE meter SET reading = 'newer' WHERE id = 1");
    pair.wait_caught_up();
    pair.assert_healthy();
    assert_eq!((pair.subscriber.count("partrep.doubts"), pair.subscriber.count("meter_0")), (0, 9));

    pair.subscriber.run("SELECT partrep.resync('sub', 'meter_0')");
    pair.disable();
    pair.enable();
    miss_a_row(&pair);
}

#[test]
fn a_truncation_between_unfollow_and_follow_is_noticed() {
    let pair = with_rows(Variant::stream(Mode::Root));
    pair.subscriber.run("SELECT partrep.unfollow('sub')");
    pair.publisher.run("TRUNCATE meter_1");
    pair.wait_caught_up();
    pair.follow();
    pair.subscriber.run(&wait_for_complaint(&pair, "meter_1 has 10 rows").fix);
    pair.assert_recovered("meter");
}

#[test]
fn a_pending_fill_outlasts_unfollow() {
    let pair = following_meter(Variant::stream(Mode::Root));
    pair.assert_healthy();
    // The fill's slot waits for this transaction.
    let open = pair.publisher.new_session();
    open.run("BEGIN; SELECT pg_current_xact_id()");
    pair.publisher.run(&attach_filled(1, 5));
    pair.subscriber.wait_for_rows(DOUBTS, &["meter_1|it may have rows that were never sent|filling"]);
    pair.subscriber.run("SELECT partrep.unfollow('sub')");
    pair.subscriber
        .run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'pg_partrep filler'");
    assert_eq!(pair.subscriber.count("partrep.doubts WHERE fix ~ 'resync'"), 1);
    open.run("COMMIT");
    pair.follow();
    pair.assert_recovered("meter");
}

each_variant!(a_row_for_the_default_arrives_though_a_leaf_had_its_range_until_just_before);
fn a_row_for_the_default_arrives_though_a_leaf_had_its_range_until_just_before(variant: Variant) {
    let pair =
        Pair::following(variant, &format!("{METER} CREATE TABLE rest PARTITION OF meter DEFAULT"), "TABLE meter");
    pair.assert_healthy();
    // It delays the detach, also on the stream.
    let reader = pair.subscriber.new_session();
    reader.run("BEGIN; TABLE meter");
    pair.publisher.run("DROP TABLE meter_0; INSERT INTO meter VALUES (5)");
    match variant.mode {
        Mode::Root => pair.wait_caught_up(),
        Mode::Leaf => pair.wait_for_stall(),
    }
    reader.run("COMMIT");
    pair.assert_recovered("meter");
}

each_mode!(rows_that_were_written_outside_the_publication_arrive);
fn rows_that_were_written_outside_the_publication_arrive(mode: Mode) {
    let pair = with_rows(Variant::stream(mode));
    pair.publisher.run(
        "ALTER PUBLICATION pub DROP TABLE meter, plain; INSERT INTO meter VALUES (50); INSERT INTO plain VALUES (3);
                        ALTER PUBLICATION pub ADD TABLE meter, plain",
    );
    pair.assert_rows_equal("plain");
    pair.assert_in_step("meter");
}

#[test]
fn a_plain_table_that_is_made_anew_is_set_aside_with_its_rows() {
    let pair = with_rows(Variant::catalog(Mode::Root));
    pair.subscriber.run("SELECT partrep.follow('sub', on_remove => 'detach')");
    pair.publisher
        .run("DROP TABLE plain; CREATE TABLE plain (id int PRIMARY KEY); ALTER PUBLICATION pub ADD TABLE plain");
    pair.assert_rows_equal("plain");
    assert_eq!(pair.subscriber.count("plain_old"), 2);
    pair.assert_healthy();
}

#[test]
fn a_restored_backup_without_apply_removes_no_leaf() {
    let pair = with_rows(Variant::catalog(Mode::Root));
    let backup = ClusterBuilder::new("backup").preload().set("max_logical_replication_workers", "0");
    let backup = backup.standby_of(&pair.subscriber).start();
    backup.run("SELECT pg_promote()");
    pair.publisher.run("DROP TABLE meter_0");
    pair.assert_recovered("meter");
    backup.wait_until("pending > 0 FROM partrep.status");
    // The slot has passed any point that the backup's worker could be waiting for.
    pair.wait_caught_up();
    let later = backup.value("SELECT now() + '2s'");
    backup.wait_until(&format!("last_checked > '{later}' FROM partrep.status"));
    assert_eq!(backup.count("meter"), 20);
}

#[test]
fn a_difference_from_before_follow_is_found() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), &format!("{METER} {}", create_leaf(1)), "TABLE meter");
    pair.publisher.run(&format!("DROP TABLE meter_1; {}", attach_filled(1, 5)));
    pair.follow();
    assert_fix_makes_equal(&pair, "meter_1 lacks 5 rows", "meter");
}

each_mode!(what_the_catalogs_show_of_either_side_is_compared);
fn what_the_catalogs_show_of_either_side_is_compared(mode: Mode) {
    let pair = with_rows(Variant::stream(mode));
    let unsent = |actions: &str, statement: &str| {
        format!(
            "ALTER PUBLICATION pub SET (publish = '{actions}'); {statement};
                 ALTER PUBLICATION pub SET (publish = 'insert, update, delete, truncate')"
        )
    };
    let (there, here) = (&pair.publisher, &pair.subscriber);
    for (server, statement, table) in [
        (here, "TRUNCATE meter_1", "meter"),
        (here, "TRUNCATE plain", "plain"),
        (here, "ALTER TABLE meter DROP reading, ADD reading text", "meter"),
        (there, &unsent("insert", "DELETE FROM meter WHERE id = 2"), "meter"),
    ] {
        eprintln!("{statement}");
        server.run(statement);
        assert_fix_makes_equal(&pair, table, table);
    }
    there.run("ALTER TABLE meter ALTER reading TYPE text USING id; ALTER TABLE plain ALTER id TYPE int USING -id");
    pair.assert_rows_equal("plain");
    pair.assert_recovered("meter");
    there.run("ALTER TABLE meter_0 SET UNLOGGED; INSERT INTO meter VALUES (77); ALTER TABLE meter_0 SET LOGGED");
    pair.assert_recovered("meter");
}

#[test]
fn a_slot_that_was_moved_while_the_subscription_was_disabled_is_noticed() {
    let pair = with_rows(Variant::stream(Mode::Root));
    pair.disable();
    pair.wait_for_next_check();
    pair.publisher.run("INSERT INTO plain VALUES (3)");
    pair.publisher.run("SELECT pg_replication_slot_advance('sub', pg_current_wal_flush_lsn())");
    pair.enable();
    assert_fix_makes_equal(&pair, "plain lacks 1 row", "plain");
}

#[test]
fn an_adopted_leaf_and_a_label_that_is_renamed_here_are_compared() {
    let schema = format!("{METER} CREATE TYPE mood AS ENUM ('a', 'b'); ALTER TABLE meter ADD mood mood DEFAULT 'a'");
    let pair = Pair::following(Variant::stream(Mode::Root), &schema, "TABLE meter");
    pair.assert_healthy();
    pair.subscriber.run(&format!("{} INSERT INTO meter VALUES (150)", create_leaf(1)));
    pair.publisher.run(&(create_leaf(1) + &insert_rows(1)));
    assert_fix_makes_equal(&pair, "meter_1 has 1 row", "meter");
    pair.subscriber.run("ALTER TYPE mood RENAME VALUE 'a' TO 'z'");
    pair.wait_for_status("a complaint", |status| !status.healthy);
    assert_fixes_make_equal(&pair, "meter");
}

#[test]
fn a_difference_that_has_gone_again_needs_no_person() {
    let pair = with_rows(Variant::stream(Mode::Root));
    pair.publisher.run("ALTER PUBLICATION pub SET TABLE meter WHERE (id > 0), plain");
    wait_for_complaint(&pair, "meter_0 has 1 row");
    pair.publisher.run("ALTER PUBLICATION pub SET TABLE meter, plain");
    pair.assert_recovered("meter");
}

#[test]
fn the_fill_of_a_new_columns_values_keeps_an_archives_rows() {
    partrep_tests::allow_differences();
    let pair = with_rows(Variant::stream(Mode::Root));
    pair.subscriber.run("SELECT partrep.follow('sub', on_remove => 'keep')");
    pair.publisher.run("DROP TABLE meter_1; ALTER TABLE meter ADD number serial");
    pair.subscriber.wait_for_rows("SELECT count(*), count(number) FROM meter", &["20|10"]);
}

#[test]
fn a_truncation_that_sent_no_event_is_noticed() {
    let pair = with_rows(Variant::stream(Mode::Root));
    pair.publisher.run("ALTER TABLE meter_1 DISABLE TRIGGER ALL; TRUNCATE meter_1; ALTER TABLE meter_1 ENABLE ALWAYS TRIGGER partrep_truncate");
    assert_fix_makes_equal(&pair, "meter_1 has 10 rows", "meter");
}

each_source!(a_leaf_that_is_detached_before_its_tree_is_truncated_keeps_its_rows);
fn a_leaf_that_is_detached_before_its_tree_is_truncated_keeps_its_rows(source: Source) {
    let pair = with_rows(Variant { mode: Mode::Root, source });
    pair.publisher.run("ALTER TABLE meter DETACH PARTITION meter_1; TRUNCATE meter; INSERT INTO meter VALUES (1)");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_1"), 10);
    pair.publisher.run("TRUNCATE meter; ALTER TABLE meter DETACH PARTITION meter_0");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_0"), 0);
}

#[test]
fn the_rows_of_a_leaf_that_came_and_went_are_noticed_in_a_default_of_our_own() {
    let pair = with_rows(Variant::catalog(Mode::Root));
    pair.subscriber.run("CREATE TABLE rest PARTITION OF meter DEFAULT");
    pair.publisher.run(&format!("{} {} DROP TABLE meter_2", create_leaf(2), insert_rows(2)));
    assert_fix_makes_equal(&pair, "has 10 rows", "meter");
}

#[test]
fn verify_every_finds_what_nothing_else_shows() {
    let pair = with_rows(Variant::stream(Mode::Root));
    pair.subscriber.expect_error("22023", "SELECT partrep.follow('sub', verify_every => '-1s')");
    assert_eq!(pair.subscriber.count("partrep.status WHERE last_verified IS NULL"), 1);
    let now = pair.subscriber.value("SELECT now()");
    pair.subscriber.run("SELECT partrep.follow('sub', verify_every => '10 ms')");
    pair.subscriber.wait_until(&format!("last_verified > '{now}' FROM partrep.status"));
    pair.subscriber.run("SELECT partrep.follow('sub'); UPDATE meter SET reading = 'mine' WHERE id = 101");
    pair.subscriber.wait_for_rows(DOUBTS, &["meter_1|verify_every has come round|needs attention"]);
    pair.subscriber.run("SELECT partrep.follow('sub', verify_every => '0')");
    assert_fix_makes_equal(&pair, "meter_1", "meter");
}

#[test]
fn a_doubt_waits_for_the_pause_after_the_last_comparison() {
    let pair = with_rows(Variant::stream(Mode::Root));
    // A comparison that takes longer than what is allowed without a pause.
    let holder = pair.publisher.new_session();
    holder.run("BEGIN; LOCK plain");
    pair.subscriber.run("VACUUM FULL plain");
    pair.publisher.wait_until("count(*) > 0 FROM pg_locks WHERE NOT granted");
    holder.run("SELECT pg_sleep(5); COMMIT");
    pair.subscriber.wait_for_rows(DOUBTS, &[]);

    pair.subscriber.run("VACUUM FULL plain");
    pair.wait_for_state("verifying");
    pair.wait_for_next_check();
    assert_eq!(
        pair.subscriber.rows(DOUBTS),
        ["plain|it was rewritten or truncated here, or has lost a partition|verifying"]
    );
    // A fill does not wait.
    pair.publisher.run(&attach_filled(2, 5));
    pair.assert_trees_equal("meter");
}

each_mode!(a_leaf_that_was_removed_between_unfollow_and_follow_is_noticed);
fn a_leaf_that_was_removed_between_unfollow_and_follow_is_noticed(mode: Mode) {
    let pair = with_rows(Variant::stream(mode));
    pair.subscriber.run("SELECT partrep.unfollow('sub')");
    pair.publisher.run("DROP TABLE meter_1");
    pair.follow();
    assert_fix_makes_equal(&pair, "meter_1", "meter");
    assert_eq!(pair.subscriber.count("meter_1"), 10);
}

#[test]
fn a_leaf_that_receives_its_rows_outside_its_tree_needs_attention() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Leaf), METER, "TABLE meter");
    pair.subscriber.run("ALTER TABLE meter DETACH PARTITION meter_0");
    pair.publisher.run(&insert_rows(0));
    pair.follow();
    assert_fix_makes_equal(&pair, "meter_0", "meter");
}

#[test]
fn a_type_that_rounds_needs_attention_until_it_is_widened_or_accepted() {
    let pair = Pair::new(Variant::catalog(Mode::Root));
    for (server, scale) in [(&pair.publisher, 2), (&pair.subscriber, 1)] {
        server.run(&format!(
            "CREATE TABLE a (id int PRIMARY KEY, n numeric(5, {scale})); CREATE TABLE b (LIKE a INCLUDING ALL)"
        ));
    }
    pair.subscribe("TABLE a, b");
    pair.follow();
    pair.publisher.run("INSERT INTO a VALUES (1, 1.25), (2, 1.20)");
    pair.subscriber.run("SELECT partrep.accept('sub', 'b')");
    pair.wait_caught_up();
    let verified = pair.subscriber.value("SELECT concat_ws('|', equal, detail) FROM partrep.verify('sub', 'a')");
    assert_eq!(verified, "f|A narrower type here rounds the values of 1 row: see partrep.diff().");
    pair.subscriber.run(&wait_for_complaint(&pair, "Column n of public.a").fix);
    assert_fix_makes_equal(&pair, "other values", "a");
}

#[test]
fn with_two_phase_postgresql_is_given_no_table_to_copy() {
    let pair = pair_with(Variant::catalog(Mode::Leaf), METER, "TABLE meter", "two_phase = true");
    pair.subscriber.wait_until("subtwophasestate = 'e' FROM pg_subscription");
    pair.subscriber.run("SELECT partrep.unfollow('sub'); CREATE TABLE own ()");
    pair.subscriber.expect_error("55000", "SELECT partrep.register('sub', 'own')");
    pair.publisher.run(&attach_filled(1, 5));
    pair.steps("partrep.sync('sub')");
    pair.subscriber.run(&pair.subscriber.value("SELECT fix FROM partrep.doubts"));
    pair.assert_trees_equal("meter");
}

#[test]
fn a_difference_follows_a_leaf_that_changes_while_its_tree_is_compared() {
    for (change, left) in
        [("ALTER TABLE meter_0 RENAME TO renamed", &["meter_1", "renamed"][..]), ("DROP TABLE meter_0", &["meter_1"])]
    {
        let pair = with_rows(Variant::stream(Mode::Root));
        pair.subscriber.run("UPDATE meter SET reading = 'mine' WHERE id IN (1, 101)");
        let writer = pair.subscriber.new_session();
        writer.run("BEGIN; LOCK meter_1 IN ROW EXCLUSIVE MODE");
        pair.subscriber.run("SELECT partrep.follow('sub', verify_every => '1 hour')");
        pair.subscriber
            .wait_until("EXISTS (SELECT FROM pg_locks WHERE relation = 'meter_1'::regclass AND NOT granted)");
        pair.publisher.run(change);
        pair.subscriber.wait_until("to_regclass('meter_0') IS NULL");
        writer.run("COMMIT");
        pair.subscriber.wait_for_rows(
            "SELECT coalesce(relation::text, fix) FROM partrep.doubts WHERE state = 'needs attention' ORDER BY 1",
            left,
        );
        assert_fixes_make_equal(&pair, "meter");
    }
}
