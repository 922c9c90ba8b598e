\echo Use "CREATE EXTENSION pg_partrep" to load this file. \quit

-- The owner of a schema can replace what is in it.
DO $$
BEGIN
    IF NOT (SELECT r.rolsuper FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
            WHERE n.nspname = 'partrep') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "partrep" must be owned by a superuser',
            HINT = 'Drop the schema, or change its owner.';
    END IF;
END
$$;

GRANT USAGE ON SCHEMA partrep TO PUBLIC;

-- What we store must survive a crash, be readable on a standby and belong to no publication.
-- Only a materialized view is all three. The library writes these two directly. Each is defined
-- over a function that reads it, so that REFRESH loses nothing.

CREATE FUNCTION partrep.read_state()
RETURNS TABLE (subscription oid, kind text, key oid, local oid, value text)
LANGUAGE sql AS $$ SELECT 0::oid, '', 0::oid, 0::oid, '' WHERE false $$;

CREATE MATERIALIZED VIEW partrep.stored_state USING heap AS SELECT * FROM partrep.read_state();
CREATE UNIQUE INDEX stored_state_key ON partrep.stored_state (subscription, kind, key);
CREATE INDEX stored_state_local ON partrep.stored_state (local);

CREATE OR REPLACE FUNCTION partrep.read_state()
RETURNS TABLE (subscription oid, kind text, key oid, local oid, value text)
LANGUAGE sql AS $$ SELECT * FROM partrep.stored_state $$;

CREATE FUNCTION partrep.read_history()
RETURNS TABLE (at timestamptz, subscription text, action text, relation text, statement text, source text)
LANGUAGE sql AS $$ SELECT NULL::timestamptz, '', '', '', '', '' WHERE false $$;

CREATE MATERIALIZED VIEW partrep.stored_history USING heap AS SELECT * FROM partrep.read_history();
CREATE INDEX stored_history_at ON partrep.stored_history (at);

CREATE OR REPLACE FUNCTION partrep.read_history()
RETURNS TABLE (at timestamptz, subscription text, action text, relation text, statement text, source text)
LANGUAGE sql AS $$ SELECT * FROM partrep.stored_history $$;

REVOKE ALL ON partrep.stored_state, partrep.stored_history FROM PUBLIC;
REVOKE ALL ON FUNCTION partrep.read_state(), partrep.read_history() FROM PUBLIC;

COMMENT ON MATERIALIZED VIEW partrep.stored_state IS 'Internal: options and what each subscription remembers';
COMMENT ON MATERIALIZED VIEW partrep.stored_history IS 'Internal: the rows of partrep.history';
COMMENT ON FUNCTION partrep.read_state() IS 'Internal: the definition of partrep.stored_state';
COMMENT ON FUNCTION partrep.read_history() IS 'Internal: the definition of partrep.stored_history';

-- Judges a command by its result, and undoes it by raising. It is not in C, so that a user's ALTER TABLE loads no library.
CREATE FUNCTION partrep.protect_state() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reason text;
BEGIN
    -- The check costs more than a quick ALTER TABLE, so it runs only where it can matter.
    PERFORM FROM pg_event_trigger_ddl_commands() WHERE object_type ^@ 'materialized view' OR object_type = 'schema';
    IF NOT FOUND THEN RETURN; END IF;
    reason := min(CASE
        WHEN NOT c.relispopulated THEN 'Its rows cannot be computed again.'
        WHEN TG_TAG ^@ 'REFRESH' AND (current_setting('transaction_isolation') !~ '^read' OR NOT EXISTS (
            SELECT FROM pg_locks WHERE (pid, relation, mode) = (pg_backend_pid(), c.oid, 'AccessExclusiveLock')))
        THEN 'A refresh must run at READ COMMITTED and without CONCURRENTLY, so that it loses no concurrent write.'
        WHEN n.nspname <> 'partrep' OR c.relname NOT IN ('stored_state', 'stored_history') OR d.objsubid <> 0
        THEN 'The library finds it and its columns by name.'
        WHEN c.relam <> (SELECT oid FROM pg_am WHERE amname = 'heap') THEN 'It must use the access method "heap".'
        WHEN EXISTS (SELECT FROM pg_authid WHERE oid IN (c.relowner, n.nspowner) AND NOT rolsuper)
        THEN 'It and its schema must be owned by a superuser.' END)
    FROM pg_extension e JOIN pg_depend m ON (m.refclassid, m.refobjid, m.classid) = (e.tableoid, e.oid, 'pg_class'::regclass)
    JOIN pg_class c ON c.oid = m.objid JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_event_trigger_ddl_commands() d ON (d.classid, d.objid) IN ((c.tableoid, c.oid), (n.tableoid, n.oid))
    WHERE e.extname = 'pg_partrep' AND c.relkind = 'm';
    IF reason IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = 'cannot change the stored state of pg_partrep in this way', DETAIL = reason;
    END IF;
END
$$;
REVOKE ALL ON FUNCTION partrep.protect_state() FROM PUBLIC;
COMMENT ON FUNCTION partrep.protect_state() IS 'Internal: refuses a command that would damage the stored state';

CREATE EVENT TRIGGER partrep_protect_state ON ddl_command_end
WHEN TAG IN ('REFRESH MATERIALIZED VIEW', 'ALTER MATERIALIZED VIEW', 'ALTER TABLE', 'ALTER INDEX', 'ALTER SCHEMA')
EXECUTE FUNCTION partrep.protect_state();
ALTER EVENT TRIGGER partrep_protect_state ENABLE ALWAYS;

-- A publisher at release 0.1.0 sends tree changes as inserts into this table, which never keeps a row.
CREATE UNLOGGED TABLE partrep.outbox (event bytea NOT NULL) USING heap;
ALTER TABLE partrep.outbox REPLICA IDENTITY NOTHING;
REVOKE ALL ON partrep.outbox FROM PUBLIC;

-- A trigger's symbol never changes, because the session that fires it may still have an older library loaded.
CREATE FUNCTION partrep.on_event() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_on_event';

CREATE TRIGGER follow BEFORE INSERT ON partrep.outbox FOR EACH ROW EXECUTE FUNCTION partrep.on_event();
ALTER TABLE partrep.outbox ENABLE REPLICA TRIGGER follow;

-- Inside apply, the library turns what the stream brings into inserts here. No row is kept, and no publication has it.
CREATE UNLOGGED TABLE partrep.inbox (delivery bytea NOT NULL) USING heap;
REVOKE ALL ON partrep.inbox FROM PUBLIC;
CREATE TRIGGER follow BEFORE INSERT ON partrep.inbox FOR EACH ROW EXECUTE FUNCTION partrep.on_event();
ALTER TABLE partrep.inbox ENABLE REPLICA TRIGGER follow;

CREATE FUNCTION partrep.publisher_script() RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'partrep_publisher_script_wrapper';

CREATE FUNCTION partrep.on_ddl_start() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_on_ddl_start';

-- These can drop the inbox from under the apply worker.
CREATE EVENT TRIGGER partrep_drop_guard ON ddl_command_start
WHEN TAG IN ('DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED') EXECUTE FUNCTION partrep.on_ddl_start();
ALTER EVENT TRIGGER partrep_drop_guard ENABLE ALWAYS;

CREATE FUNCTION partrep.publish(all_tables boolean DEFAULT false) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_publish_wrapper';

CREATE FUNCTION partrep.unpublish() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_unpublish_wrapper';

REVOKE ALL ON FUNCTION partrep.on_event(), partrep.on_ddl_start() FROM PUBLIC;

COMMENT ON TABLE partrep.inbox IS 'Internal: hands tree changes to the apply transaction, and holds no rows';
COMMENT ON TABLE partrep.outbox IS 'Internal: takes the tree changes that release 0.1.0 has sent, and holds no rows';
COMMENT ON FUNCTION partrep.on_ddl_start() IS 'Internal: keeps the extension from being dropped while it is in use';
COMMENT ON FUNCTION partrep.publisher_script() IS 'The SQL with which a publisher sends changes of partition trees';
COMMENT ON FUNCTION partrep.on_event() IS 'Internal: follows a tree change inside the apply transaction';
COMMENT ON FUNCTION partrep.publish(boolean) IS 'Starts sending changes of partition trees to subscribers';
COMMENT ON FUNCTION partrep.unpublish() IS 'Stops sending changes of partition trees; followers read the catalogs instead';

CREATE TYPE partrep.step AS (action text, relation text, statement text, state text, detail text);

CREATE FUNCTION partrep.sync(subscription text, dry_run boolean DEFAULT false) RETURNS SETOF partrep.step
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_sync_wrapper';

CREATE FUNCTION partrep.follow(
    subscription text, on_remove text DEFAULT NULL, source text DEFAULT NULL, dry_run boolean DEFAULT false,
    verify_every interval DEFAULT NULL, ddl text DEFAULT NULL, fast_apply boolean DEFAULT NULL
) RETURNS SETOF partrep.step
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_follow_wrapper';

CREATE FUNCTION partrep.unfollow(subscription text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_unfollow_wrapper';

CREATE FUNCTION partrep.unstick(subscription text, dry_run boolean DEFAULT false) RETURNS SETOF partrep.step
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_unstick_wrapper';

CREATE FUNCTION partrep.configure(
    root regclass, template regclass DEFAULT NULL, on_remove text DEFAULT NULL, leaf_interval text DEFAULT NULL,
    retention text DEFAULT NULL
) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_configure_wrapper';

CREATE FUNCTION partrep.read_status() RETURNS TABLE (
    subscription text, source text, state text, healthy boolean, pending bigint, stalled_since timestamptz,
    lag_bytes bigint, retained_wal_bytes bigint, last_checked timestamptz, last_error text, fix text,
    error_lsn pg_lsn, lag interval, last_verified timestamptz
)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_read_status_wrapper';

CREATE VIEW partrep.status AS SELECT * FROM partrep.read_status();

-- The action "delete" has values of rows.
CREATE VIEW partrep.history WITH (security_barrier) AS
SELECT h.*
FROM partrep.stored_history h
WHERE pg_catalog.pg_has_role('pg_monitor', 'USAGE') AND h.action <> 'delete'
   OR EXISTS (SELECT FROM pg_catalog.pg_subscription s JOIN pg_catalog.pg_database d ON d.oid = s.subdbid
              WHERE s.subname = h.subscription AND d.datname = pg_catalog.current_database()
                AND pg_catalog.pg_has_role(s.subowner, 'USAGE'));

GRANT SELECT ON partrep.status, partrep.history TO PUBLIC;

COMMENT ON TYPE partrep.step IS 'One step towards the publisher''s tree, and what became of it';
COMMENT ON FUNCTION partrep.sync(text, boolean) IS 'Brings a subscription''s partition trees in step once, now';
COMMENT ON FUNCTION partrep.follow(text, text, text, boolean, interval, text, boolean) IS 'Keeps a subscription''s tables in step from now on';
COMMENT ON FUNCTION partrep.unfollow(text) IS 'Stops following, and leaves the subscription as it was before';
COMMENT ON FUNCTION partrep.unstick(text, boolean) IS 'Frees apply from rows whose leaf the publisher no longer has';
COMMENT ON FUNCTION partrep.configure(regclass, regclass, text, text, text) IS 'Sets how one tree gets new leaves, and what becomes of its old ones';
COMMENT ON FUNCTION partrep.read_status() IS 'Internal: the rows of partrep.status';
COMMENT ON VIEW partrep.status IS 'The health of each followed subscription, with the fix';
COMMENT ON VIEW partrep.history IS 'The latest changes that pg_partrep made on this subscriber';

CREATE FUNCTION partrep.preview(publications text, via_root boolean DEFAULT NULL) RETURNS TABLE (
    relation regclass, root regclass, published_as regclass, publications text[], actions text[], row_filter text,
    columns text[], replica_identity text, reason text, warnings text[],
    update_filter text, delete_filter text, identity_columns text[]
)
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'partrep_preview_wrapper';

CREATE FUNCTION partrep.tree(relation regclass) RETURNS TABLE (
    tree text, partitioned_by text, bound text, estimated_rows bigint, size text, bytes bigint, replica_identity text
)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_tree_wrapper';

CREATE FUNCTION partrep.describe(publications text) RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_describe_wrapper';

COMMENT ON FUNCTION partrep.preview(text, boolean) IS 'What these publications send of each leaf, under which name, and why';
COMMENT ON FUNCTION partrep.tree(regclass) IS 'A table and its partitions, with bounds, rows, sizes and replica identities';
COMMENT ON FUNCTION partrep.describe(text) IS 'The published trees, for partrep.diff on a subscriber with no connection';

CREATE TYPE partrep.finding AS (
    severity text, kind text, subscription text, relation text, publisher text, subscriber text,
    consequence text, fix text, run_on text
);

CREATE FUNCTION partrep.diff(subscription text) RETURNS SETOF partrep.finding
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_diff_subscription_wrapper';

CREATE FUNCTION partrep.diff(conninfo text, publications text) RETURNS SETOF partrep.finding
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_diff_conninfo_wrapper';

CREATE FUNCTION partrep.diff(description jsonb) RETURNS SETOF partrep.finding
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_diff_description_wrapper';

CREATE FUNCTION partrep.diagnose() RETURNS SETOF partrep.finding
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_diagnose_wrapper';

CREATE FUNCTION partrep.subscription_state(subscription text DEFAULT NULL) RETURNS TABLE (
    subscription text, relation regclass, registered_as regclass, state text, receives_changes boolean,
    sync_lsn pg_lsn, worker_pid integer, rows_copied bigint, detail text,
    inserts bigint, updates bigint, deletes bigint, slow_path text
)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_subscription_state_wrapper';

CREATE FUNCTION partrep.register(subscription text, relation regclass, copy_data boolean DEFAULT true) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_register_wrapper';

CREATE FUNCTION partrep.unregister(subscription text, relation regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_unregister_wrapper';

COMMENT ON TYPE partrep.finding IS 'Something that is wrong or worth knowing, with what to run about it';
COMMENT ON FUNCTION partrep.diff(text) IS 'Where this database disagrees with a subscription''s publisher';
COMMENT ON FUNCTION partrep.diff(text, text) IS 'Where this database disagrees with a publisher, before subscribing';
COMMENT ON FUNCTION partrep.diff(jsonb) IS 'Where this database disagrees with a result of partrep.describe()';
COMMENT ON FUNCTION partrep.diagnose() IS 'Every finding about this server, as publisher and as subscriber, the worst first';
COMMENT ON FUNCTION partrep.subscription_state(text) IS 'Where each local leaf stands in a subscription, and why it waits';
COMMENT ON FUNCTION partrep.register(text, regclass, boolean) IS 'Makes a subscription apply the changes of one more table';
COMMENT ON FUNCTION partrep.unregister(text, regclass) IS 'Takes a table that is no longer published off a subscription, once apply has caught up';

CREATE FUNCTION partrep.verify(subscription text, relation regclass DEFAULT NULL)
RETURNS TABLE (relation regclass, equal boolean, missing bigint, different bigint, extra bigint, detail text)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_verify_wrapper';

CREATE FUNCTION partrep.resync(
    subscription text, relation regclass, delete_extra boolean DEFAULT false, dry_run boolean DEFAULT false
) RETURNS TABLE (
    relation regclass, missing bigint, different bigint, extra bigint, inserted bigint, deleted bigint, detail text,
    updated bigint
)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_resync_wrapper';

COMMENT ON FUNCTION partrep.verify(text, regclass) IS 'Compares each leaf''s rows with the publisher''s, while replication goes on';
COMMENT ON FUNCTION partrep.resync(text, regclass, boolean, boolean) IS 'Gives a table the publisher''s rows, while replication goes on';

CREATE FUNCTION partrep.read_doubts()
RETURNS TABLE (subscription text, relation regclass, since timestamptz, cause text, state text, fix text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_read_doubts_wrapper';

CREATE VIEW partrep.doubts AS SELECT * FROM partrep.read_doubts();
GRANT SELECT ON partrep.doubts TO PUBLIC;

CREATE FUNCTION partrep.accept(subscription text, relation regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_accept_wrapper';

COMMENT ON FUNCTION partrep.read_doubts() IS 'Internal: the rows of partrep.doubts';
COMMENT ON VIEW partrep.doubts IS 'The tables whose rows may differ from the publisher''s, and why';
COMMENT ON FUNCTION partrep.accept(text, regclass) IS 'Allows a table to differ from the publisher''s, until its next resync';

CREATE PROCEDURE partrep.subscribe(subscription text, conninfo text, publications text, jobs int DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_subscribe_wrapper';

CREATE FUNCTION partrep.read_subscribe_progress()
RETURNS TABLE (subscription text, relation text, state text, bytes bigint, rows_copied bigint, worker_pid int)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_read_subscribe_progress_wrapper';

CREATE VIEW partrep.subscribe_progress AS SELECT * FROM partrep.read_subscribe_progress();

GRANT SELECT ON partrep.subscribe_progress TO PUBLIC;

COMMENT ON PROCEDURE partrep.subscribe(text, text, text, int) IS 'Creates a subscription and its leaves, copies them in parallel, and follows';
COMMENT ON FUNCTION partrep.read_subscribe_progress() IS 'Internal: the rows of partrep.subscribe_progress';
COMMENT ON VIEW partrep.subscribe_progress IS 'Each published leaf that an unfinished partrep.subscribe has to copy';

CREATE FUNCTION partrep.cutover(subscription text, dry_run boolean DEFAULT false)
    RETURNS TABLE (item text, object text, state text, detail text, statement text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_cutover_wrapper';
COMMENT ON FUNCTION partrep.cutover(text, boolean) IS 'Ends a migration: checks that nothing is lost, sets the sequences, and drops the subscription';
