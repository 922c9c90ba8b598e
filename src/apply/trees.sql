-- apply::Trees
WITH causes(relation, cause) AS (
    SELECT tgrelid, 'trigger' FROM pg_trigger WHERE tgenabled IN ('R', 'A') AND (tgtype & 1) = 1
    UNION ALL
    SELECT coalesce((SELECT adrelid FROM pg_attrdef WHERE oid = objid AND classid = tableoid),
                    (SELECT conrelid FROM pg_constraint WHERE oid = objid AND classid = tableoid)), 'function'
    FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid >= 16384::oid
      AND classid IN ('pg_attrdef'::regclass, 'pg_constraint'::regclass)
      AND (SELECT provolatile FROM pg_proc WHERE oid = refobjid) <> 'i'
), published(relation) AS (
    SELECT prrelid FROM pg_publication_rel
    UNION ALL SELECT c.oid FROM pg_publication_namespace JOIN pg_class c ON relnamespace = pnnspid AND relkind IN ('r', 'p')
)
SELECT (SELECT coalesce(jsonb_object_agg(coalesce(pg_partition_root(relation), relation)::int8, cause), '{}')
        FROM causes WHERE relation <> 0) AS slow,
       ARRAY(SELECT DISTINCT coalesce(pg_partition_root(relation), relation)::int8 FROM published ORDER BY 1) AS published,
       EXISTS (SELECT FROM pg_publication WHERE puballtables)
       OR EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin <> 'pgoutput') AS are_all_published
