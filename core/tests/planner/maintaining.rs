//! A table that stays in its place: its name, registration, keys and truncation.

use partrep_core::model::{Identity, Strategy};
use partrep_core::plan::OnRemove;

use crate::NOTHING;
use crate::servers::Mode::{Leaf, Root};
use crate::servers::Source::{Catalog, Stream};
use crate::servers::{Database, OTHER_SUBSCRIPTION, Pair, SUBSCRIPTION, key, range, summaries};

#[test]
fn a_rename_is_followed_for_a_leaf_and_for_a_root() {
    for mode in [Root, Leaf] {
        let mut pair = Pair::following(mode, Stream);
        pair.on_publisher(|db| db.rename("t_0", "first"));
        pair.on_publisher(|db| db.rename("t", "u"));
        assert_eq!(pair.apply(), ["rename first", "rename u"]);
        assert_eq!(pair.outline(), "u(first 0..10, t_1 10..20)");
    }
}

#[test]
fn two_leaves_can_swap_their_names() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_publisher(|db| db.rename("t_0", "x").and(db.rename("t_1", "t_0")).and(db.rename("x", "t_1")));
    pair.settle();
    assert_eq!(pair.outline(), "t(t_0 10..20, t_1 0..10)");
}

#[test]
fn a_move_makes_the_schema_that_is_missing() {
    let mut pair = Pair::following(Leaf, Stream);
    pair.on_publisher(|db| db.rename("t_0", "archive.t_0"));
    assert_eq!(pair.apply(), ["rename archive.t_0"]);
    assert_eq!(pair.outline(), "t(archive.t_0 0..10, t_1 10..20)");
}

#[test]
fn a_move_gets_past_a_table_and_an_index_that_have_the_old_names_there() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_subscriber(|db| db.create_table("archive.t_0", None));
    pair.on_publisher(|db| db.rename("t_0", "archive.first"));
    assert_eq!(pair.poll(), ["rename archive.first"]);
    assert_eq!(pair.outline(), "archive.t_0; t(archive.first 0..10, t_1 10..20)");
}

#[test]
fn a_rename_to_a_name_that_is_taken_matters_only_where_the_name_is_sent() {
    for (mode, findings) in [(Root, &NOTHING[..]), (Leaf, &["error leaf_name other"])] {
        let mut pair = Pair::following(mode, Catalog);
        pair.on_subscriber(|db| db.create_table("other", None));
        pair.on_publisher(|db| db.rename("t_0", "other"));
        assert_eq!(pair.poll(), NOTHING);
        let plan = pair.plan();
        assert_eq!(summaries(&plan.findings), findings);
        assert_eq!(plan.stop.is_some(), mode == Leaf);
    }
}

#[test]
fn a_rename_here_is_undone_only_on_request() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_subscriber(|db| db.rename("t_0", "mine"));
    assert_eq!(pair.poll(), NOTHING);
    assert_eq!(summaries(&pair.plan().findings), ["error leaf_name mine"]);
    assert_eq!(pair.sync(), ["rename t_0"]);
}

#[test]
fn in_root_mode_a_leaf_with_a_name_of_its_own_keeps_it() {
    let mut pair = Pair::following(Root, Stream);
    pair.on_subscriber(|db| db.rename("t_0", "mine"));
    pair.on_publisher(|db| db.rename("t_0", "first"));
    pair.sync();
    assert_eq!(pair.outline(), "t(mine 0..10, t_1 10..20)");
}

#[test]
fn a_table_that_the_subscription_has_lost_is_registered_and_filled() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_subscriber(|db| db.unregister("t_0", SUBSCRIPTION));
    pair.insert(&[6]);
    assert_eq!(pair.poll(), ["register t_0"]);
    assert_eq!(pair.subscriber.queued(), ["fill t_0"]);
}

#[test]
fn the_registrations_follow_a_change_to_root_mode() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.publication().via_root = true;
    assert_eq!(pair.poll(), ["register t", "unregister t_0", "unregister t_1"]);
}

#[test]
fn a_newly_published_tree_is_taken_up_unasked_only_if_it_is_empty_here() {
    for has_rows in [false, true] {
        let mut pair = Pair::following(Root, Catalog);
        let tree = |db: &mut Database| {
            db.create_table("u", Some(key(Strategy::Range, "a"))).and(db.create("u_0", "u", range(0, 10)))
        };
        pair.on_publisher(tree);
        pair.on_subscriber(tree);
        pair.publication().all_tables = true;
        if has_rows {
            pair.on_subscriber(|db| db.insert(db.get("u").oid, db.rows[0].1).map(drop));
            assert_eq!(pair.poll(), NOTHING);
            assert_eq!(summaries(&pair.plan().findings), ["error unregistered u"]);
        }
        assert_eq!(if has_rows { pair.sync() } else { pair.poll() }, ["register u"]);
    }
}

#[test]
fn a_new_plain_table_is_made_with_its_key() {
    let mut pair = Pair::following(Root, Catalog);
    pair.publication().all_tables = true;
    pair.on_publisher(|db| db.create_table("plain", None));
    pair.settle();
    assert!(pair.subscriber.db.get("plain").primary_key().is_some());
    assert_eq!(pair.subscriber.registered(), ["plain", "t"]);
}

#[test]
fn a_new_replica_identity_is_followed() {
    let mut pair = Pair::following(Leaf, Stream);
    pair.on_publisher(|db| db.change("t_0", |table| table.identity = Identity::Full));
    assert_eq!(pair.apply(), ["set_identity t_0"]);
    assert_eq!(pair.subscriber.db.get("t_0").identity, Identity::Full);
}

#[test]
fn a_new_primary_key_of_a_leaf_replaces_the_old_one() {
    let tree = |db: &mut Database| Pair::two_leaves(db).and(db.drop_keys("t")).and(db.add_primary_key("t_0", &["id"]));
    let mut pair = Pair::of(Leaf, tree, tree);
    pair.follow(Stream);
    pair.on_publisher(|db| db.drop_keys("t_0").and(db.add_primary_key("t_0", &["id", "a"])));
    assert_eq!(pair.apply(), ["set_identity t_0"]);
    assert_eq!(pair.subscriber.db.get("t_0").primary_key().unwrap().columns, ["id", "a"]);
}

#[test]
fn in_root_mode_the_truncate_of_a_leaf_is_followed_in_its_place_in_the_stream() {
    let mut pair = Pair::following(Root, Stream);
    pair.truncate("t_0");
    pair.insert(&[6]);
    assert_eq!(pair.apply(), ["truncate t_0"]);
    assert_eq!(pair.values("t"), [15, 6]);
    // Its event came before its new file, which a later rewrite could have made too.
    pair.pass();
    assert_eq!(pair.subscriber.queued(), ["compare t_0"]);
}

#[test]
fn a_truncate_is_followed_only_where_rows_may_be_removed() {
    let cases: [fn(&mut Pair); 4] = [
        |pair| pair.subscriber.on_remove = OnRemove::Keep,
        |pair| pair.publication().actions.truncate = false,
        |pair| pair.publication().actions.delete = false,
        |pair| pair.on_subscriber(|db| db.register("t", OTHER_SUBSCRIPTION, 'r')),
    ];
    for set_up in cases {
        let mut pair = Pair::following(Root, Stream);
        set_up(&mut pair);
        pair.truncate("t_0");
        pair.settle();
        assert_eq!(pair.values("t"), [5, 15]);
    }
}

#[test]
fn a_truncate_during_the_first_copy_becomes_a_fill_that_deletes() {
    let mut pair = Pair::following(Root, Stream);
    pair.on_subscriber(|db| db.register("t", SUBSCRIPTION, 'd'));
    pair.truncate("t_0");
    assert_eq!(pair.apply(), NOTHING);
    assert_eq!(pair.subscriber.queued(), ["fill and delete extra t_0"]);
}

#[test]
fn a_new_file_node_in_the_catalogs_may_be_a_rewrite_and_deletes_nothing() {
    let mut pair = Pair::following(Root, Catalog);
    pair.truncate("t_0");
    assert_eq!(pair.poll(), NOTHING);
    assert_eq!(pair.subscriber.queued(), ["compare t_0"]);
}

#[test]
fn a_leaf_that_takes_the_name_of_a_detached_one_is_filled_with_the_rows_that_were_skipped() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_publisher(|db| db.drop("t_0"));
    pair.settle();
    pair.on_publisher(|db| db.rename("t_1", "t_0"));
    pair.insert(&[16]);
    pair.settle();
    assert_eq!(pair.values("t"), [15, 16]);
}
