//! A tree with a `leaf_interval`, which makes the leaves that its rows need.

use partrep_tests::{Mode, Pair, Source, Variant, each_source, quote_literal};

use crate::fixtures::{assert_fixes_make_equal, follow_with, wait_for_complaint};
use crate::inside_apply::streaming_option;

/// `t` is plain on the publisher. Here it is partitioned by `k`, and has no leaf yet.
fn prepared(variant: Variant, key_type: &str, strategy: &str, interval: &str) -> Pair {
    let settings = [("max_prepared_transactions", "10"), ("logical_decoding_work_mem", "64kB")];
    let pair = Pair::configured(variant, |it| it.set_all(&settings), |it| it.set_all(&settings));
    pair.publisher.run(&format!("CREATE TABLE t (k {key_type}, n int); ALTER TABLE t REPLICA IDENTITY FULL"));
    pair.subscriber.run(&format!(
        "CREATE TABLE t (k {key_type}, n int) PARTITION BY {strategy} (k); ALTER TABLE t REPLICA IDENTITY FULL"
    ));
    pair.install();
    pair.subscriber
        .run(&format!("SET TimeZone = 'Europe/Berlin'; SELECT partrep.configure('t', leaf_interval => '{interval}')"));
    pair
}

fn following(key_type: &str, strategy: &str, interval: &str, options: &str) -> Pair {
    let pair = prepared(Variant::catalog(Mode::Root), key_type, strategy, interval);
    pair.subscribe_with("TABLE t", options);
    follow_with(&pair, "detach");
    pair.assert_healthy();
    pair
}

/// The name and the bound of each, in Berlin's time.
fn leaves(pair: &Pair) -> Vec<String> {
    pair.subscriber.rows(
        "SELECT relname || ' ' || regexp_replace(pg_get_expr(relpartbound, oid), 'FOR VALUES |FROM |[()'']', '', 'g')
         FROM pg_class WHERE relispartition AND relkind = 'r' ORDER BY relname COLLATE \"C\"",
    )
}

#[track_caller]
fn assert_applied(pair: &Pair, writes: &str) {
    pair.publisher.run(writes);
    pair.assert_rows_equal("t");
    pair.assert_healthy();
    assert_eq!(pair.apply_errors(), 0);
}

#[test]
fn days_begin_at_midnight_in_the_stored_time_zone_and_a_wild_value_makes_one_leaf() {
    let pair = following("timestamptz", "RANGE", " 1 Day ", "binary = false");
    assert_applied(
        &pair,
        "INSERT INTO t VALUES ('2027-03-27 22:59+00'), ('2027-03-27 23:00+00'), ('2027-03-28 21:59+00')",
    );
    assert_applied(&pair, "UPDATE t SET k = '2027-10-31 12:00+00' WHERE k = '2027-03-27 23:00+00'");
    assert_applied(
        &pair,
        "INSERT INTO t VALUES ('9999-06-01'), ('infinity'), ('20000-01-01'), ('-infinity'), (NULL), ('2027-03-29 12:00')",
    );
    let expected = [
        "t_default DEFAULT",
        "t_p20270327 2027-03-27 00:00:00+01 TO 2027-03-28 00:00:00+01",
        "t_p20270328 2027-03-28 00:00:00+01 TO 2027-03-29 00:00:00+02",
        "t_p20270329 2027-03-29 00:00:00+02 TO 2027-03-30 00:00:00+02",
        "t_p20271031 2027-10-31 00:00:00+02 TO 2027-11-01 00:00:00+01",
        "t_p99990601 9999-06-01 00:00:00+02 TO 9999-06-02 00:00:00+02",
        "t_pmax 10000-01-01 01:00:00+01 TO MAXVALUE",
        "t_pmin MINVALUE TO 0001-01-01 00:53:28+00:53:28",
    ];
    assert_eq!(leaves(&pair), expected);
    assert_eq!(pair.subscriber.count("t_default"), 1);
}

#[test]
fn leaves_line_up_with_those_that_exist_and_take_their_rows_out_of_a_default() {
    let pair = following("date", "RANGE", "1 month", "binary = true");
    pair.subscriber.run(
        "CREATE TABLE own PARTITION OF t FOR VALUES FROM ('2027-01-15') TO ('2027-02-15');
         CREATE TABLE short PARTITION OF t FOR VALUES FROM ('2027-05-01') TO ('2027-05-02');
         CREATE TABLE rest PARTITION OF t DEFAULT; CREATE TABLE pattern (LIKE t) WITH (fillfactor = 70);
         SELECT partrep.configure('t', template => 'pattern', leaf_interval => '-')",
    );
    assert_applied(&pair, "INSERT INTO t VALUES ('2027-04-16')");
    pair.subscriber.run("SELECT partrep.configure('t', leaf_interval => '1 month')");
    assert_applied(&pair, "INSERT INTO t VALUES ('2027-04-20'), ('2026-11-20'), ('2027-02-01')");
    assert_eq!(leaves(&pair)[3..], ["t_p20261115 2026-11-15 TO 2026-12-15", "t_p20270415 2027-04-15 TO 2027-05-01"]);
    assert_eq!(pair.subscriber.value("SELECT count(*), (SELECT count(*) FROM rest) FROM t_p20270415"), "2|0");
    assert_eq!(pair.subscriber.count("pg_class WHERE reloptions = '{fillfactor=70}' AND relreplident = 'f'"), 2);
}

#[test]
fn integers_take_a_width_and_a_dropped_leaf_is_made_again() {
    let pair = following("int2", "RANGE", "1000", "binary = true");
    assert_applied(&pair, "INSERT INTO t VALUES (-32768), (-1), (999), (32767)");
    assert_applied(&pair, "DELETE FROM t WHERE k = 999");
    pair.subscriber.run("DROP TABLE t_p0");
    assert_applied(&pair, "INSERT INTO t VALUES (5)");
    assert_eq!(
        leaves(&pair),
        ["t_p0 0 TO 1000", "t_p32000 32000 TO MAXVALUE", "t_pm1000 -1000 TO 0", "t_pmin MINVALUE TO -32000"]
    );
}

#[test]
fn a_list_gets_a_leaf_for_each_value() {
    let pair = following("text", "LIST", "EACH", "binary = false");
    assert_applied(
        &pair,
        "INSERT INTO t VALUES ('New York'), ('new york'), (NULL), ('x''); DROP TABLE t; --'), ('New York')",
    );
    let names = pair.subscriber.rows("SELECT DISTINCT tableoid::regclass::text COLLATE \"C\" FROM t ORDER BY 1");
    assert_eq!(names, ["t_pnew_york", "t_pnew_york1", "t_pnull", "t_px____drop_table_t____"]);
}

#[test]
fn streamed_and_prepared_transactions_get_their_leaves() {
    let pair = following("int", "RANGE", "1000", &format!("two_phase = true, {}", streaming_option()));
    assert_applied(
        &pair,
        "BEGIN; SAVEPOINT s; INSERT INTO t SELECT generate_series(0, 2999); ROLLBACK TO s;
                           INSERT INTO t SELECT generate_series(2000, 5999); COMMIT",
    );
    pair.publisher.run("BEGIN; INSERT INTO t VALUES (2000), (7000); PREPARE TRANSACTION 'first'");
    pair.publisher.run("INSERT INTO t VALUES (7001), (8000)");
    pair.subscriber.wait_for_rows("SELECT k FROM t WHERE k >= 7000 ORDER BY 1", &["7001", "8000"]);
    assert_applied(&pair, "COMMIT PREPARED 'first'");
}

#[test]
fn one_transaction_makes_more_leaves_than_it_can_lock_and_waits_for_other_ddl() {
    let pair = Pair::configured(
        Variant::catalog(Mode::Root),
        |it| it,
        |it| it.set("max_locks_per_transaction", "10").set("max_connections", "10"),
    );
    pair.publisher.run("CREATE TABLE t (k int PRIMARY KEY, body text)");
    pair.subscriber.run("CREATE TABLE t (k int PRIMARY KEY, body text) PARTITION BY RANGE (k)");
    pair.subscribe("TABLE t");
    follow_with(&pair, "detach");
    pair.subscriber.run("SELECT partrep.configure('t', leaf_interval => '1')");
    assert_applied(&pair, "INSERT INTO t SELECT generate_series(1, 100)");
    let holder = pair.subscriber.new_session();
    holder.run("BEGIN; LOCK ONLY t IN SHARE UPDATE EXCLUSIVE MODE");
    pair.publisher.run("UPDATE t SET body = 'new' WHERE k = 1; INSERT INTO t VALUES (0)");
    pair.subscriber.wait_for_log("while it holds no lock");
    holder.run("UPDATE t SET k = k WHERE k = 1; COMMIT");
    assert_applied(&pair, "");
}

#[test]
fn the_limit_stops_a_runaway_and_status_says_so() {
    let pair = following("int", "RANGE", "10", "binary = false");
    let reload = "SELECT pg_reload_conf()";
    pair.subscriber.run("ALTER SYSTEM SET partrep.max_leaves = 3");
    pair.subscriber.run(reload);
    pair.disable();
    pair.enable();
    (0..5).for_each(|n| pair.publisher.run(&format!("INSERT INTO t VALUES ({n}0)")));
    let fix = wait_for_complaint(&pair, "has 3 partitions, so partrep.max_leaves").fix;
    assert_eq!(leaves(&pair).len(), 3);
    pair.subscriber.run(&fix);
    pair.subscriber.run(reload);
    pair.assert_rows_equal("t");
    pair.assert_healthy();
}

#[test]
fn subscribe_and_resync_make_the_leaves_of_the_rows_that_they_copy() {
    let pair = prepared(Variant::catalog(Mode::Root), "timestamp(0)", "RANGE", "6 hours");
    pair.publisher.run(
        "INSERT INTO t SELECT timestamp '2027-01-01' + n * interval '1 min', n FROM generate_series(0, 1439) n;
         INSERT INTO t VALUES (NULL); CREATE PUBLICATION pub FOR TABLE t",
    );
    pair.subscriber
        .run(&format!("CALL partrep.subscribe('sub', {}, 'pub')", quote_literal(&pair.publisher.conninfo())));
    assert_applied(&pair, "");
    assert_eq!(leaves(&pair)[2], "t_p20270101_060000 2027-01-01 06:00:00 TO 2027-01-01 12:00:00");
    pair.subscriber.run("DROP TABLE t_p20270101_060000, t_p20270101_180000");
    wait_for_complaint(&pair, "lacks 720 rows");
    assert_eq!(leaves(&pair).len(), 3);
    assert_fixes_make_equal(&pair, "t");
    assert_eq!(leaves(&pair).len(), 5);
}

each_source!(a_monthly_table_is_kept_by_day);
fn a_monthly_table_is_kept_by_day(source: Source) {
    let month = |n: u32| format!("FOR VALUES FROM ('2027-0{n}-01') TO ('2027-0{}-01')", n + 1);
    let pair = Pair::new(Variant { source, ..Variant::catalog(Mode::Root) });
    pair.on_both("CREATE TABLE t (k date PRIMARY KEY, n int) PARTITION BY RANGE (k)");
    pair.publisher.run(&format!("CREATE TABLE t_1 PARTITION OF t {}", month(1)));
    pair.install();
    pair.subscriber.run("SELECT partrep.configure('t', leaf_interval => '1 day')");
    pair.subscribe("TABLE t");
    follow_with(&pair, "mirror");
    assert_applied(
        &pair,
        &format!("CREATE TABLE t_2 PARTITION OF t {}; INSERT INTO t VALUES ('2027-01-31'), ('2027-02-01')", month(2)),
    );
    assert_applied(
        &pair,
        &format!(
            "CREATE TABLE t_3 AS SELECT date '2027-03-01' + n AS k, n FROM generate_series(0, 1) n;
                                    ALTER TABLE t_3 ALTER k SET NOT NULL; ALTER TABLE t ATTACH PARTITION t_3 {}",
            month(3)
        ),
    );
    let names = Vec::from_iter(leaves(&pair).into_iter().map(|leaf| leaf[..11].to_owned()));
    assert_eq!(names, ["t_p20270131", "t_p20270201", "t_p20270301", "t_p20270302"]);
    assert_eq!(pair.subscriber.count("partrep.diff('sub') WHERE severity <> 'info'"), 0);
}

#[test]
fn diff_offers_an_interval_for_a_layout_that_ends_and_configure_refuses_what_does_not_fit() {
    let pair = following("timestamptz", "RANGE", "-", "binary = false");
    pair.subscriber.run("CREATE TABLE march PARTITION OF t FOR VALUES FROM ('2027-03-01') TO ('2027-04-01')");
    let fix = pair
        .subscriber
        .value("SELECT fix FROM partrep.diff('sub') WHERE severity = 'warning' AND consequence ~ 'outgrow'");
    assert_eq!(fix, "SELECT partrep.configure('public.t', leaf_interval => '1 month')");
    pair.subscriber.run(&fix);
    assert_applied(&pair, "INSERT INTO t VALUES ('2027-04-02')");

    pair.subscriber.run(
        "CREATE TABLE days (k date) PARTITION BY RANGE (k); CREATE TABLE ids (k int) PARTITION BY RANGE (k);
         CREATE TABLE words (k text) PARTITION BY RANGE (k); CREATE TABLE list (k int) PARTITION BY LIST (k)",
    );
    for (table, interval, cause) in [
        ("t", "daily", "such as '1 day'"),
        ("t", "1 month 1 day", "no mix"),
        ("t", "-1 day", "positive"),
        ("t", "101 years", "at most"),
        ("days", "6 hours", "whole days"),
        ("ids", "1 day", "positive width"),
        ("list", "1", "takes 'each'"),
        ("words", "1", "must be one column"),
    ] {
        let error =
            pair.subscriber.error(&format!("SELECT partrep.configure('{table}', leaf_interval => '{interval}')"));
        assert!(format!("{} {}", error.detail, error.hint).contains(cause), "{error:?}");
    }
}
