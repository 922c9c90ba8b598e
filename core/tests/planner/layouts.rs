//! A subscriber that is flat, or partitioned its own way.

use partrep_core::model::{Bound, Strategy};

use crate::NOTHING;
use crate::servers::Mode::{self, Leaf, Root};
use crate::servers::Source::Stream;
use crate::servers::{Database, Outcome, Pair, fixes, hash, key, range, summaries};

fn following(mode: Mode, own: impl FnOnce(&mut Database) -> Outcome) -> Pair {
    let mut pair = Pair::of(mode, Pair::two_leaves, own);
    pair.insert(&[5, 15]);
    pair.follow(Stream);
    pair
}

fn one_wide_leaf(db: &mut Database) -> Outcome {
    db.create_table("t", Some(key(Strategy::Range, "a")))?;
    db.create("wide", "t", range(0, 30))
}

#[test]
fn a_layout_of_its_own_is_neither_added_to_nor_taken_from() {
    let flat = |db: &mut Database| db.create_table("t", None);
    let hashed =
        |db: &mut Database| db.create_table("t", Some(key(Strategy::Hash, "id"))).and(db.create("h", "t", hash(1, 0)));
    for own in [flat, hashed, one_wide_leaf] {
        let mut pair = following(Root, own);
        let before = pair.outline();
        pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)).and(db.drop("t_0")));
        pair.insert(&[25]);
        assert_eq!(pair.apply(), NOTHING);
        assert_eq!(summaries(&pair.plan().findings), NOTHING);
        assert_eq!((pair.outline(), pair.values("t")), (before, vec![5, 15, 25]));
    }
}

#[test]
fn a_gap_in_it_is_a_finding_that_a_default_cures() {
    let mut pair = following(Root, one_wide_leaf);
    pair.on_publisher(|db| db.create("t_2", "t", range(25, 35)));
    pair.apply();
    let findings = pair.plan().findings;
    assert_eq!(summaries(&findings), ["error different_layout t"]);
    assert!(
        fixes(&findings)[0].starts_with("CREATE TABLE IF NOT EXISTS public.t_default PARTITION OF public.t DEFAULT")
    );
    pair.run_fixes(&findings);
    assert_eq!(summaries(&pair.plan().findings), NOTHING);
}

#[test]
fn a_table_that_is_attached_with_rows_is_filled_into_it() {
    let mut pair = following(Root, one_wide_leaf);
    pair.on_publisher(|db| db.create_table("loaded", None));
    pair.insert_into("loaded", &[25]);
    pair.on_publisher(|db| db.attach("loaded", "t", range(20, 30)));
    pair.settle();
    assert_eq!(pair.values("wide"), [5, 15, 25]);
}

#[test]
fn the_truncate_of_one_published_leaf_does_not_empty_it() {
    let mut pair = following(Root, one_wide_leaf);
    pair.truncate("t_0");
    assert_eq!(pair.apply(), NOTHING);
    assert_eq!(pair.subscriber.queued(), ["compare t"]);
}

#[test]
fn a_local_default_or_an_extra_leaf_does_not_make_a_layout_its_own() {
    let mut pair = following(Root, |db| {
        Pair::two_leaves(db)?;
        db.create("rest", "t", Bound::Default)?;
        db.create("extra", "t", range(50, 60))
    });
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    assert_eq!(pair.apply(), ["create t_2"]);
}

#[test]
fn in_leaf_mode_without_a_tree_a_new_leaf_is_registered_once_somebody_makes_it() {
    let mut pair = following(Leaf, |db| db.create_table("t_0", None).and(db.create_table("t_1", None)));
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    assert_eq!(pair.apply(), NOTHING);
    let findings = pair.plan().findings;
    assert_eq!(summaries(&findings), ["error missing_leaf t_2"]);
    pair.run_fixes(&findings);
    assert_eq!(pair.pass(), ["register t_2"]);
}
