-- Table $1 and all its partitions, read without a lock.
WITH RECURSIVE below(oid) AS (
    SELECT $1::oid
    UNION ALL
    SELECT i.inhrelid
    FROM below b CROSS JOIN LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = b.oid AND NOT inhdetachpending OFFSET 0) i
    WHERE (SELECT relkind FROM pg_class WHERE oid = b.oid) = 'p'
)
SELECT oid::int8 AS oid FROM below
