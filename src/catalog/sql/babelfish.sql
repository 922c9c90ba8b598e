-- model::Babelfish. concat() prints a value by its type's output function. A cast to text could be a user's function.
WITH databases AS (SELECT concat(dbid) COLLATE "C" AS id, concat(name) AS database FROM ONLY sys.babelfish_sysdatabases),
schemas AS (
    SELECT id, database, concat(orig_name) AS name, concat(nspname) COLLATE "C" AS physical
    FROM ONLY sys.babelfish_namespace_ext JOIN databases ON id = concat(dbid) COLLATE "C"
)
SELECT ARRAY(SELECT json_build_object('database', database, 'name', name, 'physical', physical) FROM schemas ORDER BY physical) AS schemas,
    ARRAY(
        SELECT json_build_object(
            'database', database,
            'name', concat(partition_function_name),
            'parameter_type', concat(input_parameter_type),
            'collation', nullif(concat(:collation), ''),
            'range_right', lower(concat(partition_option)) NOT IN ('f', 'false', '0', 'left', 'l'),
            'values', coalesce(nullif(concat(range_values), '')::text[], '{}'),
            -- An element's bytes begin after the array's header and its own length.
            'raw_values', ARRAY(SELECT substr(array_send(ARRAY[value]), 25) FROM unnest(range_values) value))
        FROM ONLY sys.babelfish_partition_function JOIN databases ON id = concat(dbid) COLLATE "C"
        ORDER BY database, concat(partition_function_name)) AS functions,
    ARRAY(
        SELECT json_build_object('database', database, 'name', concat(partition_scheme_name), 'function', concat(partition_function_name))
        FROM ONLY sys.babelfish_partition_scheme JOIN databases ON id = concat(dbid) COLLATE "C"
        ORDER BY database, concat(partition_scheme_name)) AS schemes,
    ARRAY(
        SELECT json_build_object(
            'database', d.database,
            'scheme', concat(partition_scheme_name),
            'table', json_build_object('schema', concat(schema_name), 'name', concat(table_name)),
            'oid', (
                SELECT min(c.oid::int8)
                FROM schemas s JOIN pg_namespace n ON n.nspname = s.physical::name JOIN pg_class c ON c.relnamespace = n.oid
                WHERE s.id = d.id AND lower(s.name COLLATE "default") = lower(concat(schema_name) COLLATE "default")
                  AND c.relname IN (concat(table_name)::name COLLATE "C", lower(concat(table_name))::name COLLATE "C")))
        FROM ONLY sys.babelfish_partition_depend JOIN databases d ON d.id = concat(dbid) COLLATE "C"
        ORDER BY d.database, concat(schema_name), concat(table_name)) AS uses
