-- $1: leaves. $2: a slot, or NULL. $3: a JSON array of publications.
-- Those that are empty, or were born ahead of the slot and since the publications last changed.
--
-- A table made by PARTITION OF never changed the catalog rows of its columns, which ATTACH does. So
-- they still bear the command that wrote those of its system columns.
WITH chosen AS (SELECT oid, xmin FROM pg_publication WHERE pubname IN (SELECT json_array_elements_text($3::json))),
changes(age) AS (
    SELECT age(xmin) FROM chosen
    UNION ALL SELECT age(xmin) FROM pg_publication_rel WHERE prpubid IN (SELECT oid FROM chosen)
    UNION ALL SELECT age(xmin) FROM pg_publication_namespace WHERE pnpubid IN (SELECT oid FROM chosen)
), horizon AS MATERIALIZED (
    SELECT least(age(catalog_xmin), (SELECT min(age) - 1 FROM changes WHERE age >= 0)) AS age
    FROM pg_replication_slots WHERE slot_name = $2 AND catalog_xmin IS NOT NULL
)
SELECT c.oid::int8 AS oid
FROM pg_class c
WHERE c.oid = ANY ($1::oid[]) AND c.relkind = 'r' AND CASE
    WHEN (
        SELECT bool_and(CASE WHEN link.relid = c.oid THEN link.born_there AND link.is_recent ELSE link.born_there OR NOT link.is_recent END)
        FROM (
            SELECT up.relid,
                age(i.xmin) BETWEEN 0 AND h.age AS is_recent,
                EXISTS (SELECT FROM pg_attribute own JOIN pg_attribute system ON system.attrelid = own.attrelid AND system.attnum = -1
                        WHERE own.attrelid = up.relid AND own.attnum > 0 AND NOT own.attislocal
                          AND own.xmin = system.xmin AND own.cmin = system.cmin) AS born_there
            FROM horizon h, pg_partition_ancestors(c.oid) up JOIN pg_inherits i ON i.inhrelid = up.relid
        ) link
    ) THEN true
    WHEN c.relpages > 0 THEN false
    ELSE pg_relation_size(c.oid) = 0
END
