-- $1: further tables. $3: a JSON array of publications. Every tree that any of them touches, whole.
WITH RECURSIVE chosen AS (
    SELECT oid, puballtables FROM pg_publication WHERE pubname IN (SELECT json_array_elements_text($3::json))
), links AS (
    SELECT i.inhrelid, i.inhparent FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
    WHERE c.relispartition AND c.relkind IN ('r', 'p', 'f')
), upwards(oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT prrelid FROM pg_publication_rel WHERE prpubid IN (SELECT oid FROM chosen)
    UNION
    SELECT oid FROM pg_class
    WHERE relkind IN ('r', 'p') AND relpersistence = 'p'
      AND (EXISTS (SELECT FROM chosen WHERE puballtables)
           OR relnamespace IN (SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid IN (SELECT oid FROM chosen)))
    UNION
    SELECT l.inhparent FROM upwards u JOIN links l ON l.inhrelid = u.oid
), wanted(oid) AS (
    SELECT oid FROM upwards
    UNION
    SELECT l.inhrelid FROM wanted w JOIN links l ON l.inhparent = w.oid
)
