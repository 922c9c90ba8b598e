
CREATE TYPE partrep.step AS (action text, relation text, statement text, state text, detail text);

CREATE FUNCTION partrep.sync(subscription text, dry_run boolean DEFAULT false) RETURNS SETOF partrep.step
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_sync';

CREATE FUNCTION partrep.follow(
    subscription text, on_remove text DEFAULT NULL, source text DEFAULT NULL, dry_run boolean DEFAULT false
) RETURNS SETOF partrep.step
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_follow';

CREATE FUNCTION partrep.unfollow(subscription text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_unfollow';

CREATE FUNCTION partrep.unstick(subscription text, dry_run boolean DEFAULT false) RETURNS SETOF partrep.step
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_unstick';

CREATE FUNCTION partrep.configure(root regclass, template regclass DEFAULT NULL, on_remove text DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_configure';

CREATE FUNCTION partrep.read_status() RETURNS TABLE (
    subscription text, source text, state text, healthy boolean, pending bigint, stalled_since timestamptz,
    lag_bytes bigint, retained_wal_bytes bigint, last_checked timestamptz, last_error text, fix text
)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_read_status';

CREATE VIEW partrep.status AS SELECT * FROM partrep.read_status();

CREATE VIEW partrep.history WITH (security_barrier) AS
SELECT h.*
FROM partrep.stored_history h
WHERE pg_catalog.pg_has_role('pg_monitor', 'USAGE')
   OR EXISTS (SELECT FROM pg_catalog.pg_subscription s JOIN pg_catalog.pg_database d ON d.oid = s.subdbid
              WHERE s.subname = h.subscription AND d.datname = pg_catalog.current_database()
                AND pg_catalog.pg_has_role(s.subowner, 'USAGE'));

GRANT SELECT ON partrep.status, partrep.history TO PUBLIC;

COMMENT ON TYPE partrep.step IS 'One step towards the publisher''s tree, and what became of it';
COMMENT ON FUNCTION partrep.sync(text, boolean) IS 'Brings a subscription''s partition trees in step once, now';
COMMENT ON FUNCTION partrep.follow(text, text, text, boolean) IS 'Keeps a subscription''s partition trees in step from now on';
COMMENT ON FUNCTION partrep.unfollow(text) IS 'Stops following, and leaves the subscription as it was before';
COMMENT ON FUNCTION partrep.unstick(text, boolean) IS 'Frees apply from rows whose leaf the publisher no longer has';
COMMENT ON FUNCTION partrep.configure(regclass, regclass, text) IS 'Sets the template of one tree''s new leaves, and what becomes of its old ones';
COMMENT ON FUNCTION partrep.read_status() IS 'Internal: the rows of partrep.status';
COMMENT ON VIEW partrep.status IS 'The health of each followed subscription, with the fix';
COMMENT ON VIEW partrep.history IS 'The latest changes that pg_partrep made on this subscriber';
