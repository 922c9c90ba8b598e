-- A row if a process waits for a table that we, or another apply worker of subscription $1, have locked. The workers
-- themselves, and process $2, do not count.
WITH workers AS (SELECT pid, relid FROM pg_stat_get_subscription(NULL) WHERE subid = $1::oid)
SELECT 1 FROM pg_locks
WHERE NOT granted AND locktype = 'relation' AND pid IS DISTINCT FROM $2::int AND pid NOT IN (SELECT pid FROM workers)
  AND pg_blocking_pids(pid) && ARRAY(SELECT pid FROM workers WHERE relid IS NULL)
