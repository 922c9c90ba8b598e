-- model::Babelfish. concat() prints a value by its type's output function. A cast to text could be a user's function.
SELECT ARRAY(
        SELECT json_build_object(
            'name', concat(partition_function_name),
            'parameter_type', concat(input_parameter_type),
            'range_right', lower(concat(partition_option)) NOT IN ('f', 'false', '0', 'left', 'l'),
            'values', coalesce(nullif(concat(range_values), '')::text[], '{}'))
        FROM ONLY sys.babelfish_partition_function ORDER BY concat(partition_function_name)) AS functions,
    ARRAY(
        SELECT json_build_object('name', concat(partition_scheme_name), 'function', concat(partition_function_name))
        FROM ONLY sys.babelfish_partition_scheme ORDER BY concat(partition_scheme_name)) AS schemes,
    ARRAY(
        SELECT json_build_object(
            'scheme', concat(partition_scheme_name),
            'table', json_build_object('schema', concat(schema_name), 'name', concat(table_name)))
        FROM ONLY sys.babelfish_partition_depend ORDER BY concat(schema_name), concat(table_name)) AS uses
