-- Each of the tables $1, with a hash of each of its columns. A type's labels and attributes show in its values too.
SELECT json_build_array(t::int8, ARRAY(
    SELECT hashtext(part) FROM pg_attribute a, unnest(
        concat_ws(' ', attnum, attname, atttypid, atttypmod, attgenerated) || CASE WHEN atttypid::int8 >= 16384 THEN ARRAY(
            SELECT unnest(ARRAY(SELECT oid || ' ' || enumlabel FROM pg_enum WHERE enumtypid = inner_type.oid ORDER BY oid)
                || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = inner_type.typrelid AND attnum > 0 ORDER BY attnum)::text)
            FROM pg_type own JOIN pg_type inner_type ON inner_type.oid IN (own.oid, own.typelem, own.typbasetype)
            WHERE own.oid = a.atttypid AND inner_type.typtype IN ('e', 'c')) END) part
    WHERE attrelid = t AND attnum > 0 AND NOT attisdropped ORDER BY 1))
FROM unnest($1::oid[]) t
