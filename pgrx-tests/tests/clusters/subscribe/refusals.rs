//! A call that cannot work says why, and leaves nothing.

use partrep_tests::{Mode, Pair, SqlError, Variant, each_mode};

use super::{LEAVES, ROOT, assert_copied, assert_slots, call, meter};

#[track_caller]
fn refused(pair: &Pair, sqlstate: &str, sql: &str) -> SqlError {
    let tables = pair.subscriber.count("pg_class");
    let error = pair.subscriber.expect_error(sqlstate, sql);
    assert_eq!((pair.subscriber.count("pg_subscription"), pair.subscriber.count("pg_class")), (0, tables));
    assert_slots(pair, &[]);
    error
}

each_mode!(findings_and_rows_in_a_target);
fn findings_and_rows_in_a_target(mode: Mode) {
    let pair = meter(Variant::catalog(mode), "");

    pair.subscriber.run(&[ROOT, LEAVES, "ALTER TABLE meter DROP reading; DROP TABLE meter_0"].concat());
    assert!(refused(&pair, "55000", &call(&pair)).detail.contains("missing_column"));
    pair.subscriber.run("ALTER TABLE meter ADD reading text; INSERT INTO meter VALUES (40001)");
    assert!(refused(&pair, "55000", &call(&pair)).detail.contains("already holds rows"));
    pair.subscriber.run("DELETE FROM meter");
    pair.subscriber.run(&call(&pair));
    assert_copied(&pair, "meter");
    pair.subscriber.expect_error("42710", &call(&pair));
}

#[test]
fn bad_arguments() {
    let pair = meter(Variant::catalog(Mode::Root), ROOT);
    let good = call(&pair);
    for (sqlstate, from, to) in [
        ("22023", "'sub'", "'two words'"),
        ("22023", "'sub'", "'\"Sub\"'"),
        ("22004", "'sub'", "NULL"),
        ("22023", "'pub'", "'pub,'"),
        ("42704", "'pub'", "'pub, nope'"),
        ("22023", "=> 2", "=> 0"),
        ("22023", "=> 2", "=> 1000"),
        ("22023", "host=", "host "),
        ("25001", "CALL", "SELECT 1; CALL"),
    ] {
        refused(&pair, sqlstate, &good.replace(from, to));
    }
    pair.subscriber.run("CREATE ROLE guest LOGIN");
    pair.subscriber.new_session_as("guest", "postgres").expect_error("42501", &good);

    pair.publisher.run("SELECT pg_create_logical_replication_slot('sub', 'pgoutput')");
    pair.subscriber.expect_error("42710", &good);
    assert_slots(&pair, &["sub"]);
    pair.publisher.run("SELECT pg_drop_replication_slot('sub')");
    pair.subscriber.run(&good.replace("'sub'", "' SUB '").replace("'pub'", "'Pub'").replace(", jobs => 2", ""));
    assert_copied(&pair, "meter");
}

#[test]
fn a_publisher_with_one_free_slot() {
    let pair = Pair::configured(Variant::catalog(Mode::Root), |it| it.set("max_replication_slots", "1"), |it| it);
    let pair = super::prepare(pair, ROOT, ROOT, "TABLE meter");
    assert!(refused(&pair, "53400", &call(&pair)).mentions("all replication slots are in use"));
}

#[test]
fn the_password_is_in_no_message() {
    let pair = meter(Variant::catalog(Mode::Root), ROOT);
    pair.subscriber.run(&call(&pair).replace("host=", "password=sesame host="));
    assert!(!pair.subscriber.take_notices().iter().any(|notice| notice.mentions("sesame")));
    assert!(!pair.subscriber.log().contains("sesame"));
    assert_eq!(pair.subscriber.count("partrep.stored_state WHERE value LIKE '%sesame%'"), 0);
}
