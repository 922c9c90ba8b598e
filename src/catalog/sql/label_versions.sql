-- Each of the tables $1 that has a column of a user's type, with a hash of the row of each enum label that it may hold,
-- and of the columns of each table or view whose rows it may hold.
WITH RECURSIVE used(table_oid, type_oid) AS (
    SELECT t, a.atttypid FROM unnest($1::oid[]) t CROSS JOIN LATERAL (
        SELECT atttypid FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND atttypid::int8 >= 16384 OFFSET 0) a
    UNION
    SELECT table_oid, part FROM used CROSS JOIN LATERAL (SELECT * FROM pg_type WHERE oid = type_oid OFFSET 0) t,
        unnest(ARRAY[t.typelem, t.typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)) part
    WHERE part::int8 >= 16384
)
SELECT json_build_array(table_oid::int8, array_agg(hashtext(version) ORDER BY version))
FROM used CROSS JOIN LATERAL (
    SELECT oid || ' ' || xmin::text FROM pg_enum WHERE enumtypid = type_oid
    UNION ALL
    SELECT ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum)::text || c.oid
    FROM pg_class c WHERE c.oid = (SELECT typrelid FROM pg_type WHERE oid = type_oid) AND relkind <> 'c'
) versions(version) GROUP BY table_oid
