
CREATE PROCEDURE partrep.subscribe(subscription text, conninfo text, publications text, jobs int DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_subscribe';

CREATE FUNCTION partrep.read_subscribe_progress()
RETURNS TABLE (subscription text, relation text, state text, bytes bigint, rows_copied bigint, worker_pid int)
LANGUAGE c AS 'MODULE_PATHNAME', 'partrep_read_subscribe_progress';

CREATE VIEW partrep.subscribe_progress AS SELECT * FROM partrep.read_subscribe_progress();

GRANT SELECT ON partrep.subscribe_progress TO PUBLIC;

COMMENT ON PROCEDURE partrep.subscribe(text, text, text, int) IS 'Creates a subscription and its leaves, copies them in parallel, and follows';
COMMENT ON FUNCTION partrep.read_subscribe_progress() IS 'Internal: the rows of partrep.subscribe_progress';
COMMENT ON VIEW partrep.subscribe_progress IS 'Each published leaf that an unfinished partrep.subscribe has to copy';
