
CREATE TYPE partrep.finding AS (
    severity text, kind text, subscription text, relation text, publisher text, subscriber text,
    consequence text, fix text, run_on text
);

CREATE FUNCTION partrep.diff(subscription text) RETURNS SETOF partrep.finding
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_diff_subscription';

CREATE FUNCTION partrep.diff(conninfo text, publications text) RETURNS SETOF partrep.finding
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_diff_conninfo';

CREATE FUNCTION partrep.diff(description jsonb) RETURNS SETOF partrep.finding
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_diff_description';

CREATE FUNCTION partrep.diagnose() RETURNS SETOF partrep.finding
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'partrep_diagnose';

CREATE FUNCTION partrep.subscription_state(subscription text DEFAULT NULL) RETURNS TABLE (
    subscription text, relation regclass, registered_as regclass, state text, receives_changes boolean,
    sync_lsn pg_lsn, worker_pid integer, rows_copied bigint, detail text
)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_subscription_state';

CREATE FUNCTION partrep.register(subscription text, relation regclass, copy_data boolean DEFAULT true) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_register';

CREATE FUNCTION partrep.unregister(subscription text, relation regclass) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_unregister';

COMMENT ON TYPE partrep.finding IS 'Something that is wrong or worth knowing, with what to run about it';
COMMENT ON FUNCTION partrep.diff(text) IS 'Where this database disagrees with a subscription''s publisher';
COMMENT ON FUNCTION partrep.diff(text, text) IS 'Where this database disagrees with a publisher, before subscribing';
COMMENT ON FUNCTION partrep.diff(jsonb) IS 'Where this database disagrees with a result of partrep.describe()';
COMMENT ON FUNCTION partrep.diagnose() IS 'Every finding about this server, as publisher and as subscriber, the worst first';
COMMENT ON FUNCTION partrep.subscription_state(text) IS 'Where each local leaf stands in a subscription, and why it waits';
COMMENT ON FUNCTION partrep.register(text, regclass, boolean) IS 'Makes a subscription apply the changes of one more table';
COMMENT ON FUNCTION partrep.unregister(text, regclass) IS 'Takes a table that is no longer published off a subscription, once apply has caught up';
