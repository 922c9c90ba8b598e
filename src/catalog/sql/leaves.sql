-- The attached leaves of the tables in the CTE "wanted", with all that tables.sql says of them, as wide::Leaf.
-- Named fields and the JSON functions would take most of the time, so each is an array written by hand.
SELECT (
    SELECT concat('[', c.oid, ',', c.relnamespace, ',', to_json(c.relname), ',"', c.relkind, c.relpersistence, c.relreplident,
        '",', c.relfilenode, ',', w.oid, ',', i.xmin, ',', to_json(pg_get_expr(c.relpartbound, 0)), ',', c.relowner, ',',
        CASE WHEN c.reltablespace = 0 THEN 'null'
             ELSE coalesce(to_json((SELECT spcname FROM pg_tablespace WHERE oid = c.reltablespace)), 'null') END,
        ',', (c.relhastriggers AND EXISTS (
            SELECT FROM pg_trigger t
            WHERE t.tgrelid = c.oid AND t.tgisinternal AND t.tgenabled <> 'D' AND starts_with(t.tgname::text, 'partrep_truncate')))::text,
        ',[', CASE WHEN EXISTS (SELECT FROM pg_subscription_rel) THEN (
            SELECT string_agg(concat('[', r.srsubid, ',"', r.srsubstate, '"]'), ',')
            FROM pg_subscription_rel r WHERE r.srrelid = c.oid) END,
        '],[', CASE WHEN c.relhasindex THEN (
            SELECT string_agg(concat('[', x.indexrelid, ',', (SELECT to_json(relname) FROM pg_class WHERE oid = x.indexrelid), ',',
                x.indisprimary::text, ',', x.indisreplident::text, ',', x.indimmediate::text, ',',
                -- A partition of an index has the columns of that index, whose OID is cheaper to find.
                coalesce((SELECT inhparent || ',[]' FROM pg_inherits WHERE inhrelid = x.indexrelid), 'null,' || to_json(ARRAY(
                    SELECT (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = x.indrelid AND a.attnum = k)
                    FROM unnest((x.indkey::int2[])[0:x.indnkeyatts - 1]) k))), ']'), ',')
            FROM pg_index x
            WHERE x.indrelid = c.oid AND x.indisunique AND x.indisvalid AND x.indpred IS NULL AND x.indexprs IS NULL) END,
        ']]')
    FROM pg_class c
    WHERE c.oid = i.inhrelid AND c.relispartition AND c.relkind IN ('r', 'f') AND c.relpersistence <> 't')
FROM wanted w
CROSS JOIN LATERAL (SELECT inhrelid, xmin FROM pg_inherits WHERE inhparent = w.oid AND NOT inhdetachpending OFFSET 0) i
