//! Situations that users of stock replication have reported.

use partrep_tests::{Mode, Pair, Source, Variant, each_mode, each_source, each_variant};

use crate::fixtures::{create_leaf, following_meter, insert_rows, subscribed_to_meter};

const PARCEL: &str = "CREATE TABLE parcel (sent date PRIMARY KEY) PARTITION BY RANGE (sent)";
const WEEK_20: &str = "
    CREATE TABLE parcel_w20 (LIKE parcel);
    ALTER TABLE parcel ATTACH PARTITION parcel_w20 FOR VALUES FROM ('2030-05-13') TO ('2030-05-20')";

each_source!(both_sides_make_the_leaf);
fn both_sides_make_the_leaf(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Leaf, source });
    pair.subscriber.run(&create_leaf(5));
    pair.publisher.run(&create_leaf(5));
    pair.publisher.run(&insert_rows(5));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter_5"), 10);
    assert_eq!(pair.subscriber.count("pg_subscription_rel WHERE srrelid = 'meter_5'::regclass"), 1);
}

#[test]
fn both_sides_made_the_leaf_and_rows_were_already_skipped() {
    let pair = subscribed_to_meter(Variant::catalog(Mode::Leaf));
    pair.on_both(&create_leaf(5));
    pair.publisher.run(&insert_rows(5));
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.count("meter_5"), 0);

    pair.follow();
    pair.assert_in_step("meter");
}

each_variant!(nobody_can_refresh);
fn nobody_can_refresh(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(&format!(
        "CREATE FUNCTION maintain() RETURNS void LANGUAGE plpgsql AS $$ BEGIN {} END $$",
        create_leaf(6)
    ));
    pair.publisher.run("SELECT maintain()");
    pair.publisher.run(&insert_rows(6));
    pair.publisher.run(&insert_rows(0));
    pair.assert_in_step("meter");
    assert_eq!(pair.subscriber.count("meter"), 20);
}

each_variant!(create_then_attach);
fn create_then_attach(variant: Variant) {
    let pair = Pair::following(variant, PARCEL, "TABLE parcel");
    pair.publisher.run("CREATE TABLE parcel_w19 (LIKE parcel)");
    pair.publisher
        .run("ALTER TABLE parcel ATTACH PARTITION parcel_w19 FOR VALUES FROM ('2030-05-06') TO ('2030-05-13')");
    pair.publisher.run("INSERT INTO parcel VALUES ('2030-05-06'), ('2030-05-12')");
    pair.assert_in_step("parcel");
}

each_variant!(already_attached_counts_as_done);
fn already_attached_counts_as_done(variant: Variant) {
    let pair = Pair::following(variant, PARCEL, "TABLE parcel");
    pair.subscriber.run(WEEK_20);
    pair.publisher.run(WEEK_20);
    pair.publisher.run("INSERT INTO parcel VALUES ('2030-05-14')");
    pair.assert_in_step("parcel");

    let steps = pair.steps("partrep.sync('sub')");
    assert!(steps.is_empty(), "{steps:#?}");
}

each_mode!(already_attached_with_another_bound_is_reported);
fn already_attached_with_another_bound_is_reported(mode: Mode) {
    let week_19 = "CREATE TABLE parcel_w19 PARTITION OF parcel FOR VALUES FROM ('2030-05-06') TO ('2030-05-13')";
    let pair = Pair::subscribed(Variant::catalog(mode), &format!("{PARCEL}; {week_19}"), "TABLE parcel");
    pair.install();
    pair.subscriber.run(&WEEK_20.replace("2030-05-20", "2030-05-16"));
    pair.publisher.run(WEEK_20);
    let local_bound = "SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE relname = 'parcel_w20'";
    let bound_before = pair.subscriber.value(local_bound);

    let steps = pair.steps("partrep.sync('sub')");
    let blocked = steps.iter().find(|step| step.relation == "public.parcel_w20" && step.state == "blocked");
    assert!(blocked.is_some_and(|step| !step.detail.is_empty()), "{steps:#?}");
    assert_eq!(pair.subscriber.value(local_bound), bound_before);
}

const KEYLESS: &str = "
    CREATE TABLE outbox (day int NOT NULL, id int NOT NULL, body text) PARTITION BY LIST (day);
    ALTER TABLE outbox REPLICA IDENTITY FULL";

each_variant!(identity_is_the_publisher_leafs_not_the_parents);
fn identity_is_the_publisher_leafs_not_the_parents(variant: Variant) {
    let pair = Pair::following(variant, KEYLESS, "TABLE outbox");
    pair.publisher.run(
        "CREATE TABLE outbox_d2 PARTITION OF outbox FOR VALUES IN (2);
         CREATE TABLE outbox_d3 (LIKE outbox);
         ALTER TABLE outbox_d3 REPLICA IDENTITY FULL;
         ALTER TABLE outbox ATTACH PARTITION outbox_d3 FOR VALUES IN (3);
         INSERT INTO outbox VALUES (2, 1, 'a'), (3, 2, 'b'), (3, 3, 'c')",
    );
    pair.publisher.run("UPDATE outbox_d3 SET body = 'sent' WHERE id = 2; DELETE FROM outbox_d3 WHERE id = 3");
    pair.assert_trees_equal("outbox");
    assert_eq!(
        pair.subscriber.rows("SELECT relname, relreplident FROM pg_class WHERE relname ~ '^outbox_d' ORDER BY 1"),
        ["outbox_d2|d", "outbox_d3|f"]
    );
}

each_variant!(identity_set_after_the_attach_follows);
fn identity_set_after_the_attach_follows(variant: Variant) {
    let pair = Pair::following(variant, KEYLESS, "TABLE outbox");
    pair.publisher.run("CREATE TABLE outbox_d2 PARTITION OF outbox FOR VALUES IN (2)");
    pair.assert_trees_equal("outbox");
    pair.publisher.run("ALTER TABLE outbox_d2 REPLICA IDENTITY FULL");
    pair.publisher.run("INSERT INTO outbox VALUES (2, 1, 'a'); UPDATE outbox SET body = 'sent'");
    pair.assert_in_step("outbox");
}

each_source!(a_key_that_only_the_leaf_has_follows);
fn a_key_that_only_the_leaf_has_follows(source: Source) {
    let schema = "CREATE TABLE visit (day int, id int NOT NULL, page text) PARTITION BY LIST (day)";
    let pair = Pair::following(Variant { mode: Mode::Leaf, source }, schema, "TABLE visit");
    pair.publisher.run("CREATE TABLE visit_1 PARTITION OF visit (PRIMARY KEY (id)) FOR VALUES IN (1)");
    pair.publisher.run("CREATE TABLE visit_2 PARTITION OF visit FOR VALUES IN (2)");
    pair.publisher.run("ALTER TABLE visit_2 ADD PRIMARY KEY (id)");
    pair.publisher.run("INSERT INTO visit VALUES (1, 1, 'a'), (2, 2, 'b'); UPDATE visit SET page = 'c'");
    pair.assert_in_step("visit");
    let keys = "SELECT conrelid::regclass, pg_get_constraintdef(oid) FROM pg_constraint
                WHERE contype = 'p' AND connamespace = 'public'::regnamespace";
    assert_eq!(pair.oracle().same_result(keys), Ok(()));
}
