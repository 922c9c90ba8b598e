-- model::Name. The highest of table $1 and its ancestors that has the check constraint $2, or whose column $3 is NOT NULL.
SELECT n.nspname AS schema, c.relname AS name
FROM pg_partition_ancestors($1::oid) WITH ORDINALITY up(relid, level)
JOIN pg_class c ON c.oid = up.relid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND conname = $2 AND contype = 'c')
   OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = $3 AND attnotnull)
ORDER BY up.level DESC LIMIT 1
