-- diagnose::slots::Slot. Columns that older versions lack are read through JSON.
SELECT s.slot_name AS name,
    s.plugin,
    NOT s.active AND s.restart_lsn IS NOT NULL AND NOT coalesce((optional ->> 'synced')::bool, false)
        AND s.slot_name !~ '^pg_\d+_sync_\d+' AS abandoned,
    coalesce(s.wal_status = 'lost', false) OR coalesce((optional ->> 'conflicting')::bool, false)
        OR optional ->> 'invalidation_reason' IS NOT NULL AS lost,
    coalesce(s.wal_status = 'unreserved', false) AS unreserved,
    retained > pg_size_bytes(current_setting('max_wal_size')) AS overgrown,
    pg_size_pretty(retained) AS retained
FROM pg_replication_slots s, to_json(s) optional,
    greatest(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - s.restart_lsn, 0) retained
ORDER BY s.slot_name
