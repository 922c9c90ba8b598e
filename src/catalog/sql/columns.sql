-- The fields of model::Column that come from attribute a alone.
'number', a.attnum,
'name', a.attname,
'type_name', format_type(a.atttypid, a.atttypmod),
'type_id', a.atttypid::int8,
'modifier', a.atttypmod,
'collation', CASE WHEN a.attcollation <> 0 THEN (
    SELECT json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = l.collnamespace), 'name', l.collname)
    FROM pg_collation l WHERE l.oid = a.attcollation AND l.oid <> (SELECT typcollation FROM pg_type WHERE oid = a.atttypid)) END,
'not_null', a.attnotnull,
'generated', a.attgenerated <> ''
