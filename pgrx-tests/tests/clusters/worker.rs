//! The background worker's life.

use partrep_tests::{Cluster, ClusterBuilder, Mode, Pair, Session, Source, Variant, each_variant, wait_for};

use crate::fixtures::{METER, attach_filled, create_leaf_with_rows, following_meter};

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
    let pair = following_meter(Variant::polling(Mode::Root));
    let notices = pair.subscriber.take_notices();
    assert!(notices.iter().any(|notice| notice.mentions("shared_preload_libraries")), "{notices:#?}");
    pair.assert_healthy();
    assert!(pair.status().fix.starts_with("-- Add pg_partrep to shared_preload_libraries"));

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
        Variant::polling(Mode::Root),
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
    let pair = following_meter(Variant::polling(Mode::Root));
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

#[test]
fn four_subscriptions_in_four_databases_share_the_default_pools() {
    let publisher = Cluster::new("publisher");
    publisher.run(&format!("{METER} CREATE PUBLICATION pub FOR TABLE meter WITH (publish_via_partition_root)"));
    publisher.run("INSERT INTO meter VALUES (1)");
    let defaults = [("max_worker_processes", "8"), ("max_logical_replication_workers", "4")];
    let subscriber = ClusterBuilder::new("subscriber").set_all(&defaults).preload().start();
    let is_ready = "bool_and(srsubstate = 'r') FROM pg_subscription_rel";
    // A table sync needs the fourth of PostgreSQL's workers, so the first subscription makes way for the last.
    let subscribe = |number: usize| {
        subscriber.run(&format!("CREATE DATABASE db{number}"));
        let session = subscriber.new_session_as("postgres", &format!("db{number}"));
        session.run(&format!("{METER} CREATE EXTENSION pg_partrep"));
        session.run(&format!("CREATE SUBSCRIPTION sub{number} CONNECTION '{}' PUBLICATION pub", publisher.conninfo()));
        session.run(&format!("SELECT partrep.follow('sub{number}')"));
        session.wait_until(is_ready);
        session
    };
    let mut sessions = Vec::from([0, 1, 2].map(subscribe));
    sessions[0].run("ALTER SUBSCRIPTION sub0 DISABLE");
    sessions.push(subscribe(3));
    sessions[0].run("ALTER SUBSCRIPTION sub0 ENABLE");
    let all_have = |rows: u32, sessions: &[Session]| {
        let condition = format!("(SELECT count(*) FROM meter) = {rows} AND state = 'ok' FROM partrep.status");
        sessions.iter().for_each(|session| session.wait_until(&condition));
    };
    all_have(1, &sessions);

    subscriber.restart();
    let sessions = [0, 1, 2, 3].map(|number| subscriber.new_session_as("postgres", &format!("db{number}")));
    // These need a filler and a worker, beside four apply workers.
    publisher.run(&attach_filled(1, 10));
    all_have(11, &sessions);
    publisher.run("ALTER TABLE meter DETACH PARTITION meter_0");
    all_have(10, &sessions);
    sessions[2].run("DELETE FROM meter");
    sessions[2].run("SELECT partrep.resync('sub2', 'meter')");
    all_have(10, &sessions);
    let log = subscriber.log();
    assert!(!log.rsplit("starting PostgreSQL").next().unwrap().contains("out of background worker slots"));
}

/// The first comparison would need a third slot.
const NO_COMPARISON: &str = "SELECT partrep.accept('sub', 'meter')";

#[test]
fn a_follow_that_found_no_slot_is_tried_again() {
    // PostgreSQL's launcher, three for the subscription, our launcher, and one more.
    let pair = Pair::configured(Variant::catalog(Mode::Root), |it| it, |it| it.set("max_worker_processes", "6"));
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.subscriber.run(
        "CREATE SUBSCRIPTION other CONNECTION 'dbname=none' PUBLICATION pub WITH (connect = false, slot_name = NONE)",
    );
    pair.follow();
    assert!(pair.wait_for_state("no worker").last_error.contains("slot"));
    pair.subscriber.run(NO_COMPARISON);
    pair.subscriber.run("DROP SUBSCRIPTION other");
    pair.assert_healthy();
}

#[test]
fn the_launcher_gives_up_its_slot_to_replication_and_comes_back() {
    let pair = Pair::configured(Variant::catalog(Mode::Root), |it| it, |it| it.set("max_worker_processes", "6"));
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    pair.follow();
    pair.subscriber.run(NO_COMPARISON);
    pair.assert_healthy();
    let create = "CONNECTION 'dbname=none' PUBLICATION pub WITH (connect = false, slot_name = NONE)";
    pair.subscriber.run(&format!("CREATE SUBSCRIPTION a {create}; CREATE SUBSCRIPTION b {create}"));
    pair.subscriber.wait_until("NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type ^@ 'pg_partrep')");
    pair.wait_for_state("no worker");
    pair.subscriber.run("DROP SUBSCRIPTION a; DROP SUBSCRIPTION b");
    // Apply looks when the publisher has something to say.
    wait_for("a worker", || {
        pair.publisher.run("SELECT pg_logical_emit_message(true, 'other', '')");
        pair.status().healthy.then_some(()).ok_or_else(String::new)
    });
}

#[test]
fn follow_and_alter_subscription_can_share_a_transaction() {
    let pair = Pair::subscribed(Variant::stream(Mode::Root), METER, "TABLE meter");
    pair.install();
    let watcher = pair.subscriber.new_session();
    let first = watcher.value("SELECT pid FROM pg_stat_subscription");
    pair.subscriber.run("BEGIN; SELECT partrep.follow('sub')");
    watcher.wait_until(&format!("pid <> {first} FROM pg_stat_subscription"));
    pair.subscriber.run("ALTER SUBSCRIPTION sub SET (disable_on_error = true); COMMIT");
    pair.wait_for_source(Source::Stream);
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
}
