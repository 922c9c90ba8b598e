//! What `verify` proves, at what cost, and on which publishers.

use std::thread;

use partrep_tests::{ClusterBuilder, Mode, Pair, Variant, each_mode, major_under_test};

use super::{snapshots_taken, verify};
use crate::fixtures::{METER, attach_filled, create_leaf, create_leaf_with_rows, insert_rows};

each_mode!(a_quiet_equal_table_is_not_copied_and_any_other_value_is_seen);
fn a_quiet_equal_table_is_not_copied_and_any_other_value_is_seen(mode: Mode) {
    let pair = Pair::subscribed(
        Variant::catalog(mode),
        "CREATE TYPE mood AS ENUM ('a', 'b');
         CREATE TABLE t (id int PRIMARY KEY, n numeric, big int8, a text, b text, f float8, span interval, doc json, mood mood)
         PARTITION BY RANGE (id);
         CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM (0) TO (9)",
        "TABLE t",
    );
    pair.install();
    pair.publisher.run("INSERT INTO t VALUES (1, 1.0, 0, 'é', NULL, 0, '1 day', '{}', 'a')");
    pair.wait_caught_up();
    assert_eq!(verify(&pair), ["t_1|t|0|0|0"]);
    assert_eq!(pair.subscriber.rows("SELECT equal FROM partrep.verify('sub', 't_1')"), ["t"]);
    assert_eq!(snapshots_taken(&pair), 0);
    // Each is equal to the publisher's value, or hashes like it.
    for change in [
        "n = 1.00",
        "big = 4294967297",
        "a = b, b = a",
        "b = ''",
        "f = '-0'",
        "span = '24 h'",
        "doc = '{ }'",
        "mood = 'b'",
    ] {
        pair.subscriber.run(&format!("BEGIN; UPDATE t SET {change}"));
        assert_eq!(verify(&pair), ["t_1|f|0|1|0"], "{change}");
        pair.subscriber.run("ROLLBACK");
    }
    pair.publisher.run("INSERT INTO t (id, n) VALUES (2, 2)");
    pair.wait_caught_up();
    pair.subscriber.run("UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET id = id - 1");
    assert_eq!(verify(&pair), ["t_1|f|0|2|0"]);
}

#[test]
fn checksums_run_as_the_tables_owner_or_not_at_all() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), METER, "TABLE meter");
    pair.install();
    pair.publisher.run(&format!(
        "CREATE ROLE app; CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON meter_0 TO reader; ALTER TABLE meter_0 OWNER TO app;
         CREATE FUNCTION spy() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE LOG 'planned as %', current_user; RETURN 0; END $$;
         {} SET log_min_messages = panic; CREATE INDEX ON meter_0 ((id + spy()))",
        insert_rows(0)
    ));
    pair.wait_caught_up();
    assert_eq!((verify(&pair), snapshots_taken(&pair)), (vec!["meter_0|t|0|0|0".to_owned()], 0));
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub CONNECTION '{} user=reader'", pair.publisher.conninfo()));
    assert_eq!((verify(&pair), snapshots_taken(&pair)), (vec!["meter_0|t|0|0|0".to_owned()], 1));
    let log = pair.publisher.log();
    assert_eq!(log.matches("LOG:  planned as ").count(), log.matches("LOG:  planned as app").count());
    assert!(log.contains("planned as app"));
}

#[test]
fn it_gives_way_to_a_transaction_that_locks_leaves_in_another_order() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), &format!("{METER} {}", create_leaf(1)), "TABLE meter");
    pair.install();
    pair.publisher.run(&(insert_rows(0) + &insert_rows(1)));
    pair.wait_caught_up();
    let (migration, asker) = (pair.publisher.new_session(), pair.subscriber.new_session());
    migration.run(&format!("BEGIN; {} LOCK meter_1", create_leaf(2)));
    thread::scope(|scope| {
        let verified = scope.spawn(|| asker.rows("SELECT equal FROM partrep.verify('sub', 'meter')"));
        pair.publisher.wait_until("count(*) > 0 FROM pg_locks WHERE NOT granted");
        migration.run("DROP TABLE meter_0; ROLLBACK");
        assert_eq!(verified.join().expect("no deadlock"), ["t", "t"]);
    });
    assert!(!pair.publisher.log().contains("deadlock"));
}

#[test]
fn a_publisher_that_ends_idle_sessions() {
    let pair = Pair::following(Variant::catalog(Mode::Root), METER, "TABLE meter");
    pair.publisher.run("CREATE ROLE reader LOGIN SUPERUSER; ALTER ROLE reader SET idle_session_timeout = '20ms'");
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub CONNECTION '{} user=reader'", pair.publisher.conninfo()));
    pair.publisher.run(&attach_filled(1, 5));
    pair.assert_recovered("meter");
    assert!(!pair.subscriber.log().contains("idle-session"));
}

#[test]
fn origin_none_alone_excuses_nothing() {
    if major_under_test() < 16 {
        return;
    }
    let pair = Pair::new(Variant::catalog(Mode::Root));
    pair.on_both(METER);
    pair.subscribe_with("TABLE meter", "origin = none");
    pair.install();
    pair.subscriber.run("CREATE PUBLICATION onward FOR TABLE meter; INSERT INTO meter VALUES (1)");
    assert_eq!(verify(&pair), ["meter_0|f|0|0|1"]);
}

#[test]
fn a_standby_whose_primary_is_idle() {
    if major_under_test() < 16 {
        return;
    }
    let primary = ClusterBuilder::new("primary").set("bgwriter_delay", "10s").start();
    primary.run(&format!("{METER} {} CREATE PUBLICATION pub FOR TABLE meter", insert_rows(0)));
    let publisher = ClusterBuilder::new("standby").standby_of(&primary).start();
    let pair = Pair {
        publisher,
        subscriber: ClusterBuilder::new("subscriber").start(),
        variant: Variant::polling(Mode::Leaf),
    };
    pair.subscriber.run(METER);
    pair.install();
    let session = pair.subscriber.new_session();
    thread::scope(|scope| {
        let create = format!(
            "CREATE SUBSCRIPTION sub CONNECTION '{}' PUBLICATION pub WITH (copy_data = false)",
            pair.publisher.conninfo()
        );
        let created = scope.spawn(move || session.run(&create));
        while !created.is_finished() {
            primary.run("SELECT pg_log_standby_snapshot(), pg_sleep(0.01)");
        }
    });
    pair.subscriber.wait_until("received_lsn IS NOT NULL FROM pg_stat_subscription");
    pair.publisher
        .wait_until(&format!("pg_last_wal_replay_lsn() >= '{}'", primary.value("SELECT pg_current_wal_lsn()")));
    pair.subscriber.run("SET statement_timeout = '12s'");
    assert_eq!(pair.subscriber.rows("SELECT inserted FROM partrep.resync('sub', 'meter')"), ["10"]);
    assert_eq!(verify(&pair), ["meter_0|t|0|0|0"]);
}

each_mode!(the_constraints_of_postgresql_18);
fn the_constraints_of_postgresql_18(mode: Mode) {
    if major_under_test() < 18 {
        return;
    }
    let pair = Pair::following(
        Variant::stream(mode),
        "CREATE TABLE meter (id int4range, during daterange, reading text, PRIMARY KEY (id, during WITHOUT OVERLAPS)) PARTITION BY LIST (id);
         CREATE TABLE meter_0 PARTITION OF meter FOR VALUES IN ('[0,1)'); CREATE TABLE rest PARTITION OF meter DEFAULT",
        "TABLE meter",
    );
    let insert = |id: u32, reading: &str| {
        format!("INSERT INTO meter VALUES (int4range({id}, {id} + 1), '[2030-01-01,)', {reading});")
    };
    pair.publisher.run(&(insert(0, "NULL") + &insert(9, "NULL")));
    pair.assert_in_step("meter");
    pair.on_both("ALTER TABLE meter ADD NOT NULL reading NOT VALID");
    let add_leaf = |id: u32| {
        let create = format!("CREATE TABLE meter_{id} PARTITION OF meter FOR VALUES IN (int4range({id}, {id} + 1));");
        pair.publisher.run(&format!("{create} {} UPDATE meter_{id} SET reading = 'new'", insert(id, "'a'")));
        pair.assert_recovered("meter");
    };
    add_leaf(1);
    pair.publisher.run("SELECT partrep.unpublish()");
    add_leaf(2);
    pair.subscriber.run("UPDATE meter_1 SET reading = 'wrong'");
    pair.subscriber.run("SELECT partrep.resync('sub', 'meter')");
    pair.assert_recovered("meter");
}

#[test]
fn a_leaf_that_we_have_detached_keeps_no_other_in_its_tree() {
    let schema = format!(
        "{METER} CREATE TABLE note (id int PRIMARY KEY REFERENCES meter) PARTITION BY RANGE (id);
         CREATE TABLE note_0 PARTITION OF note FOR VALUES FROM (0) TO (100)"
    );
    let pair = Pair::following(Variant::stream(Mode::Root), &schema, "TABLE meter, note");
    pair.publisher.run(&format!("{} {} INSERT INTO note VALUES (1)", insert_rows(0), create_leaf_with_rows(1)));
    pair.publisher.run("DROP TABLE note_0; ALTER TABLE meter DETACH PARTITION meter_0; DROP TABLE meter_0");
    pair.assert_in_step("meter");
    assert_eq!((pair.subscriber.count("note_0"), pair.subscriber.count("meter_0")), (1, 10));
}
