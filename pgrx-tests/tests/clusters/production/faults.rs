//! Random faults under DDL and writes.
//!
//! `PARTREP_FAULTS` sets their number and `PARTREP_SEED` the seed.

use partrep_tests::{Cluster, ClusterBuilder, Pair, Source, Variant, each_variant, from_environment, quote_literal};

use crate::fixtures::{
    METER, assert_converges, attach_filled, create_leaf, create_leaf_with_rows, follow_with, insert_rows,
};
use crate::workload::{self, Workload};

pub(super) fn preloaded(variant: Variant, schema: &str, target: &str) -> Pair {
    let pair = Pair::configured(variant, |publisher| publisher, ClusterBuilder::preload);
    pair.on_both(schema);
    pair.subscribe(target);
    follow_with(&pair, "mirror");
    pair
}

fn terminate(server: &Cluster, which: &str) {
    server.run(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND ({which})"
    ));
}

each_variant!(crashes_kills_and_cuts);
fn crashes_kills_and_cuts(variant: Variant) {
    let seed = from_environment("PARTREP_SEED", 8);
    let pair = preloaded(variant, workload::SCHEMA, "TABLE item");
    let (mut workload, mut rng) = (Workload::new(seed, variant), fastrand::Rng::with_seed(seed));
    for fault in 0..from_environment("PARTREP_FAULTS", 6) {
        (0..rng.u32(1..6)).for_each(|_| pair.publisher.run(&workload.next_transaction()));
        match fault % 6 {
            0 | 3 => crash_and_start(&pair.subscriber),
            1 | 4 => {
                // The crash takes the receipts of events with it, and the workload has more than the catalogs can show.
                if variant.source == Source::Stream {
                    pair.wait_caught_up();
                }
                crash_and_start(&pair.publisher);
            }
            2 => terminate(&pair.subscriber, "backend_type ~ 'pg_partrep|logical replication (apply )?worker'"),
            _ => terminate(&pair.publisher, "backend_type = 'walsender' OR application_name = 'pg_partrep'"),
        }
        pair.publisher.run(&workload.next_transaction());
        if variant.source != Source::Stream || rng.bool() {
            assert_converges(&pair, "item");
        }
    }
    assert_converges(&pair, "item");
    pair.publisher.wait_for_rows("SELECT slot_name FROM pg_replication_slots", &["sub"]);
}

fn crash_and_start(server: &Cluster) {
    server.crash();
    server.start();
}

each_variant!(a_full_worker_pool_holds_up_only_the_filling);
fn a_full_worker_pool_holds_up_only_the_filling(variant: Variant) {
    // PostgreSQL's launcher, two apply workers and room for a third, our launcher and our worker.
    let pools = [("max_worker_processes", "6"), ("max_sync_workers_per_subscription", "0")];
    let pair = Pair::configured(variant, |own| own, |own| own.set_all(&pools));
    pair.on_both(METER);
    pair.subscribe_with("TABLE meter", "copy_data = false");
    pair.follow();
    pair.publisher.run("CREATE PUBLICATION nothing");
    let conninfo = quote_literal(&pair.publisher.conninfo());
    pair.subscriber.run(&format!("CREATE SUBSCRIPTION other CONNECTION {conninfo} PUBLICATION nothing"));
    pair.subscriber.wait_until("count(pid) = 2 FROM pg_stat_subscription");

    pair.publisher.run(&attach_filled(1, 50));
    let status = pair.wait_for_state("blocked");
    assert!(status.fix.contains("max_worker_processes"), "{status:?}");
    pair.publisher.run(&create_leaf(2));
    pair.subscriber.wait_until("to_regclass('meter_2') IS NOT NULL");
    pair.publisher.run(&(insert_rows(0) + &insert_rows(2)));
    pair.subscriber.wait_until("count(*) = 20 FROM meter");

    pair.subscriber.run("DROP SUBSCRIPTION other");
    pair.assert_in_step("meter");
}

each_variant!(a_promoted_standby_goes_on_following);
fn a_promoted_standby_goes_on_following(variant: Variant) {
    let pair = preloaded(variant, METER, "TABLE meter");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");

    let standby = ClusterBuilder::new("standby").preload().standby_of(&pair.subscriber).start();
    standby.wait_for_rows("SELECT subscription, state FROM partrep.status", &["sub|ok"]);
    assert_eq!(standby.count("partrep.history WHERE action = 'create'"), 1);
    assert_eq!(standby.count("partrep.subscription_state() WHERE receives_changes"), 2);
    assert_eq!(standby.count("partrep.diagnose() WHERE severity = 'error'"), 0);
    standby.expect_error("25006", "SELECT partrep.sync('sub')");
    pair.subscriber.stop();
    pair.publisher.run(&(create_leaf_with_rows(2) + "DROP TABLE meter_1"));
    standby.run("SELECT pg_promote()");

    let pair = pair.with_subscriber(standby);
    pair.assert_recovered("meter");
    pair.subscriber.wait_until("to_regclass('meter_1') IS NULL");
    assert_eq!(pair.status().source, variant.source.name());
}
