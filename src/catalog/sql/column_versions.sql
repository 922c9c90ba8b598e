-- Each of the tables $1, with a hash of each of its columns.
SELECT json_build_array(t::int8, ARRAY(
    SELECT hashtext(concat_ws(' ', attname, atttypid, atttypmod, attgenerated)) FROM pg_attribute
    WHERE attrelid = t AND attnum > 0 ORDER BY attnum))
FROM unnest($1::oid[]) t
