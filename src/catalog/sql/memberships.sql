-- follow::Membership of each table that the publications in $1, a JSON array, take in directly.
WITH chosen AS (SELECT oid, xmin, puballtables FROM pg_publication WHERE pubname IN (SELECT json_array_elements_text($1::json))),
members(member, since, terms) AS (
    SELECT r.prrelid, r.oid, p.xmin::text FROM pg_publication_rel r JOIN chosen p ON p.oid = r.prpubid
    UNION ALL
    -- A table that leaves its schema and comes back has a new version of this dependency.
    SELECT c.oid, s.oid, p.xmin || ' ' || (
        SELECT min(xmin::text) FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = 'pg_namespace'::regclass)
    FROM pg_publication_namespace s JOIN chosen p ON p.oid = s.pnpubid JOIN pg_class c ON c.relnamespace = s.pnnspid
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
    UNION ALL SELECT c.oid, p.oid, p.xmin::text FROM chosen p, pg_class c
    WHERE p.puballtables AND c.relkind IN ('r', 'p') AND NOT c.relispartition AND pg_relation_is_publishable(c.oid) IS NOT FALSE
)
SELECT json_build_object('schema', n.nspname, 'name', c.relname) AS name, c.oid::int8 AS oid, array_agg(since::int8) AS through,
    sum(hashtext(concat(since, ' ', terms))) AS terms, CASE WHEN c.relispartition THEN 0 ELSE c.relfilenode::int8 END AS file
FROM members JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relpersistence = 'p'
GROUP BY c.oid, n.nspname, c.relname, c.relispartition, c.relfilenode
