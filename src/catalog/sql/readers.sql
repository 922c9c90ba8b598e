-- plan::Grant for each role that can read every leaf directly under table $1. The grants of a single leaf may be meant for
-- that leaf alone, and so count only if the parent has them too. Under row security, a leaf has policies of its own.
WITH first AS MATERIALIZED (
    SELECT c.* FROM pg_inherits i CROSS JOIN LATERAL (SELECT relacl, relowner, relkind FROM pg_class WHERE oid = i.inhrelid OFFSET 0) c
    WHERE i.inhparent = $1::oid AND c.relkind = 'r' LIMIT 1
)
SELECT 'SELECT' AS privilege, pg_get_userbyid(nullif(g.grantee, 0)) AS grantee, false AS grantable
FROM (SELECT DISTINCT grantee FROM first, aclexplode(relacl) WHERE privilege_type = 'SELECT' AND grantee <> relowner) g
WHERE (
    SELECT bool_and(NOT c.relrowsecurity AND (reads OR c.oid = $1::oid)) AND count(*) FILTER (WHERE reads) > 1
    FROM pg_class c, LATERAL (
        SELECT EXISTS (SELECT FROM aclexplode(c.relacl) WHERE grantee = g.grantee AND privilege_type = 'SELECT')) r(reads)
    WHERE c.oid = ANY (ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = $1::oid) || $1::oid) AND (c.relkind = 'r' OR c.oid = $1::oid))
