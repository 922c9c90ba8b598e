-- A row if an unfinished transaction of subscription $1, prepared or in another of its workers, has locked a table of the
-- trees under $2. Such a transaction ends only after the one that we are in.
SELECT 1 FROM pg_locks l
WHERE l.granted AND l.locktype = 'relation' AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND coalesce(pg_partition_root(l.relation), l.relation) = ANY ($2::oid[])
  AND CASE WHEN l.pid IS NULL THEN EXISTS (SELECT FROM pg_prepared_xacts WHERE gid ^@ ('pg_gid_' || $1 || '_'))
      ELSE l.pid IN (SELECT pid FROM pg_stat_get_subscription(NULL) WHERE subid = $1::oid AND relid IS NULL AND pid <> pg_backend_pid()) END
