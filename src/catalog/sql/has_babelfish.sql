-- A row if Babelfish's three tables about partitioning are there to be read. Any role with CREATE could make tables of
-- these names, whose indexes would run its functions as us. So they and their schema must belong to a superuser:
-- a role with the rights of role 10, the bootstrap superuser. That test works also where pg_roles is revoked.
SELECT n.oid::int8 AS oid
FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
WHERE n.nspname = 'sys'
  AND c.relname IN ('babelfish_partition_function', 'babelfish_partition_scheme', 'babelfish_partition_depend')
  AND pg_has_role(n.nspowner, 10::oid, 'USAGE') AND pg_has_role(c.relowner, 10::oid, 'USAGE')
GROUP BY n.oid
HAVING count(*) = 3 AND bool_and(c.relkind = 'r' AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
