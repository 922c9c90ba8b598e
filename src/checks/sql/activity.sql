-- diagnose::subscriptions::Activity of subscription $1.
WITH workers AS (
    SELECT w.pid, w.relid,
        coalesce((SELECT backend_start FROM pg_stat_get_activity(w.pid)) > clock_timestamp() - interval '1 s', true) AS is_new
    FROM pg_stat_get_subscription(NULL) w
    WHERE w.subid = $1::oid AND to_json(w) ->> 'leader_pid' IS NULL
), pending AS (
    SELECT srrelid, srsubstate FROM pg_subscription_rel WHERE srsubid = $1::oid AND srsubstate <> 'r'
)
SELECT EXISTS (SELECT FROM pg_subscription WHERE oid = $1::oid AND subenabled) AS enabled,
    EXISTS (SELECT FROM workers WHERE relid IS NULL AND is_new) AS is_new,
    stats.sync_error_count AS sync_errors,
    (SELECT count(relid) FROM workers) AS sync_workers,
    (SELECT count(*) FROM pending) AS tables_not_ready,
    (SELECT count(*) FROM pending
     WHERE srsubstate = 'd' AND NOT EXISTS (SELECT FROM workers WHERE relid = srrelid AND NOT is_new)) AS broken_copies,
    (SELECT coalesce(json_object_agg(substr(key, 7), value), '{}') FROM json_each(to_json(stats))
     WHERE starts_with(key, 'confl_')) AS conflicts
FROM pg_stat_get_subscription_stats($1::oid) stats
