-- load::Source. $1: leaves. $2: the table that each is published as. Those that have no page are left out.
SELECT leaf::int8 AS oid,
    bytes,
    CASE WHEN leaf <> target AND NOT (has_table_privilege(leaf, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE'))
         THEN coalesce(pg_get_partition_constraintdef(leaf), 'true') END AS constraint
FROM unnest($1::oid[], $2::oid[]) AS sent(leaf, target)
CROSS JOIN LATERAL (SELECT relnamespace FROM pg_class WHERE oid = leaf OFFSET 0) c
CROSS JOIN LATERAL pg_relation_size(leaf) AS bytes
WHERE bytes > 0
