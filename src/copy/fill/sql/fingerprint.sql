-- Changes when one of the tables $1 is emptied, rewritten, renamed, altered, moved or
-- subscribed to, or when one of the publications $2, a JSON array, changes for them.
WITH chosen AS (SELECT oid, xmin FROM pg_publication WHERE pubname IN (SELECT json_array_elements_text($2::json)))
SELECT count(*) || ':' || coalesce(sum(hashtextextended(part, 0)), 0)
FROM (
    SELECT concat_ws(' ', t,
        (SELECT (relfilenode, relnamespace, relname, relnatts, relreplident) FROM pg_class WHERE oid = t),
        ARRAY(SELECT (attname, atttypid, atttypmod) FROM pg_attribute WHERE attrelid = t AND attnum > 0 ORDER BY attnum),
        ARRAY(SELECT xmin::text FROM pg_inherits WHERE inhrelid = t ORDER BY inhseqno),
        ARRAY(SELECT srsubid FROM pg_subscription_rel WHERE srrelid = t ORDER BY 1),
        ARRAY(SELECT oid FROM pg_publication_rel WHERE prrelid = t AND prpubid IN (SELECT oid FROM chosen) ORDER BY 1))
    FROM unnest($1::oid[]) t
    UNION ALL
    SELECT xmin::text FROM chosen
) parts(part)
