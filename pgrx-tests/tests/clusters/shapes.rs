//! Every strategy, at any depth.

use partrep_tests::{Pair, Variant, each_variant};

use crate::fixtures::{bound, following_meter, insert_rows};

each_variant!(ranges_with_open_ends_and_two_columns);
fn ranges_with_open_ends_and_two_columns(variant: Variant) {
    let schema = "CREATE TABLE t (a int, b text) PARTITION BY RANGE (a, b)";
    let pair = Pair::following(variant, schema, "TABLE t");
    pair.publisher.run(
        "CREATE TABLE t_low PARTITION OF t FOR VALUES FROM (MINVALUE, MINVALUE) TO (-5, 'm');
         CREATE TABLE t_mid PARTITION OF t FOR VALUES FROM (-5, 'm') TO (7, MAXVALUE);
         CREATE TABLE t_high PARTITION OF t FOR VALUES FROM (8, MINVALUE) TO (MAXVALUE, MAXVALUE);
         INSERT INTO t VALUES (-5, 'a'), (-5, 'm'), (7, 'z'), (8, '')",
    );
    pair.assert_in_step("t");
}

each_variant!(lists_with_null_and_a_default);
fn lists_with_null_and_a_default(variant: Variant) {
    let pair = Pair::following(variant, "CREATE TABLE t (k text) PARTITION BY LIST (k)", "TABLE t");
    pair.publisher.run(
        "CREATE TABLE t_unsorted PARTITION OF t FOR VALUES IN ('z', NULL, 'a');
         CREATE TABLE t_keywords PARTITION OF t FOR VALUES IN ('NULL', 'MINVALUE', 'DEFAULT', '');
         CREATE TABLE t_rest PARTITION OF t DEFAULT;
         INSERT INTO t VALUES ('z'), (NULL), ('NULL'), (''), ('other')",
    );
    pair.assert_in_step("t");
}

each_variant!(hashes_with_mixed_moduli);
fn hashes_with_mixed_moduli(variant: Variant) {
    let schema = "CREATE TABLE t (k bigint PRIMARY KEY) PARTITION BY HASH (k)";
    let pair = Pair::following(variant, schema, "TABLE t");
    pair.publisher.run(
        "CREATE TABLE t_2_0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE t_4_1 PARTITION OF t FOR VALUES WITH (MODULUS 4, REMAINDER 1);
         CREATE TABLE t_4_3 PARTITION OF t FOR VALUES WITH (MODULUS 4, REMAINDER 3);
         INSERT INTO t SELECT generate_series(1, 100)",
    );
    pair.assert_in_step("t");
}

each_variant!(new_levels_one_statement_at_a_time);
fn new_levels_one_statement_at_a_time(variant: Variant) {
    let schema = "CREATE TABLE t (year int, region text, id int, PRIMARY KEY (year, region, id))
                  PARTITION BY RANGE (year)";
    let pair = Pair::following(variant, schema, "TABLE t");
    for statement in [
        "CREATE TABLE t_30 PARTITION OF t FOR VALUES FROM (2030) TO (2031) PARTITION BY LIST (region)",
        "CREATE TABLE t_30_rest PARTITION OF t_30 DEFAULT",
        "CREATE TABLE t_30_eu PARTITION OF t_30 FOR VALUES IN ('eu') PARTITION BY HASH (id)",
        "CREATE TABLE t_30_eu_0 PARTITION OF t_30_eu FOR VALUES WITH (MODULUS 2, REMAINDER 0)",
        "CREATE TABLE t_30_eu_1 PARTITION OF t_30_eu FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
        "INSERT INTO t SELECT 2030, region, id FROM unnest('{eu,us}'::text[]) region, generate_series(1, 20) id",
    ] {
        pair.publisher.run(statement);
    }
    pair.assert_in_step("t");
}

each_variant!(a_whole_subtree_attached_at_once);
fn a_whole_subtree_attached_at_once(variant: Variant) {
    let pair = following_meter(variant);
    pair.publisher.run(
        "CREATE TABLE meter_1 (LIKE meter) PARTITION BY RANGE (id);
         CREATE TABLE meter_1a PARTITION OF meter_1 FOR VALUES FROM (100) TO (105);
         CREATE TABLE meter_1b PARTITION OF meter_1 FOR VALUES FROM (105) TO (200)",
    );
    pair.publisher.run(&format!("ALTER TABLE meter ATTACH PARTITION meter_1 {}", bound(1)));
    pair.publisher.run(&insert_rows(1));
    pair.assert_in_step("meter");
}

each_variant!(an_expression_key_that_a_sibling_has);
fn an_expression_key_that_a_sibling_has(variant: Variant) {
    let schema = "CREATE TABLE t (n int, name text) PARTITION BY LIST ((n % 10));
                  CREATE TABLE t_0 PARTITION OF t FOR VALUES IN (0) PARTITION BY LIST (lower(name))";
    let pair = Pair::following(variant, schema, "TABLE t");
    pair.publisher.run(
        "CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1) PARTITION BY LIST (lower(name));
         CREATE TABLE t_1_ann PARTITION OF t_1 FOR VALUES IN ('ann');
         INSERT INTO t VALUES (21, 'ANN')",
    );
    pair.assert_in_step("t");
}

each_variant!(a_new_level_keeps_its_collation_and_operator_class);
fn a_new_level_keeps_its_collation_and_operator_class(variant: Variant) {
    let schema = "CREATE TABLE t (n int, a text, b text) PARTITION BY LIST (n)";
    let pair = Pair::following(variant, schema, "TABLE t");
    pair.publisher.run(
        r#"CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1)
               PARTITION BY RANGE (a COLLATE "POSIX", b text_pattern_ops);
           CREATE TABLE t_1_a PARTITION OF t_1 FOR VALUES FROM ('a', 'a') TO ('n', 'n');
           INSERT INTO t VALUES (1, 'b', 'c')"#,
    );
    pair.assert_in_step("t");
}

each_variant!(a_leaf_inherits_the_local_parent);
fn a_leaf_inherits_the_local_parent(variant: Variant) {
    let schema = "CREATE TABLE t (k int PRIMARY KEY, v int CHECK (v > 0),
                                  doubled int GENERATED ALWAYS AS (v * 2) STORED) PARTITION BY LIST (k)";
    let pair = Pair::following(variant, schema, "TABLE t");
    pair.subscriber.run("ALTER TABLE t ADD origin text NOT NULL DEFAULT 'remote'; CREATE INDEX ON t (v)");
    pair.publisher.run("CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1, 21)");
    pair.subscriber.wait_for_rows("SELECT tableoid::regclass, * FROM t", &["t_1|1|21|42|remote"]);
    assert_eq!(pair.subscriber.count("pg_index WHERE indrelid = 't_1'::regclass"), 2);
}
