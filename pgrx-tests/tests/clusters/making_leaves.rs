//! A leaf arrives however the publisher made it.

use partrep_tests::{Pair, Source, Variant, each_variant};

use crate::fixtures::{METER, bound, create_leaf, create_leaf_with_rows, following_meter, insert_rows};

each_variant!(partition_of, and_polling);
fn partition_of(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(&create_leaf(1));
    pair.publisher.run(&insert_rows(1));
    pair.publisher.run("UPDATE meter SET reading = 'changed' WHERE id = 101");
    pair.publisher.run("UPDATE meter SET id = 2 WHERE id = 102");
    pair.publisher.run("DELETE FROM meter WHERE id = 103");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_1"), 8);
}

each_variant!(before_it_has_any_row);
fn before_it_has_any_row(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(&create_leaf(1));
    pair.assert_in_step("meter");
    pair.publisher.run(&insert_rows(1));
    pair.assert_in_step("meter");
    assert_eq!(pair.apply_errors(), 0);
}

each_variant!(attached_with_columns_in_another_order);
fn attached_with_columns_in_another_order(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(
        "CREATE TABLE meter_1 (gone int, reading text, id int NOT NULL);
         ALTER TABLE meter_1 DROP COLUMN gone",
    );
    pair.publisher.run(&format!("ALTER TABLE meter ATTACH PARTITION meter_1 {}", bound(1)));
    pair.publisher.run(&insert_rows(1));
    pair.assert_in_step("meter");
}

each_variant!(several_in_one_function_call);
fn several_in_one_function_call(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(
        "CREATE FUNCTION add_leaves(wanted int) RETURNS void LANGUAGE plpgsql AS $$
         BEGIN
             FOR n IN 1..wanted LOOP
                 EXECUTE format('CREATE TABLE meter_%s PARTITION OF meter FOR VALUES FROM (%s) TO (%s)',
                                n, n * 100, n * 100 + 100);
                 INSERT INTO meter VALUES (n * 100, 'first');
             END LOOP;
         END $$",
    );
    pair.publisher.run("SELECT add_leaves(20)");
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter"), 20);
}

each_variant!(in_the_transaction_that_writes_its_first_row, and_polling);
fn in_the_transaction_that_writes_its_first_row(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(&format!(
        "BEGIN; {} {} UPDATE meter SET reading = 'changed' WHERE id IN (1, 101); COMMIT",
        insert_rows(0),
        create_leaf_with_rows(1)
    ));
    pair.assert_in_step("meter");
}

each_variant!(after_a_rolled_back_savepoint);
fn after_a_rolled_back_savepoint(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(&format!(
        "BEGIN;
         SAVEPOINT attempt;
         CREATE TABLE abandoned PARTITION OF meter FOR VALUES FROM (100) TO (150);
         INSERT INTO meter VALUES (149, 'abandoned');
         ROLLBACK TO attempt;
         {}
         COMMIT",
        create_leaf_with_rows(1)
    ));
    pair.assert_in_step("meter");
    assert!(!pair.subscriber.has_table("abandoned"));
}

each_variant!(after_ddl_that_failed_or_was_rolled_back);
fn after_ddl_that_failed_or_was_rolled_back(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(&format!("BEGIN; {} ROLLBACK", create_leaf_with_rows(2)));
    pair.publisher.run(&format!(
        "DO $$ BEGIN
             BEGIN
                 CREATE TABLE overlapping PARTITION OF meter FOR VALUES FROM (50) TO (150);
             EXCEPTION WHEN invalid_object_definition THEN NULL;
             END;
             {}
         END $$",
        create_leaf_with_rows(1)
    ));
    pair.assert_in_step("meter");
    assert!(!pair.subscriber.has_table("meter_2"));
    assert!(!pair.subscriber.has_table("overlapping"));
}

each_variant!(in_a_streamed_transaction);
fn in_a_streamed_transaction(variant: Variant) {
    let pair = Pair::configured(
        variant,
        |publisher| publisher.set("logical_decoding_work_mem", "64kB"),
        |subscriber| subscriber,
    );
    pair.on_both(METER);
    let streaming = if pair.subscriber.major() >= 16 { "parallel" } else { "on" };
    pair.subscribe_with("TABLE meter", &format!("streaming = {streaming}"));
    pair.follow();

    pair.publisher.run(
        "BEGIN;
         CREATE TABLE meter_a PARTITION OF meter FOR VALUES FROM (100) TO (3000);
         INSERT INTO meter SELECT n, repeat('a', 100) FROM generate_series(0, 2999) n;
         CREATE TABLE meter_b PARTITION OF meter FOR VALUES FROM (3000) TO (6000);
         INSERT INTO meter SELECT n, repeat('b', 100) FROM generate_series(3000, 5999) n;
         COMMIT",
    );
    pair.assert_in_step("meter");
    pair.publisher.wait_until("stream_txns > 0 FROM pg_stat_replication_slots WHERE slot_name = 'sub'");
}

each_variant!(while_the_subscription_is_disabled, and_polling);
fn while_the_subscription_is_disabled(variant: Variant) {
    let pair = following_meter(variant);
    pair.disable();
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.publisher.run(&create_leaf_with_rows(2));

    assert!(!pair.wait_for_state("disabled").healthy);
    assert_eq!(pair.subscriber.value("SELECT subenabled FROM pg_subscription"), "f");
    assert_eq!(pair.subscriber.count("meter"), 0);

    pair.enable();
    pair.assert_in_step("meter");
}

each_variant!(by_a_role_with_no_rights_on_the_extension);
fn by_a_role_with_no_rights_on_the_extension(variant: Variant) {
    let pair = Pair::new(variant);
    pair.on_both(METER);
    pair.on_both("CREATE ROLE app; ALTER TABLE meter OWNER TO app; ALTER TABLE meter_0 OWNER TO app");
    // Only on the publisher: the subscriber's leaf must become the role's all the same.
    pair.publisher.run("GRANT CREATE ON SCHEMA public TO app");
    pair.subscribe("TABLE meter");
    pair.follow();

    pair.publisher.run(&format!("SET LOCAL ROLE app; {}", create_leaf_with_rows(1)));
    pair.assert_in_step("meter");
    let owner = "SELECT relowner::regrole FROM pg_class WHERE relname = 'meter_1'";
    assert_eq!(pair.subscriber.value(owner), "app");
}

each_variant!(in_a_replica_session);
fn in_a_replica_session(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(&format!("SET LOCAL session_replication_role = replica; {}", create_leaf_with_rows(1)));
    pair.assert_in_step("meter");
}

each_variant!(by_pg_partman);
fn by_pg_partman(variant: Variant) {
    // Debian packages pg_partman; conda-forge, which supplies the other versions, does not.
    let pair = Pair::configured(variant, |publisher| publisher.major(15), |subscriber| subscriber);
    pair.on_both("CREATE TABLE event (at timestamptz PRIMARY KEY, note text) PARTITION BY RANGE (at)");
    pair.subscribe("TABLE event");
    pair.follow();

    pair.publisher.run("CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman");
    pair.publisher.run("SELECT partman.create_parent('public.event', 'at', 'native', 'daily', p_premake => 2)");
    pair.publisher.run("INSERT INTO event SELECT now() + n * interval '1 day' FROM generate_series(-1, 2) n");
    pair.assert_in_step("event");

    let tables_before = pair.subscriber.count("pg_partition_tree('event')");
    pair.publisher.run("SELECT partman.run_maintenance()");
    pair.publisher.run("INSERT INTO event SELECT now() + n * interval '1 day' FROM generate_series(3, 4) n");
    pair.assert_in_step("event");
    assert!(pair.subscriber.count("pg_partition_tree('event')") > tables_before);
    assert_eq!(pair.subscriber.count("event_default"), 0);
}

each_variant!(from_two_sessions_under_writes);
fn from_two_sessions_under_writes(variant: Variant) {
    let pair = following_meter(variant);
    // Each stall costs the catalog source a restart of apply.
    let leaves_each = if variant.source == Source::Stream { 20 } else { 6 };
    std::thread::scope(|scope| {
        for first in [1, 101] {
            let session = pair.publisher.new_session();
            scope.spawn(move || {
                for leaf in first..first + leaves_each {
                    session.run(&create_leaf(leaf));
                    session.run(&insert_rows(leaf));
                    session.run(&format!("DELETE FROM meter WHERE id = {leaf} * 100"));
                }
            });
        }
    });
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter"), i64::from(2 * leaves_each * 9));
}
