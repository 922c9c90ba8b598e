-- model::UserType of the types $2, of those of the columns of tables $1, and of all that these are made of.
WITH RECURSIVE used(oid) AS (
    SELECT unnest($2::oid[])
    UNION
    SELECT a.atttypid FROM unnest($1::oid[]) t CROSS JOIN LATERAL (
        SELECT atttypid FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND atttypid::int8 >= 16384 OFFSET 0) a
    UNION
    SELECT part FROM used u CROSS JOIN LATERAL (SELECT * FROM pg_type WHERE oid = u.oid OFFSET 0) t, unnest(ARRAY[t.typelem, t.typbasetype] || ARRAY(
        SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)) part
    WHERE part::int8 >= 16384
)
SELECT t.oid::int8 AS oid, t.typarray::int8 AS "array", pg_get_userbyid(t.typowner) AS owner,
       json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = t.typnamespace), 'name', t.typname) AS name,
       CASE
    WHEN extension IS NULL AND t.typtype = 'e' THEN json_build_object('enum', ARRAY(
        SELECT json_build_array(oid::int8, enumlabel) FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))
    WHEN extension IS NULL AND t.typtype = 'd' THEN json_build_object('domain', json_build_object(
        'base', (
            SELECT json_build_object(
                :column_fields,
                'default', 'none', 'default_text', pg_get_expr(t.typdefaultbin, 0))
            FROM (SELECT 0, 'value', t.typbasetype, t.typtypmod, t.typcollation, t.typnotnull, '')
                a(attnum, attname, atttypid, atttypmod, attcollation, attnotnull, attgenerated)),
        'checks', ARRAY(
            SELECT json_build_object('oid', oid::int8, 'name', conname, 'inherited', false, 'valid', convalidated, 'columns', '{}'::text[],
                'kind', json_build_object('check', json_build_object('expression', pg_get_expr(conbin, 0), 'no_inherit', false)))
            FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' ORDER BY oid)))
    WHEN extension IS NULL AND (SELECT relkind FROM pg_class WHERE oid = t.typrelid) = 'c' THEN json_build_object('composite', ARRAY(
        SELECT json_build_object(
            :column_fields,
            'default', 'none')
        FROM pg_attribute a WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum))
    ELSE json_build_object('other', json_build_object('extension', extension)) END AS kind
FROM used u CROSS JOIN LATERAL (SELECT * FROM pg_type WHERE oid = u.oid OFFSET 0) t
LEFT JOIN LATERAL (
    SELECT (SELECT extname FROM pg_extension WHERE oid = refobjid) FROM pg_depend
    WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e' OFFSET 0) e(extension) ON true
WHERE t.typarray <> 0 OR t.typelem = 0
