//! Every SQL function and view, on a followed pair that is in step and has a row in each leaf.
//!
//! Each call runs in a new session, so with cold caches, and its time includes loading the library.
//! Of root mode on the stream and leaf mode from the catalogs, the slower counts.

use partrep_tests::{Cluster, Mode, Pair, Variant, quote_literal};

use crate::frame::{Measurement, Seeds, Target, Unit, median_of, seconds, untuned_pair};

const SIZES: [u32; 3] = [10, 1_000, 10_000];
const RUNS: usize = 3;
/// For ten times the leaves. Work that grew with their square would take a hundred times as long.
const ALLOWED_GROWTH: f64 = 20.0;
/// In seconds, at the largest size.
const LIMITS: [(&str, f64); 2] = [("verify, one leaf", 0.1), ("verify, all leaves", 5.0)];
const ROWS_PER_TRANSACTION: u32 = 500;

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let [small, middle, large] = SIZES.map(|leaves| {
        let [root, leaf] = [Variant::stream(Mode::Root), Variant::catalog(Mode::Leaf)]
            .map(|variant| time_all(&following(seeds.with_leaves(leaves), leaves, variant)));
        root.into_iter().zip(leaf).map(|((name, root), (_, leaf))| (name, root.max(leaf))).collect::<Vec<_>>()
    });
    let row = |at: usize| {
        let [(name, small), (_, middle), (_, large)] = [small[at], middle[at], large[at]];
        let target = LIMITS.iter().find(|(call, _)| *call == name).map(|&(_, limit)| Target::AtMost(limit));
        Measurement::new(format!("{name} at {} leaves", SIZES[2]), Unit::Seconds, large)
            .against(&format!("at {}; {} at {}", SIZES[1], Unit::Seconds.format(small), SIZES[0]), middle)
            .target(target.unwrap_or(Target::RatioAtMost(ALLOWED_GROWTH)))
    };
    (0..small.len()).map(row).collect()
}

fn following(seed: &Cluster, leaves: u32, variant: Variant) -> Pair {
    let pair = untuned_pair(variant, seed);
    for first in (0..leaves).step_by(ROWS_PER_TRANSACTION as usize) {
        let last = leaves.min(first + ROWS_PER_TRANSACTION) - 1;
        pair.on_both(&format!("INSERT INTO meter SELECT n * 100, n FROM generate_series({first}, {last}) n"));
    }
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.follow();
    pair.publisher.run("CREATE EXTENSION IF NOT EXISTS pg_partrep");
    pair.wait_caught_up();
    pair.assert_healthy();
    pair
}

fn time_all(pair: &Pair) -> Vec<(&'static str, f64)> {
    let (publisher, subscriber) = (&pair.publisher, &pair.subscriber);
    let conninfo = quote_literal(&publisher.conninfo());
    let description = quote_literal(&publisher.value("SELECT partrep.describe('pub')"));
    let repeated = [
        ("preview", publisher, "preview('pub')"),
        ("tree", publisher, "tree('meter')"),
        ("describe", publisher, "describe('pub')"),
        ("diagnose, publisher", publisher, "diagnose()"),
        ("diagnose, subscriber", subscriber, "diagnose()"),
        ("diff(subscription)", subscriber, "diff('sub')"),
        ("diff(conninfo)", subscriber, &format!("diff({conninfo}, 'pub')")),
        ("diff(description)", subscriber, &format!("diff({description}::jsonb)")),
        ("subscription_state", subscriber, "subscription_state()"),
        ("status", subscriber, "status"),
        ("history", subscriber, "history"),
        ("subscribe_progress", subscriber, "subscribe_progress"),
        ("sync", subscriber, "sync('sub')"),
        ("unstick", subscriber, "unstick('sub')"),
        ("configure", subscriber, "configure('meter', on_remove => 'mirror')"),
        ("verify, one leaf", subscriber, "verify('sub', 'meter_5')"),
        ("resync, one leaf", subscriber, "resync('sub', 'meter_5')"),
    ];
    let once = [
        ("verify, all leaves", subscriber, "verify('sub')"),
        ("unfollow", subscriber, "unfollow('sub')"),
        ("register", subscriber, "register('sub', 'spare', copy_data => false)"),
        ("unregister", subscriber, "unregister('sub', 'spare')"),
        ("follow", subscriber, "follow('sub')"),
        ("unpublish", publisher, "unpublish()"),
        ("publish", publisher, "publish()"),
    ];
    subscriber.run("CREATE TABLE spare ()");
    let time = |server: &Cluster, call: &str| {
        let session = server.new_session();
        seconds(|| session.run(&format!("SELECT * FROM partrep.{call}")))
    };
    let repeated = repeated.map(|(name, server, call)| (name, median_of(RUNS, || time(server, call))));
    repeated.into_iter().chain(once.map(|(name, server, call)| (name, time(server, call)))).collect()
}
