-- The tables that the preceding CTE "wanted" lists, as JSON: an array of model::TableRow, then the names
-- of their schemas and of their owners by OID.
-- $2: the roots whose columns' initial values are wanted, or NULL for all.
-- $3: the tables whose key expressions are wanted, or NULL for all. Only that takes a lock on a user's table.
-- :whole_trees says that "wanted" holds whole trees but for their attached leaves, which are added here.
-- :initial_values says that $2 is not empty. Both are written into the text, so that the plan has no unused parts:
-- for one table, setting those up would cost more than the rest of the query.
-- Apply reads a value of Babelfish's sql_variant only as its bytes, which follow the header of an array's binary form.
--
-- It gives one value, so that the server can do all its work before the client reads. With thousands of leaves,
-- named fields and json_build_object would take most of the time, so each table is an array made by concat.
SELECT concat('[[', string_agg(concat(
    '[', c.oid, ',', c.relnamespace, ',', c.relowner, ',', to_json(c.relname),
    ',["', c.relkind, '","', c.relpersistence, '","', c.relreplident, '"],', c.relfilenode, ',', c.relispartition::text, ',',
    CASE WHEN t.parent IS NULL THEN 'null'
         ELSE concat('[', t.parent, ',', t.attached_by, ',', to_json(pg_get_expr(c.relpartbound, 0)), ']') END,
    ',', coalesce(CASE WHEN c.reltablespace <> 0 THEN to_json((pg_identify_object_as_address('pg_tablespace'::regclass, c.reltablespace, 0)).object_names[1]) END, 'null'),
    ',', (c.relhastriggers AND EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'partrep_truncate' AND tgenabled = 'A'))::text,
    ',[', CASE WHEN EXISTS (SELECT FROM pg_subscription_rel) THEN (
        SELECT string_agg(concat('[', srsubid, ',"', srsubstate, '"]'), ',') FROM pg_subscription_rel WHERE srrelid = c.oid) END,
    '],[', CASE WHEN c.relhasindex THEN (
        SELECT string_agg(concat('[', x.indexrelid, ',', to_json(xc.relname), ',', x.indisvalid::text, ',', x.indisprimary::text, ',',
            x.indisreplident::text, ',', x.indimmediate::text, ',', xc.relispartition::text, ',',
            -- A partition of an index has the columns of that index, whose OID is cheaper to find.
            coalesce(CASE WHEN t.added THEN (SELECT inhparent || ',[]' FROM pg_inherits WHERE inhrelid = x.indexrelid) END,
                'null,' || to_json(ARRAY(
                    SELECT (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = x.indrelid AND a.attnum = k)
                    FROM unnest((x.indkey::int2[])[0:x.indnkeyatts - 1]) k))), ',', x.indisexclusion::text, ']'), ',')
        FROM pg_index x CROSS JOIN LATERAL (SELECT relname, relispartition FROM pg_class WHERE oid = x.indexrelid OFFSET 0) xc
        WHERE x.indrelid = c.oid AND x.indisunique AND x.indpred IS NULL AND x.indexprs IS NULL) END,
    '],', coalesce(CASE WHEN c.relkind = 'p' THEN (
        SELECT json_build_object(
            'strategy', CASE p.partstrat WHEN 'r' THEN 'range' WHEN 'l' THEN 'list' ELSE 'hash' END,
            'expressions', CASE WHEN $3 IS NULL OR c.oid = ANY ($3::oid[]) THEN pg_get_expr(p.partexprs, p.partrelid) END,
            'parts', ARRAY(
                SELECT json_build_object(
                    'column', a.attname,
                    'collation', (
                        SELECT json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = l.collnamespace), 'name', l.collname)
                        FROM pg_collation l WHERE l.oid = p.partcollation[k] AND l.oid IS DISTINCT FROM a.attcollation),
                    'operator_class', (
                        SELECT json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = o.opcnamespace), 'name', o.opcname)
                        FROM pg_opclass o WHERE o.oid = p.partclass[k] AND NOT o.opcdefault),
                    'order', json_build_object(
                        'type_name', (
                            SELECT format_type(CASE WHEN opcintype = 'anyarray'::regtype THEN coalesce(a.atttypid, opcintype) ELSE opcintype END, NULL)
                            FROM pg_opclass WHERE oid = p.partclass[k]),
                        'labels', ARRAY(
                            SELECT enumlabel FROM pg_enum
                            WHERE enumtypid = (SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE oid END FROM pg_type WHERE oid = a.atttypid)
                            ORDER BY enumsortorder),
                        'collation', (
                            SELECT json_build_object(
                                'deterministic', l.collisdeterministic,
                                'encoding', getdatabaseencoding(),
                                'sample', CASE WHEN l.collprovider = 'd' THEN (
                                    SELECT string_agg(word, ',' ORDER BY word) FROM unnest('{1-1,11,1_1,a,B,a b,ab,a-c,_a}'::text[]) word) END,
                                'locale', CASE
                                    WHEN l.collprovider <> 'd' THEN concat(l.collprovider, ':',
                                        coalesce(j ->> 'colllocale', j ->> 'colliculocale', l.collcollate), j ->> 'collicurules')
                                    -- Naming pg_database would fail where it is revoked. ts_stat runs its query only when it is called.
                                    WHEN has_table_privilege('pg_database', 'SELECT') THEN (SELECT word FROM ts_stat(
                                        'SELECT array_to_tsvector(ARRAY[concat(coalesce(j ->> ''datlocprovider'', ''c''), '':'',
                                             coalesce(j ->> ''datlocale'', j ->> ''daticulocale'', datcollate::text), j ->> ''daticurules'')])
                                         FROM pg_database d, to_json(d) j WHERE datname = current_database()')) END)
                            FROM pg_collation l, to_json(l) j WHERE l.oid = p.partcollation[k])))
                FROM generate_series(0, p.partnatts - 1) k
                LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = p.partattrs[k]
                ORDER BY k))
        FROM pg_partitioned_table p WHERE p.partrelid = c.oid) END, 'null'),
    ',', CASE WHEN t.parent IS NOT NULL THEN '[]' ELSE to_json(ARRAY(
        SELECT json_build_object(
            :column_fields,
            'version', a.xmin::text::int8,
            'identity', nullif(a.attidentity, ''),
            'default_text', CASE WHEN a.atthasdef AND a.attgenerated = '' THEN (
                SELECT pg_get_expr(d.adbin, 0) FROM pg_attrdef d WHERE d.adrelid = c.oid AND d.adnum = a.attnum) END,
            'is_virtual', a.attgenerated = 'v',
            'default', CASE
                WHEN a.attidentity <> '' OR a.attgenerated <> '' THEN 'computed'
                WHEN NOT a.atthasdef THEN 'none'
                -- Casts aside, a constant's expression calls nothing.
                WHEN (SELECT d.adbin::text ~ ':funcformat [03]|OPEXPR|SQLVALUEFUNCTION'
                      FROM pg_attrdef d WHERE d.adrelid = c.oid AND d.adnum = a.attnum) THEN 'computed'
                ELSE 'constant' END,
            'default_literal', CASE WHEN a.atthasdef AND a.attgenerated = '' AND NOT :is_variant THEN (
                SELECT coalesce(substring(text FROM '^([0-9.]+|true|false)$'), replace(substring(text FROM '^''((?:[^'']|'''')*)''::[^'':]+$'), '''''', ''''))
                FROM pg_attrdef d, pg_get_expr(d.adbin, 0) text WHERE d.adrelid = c.oid AND d.adnum = a.attnum) END,
            -- Only tables with storage keep it, so the oldest leaf is asked.
            'initial_value', CASE WHEN a.atthasmissing THEN CASE WHEN :is_variant THEN substr(array_send(a.attmissingval), 25)::text ELSE array_to_string(a.attmissingval, '') END
                WHEN :initial_values AND c.relkind = 'p' AND ($2 IS NULL OR c.oid = ANY ($2::oid[])) THEN (
                WITH RECURSIVE oldest(oid) AS (
                    SELECT c.oid
                    UNION ALL
                    SELECT (SELECT min(inhrelid) FROM pg_inherits WHERE inhparent = o.oid) FROM oldest o WHERE o.oid IS NOT NULL)
                SELECT CASE WHEN :is_variant THEN substr(array_send(m.attmissingval), 25)::text ELSE array_to_string(m.attmissingval, '') END
                FROM oldest o JOIN pg_attribute m ON m.attrelid = o.oid AND m.attname = a.attname
                WHERE m.atthasmissing LIMIT 1) END)
        FROM pg_attribute a
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        ORDER BY a.attnum)) END,
    ']'), ','), '],',
    (SELECT coalesce(json_object_agg(oid, nspname), '{}') FROM pg_namespace WHERE oid = ANY (array_agg(DISTINCT c.relnamespace))), ',',
    (SELECT coalesce(json_object_agg(oid, pg_get_userbyid(oid)), '{}') FROM unnest(array_agg(DISTINCT c.relowner)) oid), ']')
FROM (
    SELECT w.oid, i.inhparent, i.xmin, false
    FROM wanted w
    -- OFFSET 0 keeps these as index lookups, whatever the planner guesses of "wanted".
    CROSS JOIN LATERAL (SELECT relispartition, relnamespace FROM pg_class WHERE oid = w.oid OFFSET 0) c
    LEFT JOIN LATERAL (
        SELECT inhparent, xmin FROM pg_inherits WHERE inhrelid = w.oid AND c.relispartition AND NOT inhdetachpending OFFSET 0
    ) i ON true
    -- A constant of type oid would have the plan made anew whenever the table with that OID changes.
    WHERE w.oid::int8 >= 16384 AND (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace) <> 'partrep'
    UNION ALL
    SELECT i.inhrelid, w.oid, i.xmin, true
    FROM wanted w CROSS JOIN LATERAL (SELECT inhrelid, xmin FROM pg_inherits WHERE inhparent = w.oid AND NOT inhdetachpending OFFSET 0) i
    WHERE :whole_trees
) t(oid, parent, attached_by, added)
CROSS JOIN LATERAL (SELECT * FROM pg_class WHERE oid = t.oid OFFSET 0) c
WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't' AND (NOT t.added OR c.relispartition AND c.relkind <> 'p')
