-- $1: partitioned tables. Those whose DEFAULT has no page, and was never vacuumed or truncated.
SELECT p.partrelid::int8 AS oid
FROM pg_partitioned_table p JOIN pg_class d ON d.oid = p.partdefid
WHERE p.partrelid = ANY ($1::oid[])
  AND CASE WHEN d.relkind = 'r' AND d.relfilenode = d.oid AND d.reltuples < 0 THEN pg_relation_size(d.oid) = 0 END
