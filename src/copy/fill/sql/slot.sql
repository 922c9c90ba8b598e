-- The publisher's part of shadow::Positions, for slot $1.
SELECT confirmed_flush_lsn - '0/0' AS confirmed, restart_lsn - '0/0' AS restart, active
FROM pg_replication_slots
WHERE slot_name = $1 AND wal_status <> 'lost' AND restart_lsn IS NOT NULL AND confirmed_flush_lsn IS NOT NULL
