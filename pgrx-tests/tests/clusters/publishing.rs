//! `publish()` and `unpublish()`, seen from the publisher alone.

use partrep_tests::{Cluster, Mode, Pair, Variant};

use crate::fixtures::{METER, create_leaf, create_leaf_with_rows};

const PUBLISHED_TABLES: &str = "SELECT pubname, schemaname, tablename FROM pg_publication_tables ORDER BY 1, 2, 3";

fn publisher_of(target: &str) -> Cluster {
    let publisher = Cluster::new("publisher");
    publisher.run(METER);
    publisher.run(&format!("CREATE PUBLICATION pub FOR {target}"));
    publisher
}

/// How many events `ddl` writes, as an independent output plugin sees them.
fn events_from(publisher: &Cluster, ddl: &str) -> i64 {
    publisher.run("SELECT pg_create_logical_replication_slot('probe', 'test_decoding')");
    publisher.run(ddl);
    let events = publisher
        .count("pg_logical_slot_get_changes('probe', NULL, NULL) WHERE data LIKE 'table partrep.outbox: INSERT%'");
    publisher.run("SELECT pg_drop_replication_slot('probe')");
    events
}

#[test]
fn events_are_written_only_between_publish_and_unpublish() {
    let publisher = publisher_of("TABLE meter");
    publisher.create_extension();
    assert_eq!(events_from(&publisher, &create_leaf(1)), 0);

    for _ in 0..2 {
        publisher.run("SELECT partrep.publish()");
    }
    assert!(events_from(&publisher, &create_leaf(2)) > 0);
    assert_eq!(publisher.count("partrep.outbox"), 0);

    for _ in 0..2 {
        publisher.run("SELECT partrep.unpublish()");
    }
    assert_eq!(events_from(&publisher, &create_leaf(3)), 0);
    // Dropping it would stall every follower.
    assert_eq!(publisher.count("pg_publication WHERE pubname = 'partrep'"), 1);

    publisher.run("SELECT partrep.publish()");
    assert!(events_from(&publisher, &create_leaf(4)) > 0);
}

#[test]
fn writes_and_unpublished_tables_cause_no_event() {
    let publisher = publisher_of("TABLE meter");
    publisher.create_extension();
    publisher.run("SELECT partrep.publish()");
    let unrelated = "
        INSERT INTO meter VALUES (1);
        CREATE TABLE plain (k int);
        CREATE TABLE private (k int) PARTITION BY LIST (k);
        CREATE TABLE private_1 PARTITION OF private FOR VALUES IN (1)";
    assert_eq!(events_from(&publisher, unrelated), 0);
}

#[test]
fn all_tables_gains_nothing_until_asked() {
    let publisher = publisher_of("ALL TABLES");
    let before = publisher.rows(PUBLISHED_TABLES);
    publisher.create_extension();
    assert_eq!(publisher.rows(PUBLISHED_TABLES), before);

    let refusal = publisher.error("SELECT partrep.publish()");
    assert!(refusal.mentions("all_tables"), "{refusal:#?}");
    assert_eq!(publisher.rows(PUBLISHED_TABLES), before);

    publisher.run("SELECT partrep.publish(all_tables => true)");
    assert!(publisher.rows(PUBLISHED_TABLES).contains(&"pub|partrep|outbox".into()));
}

#[test]
fn a_later_all_tables_publication_is_refused_until_allowed() {
    let publisher = publisher_of("TABLE meter");
    publisher.create_extension();
    publisher.run("SELECT partrep.publish()");
    let create = "CREATE PUBLICATION everything FOR ALL TABLES";
    let refusal = publisher.error(create);
    assert!(refusal.hint.contains("all_tables") && refusal.hint.contains("unpublish"), "{refusal:#?}");

    publisher.run("SELECT partrep.publish(all_tables => true)");
    publisher.run(create);
    assert_eq!(publisher.count("pg_publication WHERE puballtables"), 1);
}

#[test]
fn a_followers_own_state_is_never_published() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), METER, "TABLE meter");
    pair.subscriber.run("CREATE PUBLICATION onward FOR ALL TABLES");
    pair.follow();
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.rows(PUBLISHED_TABLES), ["onward|public|meter_0", "onward|public|meter_1"]);
}

#[test]
fn an_ordinary_role_can_neither_publish_nor_forge_events() {
    let publisher = publisher_of("TABLE meter");
    publisher.create_extension();
    publisher.run("CREATE ROLE visitor LOGIN; SELECT partrep.publish()");
    let visitor = publisher.new_session_as("visitor", "postgres");
    visitor.expect_error("42501", "SELECT partrep.publish()");
    visitor.expect_error("42501", "SELECT partrep.unpublish()");
    visitor.expect_error("42501", "INSERT INTO partrep.outbox VALUES ('{}')");
}
