-- $1: the subscription's slot. The insert position is read first, so that an idle log reads as flushed.
SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0' AS inserted,
    CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0' AS flushed,
    snapshot::text AS snapshot,
    pg_snapshot_xmin(snapshot)::text::numeric AS oldest_running,
    pg_snapshot_xmax(snapshot)::text::numeric AS next_transaction,
    (SELECT json_build_object('confirmed', confirmed_flush_lsn - '0/0', 'restart', restart_lsn - '0/0', 'active', active)
     FROM pg_replication_slots
     WHERE slot_name = $1 AND wal_status <> 'lost' AND restart_lsn IS NOT NULL AND confirmed_flush_lsn IS NOT NULL) AS slot
FROM pg_current_snapshot() snapshot
