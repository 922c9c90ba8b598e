//! A partition that the publisher has detached or dropped.

use partrep_core::model::Strategy;
use partrep_core::plan::OnRemove;

use crate::NOTHING;
use crate::servers::Mode::{self, Leaf, Root};
use crate::servers::Source::{Catalog, Stream};
use crate::servers::{Database, OTHER_SUBSCRIPTION, Pair, SUBSCRIPTION, fixes, key, range, summaries};

const BOTH_ATTACHED: &str = "t(t_0 0..10, t_1 10..20)";

fn following(mode: Mode, on_remove: OnRemove) -> Pair {
    let mut pair = Pair::following(mode, Stream);
    pair.subscriber.on_remove = on_remove;
    pair
}

fn with_level(mut pair: Pair) -> Pair {
    pair.on_publisher(|db| db.create_level("m", "t", range(20, 30), key(Strategy::Range, "b")));
    pair.on_publisher(|db| db.create("m_0", "m", range(0, 30)));
    pair.insert(&[25]);
    pair.apply();
    pair
}

#[test]
fn detach_takes_a_leaf_out_and_keeps_its_rows() {
    for remove in [Database::detach, Database::drop] {
        let mut pair = following(Leaf, OnRemove::Detach);
        pair.on_publisher(|db| remove(db, "t_0"));
        pair.settle();
        assert_eq!(pair.outline(), "t(t_1 10..20); t_0");
        assert_eq!(pair.values("t_0"), [5]);
        assert_eq!(pair.subscriber.registered(), ["t_1"]);
    }
}

#[test]
fn mirror_drops_a_leaf_only_when_the_publisher_does() {
    let mut pair = following(Root, OnRemove::Mirror);
    pair.on_publisher(|db| db.detach("t_0"));
    assert_eq!(pair.apply(), ["detach t_0"]);
    pair.on_publisher(|db| db.drop("t_0"));
    assert_eq!(pair.apply(), ["drop t_0"]);
    assert_eq!(pair.outline(), "t(t_1 10..20)");
    assert_eq!(pair.subscriber.mappings.len(), 2);
}

#[test]
fn keep_leaves_a_leaf_attached_and_unregisters_it() {
    for remove in [Database::detach, Database::drop] {
        let mut pair = following(Leaf, OnRemove::Keep);
        pair.on_publisher(|db| remove(db, "t_0"));
        assert_eq!(pair.apply()[0], "keep t_0");
        assert_eq!(pair.outline(), BOTH_ATTACHED);
        assert_eq!(pair.subscriber.registered(), ["t_1"]);
    }
}

#[test]
fn the_option_of_a_tree_outranks_that_of_the_subscription() {
    let mut pair = following(Root, OnRemove::Keep);
    pair.subscriber.tree_on_remove.insert(pair.subscriber.db.get("t").oid, OnRemove::Mirror);
    pair.on_publisher(|db| db.drop("t_0"));
    assert_eq!(pair.apply(), ["detach t_0", "drop t_0"]);
}

#[test]
fn a_level_goes_as_a_whole() {
    let mut pair = with_level(following(Leaf, OnRemove::Mirror));
    pair.on_publisher(|db| db.drop("m"));
    assert_eq!(pair.apply(), ["detach m", "drop m"]);
    assert_eq!(pair.outline(), BOTH_ATTACHED);
    assert_eq!(pair.subscriber.mappings.len(), 3);
}

#[test]
fn a_level_with_a_leaf_that_was_never_published_stays() {
    let mut pair = with_level(following(Root, OnRemove::Mirror));
    pair.on_subscriber(|db| db.create("own", "m", range(30, 40)));
    pair.on_publisher(|db| db.drop("m"));
    assert_eq!(pair.apply(), ["keep m"]);
    assert_eq!(pair.outline(), "t(m 20..30(m_0 0..30, own 30..40), t_0 0..10, t_1 10..20)");
}

#[test]
fn a_leaf_stays_if_the_publication_sends_no_deletes() {
    let mut pair = following(Root, OnRemove::Mirror);
    pair.publication().actions.delete = false;
    pair.on_publisher(|db| db.drop("t_0"));
    assert_eq!(pair.apply(), ["keep t_0"]);
    assert_eq!(pair.outline(), BOTH_ATTACHED);
}

#[test]
fn a_leaf_stays_if_another_subscription_writes_to_it_or_to_its_root() {
    for shared in ["t_0", "t"] {
        let mut pair = following(Leaf, OnRemove::Mirror);
        pair.on_subscriber(|db| db.register(shared, OTHER_SUBSCRIPTION, 'r'));
        pair.on_publisher(|db| db.drop("t_0"));
        assert_eq!(pair.apply(), ["keep t_0"]);
        assert_eq!(pair.outline(), BOTH_ATTACHED);
    }
}

#[test]
fn a_tree_whose_root_is_dropped_stays_unless_it_is_mirrored() {
    for (on_remove, left) in [(OnRemove::Detach, BOTH_ATTACHED), (OnRemove::Mirror, "")] {
        let mut pair = following(Leaf, on_remove);
        pair.on_publisher(|db| db.drop("t"));
        pair.settle();
        assert_eq!(pair.outline(), left);
        assert_eq!(pair.subscriber.registered(), NOTHING);
    }
}

#[test]
fn a_tree_that_leaves_the_publication_is_only_unregistered() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.subscriber.on_remove = OnRemove::Mirror;
    pair.publication().tables.clear();
    assert_eq!(pair.poll(), ["unregister t_0", "unregister t_1"]);
    assert_eq!(pair.outline(), BOTH_ATTACHED);
}

#[test]
fn a_detached_leaf_that_is_still_published_stays_registered() {
    let mut pair = following(Leaf, OnRemove::Detach);
    pair.publication().all_tables = true;
    pair.on_publisher(|db| db.detach("t_0"));
    pair.insert_into("t_0", &[50]);
    pair.settle();
    assert_eq!(pair.values("t_0"), [5, 50]);
}

#[test]
fn a_detached_leaf_gives_up_its_name_to_a_successor() {
    let mut pair = following(Leaf, OnRemove::Detach);
    for _ in 0..2 {
        pair.on_publisher(|db| db.drop("t_0"));
        pair.on_publisher(|db| db.create("t_0", "t", range(0, 10)));
    }
    pair.apply();
    assert_eq!(pair.outline(), "t(t_0 0..10, t_1 10..20); t_0_old; t_0_old1");
    assert_eq!(pair.values("t_0_old"), [5]);
}

#[test]
fn the_fill_of_a_leaf_that_leaves_is_called_off() {
    let mut pair = following(Root, OnRemove::Detach);
    pair.on_publisher(|db| db.create_table("loaded", None));
    pair.insert_into("loaded", &[25]);
    pair.on_publisher(|db| db.attach("loaded", "t", range(20, 30)));
    pair.on_publisher(|db| db.detach("loaded"));
    assert_eq!(pair.apply(), ["create loaded", "detach loaded"]);
    assert_eq!(pair.subscriber.queued(), NOTHING);
}

#[test]
fn a_leaf_that_was_dropped_during_its_first_copy_calls_for_a_refresh() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_subscriber(|db| db.register("t_0", SUBSCRIPTION, 'd'));
    pair.on_publisher(|db| db.drop("t_0"));
    assert_eq!(pair.poll(), NOTHING);
    let findings = pair.plan().findings;
    assert_eq!(summaries(&findings), ["warning stale_registration t_0"]);
    assert_eq!(fixes(&findings), ["ALTER SUBSCRIPTION sub REFRESH PUBLICATION"]);
}

#[test]
fn a_leaf_that_is_attached_to_an_unpublished_tree_does_not_make_that_tree_a_missing_table() {
    let mut pair = Pair::following(Root, Catalog);
    pair.on_publisher(|db| {
        db.create_table("archive", Some(key(Strategy::Range, "a")))?;
        db.detach("t_0")?;
        db.attach("t_0", "archive", range(0, 10))
    });
    pair.settle();
    assert_eq!(pair.outline(), "t(t_1 10..20); t_0");
    assert_eq!(summaries(&pair.plan().findings), NOTHING);
}
