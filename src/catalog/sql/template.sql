-- plan::Template, from table $1.
SELECT (SELECT spcname FROM pg_tablespace WHERE oid = c.reltablespace) AS tablespace,
    ARRAY(SELECT json_build_object('of_toast', r.oid <> c.oid, 'name', o.option_name, 'value', o.option_value)
          FROM pg_class r, pg_options_to_table(r.reloptions) o WHERE r.oid IN (c.oid, c.reltoastrelid)) AS storage,
    ARRAY(SELECT json_build_object(
              'primary', x.indisprimary,
              'unique', x.indisunique,
              'constraint', (SELECT pg_get_constraintdef(k.oid) FROM pg_constraint k
                             WHERE k.conrelid = c.oid AND k.conindid = x.indexrelid AND k.contype IN ('p', 'u', 'x')),
              'definition', substr(pg_get_indexdef(x.indexrelid), 1 + length(format('CREATE %sINDEX %I ON %s%I.%I ',
                  CASE WHEN x.indisunique THEN 'UNIQUE ' END, i.relname, CASE WHEN i.relkind = 'I' THEN 'ONLY ' END, n.nspname, c.relname))))
          FROM pg_index x JOIN pg_class i ON i.oid = x.indexrelid
          WHERE x.indrelid = c.oid AND x.indisvalid ORDER BY x.indexrelid) AS indexes,
    ARRAY(SELECT json_build_object('privilege', g.privilege_type, 'column', lists.attname, 'grantable', g.is_grantable,
                                   'grantee', pg_get_userbyid(nullif(g.grantee, 0)))
          FROM (SELECT NULL::name, c.relacl UNION ALL
                SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped) lists(attname, acl),
              aclexplode(lists.acl) g
          WHERE g.grantee <> c.relowner) AS grants
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = $1::oid
