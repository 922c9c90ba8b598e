//! Rows of a leaf that came and went between two reads of the catalogs.

use partrep_core::model::Bound;
use partrep_core::plan::OnRemove;

use crate::NOTHING;
use crate::servers::Mode::{self, Leaf, Root};
use crate::servers::Source::Catalog;
use crate::servers::{Pair, range};

fn with_unseen_leaf(mode: Mode) -> Pair {
    let mut pair = Pair::following(mode, Catalog);
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair.insert(&[25]);
    pair.on_publisher(|db| db.drop("t_2"));
    pair
}

#[test]
fn in_leaf_mode_a_table_of_that_name_takes_the_rows_and_is_then_renamed() {
    let mut pair = with_unseen_leaf(Leaf);
    assert_eq!(pair.poll(), ["unstick t_2"]);
    assert_eq!(pair.subscriber.db.get("t_2").primary_key().unwrap().columns, ["id", "a", "b"]);
    pair.apply();
    assert_eq!(pair.retire_stand_ins(), ["keep t_2"]);
    assert_eq!(pair.values("t_2_orphans"), [25]);
    assert_eq!(pair.subscriber.registered(), ["t_0", "t_1"]);
}

#[test]
fn in_root_mode_a_default_takes_the_rows_and_is_then_detached() {
    let mut pair = with_unseen_leaf(Root);
    assert_eq!(pair.poll(), ["unstick t"]);
    pair.apply();
    assert_eq!(pair.retire_stand_ins(), ["detach t_orphans"]);
    assert_eq!(pair.outline(), "t(t_0 0..10, t_1 10..20); t_orphans");
    assert_eq!(pair.values("t_orphans"), [25]);
}

#[test]
fn in_an_archive_the_default_stays_attached() {
    let mut pair = with_unseen_leaf(Root);
    pair.subscriber.on_remove = OnRemove::Keep;
    pair.settle();
    assert_eq!(pair.outline(), "t(t_0 0..10, t_1 10..20, t_orphans default)");
}

#[test]
fn a_stand_in_that_ends_up_empty_is_dropped() {
    let mut pair = with_unseen_leaf(Root);
    pair.truncate("t");
    assert_eq!(pair.poll(), ["unstick t"]);
    pair.apply();
    assert_eq!(pair.retire_stand_ins(), ["drop t_orphans"]);
    assert_eq!(pair.outline(), "t(t_0 0..10, t_1 10..20)");
}

#[test]
fn a_stand_in_that_was_adopted_is_not_retired() {
    let mut pair = with_unseen_leaf(Root);
    pair.poll();
    pair.on_publisher(|db| db.create("rest", "t", Bound::Default));
    assert_eq!(pair.poll(), ["adopt t_orphans"]);
    assert_eq!(pair.retire_stand_ins(), NOTHING);
}

#[test]
fn a_table_that_was_no_leaf_of_a_followed_tree_is_made_from_its_message() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.publication().all_tables = true;
    pair.on_publisher(|db| db.create_table("plain", None).and(db.rename_column("plain", "note", "unrelated")));
    pair.insert_into("plain", &[1]);
    pair.on_publisher(|db| db.drop("plain"));
    pair.settle();
    assert!(pair.is_caught_up() && pair.subscriber.stand_ins.is_empty());
    assert_eq!(pair.values("plain"), [1]);
}
