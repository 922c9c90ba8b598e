-- model::Sequence. $1: tables. The readable sequences that their columns own or take defaults from.
SELECT used.tab::int8 AS "table",
    (SELECT attname FROM pg_attribute WHERE attrelid = used.tab AND attnum = used.col) AS "column",
    json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), 'name', c.relname) AS name,
    s.seqincrement AS increment,
    pg_sequence_last_value(c.oid) AS last_value
FROM (
    SELECT t AS tab, d.refobjsubid AS col, d.objid AS seq
    FROM unnest($1::oid[]) t CROSS JOIN LATERAL (
        SELECT refobjsubid, objid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = t AND classid = 'pg_class'::regclass AND deptype = 'i'
          AND refobjsubid > 0 OFFSET 0) d
    UNION
    SELECT t, d.adnum, d.refobjid
    FROM unnest($1::oid[]) t CROSS JOIN LATERAL (
        SELECT a.adnum, p.refobjid FROM pg_attrdef a JOIN pg_depend p ON p.classid = 'pg_attrdef'::regclass AND p.objid = a.oid
        WHERE a.adrelid = t AND p.refclassid = 'pg_class'::regclass AND p.refobjid <> t OFFSET 0) d
) used
JOIN pg_sequence s ON s.seqrelid = used.seq
JOIN pg_class c ON c.oid = s.seqrelid
WHERE CASE WHEN c.relkind = 'S' AND c.relpersistence = 'p' THEN has_sequence_privilege(c.oid, 'SELECT, USAGE') END
ORDER BY used.tab, used.col, c.oid
