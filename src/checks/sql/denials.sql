-- diff::Denial. $1: tables that apply writes to. $2: for each, the table that its changes are sent for.
-- $3: the subscription's owner. $4: whether apply acts as that role, and not as the owner of $2.
SELECT * FROM (
    SELECT w.tab::int8 AS "table",
        w.target::int8 AS target,
        pg_get_userbyid($3::oid) AS subscription_owner,
        r.rolname AS role,
        CASE WHEN r.oid = $3::oid THEN true ELSE pg_has_role($3::oid, r.oid, 'SET') END AS may_become,
        has_schema_privilege($3::oid, c.relnamespace, 'USAGE') AS may_use_schema,
        ARRAY(SELECT p FROM unnest('{SELECT, INSERT, UPDATE, DELETE, TRUNCATE}'::text[]) p
              WHERE NOT has_table_privilege(r.oid, w.tab, p) AND (c.relkind <> 'p' OR p IN ('INSERT', 'TRUNCATE'))) AS lacking,
        c.relrowsecurity AND NOT (r.rolsuper OR r.rolbypassrls)
            AND (c.relforcerowsecurity OR NOT pg_has_role(r.oid, c.relowner, 'USAGE')) AS row_security
    FROM unnest($1::oid[], $2::oid[]) w(tab, target)
    CROSS JOIN LATERAL (SELECT * FROM pg_class WHERE oid = w.tab OFFSET 0) c
    CROSS JOIN LATERAL (
        SELECT * FROM pg_roles
        WHERE oid = CASE WHEN $4::bool THEN $3::oid ELSE (SELECT relowner FROM pg_class WHERE oid = w.target) END OFFSET 0) r
    OFFSET 0
) rights
WHERE NOT may_become OR NOT may_use_schema OR lacking <> '{}' OR row_security
