//! Columns that the publisher adds or renames.

use partrep_core::model::{Bound, Column, ColumnDefault};

use crate::NOTHING;
use crate::servers::Mode::{Leaf, Root};
use crate::servers::Source::{self, Catalog, Stream};
use crate::servers::{Pair, column, fixes, range, summaries};

fn with_column(source: Source, column: Column) -> Pair {
    let mut pair = Pair::following(Root, source);
    pair.on_publisher(|db| db.add_column("t", column));
    pair
}

fn local_column(pair: &Pair, name: &str) -> Option<Column> {
    pair.subscriber.db.get("t").column(name).cloned()
}

#[test]
fn an_added_column_is_there_for_the_next_row() {
    for mode in [Root, Leaf] {
        let mut pair = Pair::following(mode, Stream);
        pair.on_publisher(|db| db.add_column("t", column("c", "bigint")));
        pair.insert(&[6]);
        assert_eq!(pair.apply(), ["add_column t"]);
        assert_eq!(pair.values("t"), [5, 15, 6]);
        assert_eq!(pair.subscriber.queued(), NOTHING);
    }
}

#[test]
fn a_constant_default_comes_along_with_not_null() {
    let (default, initial_value) = (ColumnDefault::Constant, Some("it's".to_owned()));
    let mut pair = with_column(
        Catalog,
        Column { not_null: true, default, initial_value, default_text: Some("'it''s'".into()), ..column("c", "text") },
    );
    pair.poll();
    let added = local_column(&pair, "c").unwrap();
    assert_eq!(
        (added.not_null, added.initial_value.as_deref(), added.default_text.as_deref()),
        (true, Some("it's"), Some("'it''s'"))
    );
}

#[test]
fn on_the_stream_the_older_rows_get_the_value_of_a_computed_default_but_the_column_gets_no_default() {
    let computed =
        Column { default: ColumnDefault::Computed, initial_value: Some("7".into()), ..column("c", "integer") };
    let mut pair = with_column(Stream, computed);
    pair.apply();
    let added = local_column(&pair, "c").unwrap();
    assert_eq!((added.initial_value.as_deref(), added.default), (Some("7"), ColumnDefault::None));
    assert_eq!(pair.subscriber.queued(), NOTHING);
}

#[test]
fn values_that_cannot_be_carried_to_the_older_rows_are_filled_in() {
    for source in [Stream, Catalog] {
        let mut pair = with_column(source, Column { default: ColumnDefault::Computed, ..column("c", "integer") });
        pair.poll();
        assert!(local_column(&pair, "c").is_some());
        assert_eq!(pair.subscriber.queued(), ["fill t"]);
    }
}

#[test]
fn a_column_that_is_not_sent_is_not_added() {
    let mut pair = with_column(Catalog, Column { generated: true, ..column("c", "integer") });
    assert_eq!(pair.poll(), NOTHING);
    assert_eq!(summaries(&pair.plan().findings), NOTHING);
}

#[test]
fn a_column_of_an_unknown_type_is_a_finding_until_the_type_is_known() {
    let mut pair = with_column(Catalog, column("c", "public.shape"));
    assert_eq!(pair.poll(), NOTHING);
    let findings = pair.plan().findings;
    assert_eq!(summaries(&findings), ["error not_carried t"]);
    pair.subscriber.types.insert("public.shape");
    assert_eq!(pair.poll(), ["add_column t"]);
}

#[test]
fn a_renamed_column_is_renamed_and_not_added_again() {
    let mut pair = Pair::following(Root, Stream);
    pair.on_publisher(|db| db.rename_column("t", "note", "remark"));
    assert_eq!(pair.apply(), ["alter_columns t"]);
    assert_eq!((local_column(&pair, "note"), local_column(&pair, "remark").map(|it| it.number)), (None, Some(4)));
}

#[test]
fn a_column_of_the_subscribers_own_at_the_same_position_is_never_renamed() {
    let mut pair = with_column(Catalog, column("c", "text"));
    pair.on_subscriber(|db| db.add_column("t", column("own", "text")));
    assert_eq!(pair.poll(), ["add_column t"]);
    assert!(local_column(&pair, "own").and(local_column(&pair, "c")).is_some());
}

#[test]
fn at_first_sight_a_missing_column_beside_an_unknown_one_is_left_to_a_person() {
    let mut pair = Pair::subscribed(Root);
    pair.on_publisher(|db| db.add_column("t", column("c", "text")));
    pair.on_subscriber(|db| db.add_column("t", column("own", "text")));
    assert_eq!(pair.follow(Catalog), NOTHING);
    let findings = pair.plan().findings;
    assert_eq!(fixes(&findings), ["ALTER TABLE public.t ADD COLUMN IF NOT EXISTS c text"]);
    pair.run_fixes(&findings);
    pair.poll();
    assert_eq!(pair.subscriber.queued(), ["fill t"]);
}

#[test]
fn a_column_that_was_dropped_here_is_not_added_behind_the_users_back() {
    let mut pair = Pair::following(Root, Catalog);
    pair.on_subscriber(|db| db.drop_column("t", "note"));
    assert_eq!(pair.poll(), NOTHING);
    assert_eq!(summaries(&pair.plan().findings), ["error missing_column t"]);
}

#[test]
fn a_leaf_that_waits_to_be_attached_gets_an_added_column() {
    let mut pair = Pair::following(Leaf, Catalog);
    pair.on_publisher(|db| db.create("rest", "t", Bound::Default));
    pair.settle();
    pair.insert(&[50]);
    pair.on_publisher(|db| db.create("t_2", "t", range(20, 30)));
    pair.pass();
    pair.on_publisher(|db| db.add_column("t", column("c", "text")));
    pair.insert(&[25]);
    pair.settle();
    assert_eq!(pair.values("t"), pair.publisher.db.values("t"));
}
