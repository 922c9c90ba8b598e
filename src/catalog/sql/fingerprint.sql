-- Changes with any DDL that is followed. VACUUM and ANALYZE update in place, and leave it alone.
WITH temporary AS (SELECT oid FROM pg_namespace WHERE nspname ^@ 'pg_temp')
SELECT count(*) || ':' || coalesce(sum(hashtext(version)), 0) AS fingerprint
FROM (
    SELECT xmin::text FROM pg_class WHERE oid::int8 >= 16384 AND relpersistence <> 't' AND relkind IN ('r', 'p', 'f', 'i', 'I', 'S')
    UNION ALL SELECT xmin::text FROM pg_inherits
    UNION ALL SELECT xmin::text FROM pg_index WHERE indisreplident OR NOT indisvalid
    UNION ALL SELECT a.xmin::text FROM pg_class c CROSS JOIN LATERAL (
        SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 OFFSET 0) a
        WHERE c.oid::int8 >= 16384 AND c.relkind IN ('r', 'p', 'c') AND NOT c.relispartition AND c.relpersistence <> 't'
    UNION ALL SELECT xmin::text FROM pg_enum
    UNION ALL SELECT xmin::text FROM pg_type WHERE typtype IN ('d', 'e', 'c') AND oid::int8 >= 16384 AND typnamespace NOT IN (TABLE temporary)
    UNION ALL SELECT xmin::text FROM pg_constraint WHERE oid::int8 >= 16384 AND conislocal AND connamespace NOT IN (TABLE temporary)
    UNION ALL SELECT xmin::text FROM pg_sequence WHERE (SELECT relpersistence FROM pg_class WHERE oid = seqrelid) <> 't'
    UNION ALL SELECT xmin::text FROM pg_attrdef WHERE (SELECT relpersistence FROM pg_class WHERE oid = adrelid) <> 't'
    UNION ALL SELECT xmin::text FROM pg_namespace
    UNION ALL SELECT xmin::text FROM pg_publication
    UNION ALL SELECT xmin::text FROM pg_publication_rel
    UNION ALL SELECT xmin::text FROM pg_publication_namespace
    UNION ALL SELECT xmin::text FROM pg_subscription_rel
    UNION ALL SELECT xmin::text FROM pg_event_trigger
) versions(version)
