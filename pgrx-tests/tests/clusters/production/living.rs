//! Dump and restore, `pg_upgrade`, dropping things, and several databases at once.

use partrep_tests::{
    Cluster, ClusterBuilder, Mode, Pair, Source, Variant, each_mode, each_source, from_environment, major_under_test,
    quote_literal,
};

use crate::fixtures::{
    METER, assert_fix_makes_equal, create_leaf_with_rows, follow_with, following_meter, insert_rows, wait_for_complaint,
};

fn dump_and_restore(from: &Cluster, to: &Cluster) {
    let dump = from.scratch_dir().join("dump");
    let dump = dump.to_str().expect("a plain path");
    from.run_program("pg_dump", &["--format=directory", "--jobs=2", "--file", dump, "postgres"]);
    to.run_program("pg_restore", &["--jobs=2", "--exit-on-error", "--dbname=postgres", dump]);
}

each_mode!(a_restored_publisher_publishes_again_when_asked);
fn a_restored_publisher_publishes_again_when_asked(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    pair.publisher.run(&create_leaf_with_rows(1));
    let restored = Pair::new(pair.variant);
    dump_and_restore(&pair.publisher, &restored.publisher);
    assert_eq!(restored.publisher.count("pg_publication_tables WHERE schemaname = 'partrep'"), 0);

    restored.publisher.run("DROP PUBLICATION pub; SELECT partrep.publish()");
    restored.subscriber.run(METER);
    restored.subscriber.run("CREATE TABLE meter_1 PARTITION OF meter FOR VALUES FROM (100) TO (200)");
    restored.subscribe("TABLE meter");
    restored.follow();
    restored.publisher.run(&(create_leaf_with_rows(2) + "TRUNCATE meter_1"));
    restored.assert_in_step("meter");
}

each_mode!(a_restored_subscriber_catches_up_once_followed);
fn a_restored_subscriber_catches_up_once_followed(mode: Mode) {
    let pair = following_meter(Variant::stream(mode));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    wait_until_confirmed(&pair);
    pair.disable();
    let restored = ClusterBuilder::new("restored").preload().start();
    restored.create_extension();
    restored.run("DROP EXTENSION pg_partrep; DROP SCHEMA partrep");
    dump_and_restore(&pair.subscriber, &restored);
    let pair = pair.with_subscriber(restored);
    assert_eq!(pair.subscriber.count("partrep.status"), 0);

    pair.publisher.run(&(insert_rows(0) + &create_leaf_with_rows(2)));
    pair.steps("partrep.follow('sub')");
    pair.enable();
    pair.assert_recovered("meter");
    pair.wait_for_source(Source::Stream);
}

/// A restored or upgraded subscription starts from its slot, not from where apply had got to.
fn wait_until_confirmed(pair: &Pair) {
    let lsn = pair.publisher.value("SELECT pg_current_wal_flush_lsn()");
    pair.publisher
        .wait_until(&format!("confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots WHERE slot_name = 'sub'"));
}

/// An upgrade from 17 keeps a subscription's tables, and an earlier one loses them. 15 is no source for another
/// version here: Debian's writes the column option `pg_attver`, which conda-forge's older releases refuse. A
/// further version takes minutes to build, so only the thorough run has one.
fn major_to_upgrade() -> u32 {
    match major_under_test() {
        major @ 17.. if from_environment("PARTREP_THOROUGH", 0) > 0 => major - 1,
        major => major,
    }
}

each_mode!(after_pg_upgrade_the_subscriber_asks_for_follow_and_keeps_its_options);
fn after_pg_upgrade_the_subscriber_asks_for_follow_and_keeps_its_options(mode: Mode) {
    let pair = Pair::configured(
        Variant::stream(mode),
        |publisher| publisher,
        |subscriber| subscriber.major(major_to_upgrade()),
    );
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    follow_with(&pair, "mirror");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    pair.subscriber.run("DELETE FROM meter WHERE id = 101");
    pair.publisher.run("UPDATE meter SET reading = 'new' WHERE id = 101");
    wait_for_complaint(&pair, "meter_1 lacks 1 row");
    wait_until_confirmed(&pair);
    pair.disable();

    let upgraded = ClusterBuilder::new("upgraded").preload().start();
    upgraded.upgrade_from(&pair.subscriber);
    let pair = pair.with_subscriber(upgraded);
    assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'create'"), 1);
    pair.publisher.run(&create_leaf_with_rows(2));
    let status = pair.wait_for_state("needs attention");
    pair.subscriber.run(&status.fix);
    assert_eq!(pair.subscriber.count("partrep.doubts WHERE cause ~ 'found no row'"), 1);
    pair.enable();
    assert_fix_makes_equal(&pair, "meter_1", "meter");
    pair.assert_recovered("meter");
    pair.publisher.run("DROP TABLE meter_1");
    pair.subscriber.wait_until("to_regclass('meter_1') IS NULL");
}

#[test]
fn after_pg_upgrade_the_publisher_goes_on_with_its_triggers() {
    let old = ClusterBuilder::new("old").major(major_to_upgrade()).start();
    old.create_extension();
    old.run(&format!("{METER} CREATE PUBLICATION pub FOR TABLE meter WITH (publish_via_partition_root)"));
    old.run("SELECT partrep.publish()");
    let upgraded = ClusterBuilder::new("upgraded").preload().start();
    upgraded.upgrade_from(&old);
    upgraded.run(&create_leaf_with_rows(1));
    let watched = "SELECT tgrelid::regclass FROM pg_trigger WHERE tgname LIKE 'partrep_truncate%' ORDER BY 1";

    assert_eq!(upgraded.rows(watched), ["meter_0", "meter_1"]);
}

#[test]
fn a_publisher_can_drop_the_extension_from_under_its_followers() {
    let pair = following_meter(Variant::stream(Mode::Root));
    pair.publisher.run("DROP EXTENSION pg_partrep; DROP SCHEMA partrep");
    pair.publisher.run(&(create_leaf_with_rows(1) + "TRUNCATE meter_1"));
    pair.assert_in_step("meter");
    assert_eq!(pair.status().source, "stream");
}

#[test]
fn refreshing_the_stored_views_loses_nothing() {
    let pair = following_meter(Variant::stream(Mode::Leaf));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    pair.subscriber.run("REFRESH MATERIALIZED VIEW partrep.stored_state");
    pair.subscriber.run("REFRESH MATERIALIZED VIEW partrep.stored_history");
    pair.subscriber.run("VACUUM FULL partrep.stored_state");
    pair.publisher.run("DROP TABLE meter_1");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.rows("SELECT action FROM partrep.history ORDER BY at"), ["create", "detach"]);
}

each_source!(several_databases_follow_at_once_and_can_be_dropped);
fn several_databases_follow_at_once_and_can_be_dropped(source: Source) {
    let pair = Pair::configured(Variant { mode: Mode::Leaf, source }, |publisher| publisher, ClusterBuilder::preload);
    let sessions = ["one", "two"].map(|database| {
        pair.on_both(&format!("CREATE DATABASE {database}"));
        let [from, to] = [&pair.publisher, &pair.subscriber].map(|server| server.new_session_as("postgres", database));
        from.run(&format!("{METER} CREATE PUBLICATION pub FOR TABLE meter"));
        if source == Source::Stream {
            from.run("CREATE EXTENSION pg_partrep; SELECT partrep.publish()");
        }
        let conninfo = quote_literal(&format!("{} dbname={database}", pair.publisher.conninfo()));
        to.run(&format!("{METER} CREATE EXTENSION pg_partrep"));
        to.run(&format!("CREATE SUBSCRIPTION sub CONNECTION {conninfo} PUBLICATION pub WITH (slot_name = {database})"));
        to.run("SELECT partrep.follow('sub')");
        (from, to)
    });
    pair.subscriber.restart();
    for (leaf, (from, to)) in (1..).zip(&sessions) {
        from.run(&create_leaf_with_rows(leaf));
        to.wait_for_rows("SELECT DISTINCT tableoid::regclass FROM meter", &[&format!("meter_{leaf}")]);
        to.wait_for_rows("SELECT source, state FROM partrep.status", &[&format!("{}|ok", source.name())]);
    }

    let [(_, one), (_, two)] = sessions;
    pair.subscriber.expect_error("55006", "DROP DATABASE one");
    one.run("DROP SUBSCRIPTION sub");
    drop(one);
    pair.subscriber.run("DROP DATABASE one WITH (FORCE)");
    two.expect_error("2BP01", "DROP SCHEMA partrep CASCADE");
    two.run("DROP SUBSCRIPTION sub");
    two.wait_until("count(*) = 0 FROM partrep.stored_state");
    two.run("DROP EXTENSION pg_partrep");
    pair.subscriber.wait_until("count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'pg_partrep worker'");
}

#[test]
fn every_object_has_a_comment() {
    let server = Cluster::new("server");
    server.create_extension();
    let objects = "(SELECT oid::regprocedure::text, obj_description(oid, 'pg_proc') FROM pg_proc WHERE pronamespace = 'partrep'::regnamespace
         UNION ALL SELECT relname, obj_description(oid, 'pg_class') FROM pg_class
         WHERE relnamespace = 'partrep'::regnamespace AND relkind IN ('r', 'v', 'm')) objects(name, comment)";
    assert!(server.count(objects) > 20);
    assert_eq!(server.rows(&format!("SELECT name FROM {objects} WHERE comment IS NULL")), [""; 0]);
}
