//! The oldest supported version with a later one, each way round.

use partrep_tests::{Pair, Variant, each_variant, major_among};

use crate::fixtures::{assert_converges, follow_with};
use crate::workload::{self, Workload};

const OLDEST: u32 = 15;

fn later() -> u32 {
    major_among(OLDEST + 1..)
}

fn follows_random_changes(variant: Variant, from: u32, to: u32) {
    let pair = Pair::configured(variant, |publisher| publisher.major(from), |subscriber| subscriber.major(to));
    let major = "SELECT current_setting('server_version_num')::int / 10000";
    assert_ne!(pair.publisher.number(major), pair.subscriber.number(major));
    pair.on_both(workload::SCHEMA);
    pair.subscribe("TABLE item");
    follow_with(&pair, "detach");
    let mut workload = Workload::new(15, pair.variant);
    (0..12).for_each(|_| pair.publisher.run(&workload.next_transaction()));
    assert_converges(&pair, "item");
}

each_variant!(from_the_oldest);
fn from_the_oldest(variant: Variant) {
    follows_random_changes(variant, OLDEST, later());
}

each_variant!(to_the_oldest);
fn to_the_oldest(variant: Variant) {
    follows_random_changes(variant, later(), OLDEST);
}
