//! What a superuser may do to the relations that hold our state.

use partrep_tests::{Mode, Pair, Source, Variant, each_source};

use crate::fixtures::{create_leaf_with_rows, following_meter};

each_source!(any_index_is_maintained);
fn any_index_is_maintained(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Root, source });
    pair.subscriber.run(
        "CREATE FUNCTION shout(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT upper($1)); END';
         CREATE INDEX by_expression ON partrep.stored_history (lower(relation));
         CREATE INDEX by_words ON partrep.stored_history USING gin (to_tsvector('simple', action));
         CREATE UNIQUE INDEX partial ON partrep.stored_history (source) WHERE action = 'never';
         CREATE INDEX by_function ON partrep.stored_state USING hash (shout(kind));
         CREATE INDEX summary ON partrep.stored_state USING brin (length(value));",
    );
    pair.subscriber.run("CREATE INDEX ON partrep.inbox (length(delivery))");
    (1..3).for_each(|leaf| pair.publisher.run(&create_leaf_with_rows(leaf)));
    pair.assert_in_step("meter");
    pair.wait_for_next_check();

    let session = pair.subscriber.new_session();
    session.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    for (index, rows) in [
        ("by_expression", "partrep.stored_history WHERE lower(relation) = 'public.meter_2'"),
        ("by_words", "partrep.stored_history WHERE to_tsvector('simple', action) @@ 'create'"),
        ("by_function", "partrep.stored_state WHERE shout(kind) = 'FOLLOWING'"),
        ("summary", "partrep.stored_state WHERE length(value) > 0"),
    ] {
        session.run("SET enable_seqscan = on; SET enable_indexscan = off; SET enable_bitmapscan = off");
        let expected = session.count(rows);
        session.run("SET enable_seqscan = off; SET enable_indexscan = on; SET enable_bitmapscan = on");
        assert!(session.rows(&format!("EXPLAIN SELECT * FROM {rows}")).concat().contains(index), "{index}");
        assert!(expected > 0 && session.rows(&format!("SELECT * FROM {rows}")).len() as i64 == expected, "{index}");
    }
}

/// Our event trigger would refuse this, so it is disabled first.
fn empty(pair: &Pair, view: &str) {
    pair.subscriber.run("ALTER EVENT TRIGGER partrep_protect_state DISABLE");
    pair.subscriber.run(&format!("REFRESH MATERIALIZED VIEW partrep.{view} WITH NO DATA"));
}

each_source!(an_emptied_history_starts_again);
fn an_emptied_history_starts_again(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Root, source });
    empty(&pair, "stored_history");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    pair.subscriber.wait_for_rows("SELECT relation FROM partrep.history WHERE action = 'create'", &["public.meter_1"]);
}

each_source!(an_emptied_state_is_an_error_whose_hint_works);
fn an_emptied_state_is_an_error_whose_hint_works(source: Source) {
    let pair = following_meter(Variant { mode: Mode::Root, source });
    empty(&pair, "stored_state");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.wait_for_stall();
    for call in ["status", "follow('sub')"] {
        let error = pair.subscriber.expect_error("55000", &format!("SELECT * FROM partrep.{call}"));
        assert!(error.hint.contains("REFRESH MATERIALIZED VIEW partrep.stored_state. Then call follow()"), "{error:?}");
    }
    pair.subscriber.run("REFRESH MATERIALIZED VIEW partrep.stored_state");
    pair.subscriber.run("SELECT partrep.follow('sub')");
    pair.assert_recovered("meter");
}
