//! Faults on the publisher's side of a subscription.

use partrep_tests::Mode;

use super::{diff, expect, findings, meter, of_kind};
use crate::fixtures::insert_rows;

#[test]
fn two_column_lists_stop_decoding() {
    let pair = meter(Mode::Root);
    pair.publisher.run("CREATE PUBLICATION narrow FOR TABLE meter (id) WITH (publish_via_partition_root)");
    pair.wait_caught_up();
    pair.subscriber.run("ALTER SUBSCRIPTION sub ADD PUBLICATION narrow WITH (refresh = false)");
    expect(&pair, &["error column_conflict meter"]);
    pair.disable();
    pair.publisher.run(&insert_rows(0));
    pair.enable();
    pair.subscriber.wait_for_log("cannot use different column lists");

    pair.subscriber.run("ALTER SUBSCRIPTION sub DROP PUBLICATION narrow WITH (refresh = false)");
    expect(&pair, &[]);
    pair.assert_rows_equal("meter");
}

#[test]
fn a_leaf_whose_detach_is_pending_is_not_sent() {
    let pair = meter(Mode::Leaf);
    let reader = pair.publisher.new_session();
    reader.run("BEGIN; SELECT FROM meter");
    pair.publisher.run("SET lock_timeout = '100ms'");
    pair.publisher.expect_error("55P03", "ALTER TABLE meter DETACH PARTITION meter_0 CONCURRENTLY");
    reader.run("COMMIT");
    pair.publisher.run("RESET lock_timeout; INSERT INTO meter_0 VALUES (1)");
    pair.wait_caught_up();
    assert_eq!(pair.subscriber.count("meter_0"), 0);
    let found = diff(&pair);
    assert!(of_kind(&found, "detach_pending").consequence.contains("not sent"), "{found:#?}");

    pair.publisher.create_extension();
    pair.publisher.run(&of_kind(&findings(&pair.publisher, "diagnose()"), "detach_pending").fix);
    assert!(diff(&pair).iter().all(|finding| finding.kind != "detach_pending"));
}
