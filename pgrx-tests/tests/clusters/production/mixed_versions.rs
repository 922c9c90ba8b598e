//! The oldest supported version with the one under test, each way round.

use partrep_tests::{Pair, Variant, each_variant};

use crate::fixtures::{assert_converges, follow_with};
use crate::workload::{self, Workload};

const OLDEST: u32 = 15;

fn follows_random_changes(pair: &Pair) {
    pair.on_both(workload::SCHEMA);
    pair.subscribe("TABLE item");
    follow_with(pair, "detach");
    let mut workload = Workload::new(15, pair.variant);
    (0..12).for_each(|_| pair.publisher.run(&workload.next_transaction()));
    assert_converges(pair, "item");
}

each_variant!(from_the_oldest);
fn from_the_oldest(variant: Variant) {
    follows_random_changes(&Pair::configured(variant, |publisher| publisher.major(OLDEST), |subscriber| subscriber));
}

each_variant!(to_the_oldest);
fn to_the_oldest(variant: Variant) {
    follows_random_changes(&Pair::configured(variant, |publisher| publisher, |subscriber| subscriber.major(OLDEST)));
}
