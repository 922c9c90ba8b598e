//! The background worker's life.

use partrep_tests::{Mode, Pair, Variant, each_variant};

use crate::fixtures::{METER, create_leaf_with_rows, following_meter};

const NO_WORKER: &str = "NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'pg_partrep worker')";

each_variant!(comes_back_after_a_crash_when_preloaded);
fn comes_back_after_a_crash_when_preloaded(variant: Variant) {
    let pair = Pair::configured(variant, |publisher| publisher, |subscriber| subscriber.preload());
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.follow();
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");

    pair.subscriber.crash();
    pair.publisher.run(&create_leaf_with_rows(2));
    pair.subscriber.start();
    pair.assert_in_step("meter");
    assert_eq!(
        pair.subscriber.rows("SELECT relation FROM partrep.history WHERE action = 'create' ORDER BY 1"),
        ["public.meter_1", "public.meter_2"]
    );
}

#[test]
fn without_preloading_follow_warns_and_a_restart_shows_in_status() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    let notices = pair.subscriber.take_notices();
    assert!(notices.iter().any(|notice| notice.mentions("shared_preload_libraries")), "{notices:#?}");
    pair.assert_healthy();

    pair.subscriber.restart();
    let status = pair.wait_for_state("no worker");
    assert!(!status.healthy && status.fix.contains("follow"), "{status:?}");

    pair.follow();
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
}

#[test]
fn follow_points_to_sync_when_no_worker_slot_is_free() {
    let pair = Pair::configured(
        Variant::catalog(Mode::Root),
        |publisher| publisher,
        // Just enough for PostgreSQL's own launcher and apply worker.
        |subscriber| subscriber.set("max_worker_processes", "2"),
    );
    pair.on_both(METER);
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.install();

    let error = pair.subscriber.try_query("SELECT partrep.follow('sub')").err();
    let messages: Vec<_> = pair.subscriber.take_notices().into_iter().chain(error.map(|error| *error)).collect();
    assert!(
        messages.iter().any(|message| message.mentions("max_worker_processes") && message.mentions("sync")),
        "{messages:#?}"
    );
    assert_eq!(pair.subscriber.count("partrep.status WHERE healthy"), 0);
}

#[test]
fn ends_after_the_last_unfollow() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    pair.worker_pid();
    pair.subscriber.run("SELECT partrep.unfollow('sub')");
    pair.subscriber.wait_until(NO_WORKER);
}

#[test]
fn a_dropped_subscription_is_no_longer_reported_healthy() {
    let pair = following_meter(Variant::stream(Mode::Leaf));
    pair.assert_healthy();
    pair.subscriber.run("DROP SUBSCRIPTION sub");
    pair.subscriber.wait_until("NOT EXISTS (SELECT FROM partrep.status WHERE healthy)");
    assert_eq!(pair.publisher.count("pg_replication_slots"), 0);
}

#[test]
fn outwaits_a_lock_on_the_parent() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    let worker = pair.worker_pid();
    let holder = pair.subscriber.new_session();
    holder.run("BEGIN; LOCK TABLE ONLY meter IN SHARE UPDATE EXCLUSIVE MODE");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.wait_for_status("a state other than ok", |status| status.state != "ok");
    pair.wait_for_stall();
    assert_eq!(pair.subscriber.count("meter"), 0, "readers go on meanwhile");

    holder.run("COMMIT");
    pair.assert_in_step("meter");
    assert_eq!(pair.worker_pid(), worker);
}
