//! The types that fast apply reads itself, with the publisher as the oracle.

use partrep_tests::{Mode, Pair, Variant};

#[test]
fn random_and_extreme_values_arrive_as_they_are() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, flag bool, small int2, big int8, real float8, at timestamp, zoned timestamptz,
                  words text, day date)";
    for zone in ["UTC", "Asia/Kolkata", "America/Los_Angeles"] {
        let pair = Pair::configured(
            Variant::catalog(Mode::Leaf),
            |it| it.set("timezone", zone),
            |it| it.set("timezone", zone),
        );
        pair.on_both(schema);
        pair.subscribe("TABLE t");
        super::follow_fast(&pair);
        pair.publisher.run(
            "SELECT setseed(0.5);
             INSERT INTO t SELECT n, n % 3 = 0, (random() - 0.5) * 65534, (random() - 0.5) * 2 ^ (n % 64), (random() - 0.5) * 10 ^ (n % 600 - 300),
                 at, at, repeat('é', n % 200), at
             FROM generate_series(1, 5000) n, LATERAL (SELECT date_trunc((ARRAY['day', 'second', 'milliseconds', 'microseconds'])[n % 4 + 1],
                 timestamp '2000-03-01' + (random() - 0.2) * 10 ^ (n % 7) * interval '3.3 days')) random(at);
             INSERT INTO t VALUES (-2147483648, NULL, -32768, -9223372036854775808, '-0', 'infinity', '0001-01-01 BC', ''),
                 (2147483647, NULL, 32767, 9223372036854775807, 4.9e-324, '2400-02-29', '-infinity', NULL),
                 (0, NULL, 0, 0, 'NaN', '0001-01-01', '9999-12-31 23:59:59.999999', NULL)",
        );
        pair.assert_rows_equal("t");
        assert_eq!(pair.subscriber.count("partrep.history WHERE action = 'fill'"), 0);
    }
}

#[test]
fn of_two_equal_rows_the_same_one_is_deleted_and_a_generated_column_knows_its_table() {
    let schema = "CREATE TABLE t (id int, v numeric, known bool GENERATED ALWAYS AS (tableoid::int8 > 0) STORED);
                  CREATE TABLE k (id int, v numeric); ALTER TABLE k REPLICA IDENTITY FULL; ALTER TABLE t ADD PRIMARY KEY (id)";
    let pair = Pair::subscribed(Variant::catalog(Mode::Leaf), schema, "ALL TABLES");
    super::follow_fast(&pair);
    pair.publisher.run("INSERT INTO k SELECT generate_series(2, 9), 0; INSERT INTO t VALUES (1), (2)");
    pair.publisher.run("UPDATE k SET v = v WHERE id > 4; UPDATE t SET v = 2");
    pair.wait_caught_up();
    // PostgreSQL inserts the first row, so fast apply knows only the later one. PostgreSQL's scan comes to the right one.
    pair.publisher.run(
        "INSERT INTO k VALUES (1, 1.0); UPDATE k SET v = v WHERE id = 7; INSERT INTO k VALUES (1, 1.00);
         DELETE FROM k WHERE v::text = '1.0'",
    );
    pair.assert_rows_equal("k");
    pair.subscriber.wait_for_rows("SELECT count(*) FROM t WHERE known AND v = 2", &["2"]);
}
