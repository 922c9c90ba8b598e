-- A row if the server has Babelfish's tables about partitioning. Any role with CREATE could make tables of these names,
-- whose indexes would run its functions as us. So they and their schema must belong to a superuser:
-- a role with the rights of role 10, the bootstrap superuser. That test works also where pg_roles is revoked.
SELECT json_build_array(
    bool_and(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')),
    bool_or(EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'input_parameter_collation')))
FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
WHERE n.nspname = 'sys' AND c.relkind = 'r'
  AND c.relname IN ('babelfish_partition_function', 'babelfish_partition_scheme', 'babelfish_partition_depend',
      'babelfish_sysdatabases', 'babelfish_namespace_ext')
  AND pg_has_role(n.nspowner, 10::oid, 'USAGE') AND pg_has_role(c.relowner, 10::oid, 'USAGE')
HAVING count(*) = 5
