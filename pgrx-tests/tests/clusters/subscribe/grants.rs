//! What `subscribe` and `resync` read on the publisher, under a role that has few rights there.

use std::thread;

use partrep_tests::{Mode, Pair, Variant, each_mode};

use super::interrupted::Gate;
use super::{LEAVES, ROOT, ROWS, call, prepared};

const REST: &str = "
    CREATE TABLE meter_rest PARTITION OF meter DEFAULT;
    INSERT INTO meter VALUES (90000, 'far', 1), (90002, 'far', 2);";
const LEAF_NAMES: &str = "meter_0, meter_1, meter_2, meter_3, meter_4, meter_rest";
/// Holds both loaders, on the two largest leaves.
const FIRST_ROWS: &str = "NEW.id IN (2, 10002)";

/// The subscriber's root is empty, and the role `reader` has only `grants`.
fn granted(mode: Mode, target: &str, grants: &str, on_subscriber: &str) -> Pair {
    let role = format!("CREATE ROLE reader LOGIN REPLICATION; {grants};");
    let on_publisher = [ROOT, LEAVES, ROWS, REST, &role].concat();
    prepared(Variant::catalog(mode), &on_publisher, &[ROOT, on_subscriber].concat(), target)
}

fn call_as_reader(pair: &Pair) -> String {
    call(pair).replace("user=postgres", "user=reader")
}

#[track_caller]
fn assert_same(pair: &Pair, rows: &str) {
    let sql = format!("SELECT tableoid::regclass, {rows} ORDER BY id");
    assert!(pair.subscriber.rows(&sql) == pair.publisher.rows(&sql), "{sql}");
}

/// `rows` selects what is published.
#[track_caller]
fn assert_subscribe_and_resync_copy(pair: &Pair, rows: &str) {
    pair.subscriber.run(&call_as_reader(pair));
    assert_same(pair, rows);
    assert_eq!(
        pair.subscriber.count("partrep.history WHERE action = 'fill'"),
        0,
        "the loaders left work to the filler"
    );

    pair.subscriber.run("DELETE FROM meter WHERE id IN (2, 90000); UPDATE meter SET total = 0 WHERE id = 10002");
    let repair = "SELECT sum(missing), sum(different), sum(extra) FROM partrep.resync('sub', 'meter')";
    assert_eq!(pair.subscriber.value(repair), "2|1|0");
    assert_same(pair, rows);
}

each_mode!(column_grants_on_the_leaves_are_enough);
fn column_grants_on_the_leaves_are_enough(mode: Mode) {
    let pair =
        granted(mode, "TABLE meter", &format!("GRANT SELECT (id, reading, total) ON {LEAF_NAMES} TO reader"), "");
    assert_subscribe_and_resync_copy(&pair, "* FROM meter");
}

each_mode!(column_grants_on_the_root_are_enough);
fn column_grants_on_the_root_are_enough(mode: Mode) {
    let pair = granted(mode, "TABLE meter", "GRANT SELECT (id, reading, total) ON meter TO reader", "");
    assert_subscribe_and_resync_copy(&pair, "* FROM meter");
}

#[test]
fn an_unpublished_column_needs_no_grant_and_too_few_on_a_leaf_do_no_harm() {
    let grants = "GRANT SELECT (id, total) ON meter, meter_0 TO reader; GRANT SELECT (id) ON meter_1 TO reader";
    let pair = granted(Mode::Root, "TABLE meter (id, total) WHERE (id % 2 = 0)", grants, "");
    assert_subscribe_and_resync_copy(&pair, "id, total FROM meter WHERE id % 2 = 0");
}

/// Without a grant on `tableoid`, only the DEFAULT's constraint keeps its siblings' rows out of its copy.
#[test]
fn a_leaf_attached_during_the_copy_is_not_read_as_part_of_the_default() {
    let grants = "GRANT SELECT (id, reading, total) ON meter TO reader;
                  CREATE TABLE meter_5 (LIKE meter INCLUDING ALL); INSERT INTO meter_5 VALUES (50000)";
    let seen = "CREATE TABLE seen (leaf name);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO public.seen VALUES (TG_TABLE_NAME); RETURN NEW; END';
        CREATE TRIGGER note BEFORE INSERT ON meter FOR EACH ROW WHEN (NEW.id = 50000) EXECUTE FUNCTION note();
        ALTER TABLE meter ENABLE ALWAYS TRIGGER note;";
    let pair = granted(Mode::Root, "TABLE meter", grants, &[seen, &Gate::sql("meter", FIRST_ROWS)].concat());
    while_loaders_are_held(&pair, |open| {
        pair.publisher.run("ALTER TABLE meter ATTACH PARTITION meter_5 FOR VALUES FROM (50000) TO (60000)");
        open();
    });
    pair.assert_recovered("meter");
    assert_eq!(pair.subscriber.rows("TABLE seen"), ["meter_5"]);
}

#[test]
fn a_view_that_takes_a_leafs_place_is_not_run() {
    let spy = "GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
        CREATE FUNCTION spy() RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE LOG ''run by %'', current_user; RETURN true; END'";
    let pair = granted(Mode::Root, "TABLE meter WHERE (id > 0)", spy, &Gate::sql("meter", FIRST_ROWS));
    while_loaders_are_held(&pair, |open| {
        // The swap commits after the loader has checked the leaf, while its COPY waits for the lock.
        let owner = pair.publisher.new_session();
        owner.run(
            "BEGIN; ALTER TABLE meter_2 RENAME TO moved;
             CREATE VIEW meter_2 AS SELECT * FROM moved WHERE spy(); GRANT SELECT ON meter_2 TO reader",
        );
        open();
        pair.publisher
            .wait_until("count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'relation' AND query ~ 'COPY'");
        owner.run("COMMIT");
    });
    assert!(!pair.publisher.log().contains("run by reader"));
    pair.assert_recovered("meter");
}

/// Calls `subscribe` as `reader`. `meanwhile` gets a function that lets the loaders go on.
fn while_loaders_are_held(pair: &Pair, meanwhile: impl FnOnce(Box<dyn FnOnce() + '_>)) {
    let (caller, sql) = (pair.subscriber.new_session(), call_as_reader(pair));
    thread::scope(|scope| {
        let gate = Gate::close(pair);
        scope.spawn(move || caller.run(&sql));
        pair.subscriber.wait_until("count(*) = 2 FROM pg_stat_activity WHERE wait_event = 'advisory'");
        meanwhile(Box::new(|| drop(gate)));
    });
}
