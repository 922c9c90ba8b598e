-- model::Definition of each of the tables $1. Printing an expression takes a lock on its table for a moment. With $2, the
-- expressions of a table that another session has to itself, or waits for, are left empty.
WITH busy AS MATERIALIZED (
    SELECT relation FROM pg_lock_status() WHERE $2::bool AND mode = 'AccessExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
)
SELECT c.oid::int8 AS "table", c.relnatts AS column_count, c.is_locked,
       (SELECT (SELECT extname FROM pg_extension WHERE oid = refobjid) FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e') AS extension,
       (SELECT coalesce(json_object_agg(attname, coalesce((
                   SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = attnum), '')), '{}')
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attgenerated <> '' AND NOT c.is_locked) AS generations,
       ARRAY(
    SELECT json_build_object('oid', oid::int8, 'name', name, 'inherited', inherited, 'valid', valid, 'kind', kind, 'columns', ARRAY(
        SELECT attname FROM unnest(numbers) WITH ORDINALITY n, pg_attribute WHERE attrelid = c.oid AND attnum = n.n ORDER BY ordinality))
    FROM (
        SELECT x.indexrelid, i.relname, i.relispartition, x.indisvalid, (x.indkey::int2[])[0:x.indnkeyatts - 1],
               json_build_object('index', json_build_object(
            'method', (SELECT amname FROM pg_am WHERE oid = i.relam),
            'unique', x.indisunique,
            'nulls_not_distinct', coalesce((to_json(x) ->> 'indnullsnotdistinct')::bool, false),
            'parts', ARRAY(
                SELECT json_build_object(
                    'column', a.attname,
                    'expression', CASE WHEN a.attname IS NULL AND NOT c.is_locked THEN pg_get_indexdef(x.indexrelid, n + 1, false) END,
                    'collation', (
                        SELECT json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = collnamespace), 'name', collname)
                        FROM pg_collation WHERE oid = x.indcollation[n] AND CASE WHEN a.attname IS NULL THEN collname <> 'default' ELSE oid <> a.attcollation END),
                    'operator_class', (
                        SELECT json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = opcnamespace), 'name', opcname)
                        FROM pg_opclass WHERE oid = x.indclass[n] AND (NOT opcdefault OR o.options <> '{}')),
                    'class_options', ARRAY(SELECT json_build_array(option_name, option_value) FROM pg_options_to_table(o.options)),
                    'descending', x.indoption[n] & 1 <> 0,
                    'nulls_first', x.indoption[n] & 2 <> 0,
                    'operator', (
                        SELECT json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = oprnamespace), 'name', oprname)
                        FROM pg_operator WHERE oid = k.conexclop[n + 1] AND k.contype = 'x'))
                FROM generate_series(0, x.indnkeyatts - 1) n
                LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = x.indkey[n]
                CROSS JOIN LATERAL (SELECT ARRAY(
                    SELECT o FROM pg_attribute, unnest(attoptions) o WHERE attrelid = x.indexrelid AND attnum = n + 1 AND o !~ '^pg_')) o(options)
                ORDER BY n),
            'include', ARRAY(
                SELECT attname FROM generate_series(x.indnkeyatts, x.indnatts - 1) n, pg_attribute
                WHERE attrelid = c.oid AND attnum = x.indkey[n] ORDER BY n),
            'predicate', CASE WHEN NOT c.is_locked THEN pg_get_expr(x.indpred, c.oid) END,
            'options', ARRAY(SELECT json_build_array(option_name, option_value) FROM pg_options_to_table(i.reloptions)),
            'constraint', k.contype,
            'timing', CASE WHEN k.condeferred THEN 'deferred' WHEN k.condeferrable THEN 'deferrable' ELSE 'immediate' END,
            'temporal', x.indisexclusion AND x.indisunique))
        FROM pg_index x
        CROSS JOIN LATERAL (SELECT * FROM pg_class WHERE oid = x.indexrelid OFFSET 0) i
        LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.conindid = x.indexrelid AND k.contype IN ('p', 'u', 'x')
        WHERE x.indrelid = c.oid
      UNION ALL
        SELECT k.oid, k.conname, NOT k.conislocal OR k.conparentid <> 0, k.convalidated, k.conkey, CASE k.contype
            WHEN 'c' THEN json_build_object('check', json_build_object(
                'expression', coalesce(CASE WHEN NOT c.is_locked THEN pg_get_expr(k.conbin, c.oid) END, ''), 'no_inherit', k.connoinherit))
            ELSE json_build_object('foreign_key', json_build_object(
                'table', k.confrelid::int8,
                'name', (SELECT json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), 'name', relname)
                         FROM pg_class WHERE oid = k.confrelid),
                'columns', ARRAY(
                    SELECT attname FROM unnest(k.confkey) WITH ORDINALITY n, pg_attribute
                    WHERE attrelid = k.confrelid AND attnum = n.n ORDER BY ordinality),
                'match_full', k.confmatchtype = 'f',
                'on_update', k.confupdtype,
                'on_delete', k.confdeltype,
                'set_columns', ARRAY(
                    SELECT attname FROM pg_attribute
                    WHERE attrelid = c.oid AND later -> 'confdelsetcols' @> jsonb_build_array(attnum) ORDER BY attnum),
                'timing', CASE WHEN k.condeferred THEN 'deferred' WHEN k.condeferrable THEN 'deferrable' ELSE 'immediate' END,
                'temporal', coalesce((later ->> 'conperiod')::bool, false))) END
        FROM pg_constraint k, to_jsonb(k) later
        WHERE k.conrelid = c.oid AND k.contype IN ('c', 'f') AND coalesce((later ->> 'conenforced')::bool, true)
          -- A foreign key to a partitioned table has a row for each partition too.
          AND (k.conparentid = 0 OR (SELECT conrelid FROM pg_constraint WHERE oid = k.conparentid) <> c.oid)
      UNION ALL
        SELECT p.oid, p.relname, false, true, NULL, json_build_object('inherits', json_build_object(
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = p.relnamespace), 'name', p.relname))
        FROM pg_inherits h JOIN pg_class p ON p.oid = h.inhparent WHERE h.inhrelid = c.oid AND NOT c.relispartition
    ) objects(oid, name, inherited, valid, numbers, kind)
    ORDER BY oid) AS objects
FROM unnest($1::oid[]) t CROSS JOIN LATERAL (
    SELECT oid, relnatts, relispartition, CASE WHEN oid NOT IN (TABLE busy) THEN false ELSE relchecks > 0
        OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = t AND attgenerated <> '')
        OR EXISTS (SELECT FROM pg_index WHERE indrelid = t AND coalesce(indexprs, indpred) IS NOT NULL) END AS is_locked
    FROM pg_class WHERE oid = t OFFSET 0) c
