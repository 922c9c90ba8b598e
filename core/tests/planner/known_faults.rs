//! Promises that are not kept yet, each in its smallest case. The random tests steer clear of these.

use partrep_core::model::{Bound, Strategy};

use crate::NOTHING;
use crate::servers::Mode::{Leaf, Root};
use crate::servers::Source::{Catalog, Stream};
use crate::servers::{Database, Pair, Row, SUBSCRIPTION, column, hash, key, range, summaries};

#[track_caller]
fn assert_catches_up(pair: &mut Pair) {
    pair.settle();
    assert_eq!(pair.stall, None);
    assert_eq!(pair.values("t"), pair.publisher.db.values("t"));
}

#[track_caller]
fn assert_fixes_leave_no_error(pair: &mut Pair) {
    pair.run_fixes(&pair.diff());
    let mut left = summaries(&pair.diff());
    left.retain(|finding| finding.starts_with("error"));
    assert_eq!(left, NOTHING);
}

#[test]
#[ignore = "the rows are moved into a level that has no partition for them"]
fn a_new_level_is_made_beside_a_local_default_that_holds_rows_of_its_bound() {
    let mut pair = Pair::following(Root, Stream);
    pair.on_subscriber(|db| db.create("rest", "t", Bound::Default));
    pair.on_subscriber(|db| db.insert(db.get("t").oid, Row { id: 9, a: 25, b: 25 }).map(drop));
    pair.on_publisher(|db| db.create_level("m", "t", range(20, 30), key(Strategy::Range, "b")));
    pair.on_publisher(|db| db.create("m_0", "m", range(0, 30)));
    pair.settle();
    assert_eq!(pair.values("m_0"), [25]);
}

#[test]
#[ignore = "a hash level can have no DEFAULT, so there is no stand-in"]
fn the_rows_of_a_hash_partition_that_came_and_went_do_not_stall_apply() {
    let tree = |db: &mut Database| db.create_table("t", Some(key(Strategy::Hash, "a")));
    let mut pair = Pair::of(Root, tree, tree);
    pair.follow(Catalog);
    pair.on_publisher(|db| db.create("h", "t", hash(1, 0)));
    pair.insert(&[5]);
    pair.on_publisher(|db| db.drop("h"));
    assert_catches_up(&mut pair);
}

#[test]
#[ignore = "the stand-in is taken for the new leaf, and its rows break the bound"]
fn a_new_leaf_can_have_the_name_of_a_stand_in() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair.insert(&[25]);
    pair.on_publisher(|db| db.drop("t_2"));
    pair.poll();
    pair.on_publisher(|db| db.create("t_2", "t", range(30, 40)));
    assert_catches_up(&mut pair);
}

#[test]
#[ignore = "ATTACH is planned without a look at the columns"]
fn a_leaf_that_was_detached_here_is_put_back_after_the_tree_has_gained_a_column() {
    let mut pair = Pair::following(Root, Catalog);
    pair.on_subscriber(|db| db.detach("t_0"));
    pair.on_publisher(|db| db.add_column("t", column("c", "text")));
    assert_catches_up(&mut pair);
}

#[test]
#[ignore = "the leaf gets a column fix of its own, which fails once it is attached"]
fn the_fixes_mend_a_detached_leaf_that_lacks_a_column_as_its_tree_does() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_subscriber(|db| {
        db.drop_column("t", "note").and(db.detach("t_0")).and(db.drop("t_1")).and(db.create("t_1", "t", range(10, 20)))
    });
    assert_fixes_leave_no_error(&mut pair);
}

#[test]
#[ignore = "columns are compared only for tables that exist"]
fn the_fixes_mend_the_columns_of_a_tree_that_lacks_all_its_leaves() {
    let mut pair = Pair::subscribed(Leaf);
    pair.on_subscriber(|db| db.drop("t_0").and(db.drop("t_1")));
    pair.on_subscriber(|db| db.change_column("t", "note", |it| it.type_name = "smallint".to_owned()));
    assert_fixes_leave_no_error(&mut pair);
}

#[test]
#[ignore = "it is renamed but stays attached, and keeps its keys from the new DEFAULT"]
fn a_leaf_that_has_the_name_of_the_published_default_makes_way_for_its_rows() {
    let mut pair = Pair::subscribed(Leaf);
    pair.on_publisher(|db| db.create("rest", "t", Bound::Default));
    pair.on_subscriber(|db| db.create("rest", "t", range(20, 30)));
    assert_fixes_leave_no_error(&mut pair);
    pair.insert(&[25]);
    pair.copy();
    assert_eq!(pair.values("t"), [5, 15, 25]);
}

#[test]
#[ignore = "apply stalls for good on the bound of the later leaf"]
fn the_rows_of_a_leaf_that_came_and_went_do_not_go_to_a_later_one_of_its_name() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair.insert(&[25]);
    pair.on_publisher(|db| db.drop("t_2").and(db.create("t_2", "t", range(30, 40))));
    assert_catches_up(&mut pair);
}

#[test]
#[ignore = "the resync is an error, so it runs first, and puts the rows into the DEFAULT"]
fn the_missing_rows_of_a_root_are_fetched_after_its_missing_leaf_is_made() {
    let mut pair = Pair::subscribed(Root);
    pair.on_subscriber(|db| db.create("rest", "t", Bound::Default));
    pair.on_subscriber(|db| db.drop("t_0").and(db.unregister("t", SUBSCRIPTION)));
    assert_fixes_leave_no_error(&mut pair);
}

#[test]
#[ignore = "a column that is to be renamed is not compared"]
fn the_fixes_mend_a_column_that_is_both_renamed_and_generated() {
    let mut pair = Pair::following(Root, Catalog);
    pair.on_subscriber(|db| db.change_column("t", "note", |it| (it.name, it.generated) = ("remark".to_owned(), true)));
    assert_fixes_leave_no_error(&mut pair);
}
