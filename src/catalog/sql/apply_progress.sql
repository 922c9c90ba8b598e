-- How far subscription $1 has come. Skipped changes move only the worker's position, not the origin.
SELECT worker.pid,
    greatest(worker.latest_end_lsn, (SELECT remote_lsn FROM pg_replication_origin_status WHERE external_id = 'pg_' || $1), '0/0')
        - '0/0' AS applied,
    (SELECT apply_error_count FROM pg_stat_get_subscription_stats($1::oid)) AS errors
FROM (SELECT) one
LEFT JOIN pg_stat_get_subscription(NULL) worker ON worker.subid = $1::oid AND worker.relid IS NULL AND to_json(worker) ->> 'leader_pid' IS NULL
LIMIT 1
