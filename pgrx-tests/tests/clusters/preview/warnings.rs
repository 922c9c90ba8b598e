//! The words of reasons and warnings that the random set-ups cannot judge.

use super::{assert_mentions, leave_detach_pending, publisher, warnings_of};

const TREE: &str = "
    CREATE TABLE r (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE m PARTITION OF r FOR VALUES FROM (0) TO (20) PARTITION BY RANGE (id);
    CREATE TABLE l1 PARTITION OF m FOR VALUES FROM (0) TO (10);
    CREATE TABLE l3 PARTITION OF r FOR VALUES FROM (20) TO (30);";

#[test]
fn a_partly_published_tree_is_listed_whole() {
    let publisher = publisher(&format!("{TREE} CREATE PUBLICATION p FOR TABLE m WITH (publish_via_partition_root)"));
    assert_eq!(
        publisher.rows(
            "SELECT relation, root, published_as, publications, actions, columns, reason FROM partrep.preview('p')"
        ),
        [
            "l3|r||{}|{}||Not sent: no publication in the list names it, an ancestor, or the schema of either.",
            "l1|r|m|{p}|{insert,update,delete,truncate}|{id,v}|Publication \"p\" names its ancestor public.m and \
             publish_via_partition_root is on, so it goes as public.m."
        ]
    );
}

#[test]
fn filters_and_lists_that_do_not_count_are_named() {
    let publisher = publisher(&format!(
        "{TREE} CREATE PUBLICATION top FOR TABLE r WHERE (id > 1) WITH (publish_via_partition_root, publish = 'insert');
         CREATE PUBLICATION low FOR TABLE l1 (id) WHERE (id > 5) WITH (publish = 'update');"
    ));
    let filters = "SELECT row_filter, update_filter, delete_filter FROM partrep.preview('top, low')";
    assert_eq!(publisher.rows(filters), ["(id > 1)||", "(id > 1)|true|"]);
    assert_mentions(
        &warnings_of(&publisher, "'top, low'", "l1"),
        &[
            "row filter of publication \"low\" on public.l1 is ignored,",
            "column list of publication \"low\" on public.l1 is ignored,",
            "row filter of publication \"top\" on public.r is ignored for UPDATE,",
        ],
    );
    assert_eq!(warnings_of(&publisher, "'top'", "l1"), "");
}

#[test]
fn identities_that_disagree_are_told_apart() {
    let publisher = publisher(&format!("{TREE} CREATE PUBLICATION p FOR TABLE r WITH (publish_via_partition_root)"));
    assert!(!warnings_of(&publisher, "'p'", "l3").contains("identity"));
    publisher.run("ALTER TABLE l3 ALTER v SET NOT NULL; CREATE UNIQUE INDEX by_v ON l3 (v)");
    publisher.run("ALTER TABLE l3 REPLICA IDENTITY USING INDEX by_v");
    assert_mentions(&warnings_of(&publisher, "'p'", "l3"), &["index (v)", "default (id)", "lack the root's key"]);
    publisher.run("ALTER TABLE r REPLICA IDENTITY FULL");
    assert_mentions(&warnings_of(&publisher, "'p'", "l1"), &["which has full", "miss their rows"]);
}

#[test]
fn what_is_silently_left_out_is_named() {
    let publisher = publisher(&format!(
        "{TREE} ALTER TABLE l1 SET UNLOGGED;
         CREATE TABLE old (id int PRIMARY KEY);
         CREATE PUBLICATION p FOR TABLE r, old;
         CREATE TABLE heir () INHERITS (old);
         CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root);"
    ));
    leave_detach_pending(&publisher, "r", "l3");
    assert_eq!(
        publisher.rows("SELECT relation, root, published_as FROM partrep.preview('p')"),
        ["old||old", "l3|r|", "l1|r|"]
    );
    assert_mentions(&warnings_of(&publisher, "'p'", "l1"), &["unlogged", "stale"]);
    assert_mentions(&warnings_of(&publisher, "'p'", "old"), &["public.heir inherits"]);
    assert_mentions(&warnings_of(&publisher, "'p'", "l3"), &["pending", "not sent"]);
    assert_mentions(&warnings_of(&publisher, "'everything'", "l3"), &["crashes the publisher"]);
}
