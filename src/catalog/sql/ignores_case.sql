-- A row if table $1 has no key, and a column in which different texts can be equal.
SELECT 1 FROM pg_attribute a
WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
  AND (EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic)
       OR EXISTS (SELECT FROM pg_type WHERE oid = atttypid AND typname = 'citext'))
  AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid AND (indisprimary OR indisreplident))
LIMIT 1
