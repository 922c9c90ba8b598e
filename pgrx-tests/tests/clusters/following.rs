//! `follow()`, `unfollow()`, and the views `status` and `history`.

use partrep_tests::{Mode, Source, Variant, each_mode, each_source, each_variant};

use crate::fixtures::{
    create_leaf, create_leaf_with_rows, following_meter, insert_rows, registered_tables, subscribed_to_meter,
};

each_mode!(follow_takes_its_first_steps_itself);
fn follow_takes_its_first_steps_itself(mode: Mode) {
    let pair = subscribed_to_meter(Variant::catalog(mode));
    pair.publisher.run(&create_leaf(1));
    let steps = pair.follow();
    assert!(
        steps.iter().any(|step| step.action == "create" && step.relation == "public.meter_1" && step.state == "done"),
        "{steps:#?}"
    );
    pair.assert_in_step("meter");
}

each_source!(follow_is_safe_to_repeat);
fn follow_is_safe_to_repeat(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Leaf, source });
    let worker = pair.worker_pid();
    pair.follow();
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("partrep.status"), 1);
    assert_eq!(pair.worker_pid(), worker);
}

#[test]
fn the_source_option_is_kept_until_changed() {
    let pair = subscribed_to_meter(Variant::stream(Mode::Root));
    pair.install();
    pair.steps("partrep.follow('sub', on_remove => ' Keep ', source => ' CATALOG ')");
    pair.steps("partrep.follow('sub')");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_recovered("meter");
    pair.wait_for_next_check();
    assert_eq!(pair.status().source, "catalog");
    assert_eq!(pair.subscriber.value("SELECT subpublications FROM pg_subscription"), "{pub}");

    pair.steps("partrep.follow('sub', source => 'auto')");
    pair.wait_for_source(Source::Stream);
}

each_variant!(unfollow_leaves_the_subscription_as_it_was);
fn unfollow_leaves_the_subscription_as_it_was(variant: Variant) {
    let pair = subscribed_to_meter(variant);
    let definition = || (pair.subscriber.rows("TABLE pg_subscription"), registered_tables(&pair));
    let before = definition();
    pair.follow();
    pair.assert_healthy();

    pair.subscriber.run("SELECT partrep.unfollow('sub')");
    assert_eq!(definition(), before);
    assert_eq!(pair.subscriber.count("partrep.status"), 0);
    pair.publisher.run(&insert_rows(0));
    pair.assert_rows_equal("meter");

    pair.publisher.run(&create_leaf_with_rows(1));
    pair.wait_for_stall();
    assert!(!pair.subscriber.has_table("meter_1"));

    pair.follow();
    pair.assert_recovered("meter");
}

#[test]
fn a_rolled_back_follow_follows_nothing() {
    let pair = subscribed_to_meter(Variant::catalog(Mode::Root));
    pair.install();
    pair.subscriber.run("BEGIN; SELECT partrep.follow('sub'); ROLLBACK");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.wait_for_stall();
    assert_eq!(pair.subscriber.count("partrep.status"), 0);
    assert!(!pair.subscriber.has_table("meter_1"));
}

#[test]
fn the_extension_cannot_be_dropped_from_under_the_stream() {
    let pair = following_meter(Variant::stream(Mode::Root));
    let refusal = pair.subscriber.error("DROP EXTENSION pg_partrep");
    assert!(refusal.mentions("unfollow"), "{refusal:#?}");

    pair.subscriber.run("SELECT partrep.unfollow('sub')");
    pair.subscriber.run("DROP EXTENSION pg_partrep");
    pair.publisher.run(&insert_rows(0));
    pair.assert_rows_equal("meter");
}

each_source!(status_of_a_healthy_subscription);
fn status_of_a_healthy_subscription(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Root, source });
    pair.subscriber.run("SET default_transaction_read_only = on");
    pair.subscriber.wait_for_rows(
        "SELECT subscription, source, state, healthy, pending, stalled_since IS NULL,
                lag_bytes >= 0, retained_wal_bytes >= 0, last_checked > now() - interval '10 s',
                last_error IS NULL, fix IS NULL
         FROM partrep.status",
        &[&format!("sub|{}|ok|t|0|t|t|t|t|t|t", source.name())],
    );
}

#[test]
fn status_reports_a_stall_that_has_nothing_to_do_with_partitions() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    pair.subscriber.run("INSERT INTO meter VALUES (1, 'local')");
    pair.publisher.run(&insert_rows(0));
    assert!(!pair.wait_for_state("stalled").healthy);
    pair.subscriber.wait_until("stalled_since IS NOT NULL AND lag_bytes > 0 FROM partrep.status");

    pair.subscriber.run("DELETE FROM meter");
    pair.assert_recovered("meter");
}

each_variant!(history_records_each_leaf_once);
fn history_records_each_leaf_once(variant: Variant) {
    let pair = following_meter(variant);
    let start = pair.subscriber.value("SELECT clock_timestamp()");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(
        pair.subscriber.rows(&format!(
            "SELECT subscription, relation, source, statement LIKE '%CREATE TABLE%meter_1%',
                    at BETWEEN '{start}'::timestamptz - interval '1 s' AND now()
             FROM partrep.history WHERE action = 'create'"
        )),
        [format!("sub|public.meter_1|{}|t|t", variant.source.name())]
    );
}
