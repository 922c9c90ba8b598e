-- The deterministic collations of this database, each with its locale as in model::Collation. The default comes first.
SELECT json_build_array(json_build_object('schema', 'pg_catalog', 'name', collname), CASE collprovider
    WHEN 'd' THEN (
        SELECT concat(datlocprovider, ':', coalesce(j ->> 'datlocale', j ->> 'daticulocale', datcollate), j ->> 'daticurules')
        FROM pg_database d, to_json(d) j WHERE datname = current_database())
    ELSE concat(collprovider, ':', coalesce(j ->> 'colllocale', j ->> 'colliculocale', collcollate), j ->> 'collicurules') END)
FROM pg_collation l, to_json(l) j
WHERE collnamespace = 'pg_catalog'::regnamespace AND collisdeterministic AND collencoding IN (-1, pg_char_to_encoding(getdatabaseencoding()))
ORDER BY oid
