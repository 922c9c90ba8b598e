-- diagnose::subscriptions::Unindexed, for subscription $1. $2: whether apply can use an index that is not unique.
SELECT json_build_object('schema', n.nspname, 'name', c.relname) AS table,
    (SELECT json_build_object('schema', nspname, 'name', relname)
     FROM pg_class t JOIN pg_namespace s ON s.oid = t.relnamespace WHERE t.oid = r.srrelid) AS target,
    pg_size_pretty(c.relpages * current_setting('block_size')::int8) AS size
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL (SELECT c.oid UNION SELECT relid FROM pg_partition_ancestors(c.oid)) up(oid)
JOIN pg_subscription_rel r ON r.srrelid = up.oid AND r.srsubid = $1::oid
WHERE c.relkind = 'r' AND c.relpages >= 1000 AND NOT EXISTS (
    SELECT FROM pg_index x JOIN pg_class i ON i.oid = x.indexrelid JOIN pg_am a ON a.oid = i.relam
    WHERE x.indrelid = c.oid AND x.indisvalid AND (x.indisprimary OR x.indisreplident
        OR $2::bool AND a.amname IN ('btree', 'hash') AND x.indpred IS NULL AND x.indkey[0] <> 0))
