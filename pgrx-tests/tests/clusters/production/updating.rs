//! What a release has stored survives `ALTER EXTENSION UPDATE`.

use std::fs;

use partrep_tests::{Cluster, Mode, Pair, Variant, each_mode};

use crate::fixtures::{create_leaf, create_leaf_with_rows, follow_with, insert_rows, subscribed_to_meter};

const RELEASED_SCRIPT: &str = include_str!("released/pg_partrep--0.1.0.sql");

/// Every object of the extension with its definition, rights and comment, and nothing that depends on an OID.
const SCHEMA: &str = "
    SELECT concat_ws(' ', pg_describe_object(classid, objid, 0), deptype, obj_description(objid, classid::regclass::name))
    FROM pg_depend WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_partrep')
    UNION ALL SELECT concat_ws(' ', pg_get_functiondef(oid), proacl, proowner::regrole)
    FROM pg_proc WHERE pronamespace = 'partrep'::regnamespace
    UNION ALL SELECT concat_ws(' ', relname, relkind, relpersistence, relreplident, relam, reloptions, relacl,
        pg_get_viewdef(oid), pg_get_indexdef(oid),
        ARRAY(SELECT (attname, atttypid::regtype, attnotnull, attacl) FROM pg_attribute WHERE attrelid = c.oid ORDER BY attnum),
        ARRAY(SELECT (pg_get_triggerdef(t.oid), tgenabled) FROM pg_trigger t WHERE tgrelid = c.oid))
    FROM pg_class c WHERE relnamespace = 'partrep'::regnamespace
    UNION ALL SELECT concat_ws(' ', evtname, evtevent, evtfoid::regproc, evtenabled, evttags) FROM pg_event_trigger
    UNION ALL SELECT concat_ws(' ', pg_describe_object(classoid, objoid, objsubid), initprivs)
    FROM pg_init_privs WHERE privtype = 'e'
    UNION ALL SELECT concat_ws(' ', extversion, extconfig, nspacl)
    FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = 'pg_partrep'
    ORDER BY 1";

/// The script of a made-up next version. It rewrites the stored state as a migration has to: through the function that
/// defines it.
const MIGRATION: &str = "
    CREATE OR REPLACE FUNCTION partrep.read_state()
    RETURNS TABLE (subscription oid, kind text, key oid, local oid, value text) LANGUAGE sql
    AS $$ SELECT subscription, kind, key, local, (value::jsonb)::text FROM partrep.stored_state $$;
    REFRESH MATERIALIZED VIEW partrep.stored_state;";

/// Other tests share the directory, and may be reading a script of the same name.
fn add_script(server: &Cluster, versions: &str, script: &str) {
    let directory = server.value("SELECT setting || '/extension' FROM pg_config WHERE name = 'SHAREDIR'");
    let draft = tempfile::tempdir_in(&directory).expect("a writable copy of the server");
    fs::write(draft.path().join("script"), script).unwrap();
    fs::rename(draft.path().join("script"), format!("{directory}/pg_partrep--{versions}.sql")).unwrap();
}

/// A database with the schema of 0.1.0, under the current library.
fn install_released(server: &Cluster) {
    server.create_extension();
    add_script(server, "0.1.0", RELEASED_SCRIPT);
    server.run("DROP EXTENSION pg_partrep; DROP SCHEMA partrep; CREATE EXTENSION pg_partrep VERSION '0.1.0'");
}

#[test]
fn an_updated_database_equals_a_fresh_one() {
    let (fresh, updated) = (Cluster::new("fresh"), Cluster::new("updated"));
    fresh.create_extension();
    updated.run("CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler");
    updated.run("SET default_table_access_method = other");
    install_released(&updated);
    assert_eq!(updated.count("pg_class JOIN pg_am a ON a.oid = relam WHERE amname = 'other' AND relkind <> 't'"), 3);
    updated.run("ALTER EXTENSION pg_partrep UPDATE");
    assert_eq!(updated.rows(SCHEMA), fresh.rows(SCHEMA));
    assert!(fresh.rows(SCHEMA).len() > 80);
}

/// What `publish()` and `follow()` of 0.1.0 did to join the stream.
fn join_as_released(pair: &Pair) {
    pair.publisher.run(
        "ALTER TABLE partrep.outbox SET LOGGED; CREATE PUBLICATION partrep FOR TABLES IN SCHEMA partrep WITH (publish = 'insert');
         ALTER EVENT TRIGGER partrep_ddl_start ENABLE ALWAYS; ALTER EVENT TRIGGER partrep_ddl_end ENABLE ALWAYS",
    );
    pair.wait_caught_up();
    pair.disable();
    pair.subscriber.run(
        "ALTER SUBSCRIPTION sub ADD PUBLICATION partrep WITH (refresh = false);
         INSERT INTO pg_subscription_rel SELECT oid, 'partrep.outbox'::regclass, 'r', NULL FROM pg_subscription",
    );
    pair.enable();
}

/// An event of format 1 for one leaf, which holds a description in the form that `describe()` still gives.
fn released_event(leaf: &str, fact: &str) -> String {
    format!(
        "INSERT INTO partrep.outbox SELECT convert_to((jsonb_build_object(
             'format', 1, 'changed', leaf, 'complete', '[]'::jsonb, 'truncated', '[]'::jsonb, 'description', partrep.describe('pub'))
             || jsonb_build_object('{fact}', leaf))::text, 'UTF8') FROM to_jsonb(ARRAY['{leaf}'::regclass::int8]) leaf;
         DELETE FROM partrep.outbox;"
    )
}

each_mode!(the_released_schema_follows_before_and_after_its_update);
fn the_released_schema_follows_before_and_after_its_update(mode: Mode) {
    let pair = subscribed_to_meter(Variant::stream(mode));
    install_released(&pair.publisher);
    install_released(&pair.subscriber);
    join_as_released(&pair);
    pair.subscriber.run("SELECT partrep.follow('sub', on_remove => 'mirror')");
    pair.publisher.run(&(create_leaf(1) + &released_event("meter_1", "complete") + &insert_rows(1)));
    pair.assert_in_step("meter");
    pair.subscriber.run("CREATE VIEW watch AS SELECT state FROM partrep.status");

    pair.disable();
    pair.publisher.run(&(released_event("meter_1", "truncated") + "TRUNCATE meter_1;" + &insert_rows(1)));
    let history = "TABLE partrep.history ORDER BY at";
    let rows = pair.subscriber.rows(history);
    pair.on_both("ALTER EXTENSION pg_partrep UPDATE");
    assert_eq!(pair.subscriber.rows(history)[..rows.len()], rows);
    pair.publisher.run(&(create_leaf_with_rows(2) + "TRUNCATE meter_2;" + &insert_rows(2)));
    pair.enable();
    pair.assert_in_step("meter");
    pair.wait_for_source(pair.variant.source);
    pair.subscriber.wait_for_rows("SELECT subpublications FROM pg_subscription", &["{pub}"]);

    pair.publisher.run("DROP PUBLICATION partrep; DROP EXTENSION pg_partrep");
    pair.publisher.run("DROP TABLE meter_1; TRUNCATE meter_2");
    pair.assert_recovered("meter");
    assert!(!pair.subscriber.has_table("meter_1"));
}

#[test]
fn a_running_apply_worker_is_restarted_once_the_update_has_brought_the_inbox() {
    let pair = subscribed_to_meter(Variant::stream(Mode::Root));
    install_released(&pair.subscriber);
    pair.install();
    pair.subscriber.run("SELECT partrep.follow('sub')");
    pair.assert_healthy();
    assert_eq!(pair.status().source, "catalog");
    pair.subscriber.run("ALTER EXTENSION pg_partrep UPDATE");
    pair.wait_for_source(pair.variant.source);
    pair.publisher.run(&(create_leaf_with_rows(1) + "TRUNCATE meter_1;" + &insert_rows(1)));
    pair.assert_in_step("meter");
}

#[test]
fn a_schema_that_disagrees_with_the_library_gives_an_error() {
    let server = Cluster::new("server");
    server.create_extension();
    server.run("CREATE TABLE t ()");
    for columns in [
        "a text, b text, c text, d bigint, e text, f bigint, g text",
        "a text, b text, c text, d bigint, e text, f text[]",
        "a text, b text, c text, d bigint, e text",
    ] {
        let declare = format!(
            "CREATE FUNCTION tree(regclass) RETURNS TABLE ({columns}, h text) LANGUAGE c AS 'pg_partrep', 'partrep_tree'"
        );
        let error = server.expect_error("55000", &format!("{declare}; SELECT * FROM tree('t')"));
        assert!(error.mentions("ALTER EXTENSION pg_partrep UPDATE"), "{error:?}");
    }
}

fn update_both(pair: &Pair, next: &str) {
    let installed = pair.subscriber.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_partrep'");
    add_script(&pair.subscriber, &format!("{installed}--{next}"), MIGRATION);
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
    // An apply worker that is ending can look unwatched for one round, in which the catalogs are followed.
    pair.wait_for_next_check();
    pair.wait_for_source(pair.variant.source);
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
