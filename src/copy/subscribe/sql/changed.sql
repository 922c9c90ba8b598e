-- $1: leaves. $2: the table that each is read from. $3: a JSON array of the constraint that each is read by.
-- Returns the leaves that were rewritten, renamed or moved since the snapshot, or whose constraint or column names are
-- now others.
-- pg_class is read as of the snapshot, and the functions give today's answer.
SELECT leaf::int8 AS oid
FROM unnest($1::oid[], $2::oid[], ARRAY(SELECT json_array_elements_text($3::json))) AS copied(leaf, read_from, read_by)
WHERE pg_relation_filenode(leaf) IS DISTINCT FROM (SELECT relfilenode FROM pg_class WHERE oid = leaf)
   OR read_from::regclass::text IS DISTINCT FROM (
        SELECT format('%I.%I', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relname)
        FROM pg_class WHERE oid = read_from)
   OR CASE WHEN pg_relation_filenode(leaf) IS NOT NULL THEN EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = read_from AND attnum > 0 AND NOT attisdropped
          AND attname::text IS DISTINCT FROM (pg_identify_object_as_address('pg_class'::regclass, read_from, attnum)).object_names[3]) END
   OR CASE WHEN read_from <> leaf THEN
        NOT EXISTS (SELECT FROM pg_partition_ancestors(leaf) WHERE relid = read_from)
        OR read_by <> coalesce(pg_get_partition_constraintdef(leaf), 'true') END
