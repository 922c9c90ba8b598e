//! What users have run into. Each warning is checked against what then happens.

use partrep_tests::{Mode, Pair, Variant};

use super::{assert_mentions, publisher, warnings_of};

const INVOICE: &str = "
    CREATE TABLE invoice (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE invoice_1 PARTITION OF invoice FOR VALUES FROM (0) TO (100);";

#[test]
fn keys_only_on_leaves() {
    let schema = "
        CREATE TABLE visit (id int, day date, note text) PARTITION BY RANGE (day);
        CREATE TABLE visit_may PARTITION OF visit (PRIMARY KEY (id)) FOR VALUES FROM ('2024-05-01') TO ('2024-06-01');";
    let pair = Pair::subscribed(Variant::catalog(Mode::Root), schema, "TABLE visit");
    pair.publisher.create_extension();
    let warnings = warnings_of(&pair.publisher, "'pub'", "visit_may");
    assert_mentions(&warnings, &["public.visit_may has", "as public.visit,", "stop apply", "primary key", "FULL"]);
    assert!(!warnings_of(&pair.publisher, "'pub', false", "visit_may").contains("stop apply"));

    pair.publisher.run("INSERT INTO visit VALUES (1, '2024-05-02'); UPDATE visit SET note = 'seen'");
    pair.subscriber.wait_for_log("publisher did not send replica identity column");
}

#[test]
fn identity_is_not_inherited() {
    let publisher = publisher(
        "CREATE TABLE outbox (day int) PARTITION BY LIST (day);
         ALTER TABLE outbox REPLICA IDENTITY FULL;
         CREATE TABLE outbox_d1 PARTITION OF outbox FOR VALUES IN (1);
         ALTER TABLE outbox_d1 REPLICA IDENTITY FULL;
         CREATE PUBLICATION pub FOR TABLE outbox;
         CREATE TABLE outbox_d2 PARTITION OF outbox FOR VALUES IN (2);",
    );
    let rows = publisher.rows("SELECT relation, replica_identity, cardinality(warnings) FROM partrep.preview('pub')");
    assert_eq!(rows, ["outbox_d1|full|0", "outbox_d2|default|1"]);
    assert_mentions(
        &warnings_of(&publisher, "'pub'", "outbox_d2"),
        &["UPDATE and DELETE on public.outbox_d2 will fail"],
    );
    publisher.expect_error("55000", "DELETE FROM outbox_d2");
}

#[test]
fn the_root_that_never_speaks() {
    let publisher = publisher(&format!("{INVOICE} CREATE PUBLICATION pub FOR ALL TABLES"));
    let row = publisher.value("SELECT relation, root, published_as, reason FROM partrep.preview('pub')");
    assert_mentions(
        &row,
        &["invoice_1|invoice|invoice_1|", "\"pub\" covers all tables", "is off", "not as public.invoice."],
    );
    assert_eq!(publisher.value("SELECT published_as FROM partrep.preview('pub', via_root => true)"), "invoice");
    assert_eq!(publisher.value("SELECT pubviaroot FROM pg_publication"), "f");
}

#[test]
fn flipping_the_option_in_the_order_given_loses_nothing() {
    let pair = Pair::subscribed(Variant::catalog(Mode::Leaf), INVOICE, "TABLE invoice");
    pair.publisher.create_extension();
    pair.publisher.run("INSERT INTO invoice VALUES (1)");
    assert_eq!(warnings_of(&pair.publisher, "'pub', false", "invoice_1"), "");
    let alter = "ALTER PUBLICATION pub SET (publish_via_partition_root = true)";
    let refresh = "REFRESH PUBLICATION WITH (copy_data = false)";
    let warnings = warnings_of(&pair.publisher, "'pub', true", "invoice_1");
    assert_mentions(&warnings, &["loses them silently", "second copy", "pause writes", alter, refresh]);

    pair.wait_caught_up();
    pair.publisher.run(alter);
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub {refresh}"));
    pair.publisher.run("INSERT INTO invoice VALUES (2)");
    pair.assert_rows_equal("invoice");
}
