-- diagnose::pools::PublisherPools. An inactive slot counts as a WAL sender, since its reader will reconnect.
WITH lasting AS (SELECT * FROM pg_replication_slots WHERE slot_name !~ '^pg_\d+_sync_\d+' AND NOT temporary)
SELECT current_setting('max_replication_slots')::int AS max_replication_slots,
    (SELECT count(*) FROM lasting) AS slots,
    current_setting('max_wal_senders')::int AS max_wal_senders,
    (SELECT count(*) FROM lasting WHERE active OR slot_type = 'physical' OR plugin = 'pgoutput')
        + (SELECT count(*) FROM pg_stat_replication r
           WHERE r.state = 'streaming' AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = r.pid)) AS senders
