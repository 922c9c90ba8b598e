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

CREATE MATERIALIZED VIEW partrep.stored_state AS SELECT * FROM partrep.read_state();
CREATE UNIQUE INDEX stored_state_key ON partrep.stored_state (subscription, kind, key);
CREATE INDEX stored_state_local ON partrep.stored_state (local);

CREATE OR REPLACE FUNCTION partrep.read_state()
RETURNS TABLE (subscription oid, kind text, key oid, local oid, value text)
LANGUAGE sql AS $$ SELECT * FROM partrep.stored_state $$;

CREATE FUNCTION partrep.read_history()
RETURNS TABLE (at timestamptz, subscription text, action text, relation text, statement text, source text)
LANGUAGE sql AS $$ SELECT NULL::timestamptz, '', '', '', '', '' WHERE false $$;

CREATE MATERIALIZED VIEW partrep.stored_history AS SELECT * FROM partrep.read_history();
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
