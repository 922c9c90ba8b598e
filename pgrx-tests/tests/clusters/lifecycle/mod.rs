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

use partrep_tests::{Pair, Source, Status, Variant, wait_for};

use crate::fixtures::{create_leaf_with_rows, subscribed_to_meter};

/// `meter`, followed with this `on_remove`, and with ten rows each in leaves 1 and 2.
fn meter_with_leaves(variant: Variant, on_remove: &str) -> Pair {
    let pair = subscribed_to_meter(variant);
    follow_with(&pair, on_remove);
    pair.publisher.run(&(create_leaf_with_rows(1) + &create_leaf_with_rows(2)));
    pair.assert_in_step("meter");
    pair
}

fn follow_with(pair: &Pair, on_remove: &str) {
    pair.install();
    pair.steps(&format!("partrep.follow('sub', on_remove => '{on_remove}')"));
    pair.wait_for_source(pair.variant.source);
}

/// On the stream, the trees become equal by themselves. From the catalogs, rows that the publisher
/// removed unseen may be left, and then the `resync` that `status` names is run.
#[track_caller]
fn assert_converges(pair: &Pair, root: &str) {
    if pair.variant.source == Source::Catalog {
        let oracle = pair.oracle();
        wait_for(&format!("equal trees under {root}"), || {
            let status = Status::read(&pair.subscriber, "sub")?;
            if let Some(resync) = status.fix.find("SELECT * FROM partrep.resync") {
                pair.subscriber.try_query(&status.fix[resync..]).map_err(|error| error.message)?;
            }
            oracle.same_tree(root).and_then(|()| oracle.same_placement(root))?;
            if status.state == "ok" { Ok(()) } else { Err(format!("{status:?}")) }
        });
    }
    pair.assert_in_step(root);
}

/// Waits until the worker has seen all that the publisher has done, and has nothing left to do.
#[track_caller]
fn wait_settled(pair: &Pair) {
    pair.wait_caught_up();
    pair.wait_for_next_check();
    pair.assert_healthy();
}
