\echo Use "ALTER EXTENSION pg_partrep UPDATE" to load this file. \quit

-- The symbols of all C functions but the triggers gain a suffix, and the relations that the library writes become heaps.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT replace(pg_get_functiondef(oid), '$' || prosrc || '$', '$' || prosrc || '_wrapper$')
        FROM pg_proc WHERE pronamespace = 'partrep'::regnamespace AND prosrc ~ '^partrep_(?!on_)\w+$'
        UNION ALL SELECT format('ALTER TABLE %s SET ACCESS METHOD heap', c.oid::regclass)
        FROM pg_class c JOIN pg_am a ON a.oid = c.relam AND a.amname <> 'heap'
        WHERE c.relnamespace = 'partrep'::regnamespace AND c.relname IN ('stored_state', 'stored_history', 'outbox')
    LOOP
        EXECUTE command;
    END LOOP;
END
$$;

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

-- Inside apply, the library turns what the stream brings into inserts here. No row is kept, and no publication has it.
CREATE UNLOGGED TABLE partrep.inbox (delivery bytea NOT NULL) USING heap;
REVOKE ALL ON partrep.inbox FROM PUBLIC;
CREATE TRIGGER follow BEFORE INSERT ON partrep.inbox FOR EACH ROW EXECUTE FUNCTION partrep.on_event();
ALTER TABLE partrep.inbox ENABLE REPLICA TRIGGER follow;

CREATE FUNCTION partrep.publisher_script() RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'partrep_publisher_script_wrapper';

COMMENT ON TABLE partrep.inbox IS 'Internal: hands tree changes to the apply transaction, and holds no rows';
COMMENT ON TABLE partrep.outbox IS 'Internal: takes the tree changes that release 0.1.0 has sent, and holds no rows';
COMMENT ON FUNCTION partrep.on_ddl_start() IS 'Internal: keeps the extension from being dropped while it is in use';
COMMENT ON FUNCTION partrep.publisher_script() IS 'The SQL with which a publisher sends changes of partition trees';

-- The view is replaced, not dropped, so that its grants and the views on it stay.
ALTER FUNCTION partrep.read_status() RENAME TO read_earlier_status;
CREATE FUNCTION partrep.read_status() RETURNS TABLE (
    subscription text, source text, state text, healthy boolean, pending bigint, stalled_since timestamptz,
    lag_bytes bigint, retained_wal_bytes bigint, last_checked timestamptz, last_error text, fix text,
    error_lsn pg_lsn, lag interval, last_verified timestamptz
)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_read_status_wrapper';
COMMENT ON FUNCTION partrep.read_status() IS 'Internal: the rows of partrep.status';
CREATE OR REPLACE VIEW partrep.status AS SELECT * FROM partrep.read_status();
DROP FUNCTION partrep.read_earlier_status();

CREATE OR REPLACE VIEW partrep.history WITH (security_barrier) AS
SELECT h.*
FROM partrep.stored_history h
WHERE pg_catalog.pg_has_role('pg_monitor', 'USAGE') AND h.action <> 'delete'
   OR EXISTS (SELECT FROM pg_catalog.pg_subscription s JOIN pg_catalog.pg_database d ON d.oid = s.subdbid
              WHERE s.subname = h.subscription AND d.datname = pg_catalog.current_database()
                AND pg_catalog.pg_has_role(s.subowner, 'USAGE'));

DROP FUNCTION partrep.follow;
CREATE FUNCTION partrep.follow(
    subscription text, on_remove text DEFAULT NULL, source text DEFAULT NULL, dry_run boolean DEFAULT false,
    verify_every interval DEFAULT NULL, ddl text DEFAULT NULL, fast_apply boolean DEFAULT NULL
) RETURNS SETOF partrep.step
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_follow_wrapper';
COMMENT ON FUNCTION partrep.follow(text, text, text, boolean, interval, text, boolean) IS 'Keeps a subscription''s tables in step from now on';

DROP FUNCTION partrep.configure;
CREATE FUNCTION partrep.configure(
    root regclass, template regclass DEFAULT NULL, on_remove text DEFAULT NULL, leaf_interval text DEFAULT NULL,
    retention text DEFAULT NULL
) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_configure_wrapper';
COMMENT ON FUNCTION partrep.configure(regclass, regclass, text, text, text) IS 'Sets how one tree gets new leaves, and what becomes of its old ones';

DROP FUNCTION partrep.subscription_state;
CREATE FUNCTION partrep.subscription_state(subscription text DEFAULT NULL) RETURNS TABLE (
    subscription text, relation regclass, registered_as regclass, state text, receives_changes boolean,
    sync_lsn pg_lsn, worker_pid integer, rows_copied bigint, detail text,
    inserts bigint, updates bigint, deletes bigint, slow_path text
)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_subscription_state_wrapper';
COMMENT ON FUNCTION partrep.subscription_state(text) IS 'Where each local leaf stands in a subscription, and why it waits';

DROP FUNCTION partrep.resync;
CREATE FUNCTION partrep.resync(
    subscription text, relation regclass, delete_extra boolean DEFAULT false, dry_run boolean DEFAULT false
) RETURNS TABLE (
    relation regclass, missing bigint, different bigint, extra bigint, inserted bigint, deleted bigint, detail text,
    updated bigint
)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_resync_wrapper';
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

CREATE FUNCTION partrep.cutover(subscription text, dry_run boolean DEFAULT false)
    RETURNS TABLE (item text, object text, state text, detail text, statement text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_cutover_wrapper';
COMMENT ON FUNCTION partrep.cutover(text, boolean) IS 'Ends a migration: checks that nothing is lost, sets the sequences, and drops the subscription';

-- A publisher now sends its tree changes by the script. The publication "partrep" stays, since followers may list it.
DROP EVENT TRIGGER partrep_ddl_start, partrep_ddl_end;
DROP FUNCTION partrep.on_ddl_end(), partrep.on_truncate();
DO $$
BEGIN
    IF (SELECT relpersistence = 'p' FROM pg_class WHERE oid = 'partrep.outbox'::regclass) THEN
        ALTER TABLE partrep.outbox SET UNLOGGED;
        PERFORM partrep.publish();
    END IF;
END
$$;
