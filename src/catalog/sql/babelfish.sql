-- model::Babelfish
SELECT ARRAY(
        SELECT json_build_object(
            'name', partition_function_name::text,
            'parameter_type', input_parameter_type::text,
            'range_right', coalesce(lower(partition_option::text) NOT IN ('false', '0', 'left', 'l'), true),
            'values', coalesce(range_values::text::text[], '{}'))
        FROM sys.babelfish_partition_function ORDER BY partition_function_name::text) AS functions,
    ARRAY(
        SELECT json_build_object('name', partition_scheme_name::text, 'function', partition_function_name::text)
        FROM sys.babelfish_partition_scheme ORDER BY partition_scheme_name::text) AS schemes,
    ARRAY(
        SELECT json_build_object(
            'scheme', partition_scheme_name::text,
            'table', json_build_object('schema', schema_name::text, 'name', table_name::text))
        FROM sys.babelfish_partition_depend ORDER BY schema_name::text, table_name::text) AS uses
