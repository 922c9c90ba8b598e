-- ReadAccess, for the tables $1. The catalogs are read as of the snapshot, and the functions give today's answer.
-- Printing a partition constraint can run functions of the key, so it is done only for a leaf that lacks a grant.
SELECT c.oid::int8 AS oid, c.oid::regclass::text AS name, coalesce(pg_relation_size(c.oid), 0) AS bytes, denied,
    CASE WHEN c.relkind = 'r' AND denied <> '{}' THEN coalesce(pg_get_partition_constraintdef(c.oid), 'true') END AS constraint,
    -- Only a superuser can make a base type. A domain has the output function of its base.
    CASE WHEN EXISTS (SELECT FROM pg_type WHERE typname = 'sql_variant') THEN ARRAY(
        SELECT attname FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE attrelid = c.oid AND t.typoutput IN (
            SELECT typoutput FROM pg_type JOIN pg_namespace n ON n.oid = typnamespace
            WHERE typname = 'sql_variant' AND typtype = 'b' AND nspname = 'sys')) ELSE '{}' END AS variants
FROM unnest($1::oid[]) asked(oid)
CROSS JOIN LATERAL (SELECT *, has_schema_privilege(relnamespace, 'USAGE') AS has_usage FROM pg_class WHERE oid = asked.oid OFFSET 0) c
CROSS JOIN LATERAL (
    SELECT CASE WHEN has_usage AND has_table_privilege(c.oid, 'SELECT') THEN '{}' ELSE ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = c.oid AND (attnum > 0 OR attname = 'tableoid') AND NOT attisdropped
          AND (has_usage AND has_column_privilege(c.oid, attnum, 'SELECT')) IS NOT TRUE) END OFFSET 0
) columns(denied)
