-- diff::ColumnRule. $1: tables. $2: a column.
SELECT t::int8 AS "table",
    a.attnotnull AS not_null,
    a.atthasdef OR a.attidentity <> '' OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = a.atttypid) AS has_default
FROM unnest($1::oid[]) t
CROSS JOIN LATERAL (SELECT * FROM pg_attribute WHERE attrelid = t AND attname = $2::name OFFSET 0) a
