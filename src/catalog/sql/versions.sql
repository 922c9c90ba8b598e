-- Table::version of each root and plain table, and of each partition that has an index or a constraint of its own.
SELECT json_object_agg(oid, version) FROM (
    SELECT oid, sum(hashtext(version)) FROM (
        SELECT c.oid, 'a' || a.attnum || ' ' || a.xmin
        FROM pg_class c CROSS JOIN LATERAL (SELECT attnum, xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 OFFSET 0) a
        WHERE c.oid::int8 >= 16384 AND c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence <> 't'
      UNION ALL
        SELECT x.indrelid, concat_ws(' ', i.oid, i.relname, x.indisvalid::text, x.indisprimary::text)
        FROM pg_class i CROSS JOIN LATERAL (SELECT * FROM pg_index WHERE indexrelid = i.oid OFFSET 0) x
        WHERE i.oid::int8 >= 16384 AND i.relkind IN ('i', 'I') AND NOT i.relispartition AND i.relnamespace <> 'pg_toast'::regnamespace
      UNION ALL
        SELECT conrelid, oid || ' ' || xmin FROM pg_constraint
        WHERE conrelid::int8 >= 16384 AND contype IN ('c', 'f', 'u') AND conislocal AND conparentid = 0
      UNION ALL
        SELECT adrelid, 'd' || oid FROM pg_attrdef WHERE NOT (SELECT relispartition FROM pg_class WHERE oid = adrelid)
      UNION ALL
        SELECT inhrelid, 'i' || inhparent FROM pg_inherits
        WHERE inhparent IN (SELECT oid FROM pg_class WHERE relhassubclass AND relkind = 'r')
    ) parts(oid, version)
    GROUP BY oid
) tables(oid, version)
