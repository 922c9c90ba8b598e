-- model::SequenceDefinition of the sequences $2, of those that the tables $1 own or name in a default, and of those that
-- no table uses in the schemas $3, a JSON array. If $3 is NULL, that is any schema. If $1 is NULL, only $2 are read.
-- The default of a column's domain counts too.
SELECT c.oid::int8 AS oid, json_build_object('schema', n.nspname, 'name', c.relname) AS name, pg_get_userbyid(c.relowner) AS owner,
       json_build_object('integer', format_type(s.seqtypid, NULL), 'increment', s.seqincrement, 'min', s.seqmin, 'max', s.seqmax,
                         'start', s.seqstart, 'cache', s.seqcache, 'cycle', s.seqcycle) AS options,
       (SELECT json_build_array(attrelid::int8, attname) FROM pg_attribute WHERE attrelid = o.refobjid AND attnum = o.refobjsubid) AS owned_by,
       coalesce(o.deptype = 'i', false) AS is_identity,
       u.tables::int8[] AS tables
FROM (
    SELECT * FROM pg_sequence WHERE $1 IS NOT NULL
    UNION ALL SELECT * FROM pg_sequence WHERE $1 IS NULL AND seqrelid = ANY ($2::oid[])
) s
CROSS JOIN LATERAL (SELECT * FROM pg_class WHERE oid = s.seqrelid OFFSET 0) c
CROSS JOIN LATERAL (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace OFFSET 0) n
LEFT JOIN LATERAL (
    SELECT * FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype IN ('a', 'i', 'e') ORDER BY deptype = 'e' DESC LIMIT 1
) o ON true
CROSS JOIN LATERAL (SELECT ARRAY(
    SELECT o.refobjid WHERE o.deptype <> 'e'
    UNION
    SELECT (SELECT adrelid FROM pg_attrdef WHERE oid = objid) FROM pg_depend
    WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND classid = 'pg_attrdef'::regclass
    ORDER BY 1) OFFSET 0) u(tables)
WHERE c.relpersistence <> 't' AND (
    c.oid IN (SELECT unnest($2::oid[])) OR o.deptype IS DISTINCT FROM 'e' AND n.nspname <> 'partrep_publisher' AND CASE
        WHEN u.tables = '{}' THEN $3 IS NULL OR n.nspname IN (SELECT json_array_elements_text($3::json)) OR EXISTS (
            SELECT FROM pg_depend domain JOIN pg_depend used ON (used.refclassid, used.refobjid) = (domain.classid, domain.objid)
            WHERE domain.refclassid = 'pg_class'::regclass AND domain.refobjid = c.oid AND domain.classid = 'pg_type'::regclass
              AND used.classid = 'pg_class'::regclass AND used.objid = ANY ($1::oid[]))
        ELSE (SELECT bool_or(used IN (SELECT unnest($1::oid[]))) FROM unnest(u.tables) used) END)
