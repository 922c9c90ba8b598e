-- The tables that the preceding CTE "wanted" lists, as model::Table with the bound's text beside it.
-- $2: the roots whose columns' initial values are wanted, or NULL for all.
-- $3: whether the text of key expressions is wanted. Only that takes a lock on a user's table.
SELECT json_build_object(
    'oid', c.oid::int8,
    'name', json_build_object('schema', n.nspname, 'name', c.relname),
    'kind', CASE c.relkind WHEN 'p' THEN 'partitioned' WHEN 'f' THEN 'foreign' ELSE 'plain' END,
    'unlogged', c.relpersistence = 'u',
    'filenode', c.relfilenode::int8,
    'parent', i.inhparent::int8,
    'detach_pending', c.relispartition AND i.inhparent IS NULL,
    'attached_by', i.xmin::text::int8,
    'identity', CASE c.relreplident WHEN 'n' THEN 'nothing' WHEN 'f' THEN 'full' WHEN 'i' THEN 'index' ELSE 'default' END,
    'owner', pg_get_userbyid(c.relowner),
    'tablespace', CASE WHEN c.reltablespace <> 0 THEN (SELECT spcname FROM pg_tablespace WHERE oid = c.reltablespace) END,
    'reports_truncate', c.relhastriggers AND EXISTS (
        SELECT FROM pg_trigger t
        WHERE t.tgrelid = c.oid AND t.tgisinternal AND t.tgenabled <> 'D' AND starts_with(t.tgname::text, 'partrep_truncate')),
    'registrations', ARRAY(
        SELECT json_build_object('subscription', r.srsubid::int8, 'state', r.srsubstate)
        FROM pg_subscription_rel r WHERE r.srrelid = c.oid),
    'unique_indexes', ARRAY(
        SELECT json_build_object(
            'name', xc.relname,
            'columns', ARRAY(
                SELECT (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = k)
                FROM unnest((x.indkey::int2[])[0:x.indnkeyatts - 1]) k),
            'primary', x.indisprimary,
            'identity', x.indisreplident,
            'deferrable', NOT x.indimmediate,
            'inherited', xc.relispartition)
        FROM pg_index x JOIN pg_class xc ON xc.oid = x.indexrelid
        WHERE x.indrelid = c.oid AND x.indisunique AND x.indisvalid AND x.indpred IS NULL AND x.indexprs IS NULL
        ORDER BY x.indexrelid),
    'key', CASE WHEN c.relkind = 'p' THEN (
        SELECT json_build_object(
            'strategy', CASE p.partstrat WHEN 'r' THEN 'range' WHEN 'l' THEN 'list' ELSE 'hash' END,
            'expressions', CASE WHEN $3::bool THEN pg_get_expr(p.partexprs, p.partrelid) END,
            'parts', ARRAY(
                SELECT json_build_object(
                    'column', a.attname,
                    'collation', (
                        SELECT json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = l.collnamespace), 'name', l.collname)
                        FROM pg_collation l WHERE l.oid = p.partcollation[k] AND l.oid IS DISTINCT FROM a.attcollation),
                    'operator_class', (
                        SELECT json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = o.opcnamespace), 'name', o.opcname)
                        FROM pg_opclass o WHERE o.oid = p.partclass[k] AND NOT o.opcdefault))
                FROM generate_series(0, p.partnatts - 1) k
                LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = p.partattrs[k]
                ORDER BY k))
        FROM pg_partitioned_table p WHERE p.partrelid = c.oid) END,
    'columns', CASE WHEN i.inhparent IS NOT NULL THEN '{}' ELSE ARRAY(
        SELECT json_build_object(
            'number', a.attnum,
            'name', a.attname,
            'type_name', format_type(a.atttypid, a.atttypmod),
            'not_null', a.attnotnull,
            'generated', a.attgenerated <> '',
            'is_virtual', a.attgenerated = 'v',
            'default', CASE
                WHEN a.attidentity <> '' OR a.attgenerated <> '' THEN 'computed'
                WHEN NOT a.atthasdef THEN 'none'
                -- Casts aside, a constant's expression calls nothing.
                WHEN (SELECT d.adbin::text ~ ':funcformat [03]|OPEXPR|SQLVALUEFUNCTION'
                      FROM pg_attrdef d WHERE d.adrelid = c.oid AND d.adnum = a.attnum) THEN 'computed'
                ELSE 'constant' END,
            'default_literal', CASE WHEN a.atthasdef AND a.attgenerated = '' THEN (
                SELECT coalesce(substring(text FROM '^([0-9.]+|true|false)$'), replace(substring(text FROM '^''((?:[^'']|'''')*)''::[^'':]+$'), '''''', ''''))
                FROM pg_attrdef d, pg_get_expr(d.adbin, 0) text WHERE d.adrelid = c.oid AND d.adnum = a.attnum) END,
            -- Only tables with storage keep it, so the oldest leaf is asked.
            'initial_value', CASE WHEN c.relkind = 'p' AND ($2 IS NULL OR c.oid = ANY ($2::oid[])) THEN (
                WITH RECURSIVE oldest(oid) AS (
                    SELECT c.oid
                    UNION ALL
                    SELECT (SELECT min(inhrelid) FROM pg_inherits WHERE inhparent = o.oid) FROM oldest o WHERE o.oid IS NOT NULL)
                SELECT array_to_string(m.attmissingval, '')
                FROM oldest o JOIN pg_attribute m ON m.attrelid = o.oid AND m.attname = a.attname
                WHERE m.atthasmissing LIMIT 1) END)
        FROM pg_attribute a
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        ORDER BY a.attnum) END
    ) AS "table",
    CASE WHEN i.inhparent IS NOT NULL THEN pg_get_expr(c.relpartbound, 0) END AS bound
FROM wanted w
-- OFFSET 0 keeps these as index lookups, whatever the planner guesses of "wanted".
CROSS JOIN LATERAL (SELECT * FROM pg_class WHERE oid = w.oid OFFSET 0) c
CROSS JOIN LATERAL (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace OFFSET 0) n
LEFT JOIN LATERAL (
    SELECT inhparent, xmin FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition AND NOT inhdetachpending OFFSET 0
) i ON true
-- A constant of type oid would have the plan made anew whenever the table with that OID changes.
WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't' AND c.oid::int8 >= 16384 AND n.nspname <> 'partrep'
ORDER BY c.oid
