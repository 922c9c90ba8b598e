-- A process that the workers of subscription $1 wait for, directly or not, and that itself waits for one of the
-- subscription's prepared transactions.
WITH RECURSIVE workers AS (SELECT pid FROM pg_stat_get_subscription(NULL) WHERE subid = $1::oid AND relid IS NULL),
awaited(pid) AS (TABLE workers UNION SELECT unnest(pg_blocking_pids(pid)) FROM awaited WHERE pid <> 0),
locks AS MATERIALIZED (SELECT *, concat_ws(' ', locktype, database, relation, transactionid) AS object FROM pg_locks)
SELECT wanted.pid FROM locks wanted, locks held, locks own, pg_prepared_xacts prepared
WHERE wanted.pid IN (TABLE awaited EXCEPT TABLE workers) AND NOT wanted.granted AND 0 = ANY (pg_blocking_pids(wanted.pid))
  AND held.object = wanted.object AND held.pid IS NULL AND held.virtualtransaction = own.virtualtransaction
  AND own.transactionid = prepared.transaction AND prepared.gid ^@ ('pg_gid_' || $1 || '_')
