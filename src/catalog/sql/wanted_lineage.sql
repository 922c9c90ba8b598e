-- $1: tables. They and their ancestors.
WITH RECURSIVE wanted(oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT (SELECT i.inhparent FROM pg_inherits i
            WHERE i.inhrelid = w.oid AND (SELECT relispartition FROM pg_class WHERE oid = w.oid))
    FROM wanted w WHERE w.oid IS NOT NULL
)
