-- A process that a worker of subscription $1 waits for, or 0 for a prepared transaction.
WITH workers AS (SELECT pid FROM pg_stat_get_subscription(NULL) WHERE subid = $1::oid)
SELECT holder FROM workers, unnest(pg_blocking_pids(pid)) holder ORDER BY holder IN (TABLE workers) LIMIT 1
