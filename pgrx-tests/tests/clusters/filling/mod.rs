//! Filling, `verify` and `resync`.

mod attach;
mod proof;
mod repair;
mod torture;
mod values;

use partrep_tests::Pair;

use crate::fixtures::attach_filled;

/// `relation|equal|missing|different|extra`, in order.
#[track_caller]
fn verify(pair: &Pair) -> Vec<String> {
    pair.subscriber
        .rows("SELECT relation::text, equal, missing, different, extra FROM partrep.verify('sub') ORDER BY 1")
}

#[track_caller]
fn assert_nothing_left_behind(pair: &Pair) {
    pair.publisher.wait_for_rows("SELECT slot_name FROM pg_replication_slots", &["sub"]);
    pair.subscriber.wait_until("count(*) = 0 FROM pg_stat_activity WHERE backend_type ~ 'pg_partrep (filler|resync)'");
    assert_eq!(pair.subscriber.value("SELECT subenabled FROM pg_subscription"), "t");
}

/// How many snapshots the publisher has given to us.
fn snapshots_taken(pair: &Pair) -> usize {
    pair.publisher.log().matches("starting logical decoding for slot \"pg_partrep_shadow").count()
}
