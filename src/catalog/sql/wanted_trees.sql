-- $1: further tables. $4: a JSON array of publications. Every tree that any of them touches, without its attached leaves.
WITH RECURSIVE chosen AS (
    SELECT oid, puballtables FROM pg_publication WHERE pubname IN (SELECT json_array_elements_text($4::json))
), upwards(oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT prrelid FROM pg_publication_rel WHERE prpubid IN (SELECT oid FROM chosen)
    UNION
    SELECT oid FROM pg_class
    WHERE EXISTS (SELECT FROM chosen WHERE puballtables) AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
      -- Babelfish has catalogs among the users' tables.
      AND pg_relation_is_publishable(oid) IS NOT FALSE
    UNION
    SELECT c.oid FROM pg_class c, pg_publication_namespace s
    WHERE s.pnpubid IN (SELECT oid FROM chosen) AND c.relnamespace = s.pnnspid AND c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
    UNION
    SELECT i.inhparent
    FROM upwards u CROSS JOIN LATERAL (SELECT inhparent FROM pg_inherits WHERE inhrelid = u.oid OFFSET 0) i
    WHERE i.inhparent IN (SELECT partrelid FROM pg_partitioned_table)
), wanted(oid) AS (
    SELECT oid FROM upwards u WHERE NOT (SELECT relispartition FROM pg_class WHERE oid = u.oid)
    UNION
    SELECT i.inhrelid
    FROM wanted w CROSS JOIN LATERAL (SELECT * FROM pg_inherits WHERE inhparent = w.oid OFFSET 0) i
    WHERE i.inhdetachpending OR i.inhrelid IN (SELECT partrelid FROM pg_partitioned_table)
)
