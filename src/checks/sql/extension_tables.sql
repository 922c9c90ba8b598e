-- diagnose::trees::ExtensionTable. The tables of other extensions that a publication FOR ALL TABLES sends.
SELECT json_build_object('schema', n.nspname, 'name', c.relname) AS name, e.extname AS extension, p.pubname AS publication
FROM (SELECT pubname FROM pg_publication WHERE puballtables ORDER BY pubname LIMIT 1) p, pg_extension e
JOIN pg_depend d ON d.refclassid = 'pg_extension'::regclass AND d.refobjid = e.oid AND d.deptype = 'e'
JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE pg_relation_is_publishable(c.oid) AND e.extname <> 'pg_partrep'
ORDER BY n.nspname, c.relname
