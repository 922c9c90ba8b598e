-- diagnose::state::Registered, for subscription $1.
WITH workers AS MATERIALIZED (
    SELECT w.relid, w.pid, p.tuples_processed
    FROM pg_stat_get_subscription(NULL) w LEFT JOIN pg_stat_progress_copy p ON p.pid = w.pid
    WHERE w.subid = $1::oid AND w.relid IS NOT NULL
)
SELECT r.srrelid::int8 AS "table", r.srsubstate AS state, r.srsublsn AS lsn, w.pid AS worker, w.tuples_processed AS rows_copied
FROM pg_subscription_rel r LEFT JOIN workers w ON w.relid = r.srrelid
WHERE r.srsubid = $1::oid
