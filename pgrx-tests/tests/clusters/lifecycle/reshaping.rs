//! Several changes to a tree, with the rows moved, in one transaction.

use partrep_tests::{Pair, Variant, each_variant};

use super::{assert_converges, follow_with, meter_with_leaves};
use crate::fixtures::{create_leaf, insert_rows};

fn meter_with_rows_in_default(variant: Variant) -> Pair {
    let pair = meter_with_leaves(variant, "detach");
    pair.publisher.run(&format!("CREATE TABLE rest PARTITION OF meter DEFAULT; {} {}", insert_rows(3), insert_rows(4)));
    pair.assert_in_step("meter");
    pair
}

each_variant!(the_default_is_drained_in_place);
fn the_default_is_drained_in_place(variant: Variant) {
    let pair = meter_with_rows_in_default(variant);
    pair.publisher.run(&format!(
        "CREATE TEMP TABLE held (LIKE meter);
         WITH moved AS (DELETE FROM rest WHERE id < 400 RETURNING *) INSERT INTO held SELECT * FROM moved;
         {} INSERT INTO meter SELECT * FROM held",
        create_leaf(3)
    ));
    pair.assert_in_step("meter");
}

each_variant!(the_default_is_drained_while_detached);
fn the_default_is_drained_while_detached(variant: Variant) {
    let pair = meter_with_rows_in_default(variant);
    pair.publisher.run(&format!(
        "ALTER TABLE meter DETACH PARTITION rest; {}
         WITH moved AS (DELETE FROM rest WHERE id < 400 RETURNING *) INSERT INTO meter SELECT * FROM moved;
         ALTER TABLE meter ATTACH PARTITION rest DEFAULT",
        create_leaf(3)
    ));
    pair.assert_in_step("meter");
}

each_variant!(ranges_are_split_and_merged);
fn ranges_are_split_and_merged(variant: Variant) {
    let pair = meter_with_leaves(variant, "mirror");
    pair.publisher.run(
        "ALTER TABLE meter DETACH PARTITION meter_1;
         CREATE TABLE low PARTITION OF meter FOR VALUES FROM (100) TO (105);
         CREATE TABLE high PARTITION OF meter FOR VALUES FROM (105) TO (200);
         INSERT INTO meter SELECT * FROM meter_1; DROP TABLE meter_1",
    );
    assert_converges(&pair, "meter");
    pair.publisher.run(
        "ALTER TABLE meter DETACH PARTITION high; ALTER TABLE meter DETACH PARTITION meter_2;
         CREATE TABLE merged PARTITION OF meter FOR VALUES FROM (105) TO (300);
         INSERT INTO meter SELECT * FROM high UNION ALL SELECT * FROM meter_2; DROP TABLE high, meter_2",
    );
    assert_converges(&pair, "meter");
    pair.subscriber.wait_until("count(*) = 4 FROM pg_tables WHERE schemaname = 'public'");
}

each_variant!(a_hash_partition_without_a_key_is_split);
fn a_hash_partition_without_a_key_is_split(variant: Variant) {
    let schema = "CREATE TABLE click (id int) PARTITION BY HASH (id);
                  CREATE TABLE even PARTITION OF click FOR VALUES WITH (modulus 2, remainder 0);
                  CREATE TABLE odd PARTITION OF click FOR VALUES WITH (modulus 2, remainder 1)";
    let pair = Pair::subscribed(variant, schema, "TABLE click");
    follow_with(&pair, "detach");
    pair.publisher.run("INSERT INTO click SELECT generate_series(1, 100)");
    pair.publisher.run(
        "ALTER TABLE click DETACH PARTITION even;
         CREATE TABLE zero PARTITION OF click FOR VALUES WITH (modulus 4, remainder 0);
         CREATE TABLE two PARTITION OF click FOR VALUES WITH (modulus 4, remainder 2);
         INSERT INTO click SELECT * FROM even",
    );
    pair.assert_in_step("click");
}
