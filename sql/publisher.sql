-- pg_partrep: sends changes of tables and types to subscribers, as logical decoding messages.
-- Run it in the published database, as a role that may create event triggers. It is safe to repeat.
-- To remove it: SELECT partrep_publisher.uninstall();
DO $script$
DECLARE
    user_path text := pg_catalog.current_setting('search_path');
    command text;
    unwatched int;
BEGIN
PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
IF current_setting('server_version_num')::int < 140000 THEN
    RAISE feature_not_supported USING MESSAGE = 'this script needs PostgreSQL 14 or later',
        HINT = 'Subscribers follow this server without it, from its catalogs.';
END IF;

-- The owner of a schema can replace what is in it. Role 10 is the bootstrap superuser.
IF to_regnamespace('partrep_publisher') IS NULL THEN
    CREATE SCHEMA partrep_publisher;
    COMMENT ON SCHEMA partrep_publisher IS 'Sends changes of partition trees to subscribers that have pg_partrep';
ELSIF NOT EXISTS (
    SELECT FROM pg_namespace WHERE nspname = 'partrep_publisher'
    AND (pg_has_role(nspowner, current_user, 'USAGE') OR pg_has_role(nspowner, 10::oid, 'USAGE')
         OR nspowner IN (SELECT evtowner FROM pg_event_trigger WHERE evtname = 'partrep_send_changes'))
) THEN
    RAISE insufficient_privilege USING MESSAGE = 'schema "partrep_publisher" is owned by another role',
        HINT = 'Run this as its owner, or drop the schema.';
END IF;

-- Any role can emit a message with our prefix. So the position of each message of ours is written down as a receipt, and
-- subscribers ask for it. A signature would need a key, which pg_read_all_data could read or pg_dump would fail on.
-- The table is unlogged, so that no publication includes it.
CREATE OR REPLACE FUNCTION partrep_publisher.may_write() RETURNS boolean LANGUAGE sql AS 'SELECT true';
IF to_regclass('partrep_publisher.receipts') IS NULL THEN
    -- pg_write_all_data may insert here, but may not execute the function.
    CREATE UNLOGGED TABLE partrep_publisher.receipts (lsn pg_lsn UNIQUE, CHECK (partrep_publisher.may_write())) USING heap;
    CREATE SEQUENCE partrep_publisher.installed_as;
    CREATE SEQUENCE partrep_publisher.last_command;
END IF;

-- False in a restored dump, where the table has another OID and the sequence may have no value.
CREATE OR REPLACE FUNCTION partrep_publisher.is_active() RETURNS boolean LANGUAGE sql AS $$
    SELECT pg_catalog.pg_sequence_last_value('partrep_publisher.installed_as')
        OPERATOR(pg_catalog.=) 'partrep_publisher.receipts'::pg_catalog.regclass::pg_catalog.int8 IS TRUE
$$;

-- Whether the message that ends at this position is ours. Its transaction may not be visible yet: it can be prepared, be
-- streamed, or wait for this very subscriber. Only a unique index sees such a row, and makes an insert wait for it.
CREATE OR REPLACE FUNCTION partrep_publisher.has_sent(message pg_lsn) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
BEGIN
    IF EXISTS (SELECT FROM partrep_publisher.receipts WHERE lsn = message) THEN RETURN true; END IF;
    PERFORM set_config('synchronous_commit', 'off', true);
    -- Neither a lock on the table nor another subscriber's attempt must pass for the row.
    LOCK partrep_publisher.receipts IN ROW EXCLUSIVE MODE;
    PERFORM pg_advisory_xact_lock(hashtext('partrep_publisher'), hashtext(message::text));
    BEGIN
        SET LOCAL lock_timeout = '1ms';
        INSERT INTO partrep_publisher.receipts VALUES (message) ON CONFLICT (lsn) DO NOTHING;
        IF FOUND THEN RAISE no_data_found; END IF;
        RETURN true;
    EXCEPTION
        WHEN no_data_found THEN RETURN false;
        -- An insert gets its transaction ID after the wait for a conflicting row, and before any other wait.
        WHEN lock_not_available THEN RETURN pg_current_xact_id_if_assigned() IS NULL;
    END;
END
$$;

-- As pg_xact_status, for an xmin or xmax that our snapshot may not see. $2 is the newest ID that this transaction has.
CREATE OR REPLACE FUNCTION partrep_publisher.status_of(xid, xid) RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN age($1) BETWEEN age($2) AND age(pg_snapshot_xmin(pg_current_snapshot())::xid) THEN
        pg_xact_status((pg_current_xact_id()::text::int8 + age(pg_current_xact_id()::xid) - age($1))::text::xid8) END
$$;

-- The tables and their ancestors as they are now, whatever our snapshot.
CREATE OR REPLACE FUNCTION partrep_publisher.lineage(oid[]) RETURNS oid[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT unnest($1) UNION SELECT pg_partition_ancestors(t) FROM unnest($1) t);
END
$$;

-- What can be said of the tables without believing a row that another transaction may have replaced. $2 have just been
-- attached, and $3 is as for status_of.
CREATE OR REPLACE FUNCTION partrep_publisher.outlines(oid[], oid[], xid) RETURNS json LANGUAGE sql AS $$
    SELECT json_agg(json_build_object(
        'oid', t::int8,
        'name', json_build_object('schema', object_names[1], 'name', object_names[2]),
        'parent', (SELECT relid::int8 FROM pg_partition_ancestors(t) OFFSET 1 LIMIT 1),
        'filenode', coalesce(pg_relation_filenode(t), 0)::int8,
        'attachment', (
            SELECT json_build_array(i.xmin::text::int8, pg_get_expr(c.relpartbound, 0)) FROM pg_inherits i, pg_class c
            WHERE t = ANY ($2) AND (i.inhrelid, c.oid) = (t, t) AND partrep_publisher.status_of(i.xmin, $3) = 'in progress'
              AND partrep_publisher.status_of(c.xmin, $3) = 'in progress')))
    FROM unnest($1) t, pg_identify_object_as_address('pg_class'::regclass, t, 0)
$$;

-- The tables in $1, with the initial values of the columns of those in $2, and the key expressions of those in $3.
CREATE OR REPLACE FUNCTION partrep_publisher.tables(oid[], oid[], oid[]) RETURNS text LANGUAGE plpgsql AS $query$
BEGIN
    IF $2 = '{}' THEN RETURN (
:tables_query
    ); END IF;
    RETURN (
:tables_with_values_query
    );
END
$query$;

CREATE OR REPLACE FUNCTION partrep_publisher.definitions(oid[], boolean) RETURNS json LANGUAGE plpgsql AS $query$
BEGIN
    RETURN (SELECT json_agg(q) FROM (
:definitions_query
    ) q);
END
$query$;

CREATE OR REPLACE FUNCTION partrep_publisher.types(oid[], oid[]) RETURNS json LANGUAGE plpgsql AS $query$
BEGIN
    IF $2 = '{}' AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = ANY ($1) AND atttypid::int8 >= 16384) THEN RETURN NULL; END IF;
    RETURN (SELECT json_agg(q) FROM (
:types_query
    ) q);
END
$query$;

-- Whether a transaction that our snapshot does not see has changed the columns of the tables $1, or the types $2 or those of
-- the columns. $3 is as for status_of.
CREATE OR REPLACE FUNCTION partrep_publisher.has_stale_columns(oid[], oid[], xid) RETURNS boolean LANGUAGE sql AS $$
    WITH types AS (
        SELECT t.xmax, t.oid, typrelid FROM json_array_elements(partrep_publisher.types($1, $2)) used
        JOIN pg_type t ON t.oid = (used ->> 'oid')::oid)
    SELECT 'committed' IN (SELECT partrep_publisher.status_of(xmax, $3) FROM (
        SELECT xmax FROM pg_attribute WHERE attrelid = ANY ($1 || ARRAY(SELECT typrelid FROM types))
        UNION ALL SELECT xmax FROM pg_enum WHERE enumtypid = ANY (ARRAY(SELECT oid FROM types))
        UNION ALL SELECT xmax FROM pg_index WHERE indrelid = ANY ($1)
        UNION ALL SELECT xmax FROM types) versions) IS TRUE
$$;

-- Every publication as it bears on the tables in $2, and whether one may send them at all, or under a root's name.
CREATE OR REPLACE FUNCTION partrep_publisher.publications(
    text, oid[], boolean, OUT list json, OUT any_sends boolean, OUT any_routes boolean
) LANGUAGE plpgsql AS $query$
DECLARE
    their_schemas name[] := ARRAY(
        SELECT (pg_identify_object_as_address('pg_class'::regclass, t, 0)).object_names[1] FROM unnest($2) t);
BEGIN
    IF current_setting('server_version_num')::int >= 150000 THEN
        SELECT json_agg(q), bool_or(sends), bool_or(sends AND via_root) INTO list, any_sends, any_routes FROM (
:publications_query
        ) q, LATERAL (SELECT all_tables OR tables::text <> '{}' OR schemas && their_schemas) s(sends);
    ELSE
        SELECT json_agg(q), bool_or(sends), bool_or(sends AND via_root) INTO list, any_sends, any_routes FROM (
:stand_ins_before_15
SELECT * FROM (
:publications_query
        ) q) q, LATERAL (SELECT all_tables OR tables::text <> '{}') s(sends);
    END IF;
END
$query$;

-- Sends one event, for the tables that a command has created, altered, dropped or is about to truncate, and the types
-- that it has altered. `has_locks` says that it has locked the altered tables. Returns the leaves that need a trigger for
-- TRUNCATE. It waits for no lock on a user's table, and so cannot cause a deadlock.
CREATE OR REPLACE FUNCTION partrep_publisher.send(
    created oid[], altered oid[], dropped oid[], truncated oid[], types oid[] DEFAULT '{}', has_locks boolean DEFAULT true
) RETURNS oid[]
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET lock_timeout = '100ms'
:pinned_settings
AS $$
DECLARE
    receipt tid;
    newest xid;
    this_command int8;
    -- Our transaction's catalog rows from this command ID on have not been looked at.
    first_command int8 := 0;
    transaction_part int8 := pg_current_xact_id()::text::int8 % 1073741824 << 32;
    linked oid[] := ARRAY(SELECT t FROM unnest(created) t WHERE (SELECT relispartition FROM pg_class WHERE oid = t));
    unlinked oid[] := '{}';
    parents oid[] := '{}';
    complete oid[] := '{}';
    changed oid[];
    described oid[];
    -- The tables whose definitions are sent.
    defined oid[];
    rewritten boolean := coalesce(current_setting('partrep_publisher.rewritten', true) = 'on', false);
    published record;
    is_stale boolean := false;
    message pg_lsn;
BEGIN
    IF rewritten THEN PERFORM set_config('partrep_publisher.rewritten', '', true); END IF;
    -- The row tells the IDs of this subtransaction and this command, which no function does.
    INSERT INTO partrep_publisher.receipts VALUES (NULL) RETURNING ctid, xmin, cmin::text INTO receipt, newest, this_command;

    -- ATTACH and DETACH name only the parent, and DROP only the partition. The other is found by its rows or its lock.
    IF cardinality(altered) = 1 AND (SELECT relkind FROM pg_class WHERE oid = altered[1] LIMIT 1) = 'p' THEN
        BEGIN
            first_command := currval('partrep_publisher.last_command') # transaction_part;
            IF first_command >> 32 <> 0 THEN first_command := 0; END IF;
        EXCEPTION WHEN object_not_in_prerequisite_state THEN
        END;
        linked := linked || ARRAY(
            SELECT inhrelid FROM pg_inherits WHERE inhparent = altered[1] AND CASE WHEN age(xmin) <= age(pg_current_xact_id()::xid)
            THEN cmin::text::int8 >= first_command AND partrep_publisher.status_of(xmin, newest) = 'in progress' END);
        IF linked = '{}' THEN
            unlinked := partrep_publisher.locked_tables();
            -- While a concurrent detach was pending, the table was out of its tree already.
            complete := CASE WHEN altered[1] = ANY (unlinked) THEN unlinked ELSE '{}' END;
            unlinked := ARRAY(
                SELECT c.oid FROM pg_class c WHERE c.oid = ANY (unlinked) AND c.oid <> altered[1] AND c.relkind IN ('r', 'p', 'f')
                AND CASE WHEN NOT c.relispartition AND c.cmin::text::int8 >= first_command
                         THEN partrep_publisher.status_of(c.xmin, newest) = 'in progress' END);
            unlinked := partrep_publisher.subtrees(unlinked);
            IF complete <> '{}' THEN complete := unlinked; END IF;
        END IF;
        IF linked <> '{}' OR unlinked <> '{}' AND NOT EXISTS (
            SELECT FROM pg_class WHERE oid = altered[1]
            AND cmin::text::int8 >= first_command AND partrep_publisher.status_of(xmin, newest) = 'in progress'
        ) THEN
            SELECT altered, '{}' INTO parents, altered;
        END IF;
    ELSIF dropped <> '{}' THEN
        parents := ARRAY(SELECT partrelid FROM pg_partitioned_table WHERE partrelid = ANY (partrep_publisher.locked_tables()));
    END IF;

    created := ARRAY(SELECT unnest(created) EXCEPT SELECT unnest(linked));
    linked := partrep_publisher.subtrees(linked);
    -- A change of columns also reaches the children by plain inheritance.
    IF has_locks AND EXISTS (SELECT FROM pg_class WHERE oid = ANY (altered) AND relkind = 'r' AND relhassubclass) THEN
        altered := ARRAY(
            WITH RECURSIVE below(oid) AS (SELECT unnest(altered) UNION SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = oid)
            SELECT oid FROM below WHERE oid = ANY (altered || partrep_publisher.locked_tables()));
    END IF;
    defined := CASE WHEN has_locks THEN ARRAY(SELECT unnest(created) UNION SELECT unnest(altered)) ELSE '{}' END;
    changed := ARRAY(SELECT DISTINCT unnest(created || altered || linked || unlinked || truncated) ORDER BY 1);
    described := partrep_publisher.lineage(changed || parents);
    published := partrep_publisher.publications(NULL, described, false);
    IF NOT coalesce(CASE WHEN truncated <> '{}' THEN published.any_routes
                         WHEN dropped || types <> '{}' THEN published.list IS NOT NULL ELSE published.any_sends END, false) THEN
        DELETE FROM partrep_publisher.receipts WHERE ctid = receipt;
        PERFORM setval('partrep_publisher.last_command', transaction_part + this_command + 1);
        RETURN '{}';
    END IF;
    -- Above READ COMMITTED we see our own rows, and the others as they were when the transaction began.
    IF current_setting('transaction_isolation') !~ '^read' THEN
        is_stale := EXISTS (
            SELECT FROM unnest(described) t
            WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = t AND attnum = -1) OR 'committed' IN (
                SELECT partrep_publisher.status_of(xmax, newest) FROM pg_class WHERE oid = t UNION ALL
                SELECT partrep_publisher.status_of(xmax, newest) FROM pg_inherits WHERE inhrelid = t));
        IF defined || types <> '{}' AND partrep_publisher.has_stale_columns(defined, types, newest) THEN
            RAISE serialization_failure USING MESSAGE = 'another transaction has changed these columns or types';
        END IF;
    END IF;
    complete := complete || ARRAY(
        SELECT t FROM unnest(linked || created) t
        WHERE CASE WHEN (SELECT relkind FROM pg_class WHERE oid = t LIMIT 1) = 'r' THEN pg_relation_size(t) = 0 ELSE t = ANY (created) END);

    UPDATE partrep_publisher.receipts SET lsn = pg_logical_emit_message(true, 'pg_partrep', convert_to(concat(
        '{"format":2,"subtransaction":', newest, ',"server_version":', current_setting('server_version_num'),
        ',"changed":', to_json((changed || dropped)::int8[]), ',"complete":', to_json(complete::int8[]),
        ',"truncated":', to_json(truncated::int8[]), ',"publications":', published.list,
        CASE WHEN is_stale THEN ',"outlines":' || partrep_publisher.outlines(described, linked, newest)
             ELSE ',"tables":' || partrep_publisher.tables(described, altered, linked || created) END,
        CASE WHEN defined || types <> '{}' AND NOT is_stale THEN concat(
            ',"rewritten":', rewritten::text, ',"definitions":', coalesce(partrep_publisher.definitions(defined, false), 'null'),
            ',"types":', coalesce(partrep_publisher.types(defined, types), 'null')) END, '}'), 'UTF8'))
    WHERE ctid = receipt RETURNING lsn INTO message;
    -- This writes a record to the log, which must follow the message. Decoding sorts a message by its end and a row by its
    -- start, so the row that comes right after a message could otherwise be sent before it.
    PERFORM setval('partrep_publisher.last_command', transaction_part + this_command + 1);

    -- Now and then, the receipts go that no slot can ask for any more.
    IF hashtext(message::text) % 64 = 0 AND current_setting('transaction_isolation') ~ '^read' THEN
        DELETE FROM partrep_publisher.receipts WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM partrep_publisher.receipts
            WHERE lsn < (SELECT coalesce(min(restart_lsn), message) FROM pg_replication_slots WHERE database = current_database())
              AND partrep_publisher.status_of(xmin, newest) IS DISTINCT FROM 'in progress'
            FOR UPDATE SKIP LOCKED));
    END IF;
    RETURN CASE WHEN published.any_routes THEN linked ELSE '{}' END;
END
$$;

-- Those that this transaction has to itself. pg_locks would store all its rows before it filters them.
CREATE OR REPLACE FUNCTION partrep_publisher.locked_tables(lock_mode text DEFAULT 'AccessExclusiveLock') RETURNS oid[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT (l).relation FROM (SELECT pg_lock_status() l OFFSET 0) locks
                 WHERE (l).relation IS NOT NULL AND (l).pid = pg_backend_pid() AND (l).mode = lock_mode);
END
$$;

-- The tables and all their partitions.
CREATE OR REPLACE FUNCTION partrep_publisher.subtrees(oid[], boolean DEFAULT true) RETURNS oid[] LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = ANY ($1)) THEN RETURN $1; END IF;
    RETURN ARRAY(
:descendants_query
    );
END
$$;

-- A fault must not fail the user's command. A message without a receipt has subscribers read the catalogs.
CREATE OR REPLACE FUNCTION partrep_publisher.report_fault(cause text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE LOG 'pg_partrep could not send a change of tables: %', cause;
    PERFORM pg_logical_emit_message(true, 'pg_partrep', '{}');
EXCEPTION WHEN OTHERS THEN
END
$$;

-- The leaves of published trees that are sent under an ancestor's name.
CREATE OR REPLACE FUNCTION partrep_publisher.routed_leaves() RETURNS oid[]
LANGUAGE sql SET plan_cache_mode = force_generic_plan AS $$
    SELECT ARRAY(
        SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (ARRAY(
            SELECT partrelid FROM pg_partitioned_table WHERE EXISTS (SELECT FROM pg_publication WHERE pubviaroot)
            AND (partrep_publisher.publications(NULL, partrep_publisher.lineage(ARRAY[partrelid]), false)).any_routes)))
$$;

-- The setting partrep_publisher.leaves hands those leaves to the next event trigger. It is '-' while that one's commands run.
CREATE OR REPLACE FUNCTION partrep_publisher.send_changes() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    created oid[];
    altered oid[];
    dropped oid[];
    schemas oid[];
    types oid[];
    leaves oid[];
BEGIN
    IF current_setting('partrep_publisher.leaves', true) = '-' OR NOT partrep_publisher.is_active() THEN RETURN; END IF;
    IF TG_EVENT = 'sql_drop' THEN
        dropped := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects()
                         WHERE object_type IN ('table', 'foreign table') AND NOT is_temporary);
        IF dropped <> '{}' THEN PERFORM partrep_publisher.send('{}', '{}', dropped, '{}'); END IF;
        -- The table of a dropped index or constraint is known only by its lock. ALTER TABLE is sent at its end.
        IF TG_TAG NOT IN ('ALTER TABLE', 'DROP TABLE') AND EXISTS (
            SELECT FROM pg_event_trigger_dropped_objects()
            WHERE object_type IN ('index', 'table column', 'table constraint') AND NOT is_temporary
        ) THEN
            altered := partrep_publisher.locked_tables() || CASE WHEN TG_TAG = 'DROP INDEX'
                THEN partrep_publisher.locked_tables('ShareUpdateExclusiveLock') END;
            altered := ARRAY(
                SELECT oid FROM pg_class WHERE oid = ANY (altered) AND relkind IN ('r', 'p') AND relpersistence = 'p'
                AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = oid AND inhparent = ANY (altered) AND relispartition));
            IF altered <> '{}' THEN PERFORM partrep_publisher.send('{}', altered, '{}', '{}'); END IF;
        END IF;
        RETURN;
    ELSIF TG_TAG IN ('ALTER TYPE', 'ALTER DOMAIN') THEN
        types := ARRAY(
            SELECT DISTINCT CASE classid WHEN 'pg_type'::regclass THEN objid ELSE (SELECT reltype FROM pg_class WHERE oid = objid) END
            FROM pg_event_trigger_ddl_commands() WHERE classid IN ('pg_type'::regclass, 'pg_class'::regclass));
        IF types <> '{}' THEN PERFORM partrep_publisher.send('{}', '{}', '{}', '{}', types); END IF;
    ELSIF TG_TAG IN ('CREATE PUBLICATION', 'ALTER PUBLICATION') THEN
        leaves := partrep_publisher.routed_leaves();
    ELSE
        SELECT coalesce(array_agg(objid) FILTER (WHERE command_tag ~ '^(CREATE|SELECT)' AND object_type <> 'schema'), '{}'),
            coalesce(array_agg(DISTINCT objid) FILTER (WHERE command_tag ^@ 'ALTER' AND object_type <> 'schema'), '{}'),
            array_agg(objid) FILTER (WHERE command_tag = 'ALTER SCHEMA')
        INTO created, altered, schemas FROM pg_event_trigger_ddl_commands()
        WHERE object_type IN ('table', 'foreign table', 'table column', 'schema') AND schema_name IS DISTINCT FROM 'pg_temp';
        IF schemas IS NOT NULL THEN
            altered := ARRAY(SELECT oid FROM pg_class WHERE relnamespace = ANY (schemas) AND relkind IN ('r', 'p'));
        END IF;
        IF created || altered <> '{}' THEN leaves := partrep_publisher.send(created, altered, '{}', '{}', '{}', schemas IS NULL); END IF;
    END IF;
    IF leaves <> '{}' THEN PERFORM set_config('partrep_publisher.leaves', leaves::text, true); END IF;
EXCEPTION WHEN OTHERS THEN
    PERFORM partrep_publisher.report_fault(SQLERRM);
END
$$;

-- A volatile default or a new type gives rows values that are not sent. The other two reasons keep the values.
CREATE OR REPLACE FUNCTION partrep_publisher.note_rewrite() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_event_trigger_table_rewrite_reason() & 6 <> 0 THEN PERFORM set_config('partrep_publisher.rewritten', 'on', true); END IF;
EXCEPTION WHEN OTHERS THEN
END
$$;

-- TRUNCATE fires no event trigger, and PostgreSQL sends that of a leaf only under the leaf's own name.
CREATE OR REPLACE FUNCTION partrep_publisher.send_truncate() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' AND TG_WHEN = 'BEFORE' AND partrep_publisher.is_active() THEN
        PERFORM partrep_publisher.send('{}', '{}', '{}', ARRAY[TG_RELID]);
    END IF;
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    PERFORM partrep_publisher.report_fault(SQLERRM);
    RETURN NULL;
END
$$;

-- How many tables one transaction may lock, leaving half of the lock table to others.
CREATE OR REPLACE FUNCTION partrep_publisher.lock_budget() RETURNS int LANGUAGE sql AS $$
    SELECT current_setting('max_locks_per_transaction')::int * current_setting('max_connections')::int / 2
$$;

-- Gives leaves that trigger, and returns how many it could not. Subscribers compare those when their files change.
CREATE OR REPLACE FUNCTION partrep_publisher.watch(leaves oid[]) RETURNS int
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    leaf regclass;
    room int := partrep_publisher.lock_budget();
    waits int := 5;
    unwatched int := 0;
BEGIN
    PERFORM set_config('partrep_publisher.leaves', '-', true);
    FOR leaf IN
        SELECT t FROM unnest(leaves) t WHERE (
            SELECT relkind = 'r' AND relispartition AND NOT EXISTS (
                SELECT FROM pg_trigger WHERE tgrelid = t AND tgname = 'partrep_truncate' AND tgenabled = 'A')
            FROM pg_class WHERE oid = t LIMIT 1)
    LOOP
        unwatched := unwatched + 1;
        CONTINUE WHEN room = 0;
        BEGIN
            -- Writers queue behind a lock that is waited for.
            IF waits <= 0 THEN EXECUTE format('LOCK ONLY %s IN SHARE ROW EXCLUSIVE MODE NOWAIT', leaf); END IF;
            EXECUTE format('CREATE OR REPLACE TRIGGER partrep_truncate BEFORE TRUNCATE ON %1$s '
                'EXECUTE FUNCTION partrep_publisher.send_truncate(); ALTER TABLE %1$s ENABLE ALWAYS TRIGGER partrep_truncate', leaf);
            SELECT unwatched - 1, room - 1 INTO unwatched, room;
        EXCEPTION
            WHEN lock_not_available THEN waits := waits - 1;
            WHEN OTHERS THEN
        END;
    END LOOP;
    PERFORM set_config('partrep_publisher.leaves', '', true);
    RETURN unwatched;
END
$$;

-- This runs as the role that gave the command, since the script's owner may not own the leaves.
CREATE OR REPLACE FUNCTION partrep_publisher.watch_new_leaves() RETURNS event_trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    leaves text := current_setting('partrep_publisher.leaves', true);
BEGIN
    IF leaves ^@ '{' THEN PERFORM partrep_publisher.watch(leaves::oid[]); END IF;
EXCEPTION WHEN OTHERS THEN
END
$$;

CREATE OR REPLACE FUNCTION partrep_publisher.uninstall() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' SET client_min_messages = warning AS $$
DECLARE
    leaf regclass;
    -- Each takes a lock on the table and one on the trigger.
    room int := partrep_publisher.lock_budget() / 2;
    leaves oid[] := ARRAY(SELECT tgrelid FROM pg_trigger WHERE tgfoid = 'partrep_publisher.send_truncate'::regproc);
BEGIN
    DROP EVENT TRIGGER IF EXISTS partrep_send_changes, partrep_send_drops, partrep_note_rewrite, partrep_watch_new_leaves;
    -- Unlike setval, this is undone with the transaction.
    ALTER SEQUENCE partrep_publisher.installed_as RESTART;
    BEGIN
        IF cardinality(leaves) <= room THEN
            DROP SCHEMA partrep_publisher CASCADE;
            RETURN;
        END IF;
        FOR leaf IN SELECT oid FROM pg_class WHERE oid = ANY (leaves) AND pg_has_role(relowner, 'USAGE') LIMIT room LOOP
            EXECUTE format('DROP TRIGGER IF EXISTS partrep_truncate ON %s', leaf);
        END LOOP;
    EXCEPTION WHEN lock_not_available THEN
    END;
    RAISE WARNING 'tree changes are no longer sent, but some triggers could not be dropped'
        USING DETAIL = 'Their tables are in use, or are more than one transaction can lock.', HINT = 'Repeat this call.';
END
$$;

-- Default privileges must give nobody more than this. Reading the relations lets any role dump the database.
FOR command IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', objects, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM (
        SELECT 'SCHEMA partrep_publisher', nspacl, nspowner FROM pg_namespace WHERE nspname = 'partrep_publisher'
        UNION ALL SELECT oid::regclass::text, relacl, relowner FROM pg_class WHERE relnamespace = to_regnamespace('partrep_publisher')
        UNION ALL SELECT 'FUNCTION ' || oid::regprocedure, coalesce(proacl, acldefault('f', proowner)), proowner
        FROM pg_proc WHERE pronamespace = to_regnamespace('partrep_publisher')
    ) own(objects, acl, owner), aclexplode(acl) WHERE grantee <> owner
LOOP
    EXECUTE command;
END LOOP;
GRANT USAGE ON SCHEMA partrep_publisher TO PUBLIC;
GRANT SELECT ON partrep_publisher.receipts, partrep_publisher.installed_as, partrep_publisher.last_command TO PUBLIC;
GRANT EXECUTE ON FUNCTION partrep_publisher.is_active, partrep_publisher.has_sent, partrep_publisher.send_truncate,
    partrep_publisher.lock_budget, partrep_publisher.watch TO PUBLIC;

-- Event triggers fire in the order of their names. Subscribers take a change of their rows for a break in the events.
FOR command IN
    SELECT format('DROP EVENT TRIGGER IF EXISTS %1$I; CREATE EVENT TRIGGER %1$I ON %2$s EXECUTE FUNCTION partrep_publisher.%3$I();
                   ALTER EVENT TRIGGER %1$I ENABLE ALWAYS', name, event, function)
    FROM concat('ddl_command_end WHEN TAG IN (''CREATE TABLE'', ''CREATE FOREIGN TABLE'', ''CREATE SCHEMA'', ''ALTER TABLE'', ',
                '''ALTER FOREIGN TABLE'', ''ALTER INDEX'', ''ALTER SCHEMA'', ''CREATE PUBLICATION'', ''ALTER PUBLICATION'', ',
                '''CREATE TABLE AS'', ''SELECT INTO'', ''ALTER TYPE'', ''ALTER DOMAIN'')') ddl,
        LATERAL (VALUES ('partrep_send_changes', ddl, 'send_changes'), ('partrep_send_drops', 'sql_drop', 'send_changes'),
                        ('partrep_note_rewrite', 'table_rewrite', 'note_rewrite'), ('partrep_watch_new_leaves', ddl, 'watch_new_leaves')) wanted(name, event, function)
    WHERE NOT partrep_publisher.is_active() OR NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = name AND evtenabled = 'A')
LOOP
    EXECUTE 'SET LOCAL client_min_messages = warning; ' || command || '; SET LOCAL client_min_messages = ' || current_setting('client_min_messages');
END LOOP;
IF NOT partrep_publisher.is_active() THEN
    DELETE FROM partrep_publisher.receipts;
    PERFORM setval('partrep_publisher.installed_as', 'partrep_publisher.receipts'::regclass::int8);
END IF;

unwatched := partrep_publisher.watch(partrep_publisher.routed_leaves());
IF unwatched > 0 THEN
    RAISE WARNING 'could not watch % leaves for TRUNCATE', unwatched USING ERRCODE = 'lock_not_available',
        DETAIL = 'They are in use, belong to another role, or are more than one transaction can lock.',
        HINT = 'Repeat this as a role that has the rights of their owners.';
END IF;
PERFORM set_config('search_path', user_path, true);
END
$script$;
