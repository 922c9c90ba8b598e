-- For each table of subscription $1, its partitioned parent or else the table itself.
SELECT DISTINCT coalesce(
    (SELECT i.inhparent FROM pg_inherits i
     WHERE i.inhrelid = r.srrelid AND i.inhseqno = 1 AND (i.inhparent IN (SELECT partrelid FROM pg_partitioned_table)) IS TRUE),
    r.srrelid)::int8 AS oid
FROM pg_subscription_rel r
WHERE r.srsubid = $1::oid
