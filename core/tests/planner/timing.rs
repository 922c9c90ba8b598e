//! The catalogs are ahead of apply: what runs at once, what waits, and what a stall allows.

use partrep_core::model::Bound;
use partrep_core::plan::{OnRemove, Timing};

use crate::NOTHING;
use crate::servers::Mode::{Leaf, Root};
use crate::servers::Source::{Catalog, Stream};
use crate::servers::{Database, Pair, SUBSCRIPTION, actions, range};

/// Apply has a row still to come.
fn lagging(mut pair: Pair) -> Pair {
    pair.insert(&[6]);
    pair
}

fn with_default() -> Pair {
    let tree = |db: &mut Database| Pair::two_leaves(db).and(db.create("rest", "t", Bound::Default));
    let mut pair = Pair::of(Leaf, tree, tree);
    pair.follow(Catalog);
    pair
}

#[test]
fn a_new_leaf_does_not_wait() {
    let mut pair = lagging(Pair::following(Leaf, Catalog));
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    assert_eq!(pair.pass(), ["create t_2"]);
}

#[test]
fn on_the_stream_the_worker_leaves_a_new_leaf_to_its_event() {
    let mut pair = Pair::following(Leaf, Stream);
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    assert_eq!(pair.pass(), ["create t_2 (waits)"]);
    assert_eq!(pair.apply(), ["create t_2"]);
}

#[test]
fn on_the_stream_the_worker_does_what_apply_has_passed_without_an_event() {
    let mut pair = Pair::following(Leaf, Stream);
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair.publisher.log.clear();
    assert_eq!(pair.pass(), ["create t_2"]);
}

#[test]
fn a_removal_waits_for_the_rows_before_it() {
    for mode in [Root, Leaf] {
        let mut pair = lagging(Pair::following(mode, Catalog));
        pair.on_publisher(|db| db.drop("t_0"));
        assert_eq!(pair.pass(), ["detach t_0 (waits)"]);
        assert_eq!(pair.poll(), ["detach t_0"]);
        assert_eq!(pair.values("t_0"), [5, 6]);
    }
}

#[test]
fn nothing_waits_where_apply_is_assumed_to_have_caught_up() {
    let mut pair = lagging(Pair::following(Root, Catalog));
    pair.subscriber.on_remove = OnRemove::Mirror;
    pair.on_publisher(|db| db.drop("t_0").and(db.rename("t_1", "last")));
    assert_eq!(actions(&pair.plan_at(&Timing::Assumed, true)), ["rename last", "detach t_0", "drop t_0"]);
}

#[test]
fn a_removal_waits_for_the_first_copy_even_on_the_stream() {
    let mut pair = Pair::following(Root, Stream);
    pair.on_subscriber(|db| db.register("t", SUBSCRIPTION, 'd'));
    pair.on_publisher(|db| db.detach("t_0"));
    assert_eq!(pair.apply(), ["detach t_0 (waits)"]);
    assert_eq!(pair.pass(), ["detach t_0 (waits)"]);
    pair.on_subscriber(|db| db.register("t", SUBSCRIPTION, 'r'));
    assert_eq!(pair.pass(), ["detach t_0"]);
}

#[test]
fn a_rename_waits_until_apply_stalls_on_the_new_name() {
    let mut pair = lagging(Pair::following(Leaf, Catalog));
    pair.on_publisher(|db| db.rename("t_0", "first"));
    pair.insert(&[7]);
    assert_eq!(pair.pass(), ["rename first (waits)"]);
    assert_eq!(pair.poll(), ["rename first"]);
    pair.apply();
    assert_eq!(pair.values("first"), [5, 6, 7]);
}

#[test]
fn a_stall_on_another_leaf_allows_no_rename() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair.insert(&[25, 6]);
    pair.on_publisher(|db| db.rename("t_0", "first"));
    assert_eq!(pair.poll(), ["rename first (waits)", "create t_2"]);
}

#[test]
fn a_leaf_replaces_an_overlapping_one_once_apply_stalls_on_it() {
    let mut pair = lagging(Pair::following(Leaf, Catalog));
    pair.on_publisher(|db| db.drop("t_0").and(db.create("wide", "t", range(0, 9))));
    pair.insert(&[7]);
    assert_eq!(pair.pass(), ["create wide (waits)", "detach t_0 (waits)"]);
    assert_eq!(pair.poll(), ["create wide"]);
    pair.apply();
    assert_eq!((pair.values("t_0"), pair.values("wide")), (vec![5, 6], vec![7]));
}

#[test]
fn a_removal_runs_early_where_apply_fails_on_a_duplicate_key_in_that_leaf() {
    let mut pair = lagging(Pair::following(Root, Catalog));
    let leaf = pair.publisher.db.get("t_0").oid;
    let at_stall = vec![pair.publisher.relation(pair.publisher.db.get("t").oid), pair.publisher.relation(leaf)];
    pair.on_publisher(|db| db.drop("t_0"));
    let plan = |table: Option<&str>| {
        let duplicate_in = table.map(|name| partrep_core::model::Name::new("public", name));
        let timing = Timing::Catalog { early: true, passed: [].into(), at_stall: at_stall.clone(), duplicate_in };
        actions(&pair.plan_at(&timing, false))
    };
    assert_eq!(plan(None), ["detach t_0 (waits)"]);
    assert_eq!(plan(Some("other")), ["detach t_0 (waits)"]);
    assert_eq!(plan(Some("t")), ["detach t_0", "unstick t"]);
}

#[test]
fn beside_a_default_that_is_sent_by_name_a_new_leaf_is_attached_only_once_apply_has_caught_up() {
    let mut pair = with_default();
    pair.insert(&[25]);
    pair.truncate("rest");
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair.insert(&[26]);
    assert_eq!(pair.pass(), ["create t_2"]);
    assert_eq!(pair.outline(), "t(rest default, t_0 0..10, t_1 10..20); t_2");
    assert_eq!(pair.pass(), ["attach t_2 (waits)"]);
    assert_eq!(pair.poll(), ["attach t_2"]);
    assert_eq!(pair.values("t"), [26]);
}

#[test]
fn beside_a_default_that_never_held_a_row_a_new_leaf_is_attached_at_once() {
    let mut pair = lagging(with_default());
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair.pass();
    assert_eq!(pair.outline(), "t(rest default, t_0 0..10, t_1 10..20, t_2 20..30)");
}

#[test]
fn a_leaf_that_looked_empty_is_compared_if_it_has_rows_once_apply_has_caught_up() {
    for (values, queued) in [(&[][..], &NOTHING[..]), (&[25], &["fill t_2"])] {
        let mut pair = Pair::following(Root, Catalog);
        pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
        pair.pass();
        pair.insert(values);
        pair.poll();
        assert_eq!(pair.subscriber.queued(), queued);
    }
}

#[test]
fn a_row_for_the_default_in_the_range_of_a_leaf_that_was_just_dropped_arrives() {
    for mode in [Root, Leaf] {
        let mut pair = Pair::following(mode, Catalog);
        pair.on_publisher(|db| db.create("rest", "t", Bound::Default));
        pair.settle();
        pair.on_publisher(|db| db.drop("t_0"));
        pair.insert(&[6]);
        pair.settle();
        assert_eq!((pair.values("rest"), &pair.stall), (vec![6], &None));
    }
}
