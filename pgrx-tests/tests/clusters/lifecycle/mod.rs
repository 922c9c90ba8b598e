//! A partition's life after its birth: leaving, changing, and what must never be lost on the way.

mod columns;
mod configure;
mod nothing_lost;
mod random;
mod removal;
mod renaming;
mod reshaping;
mod topologies;
mod unseen;

use partrep_tests::{Pair, Variant};

use crate::fixtures::{self, bound, create_leaf_with_rows, follow_with, insert_rows, subscribed_to_meter};

/// `meter`, followed with this `on_remove`, and with ten rows each in leaves 1 and 2.
fn meter_with_leaves(variant: Variant, on_remove: &str) -> Pair {
    let pair = subscribed_to_meter(variant);
    follow_with(&pair, on_remove);
    pair.publisher.run(&(create_leaf_with_rows(1) + &create_leaf_with_rows(2)));
    pair.assert_in_step("meter");
    pair
}

/// The level `middle` in the place of leaf 3, with ten rows in its only leaf.
fn create_middle_with_rows() -> String {
    format!(
        "CREATE TABLE middle PARTITION OF meter {} PARTITION BY LIST (id);
         CREATE TABLE rest PARTITION OF middle DEFAULT; {}",
        bound(3),
        insert_rows(3)
    )
}

/// `fixtures::assert_converges`, and on the stream apply never failed.
#[track_caller]
fn assert_converges(pair: &Pair, root: &str) {
    fixtures::assert_converges(pair, root);
    pair.assert_in_step(root);
}

/// Waits until the worker has seen all that the publisher has done, and has nothing left to do.
#[track_caller]
fn wait_settled(pair: &Pair) {
    pair.wait_caught_up();
    pair.wait_for_next_check();
    pair.assert_healthy();
}
