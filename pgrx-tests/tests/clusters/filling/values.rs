//! A row that is loaded or repaired is exactly what apply writes, which is the oracle here.

use partrep_tests::{ClusterBuilder, Mode, Pair, Variant, quote_literal};

use super::verify;

/// Has `subscribe` load row 1 and apply write row 2, and then `resync` insert row 3 and update row 4.
fn assert_written_alike(pair: &Pair, values: &str, damage: &str, shown: &str) {
    let insert = |id| pair.publisher.run(&format!("INSERT INTO t VALUES ({id}, {values})"));
    insert(1);
    pair.publisher.run("CREATE PUBLICATION pub FOR TABLE t WITH (publish_via_partition_root)");
    pair.install();
    pair.subscriber
        .run(&format!("CALL partrep.subscribe('sub', {}, 'pub')", quote_literal(&pair.publisher.conninfo())));
    (2..=4).for_each(insert);
    pair.wait_caught_up();
    pair.subscriber.run(&format!("DELETE FROM t WHERE id = 3; UPDATE t SET {damage} WHERE id = 4"));
    assert_eq!(pair.subscriber.rows("SELECT sum(inserted), sum(updated) FROM partrep.resync('sub', 't')"), ["1|1"]);
    let rows = pair.subscriber.rows(&format!("SELECT {shown} FROM t ORDER BY id"));
    assert_eq!(rows, [rows[1].as_str(); 4]);
    assert!(verify(pair).iter().all(|row| row.ends_with("|t|0|0|0")));
}

#[test]
fn under_each_servers_own_time_zone_and_styles() {
    partrep_tests::allow_differences();
    let pair = Pair::configured(
        Variant::catalog(Mode::Root),
        |own| own.set("TimeZone", "America/New_York").set("bytea_output", "escape"),
        |own| own.set("TimeZone", "Asia/Tokyo").set("DateStyle", "SQL, DMY"),
    );
    pair.publisher.run(
        "CREATE TABLE t (id int, day date, at timestamptz, same timestamptz, bytes bytea, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
         CREATE TABLE t_1 PARTITION OF t FOR VALUES FROM ('2030-01-02') TO ('2030-01-03')",
    );
    pair.subscriber.run(
        "CREATE TABLE t (id int, day timestamptz, at text, same timestamptz, bytes text, PRIMARY KEY (id, day),
                         own timestamp DEFAULT '2030-01-01Z'::timestamptz, printed text DEFAULT concat('2030-01-02'::date)) PARTITION BY RANGE (day)",
    );
    let values = "'2030-01-02', '2030-01-02 03:00Z', '2030-01-02 03:00Z',  'ab'";
    assert_written_alike(&pair, values, "at = NULL, same = NULL", "day, at, same, bytes, own, printed");
}

#[test]
fn with_bytes_that_have_no_way_through_utf8() {
    partrep_tests::allow_differences();
    // The first has a twin with the same code point, and the second has none.
    for (encoding, bytes) in [("EUC_JP", r"\xad\xf0\xf5\xa1"), ("SQL_ASCII", r"\xe9\xff")] {
        let configure = |own: ClusterBuilder| own.encoding(encoding);
        let pair = Pair::configured(Variant::catalog(Mode::Root), configure, configure);
        pair.on_both("CREATE TABLE t (id int PRIMARY KEY, word text)");
        assert_written_alike(
            &pair,
            &format!("E'{bytes}'"),
            "word = ''",
            "encode(convert_to(word, 'SQL_ASCII'), 'hex')",
        );
    }
}
