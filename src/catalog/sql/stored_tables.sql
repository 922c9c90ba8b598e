-- Each table and materialized view of users that has rows of its own: its OID, its name, and what kind it is.
SELECT json_build_array(c.oid::int8, c.oid::regclass::text,
    CASE WHEN relkind = 'm' THEN 'materialized view' WHEN relpersistence = 'u' THEN 'unlogged table' ELSE 'unpublished table' END)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid::int8 >= 16384 AND relkind IN ('r', 'm') AND relpersistence <> 't' AND nspname NOT IN ('partrep', 'partrep_publisher')
ORDER BY c.oid::regclass::text
