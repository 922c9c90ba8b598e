-- The subscriber's part of shadow::Positions, for subscription $1.
SELECT coalesce((SELECT remote_lsn FROM pg_replication_origin_status WHERE external_id = 'pg_' || $1), '0/0') - '0/0' AS origin,
    worker.latest_end_lsn - '0/0' AS keepalive,
    worker.received_lsn - '0/0' AS received
FROM (SELECT) one
LEFT JOIN pg_stat_get_subscription($1::oid) worker ON worker.relid IS NULL AND to_json(worker) ->> 'leader_pid' IS NULL
LIMIT 1
