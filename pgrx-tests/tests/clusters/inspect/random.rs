//! Seeded trees and seeded damage. `PARTREP_DIFF_SEEDS` sets how many.

use fastrand::Rng;
use partrep_tests::{Mode, Pair, Variant, each_mode, from_environment, quote_literal};

use super::{alarms, diff, findings, meter, run_fixes};
use crate::fixtures::create_leaf;

const TREES_AT_ONCE: u64 = 12;

fn seeds() -> u64 {
    from_environment("PARTREP_DIFF_SEEDS", 24)
}

/// A tree `t` with partitions `t_N`, some of which have `t_N_M`. With the SQL come each partition and its parent.
fn tree(rng: &mut Rng, root: &str) -> (String, Vec<(String, String)>) {
    let mut sql = format!("CREATE TABLE {root} (a int, b int, note text, PRIMARY KEY (a, b)) ");
    let mut leaves = Vec::new();
    let bound = |strategy, at: u32| match strategy {
        "RANGE" => format!("FOR VALUES FROM ({}) TO ({})", at * 10, at * 10 + 10),
        "LIST" => format!("FOR VALUES IN ({}, {})", at * 10, at * 10 + 1),
        _ => format!("FOR VALUES WITH (modulus 3, remainder {at})"),
    };
    let [upper, lower] = [(); 2].map(|()| ["RANGE", "LIST", "HASH"][rng.usize(..3)]);
    sql += &format!("PARTITION BY {upper} (a);");
    for at in 0..3 {
        let (name, nested) = (format!("{root}_{at}"), rng.u8(..3) == 0);
        let by = if nested { format!("PARTITION BY {lower} (b)") } else { String::new() };
        sql += &format!("CREATE TABLE {name} PARTITION OF {root} {} {by};", bound(upper, at));
        for below in (0..3).filter(|_| nested) {
            sql += &format!("CREATE TABLE {name}_{below} PARTITION OF {name} {};", bound(lower, below));
            leaves.push((format!("{name}_{below}"), name.clone()));
        }
        leaves.push((name, root.to_owned()));
    }
    if upper != "HASH" && rng.bool() {
        sql += &format!("CREATE TABLE {root}_rest PARTITION OF {root} DEFAULT;");
        leaves.push((format!("{root}_rest"), root.to_owned()));
    }
    (sql, leaves)
}

/// One that does not apply after the others is skipped by the server.
fn damage(rng: &mut Rng, root: &str, tables: &[(String, String)]) -> String {
    let (table, parent) = &tables[rng.usize(..tables.len())];
    let detach = format!("ALTER TABLE {parent} DETACH PARTITION {table}");
    let attach = format!("{detach}; ALTER TABLE {parent} ATTACH PARTITION {table}");
    let from = table.rsplit('_').next().and_then(|at| at.parse::<u32>().ok()).unwrap_or(0) * 10;
    match rng.u8(..12) {
        0..=2 => format!("DROP TABLE {table}"),
        3 => detach,
        4 => format!("ALTER TABLE {table} RENAME TO {table}_local"),
        5 => format!("{attach} FOR VALUES FROM ({from}) TO ({})", from + 5),
        6 => format!("{attach} FOR VALUES IN ({from})"),
        7 => format!("ALTER TABLE {root} DROP note"),
        8 => format!("ALTER TABLE {root} DROP CONSTRAINT {root}_pkey"),
        9 => format!("ALTER TABLE {root} ALTER note TYPE varchar(1)"),
        10 => format!("CREATE TABLE {parent}_other PARTITION OF {parent} DEFAULT"),
        _ => format!("DROP TABLE {root}"),
    }
}

each_mode!(the_fixes_leave_a_clean_diff_and_rows_flow);
fn the_fixes_leave_a_clean_diff_and_rows_flow(mode: Mode) {
    for first in (0..seeds()).step_by(TREES_AT_ONCE as usize) {
        let pair = Pair::new(Variant::catalog(mode));
        pair.install();
        let roots: Vec<_> = (first..first + TREES_AT_ONCE).map(|seed| (seed, format!("t{seed}"))).collect();
        for (seed, root) in &roots {
            let rng = &mut Rng::with_seed(*seed);
            let (sql, tables) = tree(rng, root);
            pair.on_both(&sql);
            let mut damages: Vec<_> = (0..rng.usize(1..5)).map(|_| damage(rng, root, &tables)).collect();
            damages.retain(|sql| pair.subscriber.try_query(sql).is_ok());
            pair.publisher.run(&format!(
                "CREATE PUBLICATION {root} FOR TABLE {root} WITH (publish_via_partition_root = {})",
                mode == Mode::Root
            ));
            let call = format!("diff({}, '{root}')", quote_literal(&pair.publisher.conninfo()));
            let found = findings(&pair.subscriber, &call);
            run_fixes(&pair, &found);
            let left = findings(&pair.subscriber, &call);
            assert!(alarms(&left).is_empty(), "seed {seed}\n{sql}\n{damages:#?}\nfirst {found:#?}\nthen {left:#?}");
        }
        let names: Vec<_> = roots.iter().map(|(_, root)| root.as_str()).collect();
        pair.subscribe_with(&format!("TABLE {}", names.join(", ")), "copy_data = false");
        assert_eq!(alarms(&diff(&pair)), [""; 0]);
        for root in names {
            pair.publisher.run(&format!(
                "INSERT INTO {root} SELECT a, b, 'new' FROM unnest('{{0,1,11,21}}'::int[]) a, unnest('{{0,11,20}}'::int[]) b;
                 UPDATE {root} SET note = 'changed' WHERE b = 0; DELETE FROM {root} WHERE a = 1"
            ));
        }
        pair.wait_caught_up();
        assert_eq!((pair.apply_errors(), alarms(&diff(&pair))), (0, vec![]));
        for (_, root) in roots.iter().filter(|_| mode == Mode::Root) {
            pair.assert_rows_equal(root);
        }
    }
}

/// What may happen to a live pair that nobody follows, on the publisher (true) or on the subscriber.
fn accident(rng: &mut Rng, root: &str, step: u32) -> (bool, String) {
    let (old, new) = (rng.u32(..2), 2 + step);
    let bound = |leaf: u32| format!("FOR VALUES FROM ({leaf}0) TO ({}0)", leaf + 1);
    let create = |leaf| format!("CREATE TABLE {root}_{leaf} PARTITION OF {root} {};", bound(leaf));
    match rng.u8(..9) {
        0 | 1 => (true, format!("{} INSERT INTO {root} VALUES ({new}0)", create(new))),
        2 => (
            true,
            format!(
                "CREATE TABLE {root}_{new} (LIKE {root}); INSERT INTO {root}_{new} VALUES ({new}0);
                 ALTER TABLE {root} ATTACH PARTITION {root}_{new} {}",
                bound(new)
            ),
        ),
        3 => (true, format!("ALTER TABLE {root}_{old} RENAME TO {root}_{old}_renamed")),
        4 => (true, format!("ALTER TABLE {root} ADD c{step} int DEFAULT {step}")),
        5 => (false, format!("DROP TABLE {root}_{old}")),
        6 => (false, format!("CREATE TABLE {root}_rest PARTITION OF {root} DEFAULT")),
        7 => (false, create(new + 1)),
        _ => (false, format!("ALTER TABLE {root}_{old} RENAME TO {root}_{old}_local")),
    }
}

each_mode!(the_fixes_bring_back_every_row);
fn the_fixes_bring_back_every_row(mode: Mode) {
    let pair = meter(mode);
    for seed in 0..seeds() / 4 {
        let (rng, root) = (&mut Rng::with_seed(seed), format!("t{seed}"));
        pair.on_both(&format!(
            "CREATE TABLE {root} (id int PRIMARY KEY) PARTITION BY RANGE (id);
             CREATE TABLE {root}_0 PARTITION OF {root} FOR VALUES FROM (0) TO (10);
             CREATE TABLE {root}_1 PARTITION OF {root} FOR VALUES FROM (10) TO (20)"
        ));
        pair.publisher.run(&format!("INSERT INTO {root} VALUES (0), (10); ALTER PUBLICATION pub ADD TABLE {root}"));
        run_fixes(&pair, &diff(&pair));
        pair.assert_rows_equal(&root);
        let mut accidents: Vec<_> = (0..rng.u32(1..5)).map(|step| accident(rng, &root, step)).collect();
        accidents.retain(|(upstream, sql)| {
            if *upstream { &pair.publisher } else { &pair.subscriber }.try_query(sql).is_ok()
        });
        pair.publisher.run(&format!("INSERT INTO {root} VALUES (1), (11)"));
        let found = diff(&pair);
        println!("seed {seed}: {accidents:#?}\n{found:#?}");
        run_fixes(&pair, &found);
        pair.assert_rows_equal(&root);
        assert_eq!(alarms(&diff(&pair)), [""; 0]);
        pair.on_both(&format!("DROP TABLE {root}"));
    }
}

#[test]
fn round_trips_do_not_grow_with_the_tree() {
    let pair = meter(Mode::Root);
    pair.publisher.run("ALTER ROLE postgres SET log_statement = 'all'");
    let round_trips = |leaves: std::ops::Range<u32>| {
        pair.publisher.run(&leaves.clone().map(create_leaf).collect::<String>());
        let statements = || pair.publisher.log().matches("LOG:  execute").count();
        let before = statements();
        assert_eq!(alarms(&diff(&pair)).len(), leaves.end as usize - 1);
        statements() - before
    };
    let few = round_trips(1..2);
    assert!((1..12).contains(&few), "{few}");
    assert_eq!(round_trips(2..100), few);
}
