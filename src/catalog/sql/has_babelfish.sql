-- A row if Babelfish's three tables about partitioning are there to be read.
SELECT n.oid::int8 AS oid
FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
WHERE n.nspname = 'sys'
  AND c.relname IN ('babelfish_partition_function', 'babelfish_partition_scheme', 'babelfish_partition_depend')
GROUP BY n.oid
HAVING count(*) = 3 AND bool_and(c.relkind = 'r' AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
