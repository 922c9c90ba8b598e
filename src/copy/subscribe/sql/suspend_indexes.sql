-- $1: a plain table. Stops inserts into its indexes, as during CREATE INDEX CONCURRENTLY. REINDEX ends that.
-- Not if a trigger will fire, since it might search the table.
UPDATE pg_index SET indisready = false
WHERE indrelid = $1::oid AND indisvalid AND indisready
  AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1::oid AND tgenabled IN ('A', 'R') AND tgtype & 4 <> 0)
