-- A transaction that is writing to one of the tables $1, or changing it: its process, or 0 if it is prepared.
SELECT coalesce(pid, 0) FROM pg_locks
WHERE locktype = 'relation' AND relation IN (SELECT unnest($1::oid[]))
  AND database = (SELECT objid FROM pg_get_object_address('database', ARRAY[current_database()], '{}'))
  AND mode IN ('RowExclusiveLock', 'ShareRowExclusiveLock', 'AccessExclusiveLock') LIMIT 1
