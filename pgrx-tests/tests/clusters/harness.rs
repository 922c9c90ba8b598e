//! The harness must be able to fail, or the other tests prove nothing.

use std::time::Duration;

use partrep_tests::{Cluster, ClusterBuilder, Mode, Pair, Variant, wait_within};

use crate::fixtures::{METER, create_leaf, insert_rows};

#[test]
fn the_oracle_sees_each_kind_of_difference() {
    let pair = Pair::new(Variant::catalog(Mode::Root));
    let oracle = pair.oracle();
    pair.on_both(METER);
    pair.on_both(&insert_rows(0));
    assert_eq!(oracle.same_tree("meter"), Ok(()));
    assert_eq!(oracle.same_placement("meter"), Ok(()));

    pair.subscriber.run("ALTER TABLE meter_0 RENAME TO other");
    assert!(oracle.same_tree("meter").is_err());
    assert!(oracle.same_placement("meter").is_err());
    assert_eq!(oracle.same_rows("meter"), Ok(()));
    pair.subscriber.run("ALTER TABLE other RENAME TO meter_0");

    pair.subscriber.run("UPDATE meter SET reading = NULL WHERE id = 3");
    assert!(oracle.same_rows("meter").is_err());

    pair.publisher.run(&create_leaf(1));
    pair.subscriber.run("CREATE TABLE meter_1 PARTITION OF meter FOR VALUES FROM (100) TO (199)");
    assert!(oracle.same_tree("meter").is_err());
}

#[test]
fn the_oracle_ignores_how_each_server_prints_values() {
    let pair = Pair::configured(
        Variant::catalog(Mode::Root),
        |publisher| publisher.set("TimeZone", "Asia/Tokyo").set("DateStyle", "German"),
        |subscriber| subscriber.encoding("LATIN1"),
    );
    pair.on_both(
        "CREATE TABLE log (at timestamptz, note text) PARTITION BY RANGE (at);
         CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM ('2030-01-02 00:00Z') TO (MAXVALUE);
         INSERT INTO log VALUES ('2030-03-04 05:06Z', 'é')",
    );
    assert_ne!(pair.publisher.value("TABLE log"), pair.subscriber.value("TABLE log"));
    assert_eq!(pair.subscriber.value("SHOW server_encoding"), "LATIN1");
    assert_eq!(pair.oracle().same_tree("log"), Ok(()));
    assert_eq!(pair.oracle().same_placement("log"), Ok(()));
}

#[test]
#[should_panic(expected = "last seen: still nothing")]
fn a_wait_fails_at_its_deadline() {
    wait_within(Duration::from_millis(30), "something", || Err::<(), _>("still nothing".into()));
}

#[test]
fn a_crash_is_recovered_from_and_a_restart_is_clean() {
    let cluster = Cluster::new("server");
    cluster.run("CREATE TABLE kept AS SELECT 1; CREATE UNLOGGED TABLE lost AS SELECT 1");
    cluster.restart();
    assert_eq!(cluster.count("lost"), 1);
    cluster.crash();
    cluster.start();
    assert_eq!((cluster.count("kept"), cluster.count("lost")), (1, 0));
    cluster.expect_error("42P01", "TABLE missing");
}

#[test]
fn a_cluster_runs_from_the_private_copy_and_leaves_nothing() {
    let cluster = ClusterBuilder::new("server").start();
    let stage = cluster.bin_dir().parent().unwrap().canonicalize().unwrap();
    for directory in cluster.rows("SELECT setting FROM pg_config WHERE name IN ('PKGLIBDIR', 'SHAREDIR')") {
        assert!(directory.starts_with(stage.to_str().unwrap()), "{directory}");
    }
    let data_dir = cluster.data_dir();
    let session = cluster.new_session();
    assert!(data_dir.exists());
    drop(cluster);
    assert!(!data_dir.exists());
    assert!(session.try_query("SELECT").is_err());
}
