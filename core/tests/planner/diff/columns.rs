//! Columns, keys and replica identities.

use partrep_core::checks::diff::with_fixes_of_diff;
use partrep_core::model::{Column, ColumnDefault, Identity, Strategy};

use super::assert_mends;
use crate::NOTHING;
use crate::servers::Mode::{Leaf, Root};
use crate::servers::Source::Catalog;
use crate::servers::{Database, Pair, column, fixes, hash, key, summaries};

fn with_note(change: impl FnOnce(&mut Column)) -> Pair {
    let mut pair = Pair::subscribed(Root);
    pair.on_subscriber(|db| db.change_column("t", "note", change));
    pair
}

#[test]
fn a_missing_column_is_added_once_for_the_whole_tree() {
    let mut pair = Pair::subscribed(Leaf);
    pair.on_publisher(|db| db.add_column("t", column("c", "integer")));
    assert_eq!(fixes(&pair.diff()), ["ALTER TABLE public.t ADD COLUMN c integer"]);
    assert_mends(&mut pair, &["error missing_column t"]);
}

#[test]
fn a_nullable_column_at_the_same_position_is_not_taken_for_a_renamed_one() {
    let mut pair = with_note(|it| it.name = "own".to_owned());
    assert_eq!(fixes(&pair.diff())[0], "ALTER TABLE public.t ADD COLUMN IF NOT EXISTS note text");
    assert_mends(&mut pair, &["error missing_column t", "warning missing_rows t", "info extra_column t"]);
}

#[test]
fn a_column_that_no_row_could_have_lacked_is_taken_for_a_renamed_one() {
    let pair = with_note(|it| (it.name, it.not_null) = ("former".to_owned(), true));
    assert_eq!(fixes(&pair.diff()), ["ALTER TABLE public.t RENAME former TO note"]);
}

#[test]
fn each_missing_column_of_the_planner_gets_its_own_fix() {
    let mut pair = Pair::subscribed(Root);
    pair.on_publisher(|db| db.add_column("t", column("c", "integer")));
    pair.on_subscriber(|db| db.add_column("t", column("c", "integer")));
    pair.follow(Catalog);
    pair.on_subscriber(|db| db.drop_column("t", "note").and(db.drop_column("t", "c")));
    let mut findings = pair.plan().findings;
    findings.iter_mut().for_each(|finding| finding.fix = None);
    with_fixes_of_diff(&mut findings, &pair.diff());
    let add = "ALTER TABLE public.t ADD COLUMN IF NOT EXISTS";
    assert_eq!(fixes(&findings), [format!("{add} note text"), format!("{add} c integer")]);
}

#[test]
fn an_extra_column_is_an_error_only_if_it_refuses_null_and_has_no_default() {
    for (default, expected) in
        [(ColumnDefault::Constant, "info extra_column t"), (ColumnDefault::None, "error extra_column t")]
    {
        let mut pair = Pair::subscribed(Root);
        let own = Column { not_null: true, default, initial_value: Some("0".into()), ..column("own", "integer") };
        pair.on_subscriber(|db| db.add_column("t", own));
        assert_mends(&mut pair, &[expected]);
    }
}

#[test]
fn a_narrower_type_is_changed() {
    let mut pair = with_note(|it| it.type_name = "smallint".to_owned());
    assert_eq!(fixes(&pair.diff()), ["ALTER TABLE public.t ALTER note TYPE text USING note::text"]);
    assert_mends(&mut pair, &["error column_type t"]);
}

#[test]
fn the_type_of_a_partition_key_is_judged_but_has_no_fix() {
    for (type_name, expected) in [("smallint", "error column_type t"), ("bigint", "info column_type t")] {
        let mut pair = Pair::subscribed(Root);
        pair.on_subscriber(|db| db.change_column("t", "a", |it| it.type_name = type_name.to_owned()));
        assert_eq!(summaries(&pair.diff()), [expected]);
        assert_eq!(fixes(&pair.diff()), NOTHING);
    }
}

#[test]
fn not_null_that_only_the_subscriber_has_is_dropped() {
    assert_mends(&mut with_note(|it| it.not_null = true), &["warning column_type t"]);
}

#[test]
fn a_published_column_that_is_generated_here_loses_its_expression() {
    assert_mends(&mut with_note(|it| it.generated = true), &["error column_type t"]);
}

#[test]
fn a_tree_with_no_key_gets_the_published_one() {
    let mut pair = Pair::subscribed(Root);
    pair.on_subscriber(|db| db.drop_keys("t"));
    assert_eq!(fixes(&pair.diff()), ["ALTER TABLE public.t ADD PRIMARY KEY (id, a, b)"]);
    assert_mends(&mut pair, &["error replica_identity t"]);
}

#[test]
fn a_local_partition_key_that_is_not_logged_calls_for_whole_rows_on_the_publisher() {
    let published =
        |db: &mut Database| Pair::two_leaves(db).and(db.drop_keys("t")).and(db.add_primary_key("t", &["id", "a"]));
    let mut pair = Pair::of(Root, published, |db| {
        db.create_table("t", Some(key(Strategy::Hash, "b")))?;
        db.create("h", "t", hash(1, 0))
    });
    assert_mends(&mut pair, &["error replica_identity t", "info different_layout t"]);
    assert!(pair.publisher.db.tables.values().all(|table| table.identity == Identity::Full));
}

#[test]
fn a_published_leaf_with_no_identity_is_given_its_primary_key_back() {
    let mut pair = Pair::subscribed(Leaf);
    pair.on_publisher(|db| db.change("t_0", |it| it.identity = Identity::Nothing));
    assert_eq!(fixes(&pair.diff()), ["ALTER TABLE public.t_0 REPLICA IDENTITY DEFAULT"]);
    assert_mends(&mut pair, &["warning replica_identity t_0"]);
}

#[test]
fn a_leaf_that_has_to_be_renamed_still_has_its_key_checked() {
    let mut pair = Pair::subscribed(Leaf);
    pair.on_subscriber(|db| db.drop_keys("t").and(db.rename("t_0", "mine")));
    assert_mends(&mut pair, &["error leaf_name t_0", "error replica_identity t_0", "error replica_identity t_1"]);
}
