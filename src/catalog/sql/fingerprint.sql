-- Changes with any DDL that concerns a tree. VACUUM and ANALYZE update in place, and leave it alone.
SELECT count(*) || ':' || coalesce(sum(hashtext(version)), 0) AS fingerprint
FROM (
    SELECT xmin::text FROM pg_class WHERE oid::int8 >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'p', 'f', 'i')
    UNION ALL SELECT xmin::text FROM pg_inherits
    UNION ALL SELECT xmin::text FROM pg_index WHERE indisreplident
    UNION ALL SELECT a.xmin::text FROM pg_class c CROSS JOIN LATERAL (
        SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 OFFSET 0) a
        WHERE c.oid::int8 >= 16384 AND c.relkind IN ('r', 'p', 'c') AND NOT c.relispartition AND c.relpersistence <> 't'
    UNION ALL SELECT xmin::text FROM pg_enum
    UNION ALL SELECT xmin::text FROM pg_namespace
    UNION ALL SELECT xmin::text FROM pg_publication
    UNION ALL SELECT xmin::text FROM pg_publication_rel
    UNION ALL SELECT xmin::text FROM pg_publication_namespace
    UNION ALL SELECT xmin::text FROM pg_subscription_rel
    UNION ALL SELECT xmin::text FROM pg_event_trigger
) versions(version)
