-- TimeZone, DateStyle and IntervalStyle, as a worker of role $1 has them. This session's own defaults may come from its
-- client or its role.
SELECT json_agg(coalesce(
    (SELECT substr(entry, length(s.name) + 2) FROM pg_db_role_setting, unnest(setconfig) entry
     WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())) AND setrole IN (0, $1::oid)
       AND lower(split_part(entry, '=', 1)) = lower(s.name)
     ORDER BY setrole DESC, setdatabase DESC LIMIT 1),
    CASE WHEN s.source NOT IN ('client', 'user', 'database user') THEN s.setting END,
    (SELECT f.setting FROM pg_file_settings f WHERE lower(f.name) = lower(s.name) AND f.error IS NULL ORDER BY f.seqno DESC LIMIT 1),
    s.boot_val) ORDER BY s.name <> 'TimeZone', s.name)
FROM pg_settings s
WHERE s.name IN ('TimeZone', 'DateStyle', 'IntervalStyle')
