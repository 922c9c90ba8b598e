//! `cutover`, and the way back.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, each_variant, wait_for};

use super::from_empty::{publish_shop, subscribe};
use super::{assert_same_rows, dumped};

fn subscribed(variant: Variant) -> Pair {
    let pair = Pair::new(variant);
    publish_shop(&pair);
    pair.install();
    subscribe(&pair);
    assert_same_rows(&pair);
    pair
}

/// Requires that the call fails this check alone, and changes nothing.
#[track_caller]
fn assert_refused(pair: &Pair, check: &str, cause: &str) {
    let failed = pair.subscriber.rows("SELECT item, detail FROM partrep.cutover('sub') WHERE state = 'failed'");
    assert!(failed.iter().any(|it| it.starts_with(check) && it.contains(cause)), "{failed:?}");
    assert_eq!((pair.subscriber.count("pg_subscription"), pair.publisher.count("pg_replication_slots")), (1, 1));
}

/// Cuts over, and keeps the result in the temporary table `result`.
#[track_caller]
fn cut_over(pair: &Pair) {
    wait_for("a cutover", || {
        pair.subscriber
            .run("DROP TABLE IF EXISTS result; CREATE TEMP TABLE result AS SELECT * FROM partrep.cutover('sub')");
        let failed = pair.subscriber.rows("SELECT item, detail FROM result WHERE state = 'failed'");
        if failed.is_empty() { Ok(()) } else { Err(format!("{failed:?}")) }
    });
    assert_eq!((pair.subscriber.count("pg_subscription"), pair.publisher.count("pg_replication_slots")), (0, 0));
}

/// Runs the statements of the way back, with `writes` on the new side before the old one has subscribed.
#[track_caller]
fn go_back(pair: &Pair, writes: impl FnOnce()) {
    let statements =
        |state: &str| pair.subscriber.rows(&format!("SELECT statement FROM result WHERE state = '{state}'"));
    statements("run here").iter().for_each(|sql| pair.subscriber.run(sql));
    writes();
    statements("run on the old publisher").iter().for_each(|sql| pair.publisher.run(sql));
    let oracle = pair.oracle();
    let same_rows = |table: &String| wait_for("equal rows on the old publisher", || oracle.same_rows(table));
    let tables = "SELECT format('%I.%I', schemaname, tablename) FROM pg_publication_tables WHERE pubname = 'sub_back'";
    let tables = pair.subscriber.rows(tables);
    assert!(tables.len() >= 4, "{tables:?}");
    tables.iter().for_each(same_rows);
}

each_variant!(sets_the_sequences_lists_what_is_left_and_opens_the_way_back, and_polling);
fn sets_the_sequences_lists_what_is_left_and_opens_the_way_back(variant: Variant) {
    let pair = subscribed(variant);
    pair.publisher.run(
        r#"CREATE UNLOGGED TABLE cache (id int); CREATE MATERIALIZED VIEW top AS TABLE item; SELECT lo_create(0);
           CREATE FUNCTION one() RETURNS int RETURN 1; SELECT setval('"Back Office".invoice', 5000);
           INSERT INTO "Back Office".clerk (name) VALUES ('three')"#,
    );
    cut_over(&pair);
    let left = pair.subscriber.rows("SELECT item, object FROM result WHERE state = 'not carried' ORDER BY 1");
    let expected = [
        "large objects|",
        "materialized view|public.top",
        "missing function|public.one()",
        "missing materialized view|public.top",
        "unlogged table|public.cache",
    ];
    assert_eq!(left, expected);
    go_back(&pair, || {
        let drawn = r#"INSERT INTO "Back Office".clerk (name) VALUES ('four') RETURNING id, line, nextval('"Back Office".invoice')"#;
        assert_eq!(pair.subscriber.rows(drawn), ["4|4|5001"]);
        pair.subscriber.run("UPDATE sale SET buyer = 'back'; DELETE FROM visit WHERE item = 9");
    });
}

each_source!(changes_nothing_while_a_check_fails);
fn changes_nothing_while_a_check_fails(source: Source) {
    let pair = subscribed(Variant { mode: Mode::Root, source });
    let writer = pair.publisher.new_session();
    writer.run("BEGIN; UPDATE item SET title = 'late'");
    assert_refused(&pair, "writes stopped", "has a transaction that writes");
    pair.disable();
    writer.run("COMMIT");
    assert_refused(&pair, "applied", "disabled");
    pair.enable();
    assert_same_rows(&pair);

    pair.subscriber.run("DELETE FROM visit WHERE item = 9");
    pair.publisher.run("DELETE FROM visit WHERE item = 9; UPDATE item SET title = 'x' WHERE id = 1");
    pair.subscriber.run("INSERT INTO visit VALUES (9, 'own')");
    pair.wait_for_state("needs attention");
    assert_refused(&pair, "no doubt", "in doubt");
    pair.subscriber.run("SELECT partrep.resync('sub', 'visit', delete_extra => true)");
    assert_same_rows(&pair);

    writer.run(r#"BEGIN; DROP SEQUENCE "Back Office".invoice"#);
    assert_refused(&pair, "sequences", "could not be read");
    writer.run("ROLLBACK");
    assert_eq!(pair.subscriber.count("partrep.cutover('sub', dry_run => true) WHERE state = 'done'"), 0);
    pair.subscriber.run("BEGIN; SELECT partrep.cutover('sub'); ROLLBACK");
    pair.publisher.run("UPDATE item SET title = 'after the rollback'");
    assert_same_rows(&pair);
    cut_over(&pair);
}

#[test]
fn an_upgrade_from_14_under_pgbench_cuts_over_and_goes_back() {
    let pair = Pair::configured(Variant::catalog(Mode::Leaf), |publisher| publisher.major(14), |subscriber| subscriber);
    pair.publisher.run_program("pgbench", &["--initialize", "--foreign-keys", "--partitions=3", "--quiet"]);
    pair.publisher.run("CREATE PUBLICATION pub FOR ALL TABLES");
    pair.install();
    let mut load = pair.publisher.command("pgbench").args(["-n", "-T", "600", "-R", "200"]).spawn().unwrap();
    pair.publisher.wait_until("EXISTS (TABLE pgbench_history)");
    subscribe(&pair);
    pair.assert_healthy();
    let refusal = "SELECT state FROM partrep.cutover('sub', dry_run => true) WHERE item = 'writes stopped'";
    let while_writing = pair.subscriber.rows(refusal);
    load.kill().and_then(|()| load.wait()).unwrap();
    assert_eq!(while_writing, ["failed"]);

    cut_over(&pair);
    let keys = |cluster| dumped(cluster).into_iter().filter(|it| it.contains(" KEY ")).count();
    assert_eq!(keys(&pair.subscriber), keys(&pair.publisher));
    go_back(&pair, || _ = pair.subscriber.run_program("pgbench", &["-n", "-t", "100"]));
}

#[test]
fn a_sequence_goes_back_with_the_publishers_unless_it_was_drawn_from_here() {
    let pair = subscribed(Variant::catalog(Mode::Leaf));
    pair.publisher
        .run("CREATE SEQUENCE yearly; CREATE SEQUENCE drawn; SELECT setval('yearly', 500), setval('drawn', 500)");
    pair.subscriber.wait_for_rows("SELECT count(*) FROM pg_sequences WHERE last_value = 500", &["2"]);
    pair.subscriber.run("SELECT nextval('drawn')");
    pair.publisher.run("ALTER SEQUENCE yearly RESTART; ALTER SEQUENCE drawn RESTART");
    cut_over(&pair);
    assert_eq!(pair.subscriber.rows("SELECT nextval('yearly'), nextval('drawn')"), ["1|502"]);
}

#[test]
fn the_way_back_leaves_a_table_with_a_full_identity_and_a_column_of_its_own_writable() {
    let pair = subscribed(Variant::stream(Mode::Root));
    pair.publisher.run("ALTER TABLE item REPLICA IDENTITY FULL, DROP tags");
    assert_same_rows(&pair);
    cut_over(&pair);
    go_back(&pair, || pair.subscriber.run("UPDATE item SET title = 'back'"));
}
