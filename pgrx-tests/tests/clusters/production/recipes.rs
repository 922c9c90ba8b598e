//! Runs the blocks of `docs/recipes.md` as a reader would, with psql.

use partrep_tests::{ClusterBuilder, Mode, Pair, Source, Variant};

use crate::fixtures::{METER, create_leaf_with_rows, following_meter, insert_rows, subscribed_to_meter};

const RECIPES: &str = include_str!("../../../../docs/recipes.md");

/// What each block printed.
fn run_recipe(pair: &Pair, title: &str, user: &str) -> Vec<String> {
    let section = RECIPES.split("\n## ").find(|section| section.starts_with(title)).expect("a recipe of that title");
    let blocks = section.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap_or_default());
    let outputs = blocks.map(|block| {
        let server = if block.starts_with("-- publisher") { &pair.publisher } else { &pair.subscriber };
        let file = server.scratch_dir().join("recipe.sql");
        std::fs::write(&file, block).expect("a writable directory");
        let old = format!("--set=old={}", pair.publisher.conninfo());
        server.run_program("psql", &["-XqAt", "--set=ON_ERROR_STOP=1", &old, "-U", user, "-f", "recipe.sql"])
    });
    outputs.map(|output| output.trim().to_owned()).collect()
}

#[test]
fn a_stuck_subscription() {
    let pair = subscribed_to_meter(Variant::catalog(Mode::Leaf));
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.wait_for_stall();
    pair.subscriber.create_extension();
    pair.subscriber.run("DROP EXTENSION pg_partrep");
    let printed = run_recipe(&pair, "A stuck subscription", "postgres");
    assert!(printed[0].contains("missing_leaf") && printed[0].contains("create|public.meter_1|done"), "{printed:?}");
    pair.assert_recovered("meter");
}

#[test]
fn pg_partman() {
    let on_15 = |cluster: ClusterBuilder| cluster.major(15).preload();
    let pair = Pair::configured(Variant::stream(Mode::Root), on_15, on_15);
    pair.on_both(
        "CREATE TABLE meter (id int PRIMARY KEY, reading text) PARTITION BY RANGE (id);
         CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
         SELECT partman.create_parent('public.meter', 'id', 'native', '100', p_premake => 1)",
    );
    pair.subscribe("TABLE meter");
    run_recipe(&pair, "pg_partman", "postgres");
    pair.wait_for_source(Source::Stream);
    pair.publisher.run("UPDATE partman.part_config SET retention = '100', retention_keep_table = false");
    for leaf in 1..4 {
        pair.publisher.run(&insert_rows(leaf));
        pair.on_both("SELECT partman.run_maintenance()");
    }
    pair.assert_in_step("meter");
    pair.subscriber.wait_until("to_regclass('meter_p0') IS NULL AND to_regclass('meter_p400') IS NOT NULL");
}

#[test]
fn partitioning_a_large_table() {
    let pair = Pair::new(Variant::catalog(Mode::Root));
    pair.publisher.run(
        "CREATE TABLE event (id bigint PRIMARY KEY, at timestamptz NOT NULL, note text);
         INSERT INTO event SELECT n, timestamptz '2027-01-15' + n * interval '1 day' FROM generate_series(1, 60) n",
    );
    let printed = run_recipe(&pair, "Partition a large table", "postgres");
    assert!(!printed[2].contains("failed") && pair.subscriber.count("pg_subscription") == 0, "{printed:?}");
    assert_eq!(pair.oracle().same_rows("event"), Ok(()));
    assert_eq!(pair.subscriber.count("pg_partition_tree('event') WHERE isleaf"), 3);
}

#[test]
fn an_archive() {
    let pair = Pair::configured(Variant::catalog(Mode::Root), |publisher| publisher, ClusterBuilder::preload);
    pair.on_both(METER);
    pair.subscribe("TABLE meter");
    run_recipe(&pair, "An archive", "postgres");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    pair.publisher.run(&format!("DELETE FROM meter WHERE id = 100; DROP TABLE meter_1; {}", create_leaf_with_rows(2)));
    pair.wait_caught_up();
    pair.wait_for_next_check();
    pair.assert_healthy();
    assert_eq!(pair.subscriber.count("meter"), 20);
    assert_eq!(pair.subscriber.count("pg_indexes WHERE tablename = 'meter_2' AND indexdef LIKE '%(reading)'"), 1);
}

#[test]
fn a_managed_publisher() {
    let pair = Pair::configured(Variant::catalog(Mode::Root), |publisher| publisher.major(14), ClusterBuilder::preload);
    pair.on_both(METER);
    pair.publisher.run("CREATE ROLE replicator LOGIN REPLICATION");
    pair.subscribe("TABLE meter");
    pair.subscriber.run(&format!("ALTER SUBSCRIPTION sub CONNECTION '{} user=replicator'", pair.publisher.conninfo()));
    run_recipe(&pair, "A managed publisher", "postgres");
    pair.publisher.run(
        "CREATE TABLE loaded (LIKE meter); INSERT INTO loaded VALUES (100, 'loaded');
         ALTER TABLE meter ATTACH PARTITION loaded FOR VALUES FROM (100) TO (200)",
    );
    pair.assert_recovered("meter");
}

#[test]
fn a_major_upgrade_with_cutover() {
    let pair = Pair::configured(Variant::catalog(Mode::Root), |publisher| publisher.major(13), ClusterBuilder::preload);
    pair.on_both(&format!(
        "{METER} CREATE SEQUENCE ids OWNED BY meter.id; ALTER TABLE meter ALTER id SET DEFAULT nextval('ids')"
    ));
    pair.publisher.run(&format!("{} INSERT INTO meter SELECT FROM generate_series(1, 5)", create_leaf_with_rows(1)));
    pair.publisher.run("CREATE PUBLICATION pub FOR TABLE meter WITH (publish_via_partition_root)");
    let printed = run_recipe(&pair, "A major upgrade", "postgres");
    assert!(printed[1].contains("end subscription") && !printed[1].contains("failed"), "{printed:?}");
    assert_eq!(pair.oracle().same_placement("meter"), Ok(()));
    assert!(pair.subscriber.number("SELECT nextval('ids')") > 5);
    assert_eq!(pair.publisher.count("pg_replication_slots"), 0);
}

#[test]
fn monitoring() {
    let pair = following_meter(Variant::catalog(Mode::Root));
    pair.subscriber.run("CREATE ROLE watcher LOGIN IN ROLE pg_monitor");
    pair.assert_healthy();
    assert_eq!(run_recipe(&pair, "Monitoring", "watcher")[0], "");
    pair.disable();
    let printed = run_recipe(&pair, "Monitoring", "watcher");
    assert!(printed.iter().all(|output| output.contains("ALTER SUBSCRIPTION sub ENABLE")), "{printed:?}");
}
