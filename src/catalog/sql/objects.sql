-- The kind and the name of each object that users have made, apart from those of extensions and of pg_partrep.
SELECT DISTINCT jsonb_build_array(kind, name) FROM (
    SELECT 'pg_class'::regclass, oid, relnamespace, oid::regclass::text, CASE relkind
        WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'f' THEN 'foreign table' WHEN 'S' THEN 'sequence' ELSE 'index' END
    FROM pg_class WHERE relkind IN ('v', 'm', 'f', 'S', 'i', 'I') AND relpersistence <> 't' AND NOT relispartition
  UNION ALL SELECT tableoid, oid, pronamespace, oid::regprocedure::text, 'function' FROM pg_proc
    WHERE oid::int8 >= 16384 AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = pg_proc.tableoid AND objid = pg_proc.oid AND deptype = 'i')
  UNION ALL SELECT tableoid, oid, typnamespace, oid::regtype::text, 'type' FROM pg_type
    WHERE typtype IN ('e', 'd', 'r') OR typtype = 'c' AND (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c'
  UNION ALL SELECT tableoid, oid, 0, format('%I on %s', tgname, tgrelid::regclass), 'trigger' FROM pg_trigger
    WHERE NOT tgisinternal AND tgparentid = 0 AND tgname <> 'partrep_truncate' AND tgrelid::regclass::text !~ '^partrep\.'
  UNION ALL SELECT tableoid, oid, 0, format('%I on %s', polname, polrelid::regclass), 'policy' FROM pg_policy
  UNION ALL SELECT tableoid, oid, 0, format('%I on %s', rulename, ev_class::regclass), 'rule' FROM pg_rewrite WHERE rulename <> '_RETURN'
  UNION ALL SELECT tableoid, oid, connamespace, format('%I on %s', conname, conrelid::regclass), 'constraint' FROM pg_constraint
    WHERE contype IN ('c', 'f') AND conrelid <> 0 AND conislocal AND conparentid = 0
  UNION ALL SELECT tableoid, oid, cfgnamespace, oid::regconfig::text, 'text search configuration' FROM pg_ts_config
  UNION ALL SELECT tableoid, oid, dictnamespace, oid::regdictionary::text, 'text search dictionary' FROM pg_ts_dict
  UNION ALL SELECT tableoid, oid, oprnamespace, oid::regoperator::text, 'operator' FROM pg_operator
  UNION ALL SELECT tableoid, oid, 0, format('%s as %s', castsource::regtype, casttarget::regtype), 'cast' FROM pg_cast
    WHERE NOT EXISTS (SELECT FROM pg_depend WHERE classid = pg_cast.tableoid AND objid = pg_cast.oid AND deptype = 'i')
  UNION ALL SELECT tableoid, oid, stxnamespace, format('%I on %s', stxname, stxrelid::regclass), 'statistics' FROM pg_statistic_ext
  UNION ALL SELECT tableoid, oid, 0, extname, 'extension' FROM pg_extension WHERE extname <> 'pg_partrep'
) o(class, oid, schema, name, kind)
WHERE o.oid::int8 >= 16384
  AND schema NOT IN (SELECT oid FROM pg_namespace WHERE nspname ~ '^(pg_|partrep$|partrep_publisher$)')
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = class AND objid = o.oid AND deptype = 'e')
