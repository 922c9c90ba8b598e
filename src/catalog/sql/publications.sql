-- model::Publication. $1: a JSON array of names, or NULL for all. $2: the members of interest, or NULL for all.
-- $3: whether row filters are wanted. Printing one takes a lock on its table.
WITH members AS (
    SELECT r.* FROM unnest($2::oid[]) t CROSS JOIN LATERAL (SELECT * FROM pg_publication_rel WHERE prrelid = t OFFSET 0) r
    UNION ALL
    SELECT * FROM pg_publication_rel WHERE $2 IS NULL
)
SELECT p.pubname AS name,
    p.puballtables AS all_tables,
    p.pubviaroot AS via_root,
    json_build_object('insert', p.pubinsert, 'update', p.pubupdate, 'delete', p.pubdelete, 'truncate', p.pubtruncate) AS actions,
    coalesce(to_json(p) ->> 'pubgencols' = 's', false) AS generated_columns,
    ARRAY(SELECT (SELECT nspname FROM pg_namespace WHERE oid = s.pnnspid)
          FROM pg_publication_namespace s WHERE s.pnpubid = p.oid) AS schemas,
    (SELECT coalesce(json_object_agg(m.prrelid, json_build_object(
                'row_filter', CASE WHEN $3::bool THEN pg_get_expr(m.prqual, m.prrelid) END,
                'columns', (SELECT array_agg(a.attname ORDER BY a.attnum) FROM pg_attribute a
                            WHERE m.prattrs IS NOT NULL AND a.attrelid = m.prrelid AND a.attnum = ANY (m.prattrs::int2[])))), '{}')
     FROM members m WHERE m.prpubid = p.oid) AS tables
FROM pg_publication p
WHERE p.pubname <> 'partrep' AND ($1 IS NULL OR p.pubname IN (SELECT json_array_elements_text($1::json)))
ORDER BY p.pubname
