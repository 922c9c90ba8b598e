//! Privileges, sequences and publications.

use partrep_core::checks::diff::Denial;
use partrep_core::model::{Publication, Sequence};

use crate::NOTHING;
use crate::servers::Mode::Root;
use crate::servers::{Database, Pair, fixes, name, summaries};

fn with_denial(change: impl FnOnce(&mut Denial)) -> Pair {
    let mut pair = Pair::subscribed(Root);
    let root = pair.subscriber.db.get("t").oid;
    let mut denial = Denial {
        table: root,
        target: root,
        subscription_owner: "replicator".to_owned(),
        role: "app".to_owned(),
        may_become: true,
        may_use_schema: true,
        lacking: Vec::new(),
        row_security: false,
    };
    change(&mut denial);
    pair.subscriber.denials.push(denial);
    pair
}

fn with_sequences(published: i64, own: i64) -> Pair {
    let mut pair = Pair::subscribed(Root);
    let sequence = |db: &Database, last| Sequence {
        table: db.get("t").oid,
        column: "id".to_owned(),
        name: name("ids"),
        increment: 1,
        last_value: Some(last),
    };
    pair.publisher.extras.sequences = vec![sequence(&pair.publisher.db, published)];
    pair.subscriber.extras.sequences = vec![sequence(&pair.subscriber.db, own)];
    pair
}

#[test]
fn only_the_privileges_that_the_published_actions_need_are_granted() {
    let mut pair = with_denial(|it| it.lacking = ["INSERT", "UPDATE", "TRUNCATE"].map(str::to_owned).into());
    pair.publication().actions.truncate = false;
    assert_eq!(summaries(&pair.diff()), ["error no_privilege t"]);
    assert_eq!(fixes(&pair.diff()), ["GRANT INSERT, UPDATE ON public.t TO app"]);
}

#[test]
fn a_role_and_a_schema_are_granted_but_row_security_has_no_fix() {
    let pair = with_denial(|it| (it.may_become, it.may_use_schema, it.row_security) = (false, false, true));
    assert_eq!(summaries(&pair.diff()), ["error no_privilege t"; 3]);
    assert_eq!(fixes(&pair.diff()), ["GRANT app TO replicator", "GRANT USAGE ON SCHEMA public TO replicator"]);
}

#[test]
fn only_a_sequence_that_is_behind_is_advanced() {
    let findings = with_sequences(9, 3).diff();
    assert_eq!(summaries(&findings), ["info sequence_behind ids"]);
    assert_eq!(fixes(&findings), ["SELECT setval('public.ids', 9) FROM public.ids WHERE last_value <= 9"]);
    assert_eq!(summaries(&with_sequences(9, 9).diff()), NOTHING);
}

#[test]
fn a_missing_publication_is_dropped_from_the_subscription_unless_it_is_the_only_one() {
    let mut pair = Pair::subscribed(Root);
    pair.missing_publications.push("gone".to_owned());
    assert_eq!(fixes(&pair.diff()), ["ALTER SUBSCRIPTION sub DROP PUBLICATION gone WITH (refresh = false)"]);
    pair.publisher.publications.clear();
    assert_eq!(summaries(&pair.diff()), ["error missing_publication"]);
    assert_eq!(fixes(&pair.diff()), NOTHING);
}

#[test]
fn two_publications_conflict_only_if_they_send_different_columns() {
    let mut pair = Pair::subscribed(Root);
    let second = Publication { name: "second".to_owned(), ..pair.publication().clone() };
    pair.publisher.publications.push(second);
    assert_eq!(summaries(&pair.diff()), NOTHING);
    pair.publication().tables.values_mut().for_each(|it| it.columns = Some(["id", "a", "b"].map(str::to_owned).into()));
    assert_eq!(summaries(&pair.diff()), ["error column_conflict t"]);
}

#[test]
fn a_pending_detach_is_an_error_only_where_it_crashes_the_publisher() {
    for (all_tables, expected) in [(false, "warning detach_pending t_0"), (true, "error detach_pending t_0")] {
        let mut pair = Pair::subscribed(Root);
        pair.sync();
        pair.publication().all_tables = all_tables;
        pair.on_publisher(|db| db.detach("t_0").and(db.change("t_0", |it| it.detach_pending = true)));
        assert!(summaries(&pair.diff()).contains(&expected.to_owned()), "{:?}", summaries(&pair.diff()));
    }
}
