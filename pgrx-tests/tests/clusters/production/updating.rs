//! What a release has stored survives `ALTER EXTENSION UPDATE`.
//!
//! The update is to a made-up next version whose script rewrites the stored state the way that a
//! migration has to: through the function that defines it.

use partrep_tests::{Mode, Pair, Variant, each_mode};

use crate::fixtures::{create_leaf_with_rows, follow_with, subscribed_to_meter};

const MIGRATION: &str = "
    CREATE OR REPLACE FUNCTION partrep.read_state()
    RETURNS TABLE (subscription oid, kind text, key oid, local oid, value text) LANGUAGE sql
    AS $$ SELECT subscription, kind, key, local, (value::jsonb)::text FROM partrep.stored_state $$;
    REFRESH MATERIALIZED VIEW partrep.stored_state;";

fn update_both(pair: &Pair, next: &str) {
    let directory = pair.subscriber.value("SELECT setting FROM pg_config WHERE name = 'SHAREDIR'");
    let installed = pair.subscriber.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_partrep'");
    let script = format!("{directory}/extension/pg_partrep--{installed}--{next}.sql");
    std::fs::write(script, MIGRATION).expect("a writable copy of the server");
    pair.on_both(&format!("ALTER EXTENSION pg_partrep UPDATE TO '{next}'"));
}

each_mode!(options_history_and_events_in_the_slot);
fn options_history_and_events_in_the_slot(mode: Mode) {
    let pair = subscribed_to_meter(Variant::stream(mode));
    follow_with(&pair, "mirror");
    pair.subscriber
        .run("CREATE TABLE model (LIKE meter) WITH (fillfactor = 50); SELECT partrep.configure('meter', 'model')");
    pair.publisher.run(&create_leaf_with_rows(1));
    pair.assert_in_step("meter");
    pair.disable();
    pair.publisher.run(&(create_leaf_with_rows(2) + "DROP TABLE meter_1"));

    update_both(&pair, &format!("after_{}", mode.name()));
    pair.enable();
    pair.assert_in_step("meter");
    let history = pair.subscriber.rows("SELECT action, relation, source FROM partrep.history ORDER BY at");
    assert_eq!(
        history,
        [
            "create|public.meter_1|stream",
            "create|public.meter_2|stream",
            "detach|public.meter_1|stream",
            "drop|public.meter_1|stream"
        ]
    );
    assert_eq!(pair.subscriber.value("SELECT reloptions FROM pg_class WHERE relname = 'meter_2'"), "{fillfactor=50}");
}
