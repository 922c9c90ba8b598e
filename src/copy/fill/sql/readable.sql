-- $1: a leaf, then its ancestors. The first of them that we may read, or else the leaf.
SELECT up.oid::regclass::text AS name,
    CASE WHEN up.level > 1 THEN ARRAY[
        coalesce(pg_get_partition_constraintdef(leaf), 'true'),
        CASE WHEN has_table_privilege(up.oid, 'SELECT') THEN 'tableoid = ' || leaf ELSE 'true' END
    ] ELSE '{}' END AS conditions,
    coalesce(pg_relation_size(leaf), 0) AS bytes
FROM (
    -- The choice comes first, since printing a partition constraint runs the functions in its key.
    SELECT up.* FROM unnest($1::oid[]) WITH ORDINALITY up(oid, level) JOIN pg_class c ON c.oid = up.oid
    ORDER BY (has_schema_privilege(c.relnamespace, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')) IS TRUE DESC, up.level
    LIMIT 1
) up, LATERAL (SELECT ($1::oid[])[1]) first(leaf)
