//! Tables, bounds, names and registrations.

use partrep_core::checks::diff::with_fixes_of_diff;
use partrep_core::model::{Bound, Kind, Strategy};

use super::assert_mends;
use crate::NOTHING;
use crate::servers::Mode::{Leaf, Root};
use crate::servers::Source::Catalog;
use crate::servers::{Database, OTHER_SUBSCRIPTION, Outcome, Pair, SUBSCRIPTION, fixes, hash, key, range, summaries};

fn with_new_leaf(mut pair: Pair) -> Pair {
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair
}

fn half_hashed(db: &mut Database) -> Outcome {
    db.create_table("t", Some(key(Strategy::Hash, "id")))?;
    db.create("h", "t", hash(2, 0))
}

#[test]
fn a_missing_root_is_made_with_its_whole_tree() {
    let mut pair = Pair::subscribed(Leaf);
    pair.on_subscriber(|db| db.drop("t"));
    assert_mends(&mut pair, &["error missing_table t", "error missing_leaf t_0", "error missing_leaf t_1"]);
    assert_eq!(pair.outline(), pair.publisher.db.outline());
}

#[test]
fn a_missing_plain_table_is_made_with_its_key_and_copied() {
    let mut pair = Pair::of(Leaf, |db| db.create_table("t", None), |_| Ok(()));
    let expected = "CREATE TABLE public.t (id integer, a integer, b integer, note text, PRIMARY KEY (id, a, b));\n\
                    ALTER TABLE public.t OWNER TO postgres;\n\
                    SELECT * FROM partrep.register('sub', 'public.t', copy_data => true)";
    assert_eq!(fixes(&pair.diff()), [expected]);
    assert_mends(&mut pair, &["error missing_table t"]);
}

#[test]
fn a_missing_leaf_is_made() {
    for mode in [Root, Leaf] {
        assert_mends(&mut with_new_leaf(Pair::subscribed(mode)), &["error missing_leaf t_2"]);
    }
}

#[test]
fn a_leaf_that_was_dropped_here_is_followed_by_its_missing_rows() {
    let mut pair = Pair::subscribed(Root);
    pair.on_subscriber(|db| db.drop("t_0"));
    assert_mends(&mut pair, &["error missing_leaf t_0", "error missing_rows t_0"]);
}

#[test]
fn where_the_subscription_is_followed_the_fix_of_a_step_is_sync() {
    let pair = with_new_leaf(Pair::following(Leaf, Catalog));
    assert_eq!(fixes(&pair.diff()), ["SELECT * FROM partrep.sync('sub')"]);
}

#[test]
fn rows_in_the_default_are_moved_by_the_fix_of_their_leaf() {
    let mut pair = with_new_leaf(Pair::subscribed(Root));
    pair.on_subscriber(|db| db.create("rest", "t", Bound::Default));
    pair.insert(&[25]);
    pair.apply();
    assert_mends(&mut pair, &["warning missing_leaf t_2", "warning rows_in_default rest", "warning missing_rows t_2"]);
    assert_eq!(pair.values("t_2"), [25]);
}

#[test]
fn an_empty_leaf_that_only_the_subscriber_has_is_harmless() {
    let mut pair = Pair::subscribed(Root);
    pair.on_subscriber(|db| db.create("own", "t", range(50, 60)));
    assert_eq!(summaries(&pair.diff()), ["info extra_leaf own"]);
    assert_eq!(fixes(&pair.diff()), NOTHING);
}

#[test]
fn a_truncate_that_would_reach_rows_of_others_is_taken_out_of_the_publication() {
    let mut pair = Pair::subscribed(Root);
    pair.on_subscriber(|db| db.register("t_0", OTHER_SUBSCRIPTION, 'r'));
    assert_eq!(fixes(&pair.diff()), ["ALTER PUBLICATION pub SET (publish = 'insert, update, delete')"]);
    assert_mends(&mut pair, &["warning truncate_reaches_local_rows t"]);
}

#[test]
fn one_fix_gives_neighbours_their_bounds_and_moves_their_rows() {
    let mut pair = Pair::of(Root, Pair::two_leaves, |db| {
        db.create_table("t", Some(key(Strategy::Range, "a")))?;
        db.create("t_0", "t", range(0, 4))?;
        db.create("t_1", "t", range(4, 18))
    });
    pair.insert(&[5, 15]);
    pair.apply();
    assert_eq!(fixes(&pair.diff()).len(), 1);
    assert_mends(&mut pair, &["error bound_mismatch t_0", "error bound_mismatch t_1"]);
    assert_eq!((pair.outline(), pair.values("t_0")), (pair.publisher.db.outline(), vec![5]));
}

#[test]
fn a_leaf_with_the_name_and_an_unrelated_bound_is_set_aside() {
    let mut pair = with_new_leaf(Pair::subscribed(Leaf));
    pair.on_subscriber(|db| db.create("t_2", "t", range(50, 60)));
    assert_mends(&mut pair, &["error bound_mismatch t_2", "error missing_leaf t_2", "info extra_leaf t_2_old"]);
    assert_eq!(pair.outline(), "t(t_0 0..10, t_1 10..20, t_2 20..30, t_2_old 50..60)");
}

#[test]
fn the_name_of_a_leaf_matters_only_in_leaf_mode() {
    for (mode, expected) in [(Root, &NOTHING[..]), (Leaf, &["error leaf_name t_0"])] {
        let mut pair = Pair::subscribed(mode);
        pair.on_subscriber(|db| db.rename("t_0", "mine"));
        assert_mends(&mut pair, expected);
    }
}

#[test]
fn another_table_with_the_name_is_set_aside_before_the_leaf_is_made() {
    let mut pair = with_new_leaf(Pair::subscribed(Leaf));
    pair.on_subscriber(|db| db.create_table("t_2", None).and(db.drop_column("t_2", "note")));
    assert_mends(&mut pair, &["error leaf_name t_2", "error missing_leaf t_2"]);
    assert_eq!(pair.outline(), "t(t_0 0..10, t_1 10..20, t_2 20..30); t_2_old");
}

#[test]
fn in_leaf_mode_another_partition_key_has_no_fix() {
    let pair = Pair::of(Leaf, Pair::two_leaves, |db| {
        Pair::two_leaves(db)?;
        db.change("t", |table| table.key = Some(key(Strategy::Range, "b")))
    });
    assert_eq!(summaries(&pair.diff()), ["error key_mismatch t"]);
    assert_eq!(fixes(&pair.diff()), NOTHING);
}

#[test]
fn in_leaf_mode_the_hash_of_an_enum_is_a_key_mismatch() {
    let tree =
        |db: &mut Database| half_hashed(db).and(db.change_column("t", "id", |it| it.type_name = "public.mood".into()));
    assert_eq!(summaries(&Pair::of(Leaf, tree, tree).diff()), ["error key_mismatch t"]);
}

#[test]
fn a_flat_table_is_a_workable_layout() {
    let pair = Pair::of(Root, Pair::two_leaves, |db| db.create_table("t", None));
    assert_eq!(summaries(&pair.diff()), ["info different_layout t"]);
}

#[test]
fn a_hash_layout_gets_the_partitions_that_it_lacks() {
    let mut pair = Pair::of(Root, Pair::two_leaves, half_hashed);
    assert_mends(&mut pair, &["error different_layout t"]);
    assert_eq!(pair.outline(), "t(h 0%2, t_rem1 1%2)");
}

#[test]
fn an_empty_unregistered_leaf_is_copied() {
    let mut pair = with_new_leaf(Pair::subscribed(Leaf));
    pair.on_subscriber(|db| db.create("t_2", "t", range(20, 30)));
    pair.insert(&[25]);
    assert_eq!(fixes(&pair.diff()), ["SELECT * FROM partrep.register('sub', 'public.t_2', copy_data => true)"]);
    assert_mends(&mut pair, &["error unregistered t_2"]);
}

#[test]
fn an_unregistered_leaf_with_rows_is_registered_and_then_compared() {
    let mut pair = Pair::subscribed(Leaf);
    pair.on_subscriber(|db| db.unregister("t_0", SUBSCRIPTION));
    pair.insert(&[6]);
    pair.apply();
    assert_mends(&mut pair, &["error unregistered t_0", "error missing_rows t_0"]);
}

#[test]
fn without_a_subscription_no_table_is_unregistered() {
    let mut pair = Pair::subscribed(Leaf);
    pair.on_subscriber(|db| db.unregister("t_0", SUBSCRIPTION).and(db.drop("t_1")));
    assert_eq!(summaries(&pair.diff_of(None)), ["error missing_leaf t_1"]);
}

#[test]
fn a_table_that_is_no_longer_sent_is_unregistered() {
    let mut pair = Pair::subscribed(Leaf);
    pair.on_subscriber(|db| db.create_table("gone", None).and(db.register("gone", SUBSCRIPTION, 'r')));
    assert_eq!(fixes(&pair.diff()), ["SELECT * FROM partrep.unregister('sub', 'public.gone')"]);
    assert_mends(&mut pair, &["warning stale_registration gone"]);
}

#[test]
fn a_foreign_leaf_here_is_replaced() {
    let mut pair = with_new_leaf(Pair::subscribed(Leaf));
    pair.on_subscriber(|db| db.create("t_2", "t", range(20, 30)).and(db.change("t_2", |it| it.kind = Kind::Foreign)));
    assert_mends(&mut pair, &["error unsupported_leaf t_2", "error missing_leaf t_2"]);
}

#[test]
fn an_unlogged_leaf_here_is_set_logged() {
    let mut pair = Pair::subscribed(Root);
    pair.on_subscriber(|db| db.change("t_0", |it| it.unlogged = true));
    assert_mends(&mut pair, &["warning unsupported_leaf t_0"]);
}

#[test]
fn an_unlogged_leaf_on_the_publisher_is_set_logged_and_compared() {
    let mut pair = Pair::subscribed(Root);
    pair.on_publisher(|db| db.change("t_0", |it| it.unlogged = true));
    pair.insert(&[6]);
    assert_mends(&mut pair, &["warning unsupported_leaf t_0", "warning missing_rows t_0"]);
}

#[test]
fn a_finding_of_the_planner_gets_the_fix_of_the_diff_and_that_of_its_missing_rows() {
    let mut pair = Pair::of(Leaf, |db| db.create_table("t", None), |db| db.create_table("t", None));
    pair.insert(&[5]);
    pair.apply();
    pair.on_subscriber(|db| db.unregister("t", SUBSCRIPTION));
    let mut findings = pair.plan().findings;
    with_fixes_of_diff(&mut findings, &pair.diff());
    let expected = "BEGIN;\nSELECT * FROM partrep.register('sub', 'public.t', copy_data => false);\nCOMMIT;\n\
                    SELECT * FROM partrep.resync('sub', 'public.t')";
    assert_eq!(fixes(&findings), [expected]);
}

#[test]
fn a_finding_that_the_diff_lacks_keeps_its_fix() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_subscriber(|db| db.rename("t_0", "mine"));
    let mut findings = pair.plan().findings;
    with_fixes_of_diff(&mut findings, &with_new_leaf(Pair::subscribed(Leaf)).diff());
    assert_eq!(fixes(&findings), ["SELECT * FROM partrep.sync('sub')"]);
}
