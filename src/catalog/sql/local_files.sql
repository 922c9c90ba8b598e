-- follow::LocalFile for subscription $1. A crash empties an unlogged table, and also resets the statistics.
WITH RECURSIVE received(oid, within) AS (
    SELECT srrelid, srrelid FROM pg_subscription_rel WHERE srsubid = $1::oid AND srsubstate = 'r'
    UNION ALL
    SELECT i.inhrelid, r.within
    FROM received r CROSS JOIN LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = r.oid OFFSET 0) i
    WHERE r.oid IN (SELECT partrelid FROM pg_partitioned_table)
)
SELECT oid::int8 AS oid, file, CASE WHEN is_own THEN within::int8 END AS within
FROM received r CROSS JOIN LATERAL (
    SELECT CASE relpersistence WHEN 'p' THEN relfilenode::int8
               ELSE hashtextextended(concat(relfilenode, pg_stat_get_bgwriter_stat_reset_time()), 0) END AS file,
        r.oid <> r.within AND NOT EXISTS (SELECT FROM partrep.stored_state WHERE local = r.oid OFFSET 0) AS is_own
    FROM pg_class WHERE oid = r.oid AND relkind = 'r' OFFSET 0
) c
WHERE file <> oid::int8 OR is_own
ORDER BY 1, 3
