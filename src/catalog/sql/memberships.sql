-- follow::Membership of each table that the publications in $1, a JSON array, take in directly.
WITH chosen AS (SELECT oid, puballtables FROM pg_publication WHERE pubname IN (SELECT json_array_elements_text($1::json))),
members(member, since) AS (
    SELECT prrelid, oid FROM pg_publication_rel WHERE prpubid IN (SELECT oid FROM chosen)
    UNION ALL SELECT c.oid, s.oid FROM pg_publication_namespace s JOIN pg_class c ON c.relnamespace = s.pnnspid
    WHERE s.pnpubid IN (SELECT oid FROM chosen) AND c.relkind IN ('r', 'p') AND NOT c.relispartition
    UNION ALL SELECT c.oid, p.oid FROM chosen p, pg_class c
    WHERE p.puballtables AND c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.oid::int8 >= 16384
)
SELECT json_build_object('schema', n.nspname, 'name', c.relname) AS name, c.oid::int8 AS oid, array_agg(since::int8) AS through
FROM members JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relpersistence = 'p'
GROUP BY c.oid, n.nspname, c.relname
