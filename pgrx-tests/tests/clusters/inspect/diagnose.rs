//! `diagnose`, on both sides.

use partrep_tests::{Cluster, ClusterBuilder, Mode, Pair, Variant, quote_literal, wait_for};

use super::{Finding, alarms, findings, meter, of_kind, run_fixes, stall};
use crate::fixtures::{METER, create_leaf_with_rows, following_meter, insert_rows};

/// Workers come and go, so the findings may take a moment to settle.
#[track_caller]
fn expect(server: &Cluster, expected: &[&str]) -> Vec<Finding> {
    wait_for(&format!("{expected:?}"), || {
        let found = findings(server, "diagnose()");
        if alarms(&found) == expected { Ok(found) } else { Err(format!("{found:#?}")) }
    })
}

#[test]
fn a_subscription_that_fails_is_disabled_or_cut_off() {
    let pair = meter(Mode::Root);
    pair.publisher.create_extension();
    expect(&pair.subscriber, &[]);
    of_kind(&expect(&pair.publisher, &[]), "capture_off");

    stall(&pair, &create_leaf_with_rows(1), "no partition of relation");
    run_fixes(&pair, &expect(&pair.subscriber, &["error missing_leaf meter_1", "error subscription_failing"]));
    pair.assert_trees_equal("meter");
    of_kind(&expect(&pair.subscriber, &[]), "past_errors");

    if pair.subscriber.major() >= 18 {
        pair.subscriber.run("DELETE FROM meter WHERE id = 100");
        pair.publisher.run("DELETE FROM meter WHERE id = 100");
        assert!(expect(&pair.subscriber, &["warning conflicts"])[0].consequence.contains("delete_missing: 1"));
        pair.subscriber.run("SELECT pg_stat_reset_subscription_stats(NULL)");
    }

    pair.disable();
    expect(&pair.publisher, &["warning slot_inactive"]);
    run_fixes(&pair, &expect(&pair.subscriber, &["warning subscription_disabled"]));
    expect(&pair.publisher, &[]);

    pair.publisher.stop();
    let found = findings(&pair.subscriber, "diagnose()");
    assert_eq!(of_kind(&found, "publisher_unreachable").severity, "error");
}

#[test]
fn a_copy_that_keeps_failing() {
    let pair = Pair::new(Variant::catalog(Mode::Root));
    pair.on_both(&(METER.to_owned() + &insert_rows(0)));
    pair.install();
    pair.publisher.run("CREATE PUBLICATION pub FOR TABLE meter");
    let conninfo = quote_literal(&pair.publisher.conninfo());
    pair.subscriber.run(&format!("CREATE SUBSCRIPTION sub CONNECTION {conninfo} PUBLICATION pub"));
    expect(&pair.subscriber, &["error copy_failing"]);
}

#[test]
fn full_pools_keep_a_table_waiting() {
    let pair = Pair::configured(
        Variant::catalog(Mode::Root),
        |it| it.set("max_replication_slots", "1").set("max_wal_senders", "1"),
        |it| {
            it.set("max_logical_replication_workers", "1")
                .set("max_worker_processes", "2")
                .set("max_replication_slots", "1")
        },
    );
    pair.on_both(METER);
    pair.install();
    pair.publisher.run(&(insert_rows(0) + "CREATE PUBLICATION pub FOR TABLE meter"));
    let conninfo = quote_literal(&pair.publisher.conninfo());
    pair.subscriber.run(&format!("CREATE SUBSCRIPTION sub CONNECTION {conninfo} PUBLICATION pub"));
    pair.subscriber.wait_for_log("out of logical replication worker slots");
    let mut expected =
        vec!["error worker_pool", "error worker_pool", "error origin_pool", "error slot_pool", "error sender_pool"];
    expected.retain(|it| !it.contains("origin") || pair.subscriber.major() < 18);
    let found = expect(&pair.subscriber, &expected);
    let state = pair.subscriber.value("SELECT state, detail FROM partrep.subscription_state()");
    assert!(state.starts_with("waiting|") && state.contains("max_logical_replication_workers"), "{state}");

    run_fixes(&pair, &found);
    pair.publisher.restart();
    pair.subscriber.restart();
    pair.assert_rows_equal("meter");
    expect(&pair.subscriber, &[]);
}

#[test]
fn a_slot_grows_and_is_lost() {
    let pair = meter(Mode::Root);
    pair.publisher.create_extension();
    pair.disable();
    let set = |setting: &str| {
        ["ALTER SYSTEM SET ".to_owned() + setting, "SELECT pg_reload_conf()".into()].map(|sql| pair.publisher.run(&sql))
    };
    let write_wal =
        || (0..4).for_each(|_| pair.publisher.run("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()"));
    set("max_wal_size = '32MB'");
    write_wal();
    expect(&pair.publisher, &["warning slot_retains_wal", "warning slot_inactive"]);
    set("max_slot_wal_keep_size = '16MB'");
    wait_for("a lost slot", || {
        pair.publisher.run("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal(); CHECKPOINT");
        Some(())
            .filter(|()| pair.publisher.count("pg_replication_slots WHERE wal_status = 'lost'") == 1)
            .ok_or(String::new())
    });
    expect(&pair.subscriber, &["error slot_lost", "warning subscription_disabled"]);
    run_fixes(&pair, &expect(&pair.publisher, &["error slot_lost"]));
    expect(&pair.publisher, &[]);
    expect(&pair.subscriber, &["error slot_lost", "warning subscription_disabled"]);
}

#[test]
fn following_needs_a_preload_and_whole_capture() {
    let pair = following_meter(Variant::polling(Mode::Root));
    pair.publisher.create_extension();
    pair.publisher.run("SELECT partrep.publish()");
    run_fixes(&pair, &expect(&pair.subscriber, &["warning not_preloaded"]));
    pair.subscriber.restart();
    expect(&pair.subscriber, &[]);
    expect(&pair.publisher, &[]);

    for damage in ["ALTER EVENT TRIGGER partrep_send_changes DISABLE", "ALTER TABLE meter_0 DISABLE TRIGGER ALL"] {
        pair.publisher.run(damage);
        let kind = if damage.contains("meter_0") {
            "warning capture_incomplete meter_0"
        } else {
            "warning capture_incomplete"
        };
        let found = expect(&pair.publisher, &[kind]);
        pair.publisher.run(&found[0].fix);
        expect(&pair.publisher, &[]);
    }
}

#[test]
fn a_publisher_that_is_set_up_wrong() {
    let server = ClusterBuilder::new("publisher").set("wal_level", "replica").start();
    server.create_extension();
    expect(&server, &[]);
    server.run(&(METER.to_owned() + "CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root)"));
    server.expect_error("55000", "SELECT pg_create_logical_replication_slot('s', 'pgoutput')");
    server.run(&expect(&server, &["error wal_level"])[0].fix);
    server.restart();
    if server.count("pg_settings WHERE name = 'output_plugin_libraries'") == 1 {
        server.run("SET output_plugin_libraries = test_decoding");
        assert!(server.error("SELECT pg_create_logical_replication_slot('s', 'pgoutput')").mentions("may not be used"));
        assert!(expect(&server, &["error plugin_not_allowed"])[0].fix.ends_with("'test_decoding', 'pgoutput'"));
        server.run("RESET output_plugin_libraries");
    }

    server.run("CREATE TABLE state (id int PRIMARY KEY); ALTER EXTENSION plpgsql ADD TABLE state");
    expect(&server, &["warning extension_table_published state"]);
    server.run("ALTER EXTENSION plpgsql DROP TABLE state");

    let reader = server.new_session();
    reader.run("BEGIN; SELECT FROM meter");
    server.run("SET lock_timeout = '100ms'");
    server.error("ALTER TABLE meter DETACH PARTITION meter_0 CONCURRENTLY");
    reader.run("COMMIT");
    server.run(&expect(&server, &["error detach_pending meter_0"])[0].fix);
    expect(&server, &[]);
}

#[test]
fn a_tree_runs_out_of_days() {
    let server = ClusterBuilder::new("publisher").start();
    server.create_extension();
    let add_day = |day: u32| {
        server.run(&format!(
            "CREATE TABLE visit_{day} PARTITION OF visit FOR VALUES FROM (now() + '{day} days') TO (now() + '{day} days 23:00')"
        ));
    };
    server.run(
        "CREATE TABLE visit (at timestamptz) PARTITION BY RANGE (at);
         CREATE TABLE archive (at date) PARTITION BY RANGE (at); CREATE TABLE open (at date) PARTITION BY RANGE (at);
         CREATE TABLE archive_0 PARTITION OF archive FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
         CREATE TABLE open_0 PARTITION OF open FOR VALUES FROM (current_date) TO ('infinity')",
    );
    add_day(0);
    server.expect_error("23514", "INSERT INTO visit VALUES (now() + '1 day')");
    expect(&server, &["warning leaves_running_out visit"]);
    (1..4).for_each(add_day);
    expect(&server, &[]);
}

#[test]
fn pg_partman_maintains_a_followed_tree() {
    // Only 15 has pg_partman here.
    let pair = Pair::configured(Variant::catalog(Mode::Root), |it| it.major(15), |it| it.major(15).preload());
    pair.on_both(
        "CREATE TABLE event (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at);
         CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
         SELECT partman.create_parent('public.event', 'at', 'native', 'daily')",
    );
    pair.subscribe("TABLE event");
    pair.follow();
    run_fixes(&pair, &expect(&pair.subscriber, &["warning partman_on_subscriber event"]));
    expect(&pair.subscriber, &[]);
}
