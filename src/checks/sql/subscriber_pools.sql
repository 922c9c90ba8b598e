-- diagnose::pools::SubscriberPools
SELECT (SELECT count(*) FROM pg_subscription WHERE subenabled) AS enabled_subscriptions,
    current_setting('max_logical_replication_workers')::int AS max_logical_replication_workers,
    current_setting('max_sync_workers_per_subscription')::int AS max_sync_workers_per_subscription,
    current_setting('max_worker_processes')::int AS max_worker_processes,
    -- A background worker chooses its own backend_type, so we count whatever is not a known type.
    1 + (SELECT count(*) FROM pg_stat_activity
         WHERE backend_type !~ '^(logical replication|autovacuum|wal)'
           AND backend_type NOT IN ('client backend', 'parallel worker', 'background writer', 'checkpointer', 'archiver',
               'startup', 'io worker', 'slotsync worker', 'standalone backend', 'not initialized')
           AND backend_type !~ '^pg_partrep') AS other_workers,
    origins.name AS origin_setting,
    current_setting(origins.name)::int AS max_origins,
    CASE WHEN current_setting(origins.name)::int = 0 THEN 0
         ELSE (SELECT count(*) FROM pg_replication_origin_status WHERE external_id !~ '^pg_\d+_\d+$') END AS origins
FROM (
    SELECT CASE WHEN current_setting('max_active_replication_origins', true) IS NULL
                THEN 'max_replication_slots' ELSE 'max_active_replication_origins' END
) origins(name)
