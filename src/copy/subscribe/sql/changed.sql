-- $1: leaves. $2: the table that each is read from. Those that the snapshot no longer shows truly.
-- pg_class is read as of the snapshot, and the functions give today's answer.
SELECT leaf::int8 AS oid
FROM unnest($1::oid[], $2::oid[]) AS piece(leaf, read_from)
WHERE pg_relation_filenode(leaf) IS DISTINCT FROM (SELECT relfilenode FROM pg_class WHERE oid = leaf)
   OR read_from::regclass::text IS DISTINCT FROM (
        SELECT format('%I.%I', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relname)
        FROM pg_class WHERE oid = read_from)
   OR read_from <> leaf AND NOT EXISTS (SELECT FROM pg_partition_ancestors(leaf) WHERE relid = read_from)
