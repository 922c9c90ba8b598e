-- follow::ApplyStatus of subscription $1.
SELECT worker.pid,
    coalesce((SELECT remote_lsn FROM pg_replication_origin_status WHERE external_id = 'pg_' || $1), '0/0') - '0/0' AS origin,
    worker.latest_end_lsn - '0/0' AS keepalive,
    worker.received_lsn - '0/0' AS received,
    (SELECT apply_error_count FROM pg_stat_get_subscription_stats($1::oid)) AS errors
FROM (SELECT) one
LEFT JOIN pg_stat_get_subscription(NULL) worker ON worker.subid = $1::oid AND worker.relid IS NULL AND to_json(worker) ->> 'leader_pid' IS NULL
LIMIT 1
