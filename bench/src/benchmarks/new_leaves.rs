//! The time from the first of 1,000 new leaves, with 20 rows each, until all is applied.
//!
//! The floor is a subscriber whose leaves were made beforehand. The peer is pgl_ddl_deploy, which
//! works only in root mode: it cannot refresh a subscription, so in leaf mode new leaves get no
//! rows. Both of our modes are therefore held to its time in root mode.

use partrep_tests::{Cluster, Mode, Pair, Variant};

use crate::frame::{Measurement, Seeds, Target, Unit, create_leaf, seconds, side_by_side, untuned_pair};

const LEAVES: u32 = 1000;
const ROWS_PER_LEAF: u32 = 20;
const ROUNDS: usize = 3;

pub fn run(seeds: &mut Seeds) -> Vec<Measurement> {
    let seed = seeds.with_leaves(1);
    let has_peer = Cluster::new("probe").count("pg_available_extensions WHERE name = 'pgl_ddl_deploy'") == 1;
    if !has_peer {
        eprintln!("this server has no pgl_ddl_deploy, so only the floor is compared; try Debian's");
    }
    let [root_floor, leaf_floor, root_ours, leaf_ours, peer] = side_by_side(
        ROUNDS,
        [
            &|| time_load(&made_beforehand(seed, Mode::Root)),
            &|| time_load(&made_beforehand(seed, Mode::Leaf)),
            &|| time_load(&following(seed, Mode::Root)),
            &|| time_load(&following(seed, Mode::Leaf)),
            &|| if has_peer { time_load(&with_pgl_ddl_deploy(seed)) } else { f64::NAN },
        ],
    );

    let mut measurements = Vec::new();
    for (mode, ours, floor) in [("root", root_ours, root_floor), ("leaf", leaf_ours, leaf_floor)] {
        let name = format!("{LEAVES} new leaves, {mode} mode");
        measurements.push(Measurement::new(&name, Unit::Seconds, ours).against("made beforehand", floor));
        if has_peer {
            let against_peer = Measurement::new(&name, Unit::Seconds, ours).against("pgl_ddl_deploy, root mode", peer);
            measurements.push(against_peer.target(Target::RatioAtMost(1.0)));
        }
    }
    measurements
}

fn made_beforehand(seed: &Cluster, mode: Mode) -> Pair {
    let pair = untuned_pair(Variant::catalog(mode), seed);
    for leaf in 1..=LEAVES {
        pair.subscriber.run(&create_leaf(leaf));
    }
    pair.subscribe_with("TABLE meter", "copy_data = false");
    if mode == Mode::Leaf {
        // REFRESH cannot register leaves that the publisher has yet to make.
        pair.subscriber.run(
            "INSERT INTO pg_subscription_rel
             SELECT s.oid, inhrelid, 'r', NULL FROM pg_subscription s, pg_inherits
             WHERE inhparent = 'meter'::regclass AND inhrelid <> 'meter_0'::regclass",
        );
    }
    pair
}

fn following(seed: &Cluster, mode: Mode) -> Pair {
    let pair = untuned_pair(Variant::stream(mode), seed);
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.follow();
    pair.assert_healthy();
    pair
}

fn with_pgl_ddl_deploy(seed: &Cluster) -> Pair {
    let pair = untuned_pair(Variant::catalog(Mode::Root), seed);
    pair.on_both("CREATE EXTENSION pgl_ddl_deploy");
    pair.subscribe_with("TABLE meter, pgl_ddl_deploy.queue", "copy_data = false");
    pair.publisher.run(
        "INSERT INTO pgl_ddl_deploy.set_configs (set_name, include_schema_regex, driver, ddl_only_replication)
         VALUES ('pub', '^public$', 'native', true)",
    );
    assert_eq!(pair.publisher.value("SELECT pgl_ddl_deploy.deploy('pub')"), "t");
    pair
}

fn time_load(pair: &Pair) -> f64 {
    pair.on_both("CHECKPOINT");
    pair.wait_caught_up();
    let elapsed = seconds(|| {
        for leaf in 1..=LEAVES {
            pair.publisher.run(&create_leaf(leaf));
            pair.publisher.run(&format!(
                "INSERT INTO meter SELECT {leaf} * 100 + n, n FROM generate_series(1, {ROWS_PER_LEAF}) n"
            ));
        }
        // Apply keeps the order, and polling one leaf takes no lock that it needs.
        pair.publisher.run("INSERT INTO meter VALUES (0, 0)");
        pair.subscriber.wait_until("EXISTS (SELECT FROM meter_0)");
    });
    pair.assert_trees_equal("meter");
    assert_eq!(pair.apply_errors(), 0);
    elapsed
}
