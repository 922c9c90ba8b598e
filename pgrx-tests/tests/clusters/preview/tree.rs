//! `tree`.

use super::publisher;

#[test]
fn partitions_are_indented_in_the_order_of_their_bounds() {
    let publisher = publisher(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE other PARTITION OF t DEFAULT;
         CREATE UNLOGGED TABLE high PARTITION OF t FOR VALUES FROM (100) TO (200);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (20) TO (100) PARTITION BY HASH (id);
         CREATE TABLE odd PARTITION OF low FOR VALUES WITH (modulus 2, remainder 1);
         CREATE TABLE even PARTITION OF low FOR VALUES WITH (modulus 2, remainder 0);
         ALTER TABLE high REPLICA IDENTITY FULL;
         INSERT INTO t SELECT generate_series(20, 149);
         ANALYZE low, high",
    );
    let (even, odd) = (publisher.count("even"), publisher.count("odd"));
    assert_eq!(
        publisher.rows("SELECT tree, partitioned_by, bound, estimated_rows, replica_identity FROM partrep.tree('t')"),
        [
            "public.t|RANGE (id)||130|default (id)",
            "|- public.low|HASH (id)|FOR VALUES FROM (20) TO (100)|80|default (id)",
            &format!("|  |- public.even||FOR VALUES WITH (modulus 2, remainder 0)|{even}|default (id)"),
            &format!("|  `- public.odd||FOR VALUES WITH (modulus 2, remainder 1)|{odd}|default (id)"),
            "|- public.high (unlogged)||FOR VALUES FROM (100) TO (200)|50|full",
            "`- public.other||DEFAULT||default (id)",
        ]
    );
    assert_eq!(
        publisher.value("SELECT bytes, size FROM partrep.tree('t') LIMIT 1"),
        publisher.value("SELECT b, pg_size_pretty(b) FROM (SELECT sum(pg_total_relation_size(relid)) b FROM pg_partition_tree('t')) s")
    );
    assert_eq!(publisher.value("SELECT tree FROM partrep.tree('odd')"), "public.odd");
}
