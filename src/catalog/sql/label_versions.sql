-- Each of the tables $1 that has a column of a user's type, with a hash of the row of each enum label that it may hold.
WITH RECURSIVE used(table_oid, type_oid) AS (
    SELECT t, a.atttypid FROM unnest($1::oid[]) t CROSS JOIN LATERAL (
        SELECT atttypid FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND atttypid::int8 >= 16384 OFFSET 0) a
    UNION
    SELECT table_oid, part FROM used CROSS JOIN LATERAL (SELECT * FROM pg_type WHERE oid = type_oid OFFSET 0) t,
        unnest(ARRAY[t.typelem, t.typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)) part
    WHERE part::int8 >= 16384
)
SELECT json_build_array(table_oid::int8, array_agg(hashtext(e.oid || ' ' || e.xmin::text) ORDER BY e.oid))
FROM used JOIN pg_enum e ON e.enumtypid = type_oid GROUP BY table_oid
