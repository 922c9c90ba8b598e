-- apply::Trees
WITH RECURSIVE callers(class, object) AS (
    -- A user's function that is not immutable, and all that calls it: through operators and domains, up to tables.
    SELECT tableoid, oid FROM pg_proc WHERE oid >= 16384::oid AND provolatile <> 'i'
    UNION
    -- Some of PostgreSQL's own functions run a query, and no dependency on them is recorded.
    SELECT tableoid, oid
    FROM (SELECT tableoid, oid, adbin FROM pg_attrdef UNION ALL SELECT tableoid, oid, conbin FROM pg_constraint
          UNION ALL SELECT tableoid, oid, typdefaultbin FROM pg_type) expressions
    WHERE adbin::text ~ (SELECT ':funcid (' || string_agg(oid::text, '|') || ') ' FROM pg_proc
                         WHERE oid < 16384::oid AND proname ~ '_to_xml|^ts_rewrite$')
    UNION
    SELECT next.* FROM callers CROSS JOIN LATERAL (
        SELECT classid, objid FROM pg_depend WHERE refclassid = class AND refobjid = object AND class <> 'pg_class'::regclass
          AND classid = ANY ('{pg_operator, pg_type, pg_attrdef, pg_constraint, pg_class}'::regclass[]::oid[])
        UNION ALL SELECT 'pg_class'::regclass, adrelid FROM pg_attrdef WHERE tableoid = class AND oid = object
        UNION ALL SELECT 'pg_class'::regclass, conrelid FROM pg_constraint WHERE tableoid = class AND oid = object AND conrelid <> 0
        UNION ALL SELECT 'pg_type'::regclass, contypid FROM pg_constraint WHERE tableoid = class AND oid = object AND contypid <> 0
        UNION ALL SELECT 'pg_type'::regclass, reltype FROM pg_class WHERE tableoid = class AND oid = object
    ) next
), causes(relation, cause) AS (
    SELECT tgrelid, 'trigger' FROM pg_trigger WHERE tgenabled IN ('R', 'A') AND (tgtype & 1) = 1
    UNION ALL SELECT object, 'function' FROM callers WHERE class = 'pg_class'::regclass
), published(relation) AS (
    SELECT prrelid FROM pg_publication_rel
    UNION ALL SELECT c.oid FROM pg_publication_namespace JOIN pg_class c ON relnamespace = pnnspid AND relkind IN ('r', 'p')
)
SELECT (SELECT coalesce(jsonb_object_agg(coalesce(pg_partition_root(relation), relation)::int8, cause), '{}')
        FROM causes) AS slow,
       ARRAY(SELECT DISTINCT coalesce(pg_partition_root(relation), relation)::int8 FROM published ORDER BY 1) AS published,
       EXISTS (SELECT FROM pg_publication WHERE puballtables)
       OR EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin <> 'pgoutput') AS are_all_published
