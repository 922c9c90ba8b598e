-- A row if a process waits for a table that we have locked. The workers of subscription $1, and process $2, do not count.
SELECT 1 FROM pg_locks
WHERE NOT granted AND locktype = 'relation' AND pid IS DISTINCT FROM $2::int
  AND pid NOT IN (SELECT pid FROM pg_stat_get_subscription(NULL) WHERE subid = $1::oid)
  AND pg_backend_pid() = ANY (pg_blocking_pids(pid))
