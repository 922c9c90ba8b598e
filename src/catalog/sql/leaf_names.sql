-- wide::Names: what the OIDs in leaves.sql stand for.
SELECT (SELECT json_object_agg(oid, nspname) FROM pg_namespace) AS schemas,
    (SELECT json_object_agg(oid, rolname) FROM pg_roles) AS roles,
    (SELECT coalesce(json_object_agg(x.indexrelid, ARRAY(
        SELECT (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = x.indrelid AND a.attnum = k)
        FROM unnest((x.indkey::int2[])[0:x.indnkeyatts - 1]) k)), '{}')
     FROM wanted w CROSS JOIN LATERAL (
        SELECT * FROM pg_index WHERE indrelid = w.oid AND indisunique AND indexprs IS NULL OFFSET 0) x
     WHERE w.oid IN (SELECT partrelid FROM pg_partitioned_table)) AS index_columns
