-- $1: tables. They and all their partitions. $2: whether one whose detach is pending counts.
WITH RECURSIVE below(oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT i.inhrelid
    FROM below b CROSS JOIN LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = b.oid AND ($2::bool OR NOT inhdetachpending) OFFSET 0) i
    WHERE (SELECT relkind FROM pg_class WHERE oid = b.oid) = 'p'
)
SELECT oid::int8 AS oid FROM below
